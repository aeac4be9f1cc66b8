// Peers that die, stop or are cut off; closes; and sends that are taken back.
#include "sandbox.h"

#include <csignal>

namespace weft::test {
namespace {

constexpr uint64_t seed = 3;
constexpr size_t huge = 4 * mib;

using Begin = Request (*)(Side& side, Remote remote, Bytes bytes);

struct Activity {
    const char* name;
    size_t size;
    Begin initiate;
    Begin accept = nullptr; ///< If the target posts anything.
    const char* scheme = "auto";
    Memory memory = Memory::heap;
};

// clang-format off
Request by_tag(Side& s, Remote, Bytes b) { return tag_send(s.ep, b, 1); }
Request by_sync(Side& s, Remote, Bytes b) { return tag_send_sync(s.ep, b, 1); }
Request by_am(Side& s, Remote, Bytes b) { return am_send(s.ep, am_id, {}, b); }
Request by_stream(Side& s, Remote, Bytes b) { return stream_send(s.ep, b); }
Request by_put(Side& s, Remote r, Bytes b) { return put(s.ep, b, r); }
Request by_get(Side& s, Remote r, Bytes b) { return get(s.ep, b, r); }
Request from_tag(Side& s, Remote, Bytes b) { return tag_recv(s.node, b, 1); }
Request from_stream(Side& s, Remote, Bytes b) { return stream_recv_all(s.ep, b); }
// clang-format on

Request by_fetch(Side& side, Remote remote, Bytes bytes)
{
    return atomic(side.ep, UCP_ATOMIC_OP_OR, bytes, remote, Params().reply(bytes.data()));
}

Request by_flushed_put(Side& side, Remote remote, Bytes bytes)
{
    const ucp_request_param_t plain{};
    const Request forgotten(
        ucp_put_nbx(side.ep, bytes.data(), bytes.size(), remote.address, remote.key, &plain));
    return flush(side.ep);
}

const std::vector<Activity> activities{
    {"eager", small, by_tag, from_tag},
    {"fragments", medium, by_tag, from_tag},
    {"synchronous", small, by_sync, from_tag},
    {"rendezvous by get", huge, by_tag, from_tag, "get_zcopy"},
    {"rendezvous by put", huge, by_tag, from_tag, "put_zcopy"},
    {"rendezvous by messages", huge, by_tag, from_tag, "am"},
    {"active message", medium, by_am},
    {"active rendezvous", huge, by_am},
    {"stream", large, by_stream, from_stream},
    {"put", huge, by_put},
    {"get", huge, by_get},
    {"mapped get", large, by_get, nullptr, "auto", Memory::allocated},
    {"atomic", 8, by_fetch},
    {"flush", medium, by_flushed_put},
};

/// Keeps one side of an activity going. Every payload, and the whole region, has the same pattern.
class Pump {
public:
    Pump(Side& side, const Channel& channel, const Activity& activity, bool initiates)
        : side_(side), size_(activity.size),
          begin_(initiates ? activity.initiate : activity.accept),
          reads_(!initiates || begin_ == by_get), region_(side.node, activity.memory, size_),
          handler_(
              side.node, am_id, [this](const AmCall& call) { return take(call); },
              UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA)
    {
        fill(region_.bytes(), seed);
        channel.send(region_);
        remote_.emplace(channel, side.ep);
    }

    void run_until(const Condition& condition)
    {
        wait_until([&] {
            for (; !open_.empty() && open_.front().request.status() == UCS_OK; ++completed_) {
                EXPECT_TRUE(holds(open_.front().buffer, seed));
                open_.pop_front();
            }
            while (begin_ != nullptr && open_.size() < 4)
                begin_one();
            return condition();
        });
    }

    void warm_up()
    {
        run_until([this] { return completed_ >= 5; });
    }

    /// A tag receive that no message has matched belongs to no peer, so it stays.
    void expect_all_to_end()
    {
        for (Transfer& transfer : open_) {
            if (begin_ == from_tag && !transfer.request.done())
                ucp_request_cancel(side_.node.worker(), transfer.request.handle());
            ASSERT_TRUE(transfer.request.done());
            EXPECT_TRUE(transfer.request.status() != UCS_OK || holds(transfer.buffer, seed));
            blank(transfer.buffer.bytes());
        }
        settle();
        for (const Transfer& transfer : open_)
            EXPECT_TRUE(is_blank(transfer.buffer)) << "written after its request ended";
        EXPECT_TRUE(holds(region_.bytes(), seed));
    }

