// Tag matching, probes, truncation and synchronous sends.
#include "support/memory.h"

#include <list>
#include <random>

namespace weft::test {
namespace {

using Tag = TransportTest;
INSTANTIATE_OVER(Tag, all_transports);

TEST_P(Tag, OnlyMaskedBitsAreCompared)
{
    Pair p(GetParam());
    const Transfer in = receiving(p.b, small, 0xab00'0000'0000'0011, 0xff00'0000'0000'00f0);
    const Transfer other = sending(p.ab, small, 0xab00'0000'0000'0021, 1);
    const Transfer matching = sending(p.ab, small, 0xab12'3456'789a'bc1f, 2);
    EXPECT_TRUE(in.brings(small, 2));
    EXPECT_EQ(in.request->tag, 0xab12'3456'789a'bc1f);
    EXPECT_TRUE(receiving(p.b, small, 0xffff, 0).brings(small, 1));
}

TEST_P(Tag, EachOfTheSixtyFourBitsCounts)
{
    Pair p(GetParam());
    std::vector<Transfer> sends;
    sends.reserve(64);
    for (unsigned bit = 0; bit < 64; ++bit)
        sends.push_back(sending(p.ab, small, uint64_t{1} << bit, bit));
    for (unsigned bit = 64; bit-- > 0;)
        ASSERT_TRUE(receiving(p.b, small, uint64_t{1} << bit).brings(small, bit)) << bit;
    EXPECT_TRUE(all_succeed(sends));
}

TEST_P(Tag, ShortMessageLeavesTheRestOfTheBuffer)
{
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        const Transfer in = receiving(p.b, 2 * large, 1);
        EXPECT_OK(sending(p.ab, size, 1, size).wait());
        EXPECT_TRUE(in.brings(size, size));
    }
}

TEST_P(Tag, EmptyMessageNeedsNoBuffer)
{
    Pair p(GetParam());
    for (const Arrival arrival : both_arrivals) {
        const Exchange both = exchange_by_tag(p, {nullptr, 0}, {nullptr, 0}, arrival);
        EXPECT_OK(both.send.status());
        EXPECT_OK(both.receive.status());
        EXPECT_EQ(both.receive->tag, exchange_tag);
    }
}

TEST_P(Tag, BufferMayBeReusedOnceTheSendIsComplete)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol) {
        const Transfer in = receiving(p.b, size, 1);
        Transfer out = sending(p.ab, size, 1, size);
        ASSERT_OK(out.wait());
        blank(out.buffer.bytes());
        EXPECT_TRUE(in.brings(size, size));
    }
}

TEST_P(Tag, BurstsBothWaysStayInOrderUnderBackPressure)
{
    Pair p(GetParam());
    constexpr size_t count = 1500;
    const auto size_of = [](size_t i) { return i % 100 == 99 ? large : i * 37 % medium; };
    std::vector<Transfer> sends;
    for (size_t i = 0; i < count; ++i) {
        sends.push_back(sending(p.ab, size_of(i), 1, i));
        sends.push_back(sending(p.ba, size_of(i), 2, count + i));
    }
    for (size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(receiving(p.b, size_of(i), 1).brings(size_of(i), i)) << i;
        ASSERT_TRUE(receiving(p.a, size_of(i), 2).brings(size_of(i), count + i)) << i;
    }
    EXPECT_TRUE(all_succeed(sends));
}

TEST_P(Tag, ReceivePostedWhileFragmentsAreStillArriving)
{
    Pair p(GetParam(), {.settings = {{"RNDV_THRESH", "inf"}}});
    const size_t size = 12 * mib;
    const Transfer out = sending(p.ab, size, 1, 5);
    await_arrival(p.b, 1);
    EXPECT_EQ(peek(p.b, 1).info.length, size);
    EXPECT_TRUE(receiving(p.b, size, 1).brings(size, 5));
    EXPECT_OK(out.wait());
}

TEST_P(Tag, MemoryHandleAndTypeMayBeGiven)
{
    Pair p(GetParam());
    const auto hints = [](const Region& region) {
        Params params;
        params.memh(region.mapping().handle()).attr(UCP_OP_ATTR_FIELD_MEMORY_TYPE);
        params.raw.memory_type = UCS_MEMORY_TYPE_HOST;
        return params;
    };
    for (const Memory memory : {Memory::heap, Memory::allocated}) {
        const Region from(p.a, memory, large + 1);
        const Region to(p.b, memory, large + 1);
        fill(from.bytes().last(large), 3);
        const Request in = tag_recv(p.b, to.bytes().last(large), 1, exact, hints(to));
        EXPECT_OK(tag_send(p.ab, from.bytes().last(large), 1, hints(from)).wait());
        EXPECT_OK(in.wait());
        EXPECT_TRUE(holds(to.bytes().last(large), 3));
    }
}

TEST_P(Tag, ProbeDescribesTheOldestMatchAndLeavesIt)
{
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        EXPECT_FALSE(peek(p.b, 0, 0));
        const Transfer first = sending(p.ab, size, 0x11, 1);
        const Transfer second = sending(p.ab, small, 0x12, 2);
        await_arrival(p.b, 0x12);
        EXPECT_FALSE(peek(p.b, 0x13));
        const Probe found = peek(p.b, 0x10, 0xf0);
        EXPECT_EQ(found.info.sender_tag, 0x11);
        EXPECT_EQ(found.info.length, size);
        EXPECT_TRUE(receiving(p.b, size, 0x10, 0xf0).brings(size, 1));
        EXPECT_TRUE(receiving(p.b, small, 0x10, 0xf0).brings(small, 2));
        EXPECT_OK(first.wait());
    }
}

TEST_P(Tag, RemovedMessageGoesOnlyToItsMatchedReceive)
{
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        const Transfer out = sending(p.ab, size, 1, size);
        await_arrival(p.b, 1);
        const Probe found = claim(p.b, 1);
        ASSERT_TRUE(found);
        EXPECT_FALSE(peek(p.b, 1));
        EXPECT_TRUE(delivers(p.ab, p.b, small, 1));

        Transfer in{Buffer(size), Request()};
        in.request = tag_msg_recv(p.b, in.buffer, found.message);
        EXPECT_TRUE(in.brings(size, size));
        EXPECT_OK(out.wait());
    }
}