    ucs_status_t one_more() { return begin_one().wait(); }

private:
    Transfer& begin_one()
    {
        Transfer& transfer =
            open_.emplace_back(Transfer{reads_ ? Buffer(size_) : Buffer(size_, seed), Request()});
        transfer.request = begin_(side_, remote_->at(), transfer.buffer.bytes());
        return transfer;
    }

    ucs_status_t take(const AmCall& call)
    {
        Transfer& transfer = open_.emplace_back(Transfer{Buffer(call.length), Request()});
        transfer.request = am_recv_data(side_.node, call.data, transfer.buffer);
        return UCS_INPROGRESS;
    }

    Side& side_;
    size_t size_;
    Begin begin_;
    bool reads_;
    Region region_;
    std::optional<RemoteRegion> remote_;
    std::deque<Transfer> open_;
    size_t completed_ = 0;
    AmHandler handler_;
};

/// Returns how long the survivor took to hear of it.
Clock::duration kill_during(const Transport& transport, const Activity& activity,
                            bool survivor_leads)
{
    SCOPED_TRACE(activity.name);
    const Options options{.settings = {{"RNDV_SCHEME", activity.scheme}}};
    const auto victims_part = [&](Side& side, const Channel& channel) {
        Pump pump(side, channel, activity, !survivor_leads);
        if (!survivor_leads)
            pump.warm_up();
        channel.send();
        pump.run_until([] { return false; });
    };
    Peer victim(transport, victims_part, options);
    Side side(transport, victim, options);
    Pump pump(side, victim, activity, survivor_leads);
    if (survivor_leads)
        pump.warm_up();
    pump.run_until([&] { return is_readable(victim.descriptor()); });

    const Clock::time_point start = Clock::now();
    must_syscall(kill(victim.pid(), SIGKILL));
    pump.run_until([&] { return side.failures.count != 0; });
    const Clock::duration delay = Clock::now() - start;
    EXPECT_ERROR(side.await_failure());
    pump.expect_all_to_end();
    if (survivor_leads) {
        EXPECT_ERROR(pump.one_more());
    }
    return delay;
}

void kill_during_each(const Transport& transport, bool survivor_leads)
{
    Clock::duration worst{};
    for (const Activity& activity : activities)
        worst = std::max(worst, kill_during(transport, activity, survivor_leads));
    note_time("slowest notice of a death", Clock::now() - worst);
}

using Death = TransportTest;

TEST_P(Death, OfTheTargetEndsEveryProtocol)
{
    kill_during_each(GetParam(), true);
}

TEST_P(Death, OfTheInitiatorEndsEveryProtocol)
{
    kill_during_each(GetParam(), false);
}

TEST_P(Death, OfAnIdleZombieEndsWhatWaitsForIt)
{
    Peer victim(GetParam(), serve);
    Side side(GetParam(), victim);
    const Buffer buffer(large, seed);
    const std::array waiting{tag_send(side.ep, buffer, 1), stream_recv(side.ep, buffer),
                             tag_send_sync(side.ep, ConstBytes(buffer).first(8), 1)};
    make_zombie(victim);
    EXPECT_EQ(side.await_failure(), UCS_ERR_CONNECTION_RESET);
    for (const Request& request : waiting) {
        EXPECT_EQ(request.status(), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(request->callbacks, 1);
    }
}

TEST_P(Death, LeavesOtherEndpointsAndNewOnesOnTheSameTransport)
{
    const auto echo = [](Side& side, const Channel& channel) {
        EXPECT_TRUE(receiving(side.node, large, 1).brings(large, seed));
        EXPECT_OK(sending(side.ep, large, 2, seed).wait());
        channel.receive();
    };
    const auto join = [](const Node& node, const Channel& peer, Failures& failures) {
        peer.send(node.address());
        ucp_ep_h ep = node.connect(peer.receive(), &failures);
        meet(peer);
        return ep;
    };
    const Peer victim(GetParam(), serve);
    const Peer bystander(GetParam(), echo);
    const Peer newcomer(GetParam(), echo);
    Failures others;
    Side side(GetParam(), victim);
    ucp_ep_h old = join(side.node, bystander, others);
    make_zombie(victim);
    EXPECT_ERROR(side.await_failure());

    Failures again;
    EXPECT_ERROR(flush(side.node.connect(side.peer_address, &again)).wait());
    for (ucp_ep_h ep : {old, join(side.node, newcomer, others)}) {
        EXPECT_OK(sending(ep, large, 1, seed).wait());
        EXPECT_TRUE(receiving(side.node, large, 2).brings(large, seed));
    }
    EXPECT_EQ(others.count, 0);
    EXPECT_TRUE(used_only(side.node, GetParam()));
}

TEST_P(Death, BeforeItAnswersFailsTheCall)
{
    const Peer victim(GetParam(), serve);
    const Side side(GetParam(), victim);
    stop(victim);
    Failures failures;
    const Request request = flush(side.node.connect(side.peer_address, &failures));
    settle();
    EXPECT_FALSE(request.done());
    make_zombie(victim);
    EXPECT_ERROR(request.wait());
    EXPECT_EQ(failures.count, 1);
}

INSTANTIATE_OVER(Death, between_processes);

using Close = TransportTest;

TEST_P(Close, NeedsNothingOfAStoppedPeerAndLosesNothing)
{
    constexpr size_t count = 100;
    Peer receiver(GetParam(), [](Side& side, const Channel& channel) {
        compute_until_told(channel);
        for (size_t i = 0; i < count; ++i)
            EXPECT_TRUE(receiving(side.node, small, 1).brings(small, i));
    });
    {
        Side side(GetParam(), receiver);
        stop(receiver);
        std::vector<Transfer> sends;
        for (size_t i = 0; i < count; ++i)
            sends.push_back(sending(side.ep, small, 1, i));
        EXPECT_OK(close_endpoint(side.ep).wait());
        EXPECT_TRUE(all_succeed(sends));
    }
    resume(receiver);
    receiver.send();
    EXPECT_TRUE(receiver.succeeds());
}

/// Returns the status of a rendezvous that held a close until the peer did `release`.
ucs_status_t send_that_holds_a_close(const Transport& transport, const Role& release)
{
    const Peer peer(transport, [&](Side& side, const Channel& channel) {
        channel.receive();
        release(side, channel);
    });
    Side side(transport, peer);
    const Transfer send = sending(side.ep, large, 1, seed);
    const Request closing = close_endpoint(side.ep);
    settle();
    EXPECT_FALSE(closing.done() || send.request.done());
    peer.send();
    closing.wait();
    return send.request.status();
}

TEST_P(Close, IsHeldBySendsUntilTheyAreTakenOrThePeerIsGone)
{
    EXPECT_OK(send_that_holds_a_close(GetParam(), [](Side& side, const Channel& channel) {
        EXPECT_OK(receiving(side.node, large, 1).wait());
        channel.receive();
    }));
    EXPECT_EQ(send_that_holds_a_close(GetParam(), [](Side&, auto&) { kill(getpid(), SIGKILL); }),
              UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(send_that_holds_a_close(GetParam(), [](Side&, auto&) { /* Its worker ends. */ }),
              UCS_ERR_CONNECTION_RESET);
}

TEST_P(Close, ByForceGivesASendBufferBackAtOnce)
{
    Peer receiver(GetParam(), [](Side& side, const Channel& channel) {
        await_arrival(side.node, 1);
        channel.send();
        compute_until_told(channel);
        const Transfer receive = receiving(side.node, huge, 1);
        EXPECT_ERROR(receive.wait());
        EXPECT_TRUE(is_blank(receive.buffer));
    });
    Side side(GetParam(), receiver);
    Transfer send = sending(side.ep, huge, 1, seed);
    receiver.receive();
    EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).status());
    EXPECT_EQ(send.request.status(), UCS_ERR_CANCELED);
    fill(send.buffer.bytes(), seed + 1);
    receiver.send();
    EXPECT_TRUE(receiver.succeeds());
}

TEST_P(Close, ByForceStopsThePeerWritingToAReceiveBuffer)
{
    constexpr size_t size = 32 * mib;
    const Options by_put{.settings = {{"RNDV_SCHEME", "put_zcopy"}}};
    const auto send = [](Side& side, const Channel&) { sending(side.ep, size, 1, seed).wait(); };
    Peer sender(GetParam(), send, by_put);
    Side side(GetParam(), sender, by_put);
    Transfer receive = receiving(side.node, size, 1);
    wait_until([&] { return *static_cast<volatile uint8_t*>(receive.buffer.data()) != 0; });
    EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).status());
    EXPECT_TRUE(receive.request.done());
    blank(receive.buffer.bytes());
    EXPECT_TRUE(sender.succeeds());
    EXPECT_TRUE(is_blank(receive.buffer));
}