TEST_P(Tag, MatchedReceiveTruncates)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol) {
        const Transfer out = sending(p.ab, size, 1, size);
        await_arrival(p.b, 1);
        EXPECT_EQ(tag_msg_recv(p.b, Buffer(size / 2), claim(p.b, 1).message).wait(),
                  UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_OK(out.wait());
    }
}

TEST_P(Tag, TruncationStaysInsideTheBufferAndSparesLaterMessages)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol)
        for (const Arrival arrival : both_arrivals)
            for (const size_t room : {size_t{0}, size / 2, size - 1}) {
                SCOPED_TRACE(describe(size, arrival) + ", into " + std::to_string(room));
                const Exchange both = exchange_by_tag(p, Buffer(size, 1), Buffer(room), arrival);
                EXPECT_EQ(both.receive.status(), UCS_ERR_MESSAGE_TRUNCATED);
                EXPECT_OK(both.send.status());
                EXPECT_TRUE(delivers(p.ab, p.b, size, exchange_tag));
            }
}

TEST_P(Tag, SynchronousSendWaitsForTheMatch)
{
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        const Buffer payload(size, size);
        const Request out = tag_send_sync(p.ab, payload, 1);
        await_arrival(p.b, 1);
        settle();
        EXPECT_FALSE(out.done()) << size << " bytes";
        EXPECT_TRUE(receiving(p.b, size, 1).brings(size, size));
        EXPECT_OK(out.wait());
    }
}

TEST_P(Tag, SynchronousSendToAPostedReceiveStillReturnsARequest)
{
    if (GetParam() == self) {
        SKIP_ON_OPENUCX("completes it in place, against its own header");
    }
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        const Transfer in = receiving(p.b, size, 1);
        const Buffer payload(size, size);
        const Request out = tag_send_sync(p.ab, payload, 1);
        EXPECT_NE(out.handle(), nullptr);
        EXPECT_OK(out.wait());
        EXPECT_TRUE(in.brings(size, size));
    }
}