INSTANTIATE_OVER(Close, between_processes);

ucs_status_t cancel(const Node& node, const Request& request)
{
    return weft_send_cancel(node.worker(), request.handle());
}

using Cancel = TransportTest;

TEST_P(Cancel, TakesBackOnlyTheOfferThatItNames)
{
    const Pair p(GetParam());
    const Transfer before = sending(p.ab, large, 1, 1);
    const Transfer rendezvous = sending(p.ab, large, 1, 2);
    const Buffer brief(small, 3);
    const Request synchronous = tag_send_sync(p.ab, brief, 1);
    const Transfer after = sending(p.ab, large, 1, 4);
    for (const Request* request : {&rendezvous.request, &synchronous}) {
        EXPECT_EQ(cancel(p.a, *request), UCS_INPROGRESS);
        EXPECT_EQ(cancel(p.a, *request), UCS_INPROGRESS);
        EXPECT_EQ(request->wait(), UCS_ERR_CANCELED);
        EXPECT_EQ(cancel(p.a, *request), UCS_ERR_BUSY);
    }
    EXPECT_TRUE(receiving(p.b, large, 1).brings(large, 1));
    EXPECT_TRUE(receiving(p.b, large, 1).brings(large, 4));
    EXPECT_OK(before.wait());
    EXPECT_OK(after.wait());
    EXPECT_FALSE(peek(p.b, 1));
}

TEST_P(Cancel, TakesBackAQueuedSendAtOnce)
{
    const Pair p(GetParam());
    std::vector<Transfer> sends;
    for (size_t i = 0; i < 40; ++i) // Well past the credit that a sender starts with.
        sends.push_back(sending(p.ab, 8 * kib, 1, i));
    for (size_t i = 20; i < 39; ++i) {
        EXPECT_OK(cancel(p.a, sends[i].request));
        EXPECT_EQ(sends[i].request.status(), UCS_ERR_CANCELED);
    }
    for (size_t i = 0; i <= 20; ++i)
        EXPECT_TRUE(receiving(p.b, 8 * kib, 1).brings(8 * kib, i < 20 ? i : 39));
    EXPECT_OK(sends.back().wait());
}

TEST_P(Cancel, LosesToAProbeThatClaimedTheMessageAndRefusesOtherRequests)
{
    const Pair p(GetParam());
    const Transfer send = sending(p.ab, large, 1, seed);
    await_arrival(p.b, 1);
    const Probe claimed = claim(p.b, 1);
    EXPECT_EQ(cancel(p.a, send.request), UCS_INPROGRESS);
    settle();
    const Buffer buffer(large);
    const Request receive = tag_msg_recv(p.b, buffer, claimed.message);
    EXPECT_OK(receive.wait());
    EXPECT_TRUE(holds(buffer, seed));
    EXPECT_OK(send.wait());
    const Request other = tag_recv(p.b, buffer, 2);
    EXPECT_EQ(cancel(p.b, other), UCS_ERR_BUSY);
    ucp_request_cancel(p.b.worker(), other.handle());
    EXPECT_EQ(weft_send_cancel(p.a.worker(), nullptr), UCS_ERR_INVALID_PARAM);
}

INSTANTIATE_OVER(Cancel, all_transports);

using CancelRace = TransportTest;

/// A third have their receives beforehand and a third never do, so both endings are sure to be
/// seen.
TEST_P(CancelRace, EachMessageIsEitherCancelledOrReceived)
{
    constexpr size_t count = 90;
    Peer receiver(GetParam(), [](Side& side, const Channel& channel) {
        std::map<size_t, Transfer> receives;
        for (const size_t remainder : {0, 1}) { // Before the sends, and during them. 2: never.
            for (size_t tag = remainder; tag < count; tag += 3) {
                receives.emplace(tag, receiving(side.node, large, tag));
                ucp_worker_progress(side.node.worker());
            }
            channel.send();
        }
        const std::string fates = channel.receive();
        for (auto& [tag, receive] : receives) {
            if (fates[tag] == 'c')
                ucp_request_cancel(side.node.worker(), receive.request.handle());
            EXPECT_TRUE(fates[tag] == 'c' ? receive.wait() == UCS_ERR_CANCELED
                                          : static_cast<bool>(receive.brings(large, tag)));
        }
        EXPECT_FALSE(peek(side.node, 0, 0));
    });
    const Side side(GetParam(), receiver);
    std::vector<Transfer> sends;
    for (size_t tag = 0; tag < count; ++tag)
        sends.push_back({Buffer(large, tag), Request()});
    receiver.receive();
    for (size_t tag = 0; tag < count; ++tag) {
        sends[tag].request = tag_send(side.ep, sends[tag].buffer, tag);
        EXPECT_EQ(cancel(side.node, sends[tag].request), UCS_INPROGRESS);
    }
    std::string fates;
    for (size_t tag = 0; tag < count; ++tag) {
        fates += sends[tag].wait() == UCS_ERR_CANCELED ? 'c' : 'r';
        EXPECT_TRUE(tag % 3 == 1 ||
                    sends[tag].wait() == (tag % 3 == 0 ? UCS_OK : UCS_ERR_CANCELED));
    }
    receiver.send(fates);
    EXPECT_TRUE(receiver.succeeds());
}