TEST_P(Tag, SynchronousSendIsFinishedByATruncatingMatchedReceive)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol) {
        const Buffer payload(size, size);
        const Request out = tag_send_sync(p.ab, payload, 1);
        await_arrival(p.b, 1);
        EXPECT_EQ(tag_msg_recv(p.b, Buffer(1), claim(p.b, 1).message).wait(),
                  UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_OK(out.wait());
    }
}

using TagFromManySenders = TransportTest;
INSTANTIATE_OVER(TagFromManySenders, remote_transports);

TEST_P(TagFromManySenders, FragmentsOfDifferentSendersDoNotMix)
{
    const Options eager{.settings = {{"RNDV_THRESH", "inf"}}};
    const Node receiver(GetParam(), eager);
    std::list<Node> senders;
    std::vector<Transfer> sends;
    for (ucp_tag_t source = 0; source < 4; ++source) {
        ucp_ep_h ep = senders.emplace_back(GetParam(), eager).connect(receiver.address());
        for (uint64_t i = 0; i < 5; ++i)
            sends.push_back(sending(ep, large, source, source * 5 + i));
    }
    std::array<uint64_t, 4> received{};
    for (size_t i = 0; i < sends.size(); ++i) {
        const Transfer in = receiving(receiver, large, 0, 0);
        ASSERT_OK(in.wait());
        const ucp_tag_t source = in.request->tag;
        EXPECT_TRUE(in.brings(large, source * 5 + received.at(source)++));
    }
    EXPECT_TRUE(all_succeed(sends));
}

TEST_P(Tag, ALongQueueGivesItsOldestMatchUnderAnyNumberOfMasks)
{
    const Pair p(GetParam());
    std::mt19937_64 random(1);
    std::list<ucp_tag_t> queued; // The upper half of each is its place in the order.
    for (ucp_tag_t number = 0; number < 900; ++number) {
        queued.push_back(number << 32 | random() % 256);
        ASSERT_OK(sending(p.ab, 8, queued.back(), number).wait());
        await_arrival(p.b, queued.back());
        if (number < 100)
            continue;
        // More masks than a message has room for, more than are kept, and then so few that most
        // lapse.
        const ucp_tag_t mask = 255 - random() % (number < 200 ? 10 : number < 300 ? 50 : 2);
        const ucp_tag_t tag = *std::next(queued.begin(), static_cast<long>(random() % 100));
        const auto oldest = std::find_if(queued.begin(), queued.end(),
                                         [&](ucp_tag_t one) { return ((one ^ tag) & mask) == 0; });
        ASSERT_TRUE(receiving(p.b, 8, tag, mask).brings(8, *oldest >> 32));
        queued.erase(oldest);
    }
}

/// Drives the library and the plainest possible matcher with the same random steps.
class MatchingModel {
public:
    MatchingModel(Pair& pair, unsigned seed) : p_(pair), random_(seed) {}

    void step()
    {
        const size_t choice = below(10);
        if (choice < 4)
            send();
        else if (choice < 7)
            receive(random_tag(), random_mask());
        else if (choice < 9)
            probe(choice == 8);
        else
            cancel();
    }

    void finish()
    {
        while (!posted_.empty())
            cancel();
        while (!unexpected_.empty())
            receive(0, fence_bit);
        check_matches();
        EXPECT_FALSE(peek(p_.b, 0, 0));
    }

private:
    struct Message {
        ucp_tag_t tag;
        uint64_t seed;
        Transfer transfer;
    };
    struct Receive {
        ucp_tag_t tag;
        ucp_tag_t mask;
        Transfer transfer;
    };

    /// In every mask and in no random tag, which leaves one tag for catch_up().
    static constexpr ucp_tag_t fence_bit = ucp_tag_t{1} << 63;

    static bool matches(ucp_tag_t sent, ucp_tag_t wanted, ucp_tag_t mask)
    {
        return ((sent ^ wanted) & mask) == 0;
    }

    size_t below(size_t limit) { return random_() % limit; }
    ucp_tag_t random_tag() { return below(4) | below(2) << 20 | below(2) << 40; }
    size_t random_size() { return below(sizes_of_each_protocol.at(below(3))); }