INSTANTIATE_OVER(CancelRace, between_processes);

class Partition : public TransportTest {
protected:
    static constexpr auto interval = 3s;
    static constexpr size_t more_than_sockets_hold = 32 * mib;

    static Request fill_window(ucp_ep_h ep, const Buffer& buffer)
    {
        Request request = am_send(ep, am_id, {}, buffer, Params().flags(UCP_AM_SEND_FLAG_EAGER));
        settle();
        return request;
    }

    static void drop_all_input()
    {
        run("nft 'add table inet cut; add chain inet cut in "
            "{ type filter hook input priority 0; policy drop; }'");
    }

    static void progress_gently_until(const Condition& condition)
    {
        wait_until([&] {
            std::this_thread::sleep_for(1ms);
            return condition();
        });
    }

    const Options options{.settings = {{"NET_DEVICES", "all"}, {"KEEPALIVE_INTERVAL", "3s"}}};
};

TEST_P(Partition, IsNoticedInEveryStateThoughAStoppedPeerIsNot)
{
    SKIP_WITHOUT_NAMESPACES();
    if (!has_program("nft"))
        GTEST_SKIP() << "nftables is not installed";
    const auto far = [&](const Channel& channel) {
        const Side side(GetParam(), channel, options);
        Inbox inbox(side.node);
        compute_until_told(channel);
        EXPECT_TRUE(holds(inbox.take().payload, seed));
        channel.send();
        compute_until_told(channel);
        drop_all_input();
        channel.send();
        std::this_thread::sleep_for(interval); // Or its cleanup would wait for a link that is left.
        compute_until_told(channel);
        EXPECT_EQ(side.await_failure(), UCS_ERR_ENDPOINT_TIMEOUT);
    };
    const auto near = [&](Child& peer) {
        Failures of_unacknowledged;
        Failures of_full;
        const Side idle(GetParam(), peer, options);
        ucp_ep_h unacknowledged = idle.node.connect(idle.peer_address, &of_unacknowledged);
        ucp_ep_h full = idle.node.connect(idle.peer_address, &of_full);
        must(flush(full).wait());
        const auto failed = [&] {
            return idle.failures.count + of_unacknowledged.count + of_full.count;
        };
        const Buffer buffer(more_than_sockets_hold, seed);

        stop(peer);
        const Request stalled = fill_window(full, buffer);
        const Clock::time_point stopped = Clock::now();
        progress_gently_until([&] { return Clock::now() - stopped > interval + 1s; });
        EXPECT_FALSE(stalled.done());
        EXPECT_EQ(failed(), 0);
        resume(peer);
        meet(peer);
        EXPECT_OK(stalled.wait());

        const Request stuck = fill_window(full, buffer);
        const Clock::time_point cut = Clock::now();
        meet(peer);
        drop_all_input();
        const Request unanswered = tag_send_sync(unacknowledged, ConstBytes(buffer).first(8), 1);
        progress_gently_until([&] { return failed() == 3; });
        note_time("notice of a partition, at an interval of 3 s", cut);
        EXPECT_EQ(idle.await_failure(), UCS_ERR_ENDPOINT_TIMEOUT);
        EXPECT_EQ(unanswered.status(), UCS_ERR_ENDPOINT_TIMEOUT);
        EXPECT_EQ(stuck.status(), UCS_ERR_ENDPOINT_TIMEOUT);
        peer.send();
    };
    on_two_hosts(near, far);
}

INSTANTIATE_OVER(Partition, between_hosts);

} // namespace
} // namespace weft::test