    ucp_tag_t random_mask()
    {
        constexpr std::array<ucp_tag_t, 7> masks{exact, exact, 0, 1, 3, ~ucp_tag_t{3}, 0xff'ffff};
        return masks.at(below(masks.size())) | fence_bit;
    }

    std::list<Message>::iterator find_unexpected(ucp_tag_t tag, ucp_tag_t mask)
    {
        return std::find_if(unexpected_.begin(), unexpected_.end(),
                            [&](const Message& m) { return matches(m.tag, tag, mask); });
    }

    void send()
    {
        const ucp_tag_t tag = random_tag();
        const uint64_t seed = random_();
        Message message{tag, seed, sending(p_.ab, random_size(), tag, seed)};
        const auto match = std::find_if(posted_.begin(), posted_.end(), [&](const Receive& r) {
            return matches(tag, r.tag, r.mask);
        });
        if (match == posted_.end()) {
            unexpected_.push_back(std::move(message));
            return;
        }
        matched_.emplace_back(std::move(message), std::move(match->transfer));
        posted_.erase(match);
    }

    void receive(ucp_tag_t tag, ucp_tag_t mask)
    {
        Transfer transfer = receiving(p_.b, below(8) == 0 ? random_size() : large, tag, mask);
        const auto match = find_unexpected(tag, mask);
        if (match == unexpected_.end())
            posted_.push_back({tag, mask, std::move(transfer)});
        else
            consume(match, std::move(transfer));
    }

    void probe(bool remove)
    {
        catch_up();
        const ucp_tag_t tag = random_tag();
        const ucp_tag_t mask = random_mask();
        const Probe found = remove ? claim(p_.b, tag, mask) : peek(p_.b, tag, mask);
        const auto match = find_unexpected(tag, mask);
        ASSERT_EQ(static_cast<bool>(found), match != unexpected_.end());
        if (!found)
            return;
        ASSERT_EQ(found.info.sender_tag, match->tag);
        ASSERT_EQ(found.info.length, match->transfer.buffer.size());
        if (!remove)
            return;
        Transfer transfer{Buffer(found.info.length), Request()};
        transfer.request = tag_msg_recv(p_.b, transfer.buffer, found.message);
        consume(match, std::move(transfer));
    }

    void cancel()
    {
        catch_up();
        if (posted_.empty())
            return;
        const auto victim = std::next(posted_.begin(), below(posted_.size()));
        const Request& request = victim->transfer.request;
        if (request.done())
            give_up("a receive has completed that no message matches");
        ucp_request_cancel(p_.b.worker(), request.handle());
        EXPECT_EQ(request.status(), UCS_ERR_CANCELED);
        posted_.erase(victim);
    }

    void consume(std::list<Message>::iterator message, Transfer transfer)
    {
        matched_.emplace_back(std::move(*message), std::move(transfer));
        unexpected_.erase(message);
    }

    /// Who matches whom does not depend on timing, but what a probe or a cancel finds does.
    void catch_up()
    {
        EXPECT_TRUE(delivers(p_.ab, p_.b, 0, fence_bit));
        check_matches();
    }

    void check_matches()
    {
        for (const auto& [message, in] : matched_) {
            const size_t size = message.transfer.buffer.size();
            if (size <= in.buffer.size())
                EXPECT_TRUE(in.brings(size, message.seed));
            else
                EXPECT_EQ(in.wait(), UCS_ERR_MESSAGE_TRUNCATED);
            // A call that fails at once has nowhere to report the tag.
            const bool failed_at_once = in.request.handle() == nullptr && in.wait() != UCS_OK;
            EXPECT_TRUE(failed_at_once || in.request->tag == message.tag);
            EXPECT_OK(message.transfer.wait());
        }
        matched_.clear();
    }

    Pair& p_;
    std::mt19937_64 random_;
    std::list<Message> unexpected_;
    std::list<Receive> posted_;
    std::list<std::pair<Message, Transfer>> matched_;
};

TEST_P(Tag, MatchingAgreesWithASingleList)
{
    for (unsigned seed = 1; seed <= 4 && !HasFailure(); ++seed) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Pair p(GetParam());
        MatchingModel model(p, seed);
        for (int step = 0; step < 1500; ++step) {
            model.step();
            ASSERT_FALSE(HasFailure()) << "at step " << step;
        }
        model.finish();
    }
}

} // namespace
} // namespace weft::test
