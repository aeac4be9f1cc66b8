// What Open MPI, OSHMEM, MPICH, NIXL and UCXX do beyond what the API says. The rules that all of
// them share are in test_request.cc, and their datatypes in test_datatype.cc.
#include "support/am.h"
#include "support/process.h"

#include <algorithm>

namespace weft::test {
namespace {

/// A copy at an odd address, followed by rubbish, as it lies in a client's exchange buffer.
class Misaligned {
public:
    explicit Misaligned(const std::string& blob) : storage_("?" + blob + std::string(64, '\xdb')) {}

    const char* get() const { return storage_.data() + 1; }

private:
    std::string storage_;
};

class ClientTest : public TransportTest {
protected:
    Pair p{GetParam()};
};

using OpenMpi = TransportTest;
INSTANTIATE_OVER(OpenMpi, all_transports);

TEST_P(OpenMpi, FindsItsTransportsInTheContextInfo)
{
    const Context context = make_context(GetParam());
    std::string found;
    for (const std::string& line :
         lines_of(printed([&](FILE* out) { ucp_context_print_info(context.get(), out); }))) {
        EXPECT_LT(line.size() + 1, 128) << line;
        std::array<char, 64> transport{};
        std::array<char, 64> device{};
        if (sscanf(line.c_str(), "# resource %*d : md %*d dev %*d flags -- %63[^/ ]/%63[^/ ]",
                   transport.data(), device.data()) == 2)
            found += std::string(transport.data()) + "/" + device.data() + " ";
    }
    EXPECT_NE(found, "");
    EXPECT_TRUE(GetParam() != tcp || contains(found, "tcp/lo ")) << found;
}

TEST_P(OpenMpi, OlderOrNewerHeadersStillGetAContext)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    const Config config =
        read_config({{"TLS", GetParam().tls}, {"NET_DEVICES", on_rdma() ? "all" : "lo"}});
    for (const unsigned minor : {9, 22, 30}) {
        ucp_context_h context = nullptr;
        ASSERT_OK(ucp_init_version(1, minor, &params, config.get(), &context));
        ucp_cleanup(context);
    }
}

TEST_P(OpenMpi, NetworkOnlyAddressExistsEvenWithoutANetwork)
{
    Pair p(GetParam());
    auto attr = uninitialised<ucp_worker_attr_t>();
    attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    attr.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
    ASSERT_OK(ucp_worker_query(p.b.worker(), &attr));
    const std::string address(reinterpret_cast<char*>(attr.address), attr.address_length);
    ucp_worker_release_address(p.b.worker(), attr.address);
    EXPECT_LE(address.size(), p.b.address().size());
    EXPECT_TRUE(GetParam() != tcp || delivers(p.a.connect(address), p.b));
}

TEST_P(OpenMpi, AddressMayBeFreedRightAfterConnecting)
{
    Pair p(GetParam());
    std::string address = p.b.address();
    ucp_ep_h ep = p.a.connect(address);
    std::fill(address.begin(), address.end(), '\xdb');
    EXPECT_TRUE(delivers(ep, p.b, large));
}

TEST_P(OpenMpi, SendsToItselfOverWhateverIsEnabled)
{
    const Node node(GetParam());
    ucp_ep_h ep = node.connect(node.address());
    for (const size_t size : sizes_from_empty)
        EXPECT_TRUE(delivers(ep, node, size));
    EXPECT_OK(close_endpoint(ep).wait());
}

TEST_P(OpenMpi, OrderHoldsAcrossItsFourMasksAndAllProtocols)
{
    constexpr ucp_tag_t source_bits = 0x0000'00ff'fff0'0000;
    constexpr ucp_tag_t tag_bits = 0x7fff'ff00'0000'0000;
    constexpr std::array masks{exact, ~source_bits, ~tag_bits, ~(source_bits | tag_bits)};
    constexpr ucp_tag_t tag = ucp_tag_t{5} << 40 | 3 << 20 | 1;
    Options options{.features = UCP_FEATURE_TAG};
    options.context.field_mask = UCP_PARAM_FIELD_TAG_SENDER_MASK;
    options.context.tag_sender_mask = source_bits;
    Pair p(GetParam(), options);
    constexpr size_t count = 24;
    const auto size_of = [](size_t i) { return sizes_of_each_protocol.at(2 - i % 3); };

    for (const size_t posted_first : {size_t{0}, count / 2, count}) {
        std::vector<Transfer> sends;
        std::vector<Transfer> receives;
        const auto post_up_to = [&](size_t limit) {
            while (receives.size() < limit)
                receives.push_back(receiving(p.b, large, tag, masks.at(receives.size() % 4)));
        };
        post_up_to(posted_first);
        while (sends.size() < count)
            sends.push_back(sending(p.ab, size_of(sends.size()), tag, sends.size()));
        settle();
        post_up_to(count);
        for (size_t i = 0; i < count; ++i)
            EXPECT_TRUE(receives[i].brings(size_of(i), i)) << i << " after " << posted_first;
        EXPECT_TRUE(all_succeed(sends));
    }
}

using OpenMpiOsc = ClientTest;
INSTANTIATE_OVER(OpenMpiOsc, all_transports);

TEST_P(OpenMpiOsc, LocksAHeapWordOverAOneWayEndpoint)
{
    const Options options{.features = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64};
    const Node origin(GetParam(), options);
    const Node other(GetParam(), options);
    const Node& target = GetParam() == self ? origin : other;
    ucp_ep_h ep = origin.connect(target.address());
    const Window lock(target, ep, Memory::heap, 8);
    for (const uint64_t expected : {0, 7}) {
        uint64_t value = 7;
        EXPECT_OK(Request(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_CSWAP, 0, &value, 8,
                                              lock.address(), lock.key(), ignore_completion))
                      .wait());
        EXPECT_EQ(value, expected);
    }
}

TEST_P(OpenMpiOsc, PostedUnlockIsOnItsWayWithoutAFlush)
{
    const Window lock(p.b, p.ab, Memory::heap, 8);
    fetch_add(p.ab, lock.at(), 0);
    for (uint64_t i = 0; i < 10; ++i)
        EXPECT_OK(ucp_atomic_post(p.ab, UCP_ATOMIC_POST_OP_ADD, 1, 8, lock.address(), lock.key()));
    std::optional<Pause> origin_is_computing;
    if (GetParam() != self)
        origin_is_computing.emplace(p.a);
    EXPECT_TRUE(eventually([&] { return lock.word() == 10; }));
}

TEST_P(OpenMpiOsc, PostNeverReportsInProgressEvenWhenTheLinkIsFull)
{
    constexpr uint64_t count = 20'000;
    const Window word(p.b, p.ab, Memory::heap, 8);
    {
        const BackgroundPeer peer(p);
        for (uint64_t i = 0; i < count; ++i)
            ASSERT_OK(
                ucp_atomic_post(p.ab, UCP_ATOMIC_POST_OP_ADD, 1, 8, word.address(), word.key()));
    }
    EXPECT_OK(flush(p.a).wait());
    EXPECT_EQ(word.word(), count);
}

TEST_P(OpenMpiOsc, ManyWorkerFlushesMayBePendingAtOnce)
{
    constexpr size_t count = 100;
    const Window window(p.b, p.ab, Memory::heap, count * kib);
    Buffer from(count * kib, 1);
    std::vector<Request> flushes;
    for (size_t offset = 0; offset < from.size(); offset += kib) {
        ASSERT_GE(
            ucp_put_nbi(p.ab, from.data() + offset, kib, window.address(offset), window.key()),
            UCS_OK);
        flushes.emplace_back(ucp_worker_flush_nb(p.a.worker(), 0, ignore_completion));
    }
    for (size_t i = 0; i < count; ++i) {
        ASSERT_OK(flushes[i].wait());
        ASSERT_TRUE(holds(window.bytes().first((i + 1) * kib), 1)) << i;
    }
}

TEST_P(OpenMpiOsc, EmptyMappingSupportsEveryCall)
{
    Buffer buffer(small);
    for (const ucp_mem_map_params_t& params : {map_params(nullptr, 0), map_params(buffer.data(), 0),
                                               map_params(nullptr, 0, UCP_MEM_MAP_ALLOCATE)}) {
        const Mapping mapping(p.b, params);
        EXPECT_EQ(mapping.query().length, 0);
        const RemoteKey key = unpack_key(p.ab, mapping.packed_key().data());
        const Remote nowhere{address_of(mapping.query().address), key.get()};
        EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(), nowhere)));
    }
}

TEST_P(OpenMpiOsc, PackedKeyIsSmallSelfDelimitingAndMayBeMisaligned)
{
    for (const Memory memory : {Memory::heap, Memory::allocated}) {
        const Region region(p.b, memory, 8);
        const std::string packed = region.mapping().packed_key();
        EXPECT_LE(packed.size(), 1024);
        const RemoteKey key = unpack_key(p.ab, Misaligned(packed).get());
        region.word() = 3;
        EXPECT_EQ(fetch_add(p.ab, {region.address(), key.get()}, 1), 3);
    }
}

TEST_P(OpenMpiOsc, DynamicWindowDestroysEachKeyBeforeTheFlush)
{
    SKIP_ON_OPENUCX("needs a key until its operations are flushed");
    constexpr size_t count = 40;
    for (const Memory memory : {Memory::heap, Memory::allocated}) {
        const Region region(p.b, memory, count * large);
        const std::string packed = region.mapping().packed_key();
        Buffer from(count * large, 1);
        for (size_t offset = 0; offset < from.size(); offset += large)
            ASSERT_GE(ucp_put_nbi(p.ab, from.data() + offset, large, region.address(offset),
                                  unpack_key(p.ab, packed.data()).get()),
                      UCS_OK);
        EXPECT_OK(flush(p.ab).wait());
        EXPECT_TRUE(holds(region.bytes(), 1));
    }
}

using Oshmem = ClientTest;
INSTANTIATE_OVER(Oshmem, all_transports);

TEST_P(Oshmem, KeysCompareInAConsistentOrder)
{
    std::deque<Window> windows;
    for (int i = 0; i < 6; ++i)
        windows.emplace_back(p.b, p.ab, i % 2 == 0 ? Memory::heap : Memory::allocated, small);
    const auto compare = [&](const Window& left, const Window& right) {
        const ucp_rkey_compare_params_t params{};
        int result = 0;
        must(ucp_rkey_compare(p.a.worker(), left.key(), right.key(), &params, &result));
        return std::clamp(result, -1, 1);
    };
    for (const Window& x : windows)
        for (const Window& y : windows) {
            EXPECT_EQ(compare(x, y), -compare(y, x));
            for (const Window& z : windows)
                EXPECT_FALSE(compare(x, y) < 0 && compare(y, z) < 0 && compare(x, z) >= 0);
        }
    // Equal keys are used in each other's place, and Weft's hold the bounds of their own region.
    EXPECT_TRUE(on_openucx() || compare(windows[0], windows[2]) != 0);
}

using Mpich = ClientTest;
INSTANTIATE_OVER(Mpich, all_transports);

TEST_P(Mpich, ReadsFourKibibytesOfEveryAddress)
{
    SKIP_ON_OPENUCX("lets MPICH read past the end of the block");
    const ucp_worker_attr_t attr = p.b.worker_attr(UCP_WORKER_ATTR_FIELD_ADDRESS);
    ASSERT_LE(attr.address_length, 4096);
    EXPECT_TRUE(is_blank(bytes_at(attr.address, 4096).subspan(attr.address_length)));
    ucp_worker_release_address(p.b.worker(), attr.address);
}

TEST_P(Mpich, AddressIsSelfDelimitingAndMayBeMisaligned)
{
    const Misaligned copy(p.b.address());
    ucp_ep_params_t params = endpoint_to("");
    params.address = reinterpret_cast<const ucp_address_t*>(copy.get());
    EXPECT_TRUE(delivers(p.a.connect(params), p.b));
}

TEST_P(Mpich, RendezvousReceiveAlwaysReturnsARequestThatCompletesLater)
{
    for (const Arrival arrival : both_arrivals) {
        const Exchange both = exchange_by_am(p, Buffer(large, 1), Buffer(large), arrival);
        EXPECT_NE(both.receive.handle(), nullptr);
        EXPECT_EQ(both.receive->callbacks_inside_call, 0);
        EXPECT_OK(both.receive.status());
    }
}

/// MPICH keeps a get's header and the descriptor of its answer in one union.
TEST_P(Mpich, SendsCompleteBeforeTheAnswerToThemIsHandled)
{
    const Buffer question(small, 1);
    Inbox inbox(p.b);
    for (ucp_ep_h ep : {p.ab, p.a.connect(p.b.address())}) {
        ASSERT_TRUE(delivers(ep, p.b));
        std::vector<Request> sends;
        std::optional<bool> were_complete;
        const AmHandler on_answer(p.a, am_id + 1, [&](const AmCall&) {
            were_complete = std::ranges::all_of(sends, &Request::done);
            return UCS_OK;
        });
        std::optional<Pause> origin_is_computing;
        if (GetParam() != self)
            origin_is_computing.emplace(p.a);
        while (sends.size() < 16)
            sends.push_back(am_send(ep, am_id, {}, question));
        for (size_t i = 0; i < sends.size(); ++i)
            inbox.take();
        EXPECT_OK(am_send(p.ba, am_id + 1, {}, question).wait());
        settle();
        origin_is_computing.reset();
        wait_until([&] { return were_complete.has_value(); });
        EXPECT_EQ(were_complete, true);
    }
}

TEST_P(Mpich, EmptyMessageIsNeverARendezvous)
{
    SKIP_ON_OPENUCX("sends one when asked to");
    Inbox inbox(p.b);
    EXPECT_OK(am_send(p.ab, am_id, {}, Buffer(), Params().flags(UCP_AM_SEND_FLAG_RNDV)).wait());
    EXPECT_FALSE(inbox.take().call.is_rendezvous());
}

TEST_P(Mpich, SecondReleaseOfARequestIsHarmless)
{
    SKIP_ON_OPENUCX("leaves that undefined");
    Transfer out = sending(p.ab, large, 1, 1);
    EXPECT_TRUE(receiving(p.b, large, 1).brings(large, 1));
    EXPECT_OK(out.wait());
    ucp_request_release(out.request.disown());
    ucp_request_release(out.request.handle());

    const std::array receives{receiving(p.a, small, 1), receiving(p.a, small, 2)};
    EXPECT_NE(receives[0].request.handle(), receives[1].request.handle());
    for (const ucp_tag_t tag : {1, 2}) {
        EXPECT_OK(sending(p.ba, small, tag, tag).wait());
        EXPECT_TRUE(receives.at(tag - 1).brings(small, tag));
    }
}

TEST_P(Mpich, BothAmInterfacesKeepOneOrderAndWholeMessagesWithoutAsking)
{
    std::vector<size_t> lengths;
    const auto old_handler = [](void* log, void*, size_t length, ucp_ep_h, unsigned) {
        static_cast<std::vector<size_t>*>(log)->push_back(length);
        return UCS_OK;
    };
    ASSERT_OK(
        ucp_worker_set_am_handler(p.b.worker(), 0, old_handler, &lengths, UCP_AM_FLAG_WHOLE_MSG));
    const auto new_handler = [&](const AmCall& call) {
        return old_handler(&lengths, call.data, call.length, nullptr, 0);
    };
    const AmHandler handler(p.b, 1, new_handler, 0);

    Buffer from(2 * large, 1);
    std::vector<size_t> sent;
    std::vector<Request> requests;
    for (size_t i = 0; i < 60; ++i) {
        const size_t size = sent.emplace_back(sizes_of_each_protocol.at(i % 3) + i);
        requests.push_back(
            i % 2 == 0 ? Request(ucp_am_send_nb(p.ab, 0, from.data(), size, ucp_dt_make_contig(1),
                                                ignore_completion, 0))
                       : am_send(p.ab, 1, {}, from.bytes().first(size)));
    }
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    wait_until([&] { return lengths.size() == sent.size(); });
    EXPECT_EQ(lengths, sent);
}

TEST_P(Mpich, HeaderLimitIsSeveralKibibytesAndFitsAnInt)
{
    const size_t limit = p.a.worker_attr(UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER).max_am_header;
    EXPECT_GE(limit, 4 * kib);
    EXPECT_LE(limit, INT32_MAX);
}

using Finalize = TransportTest;
INSTANTIATE_OVER(Finalize, remote_transports);

/// Exchanges a message with a child that then exits, and returns the endpoint to it.
ucp_ep_h outlive(Child& peer, const Node& node)
{
    ucp_ep_h ep = node.connect(peer.receive());
    EXPECT_OK(sending(ep, small, 1, 1).wait());
    EXPECT_OK(flush(ep).wait());
    peer.send();
    const Pause in_a_barrier(node);
    EXPECT_TRUE(peer.succeeds());
    return ep;
}

void short_lived_peer(const Channel& parent)
{
    const Node node(Finalize::GetParam());
    parent.send(node.address());
    EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
    parent.receive();
}

TEST_P(Finalize, MpichDisconnectsFromAPeerThatHasGone)
{
    Child peer(short_lived_peer);
    const Node node(GetParam());
    const Request request(ucp_disconnect_nb(outlive(peer, node)));
    EXPECT_TRUE(request.handle() != nullptr || request.status() == UCS_OK);
    wait_until([&] { return request.done() || ucp_request_is_completed(request.handle()) != 0; });
}

TEST_P(Finalize, OpenMpiDestroysAnEndpointToAPeerThatHasGone)
{
    Child peer(short_lived_peer);
    const Node node(GetParam());
    ucp_ep_destroy(outlive(peer, node));
    EXPECT_TRUE(delivers(node.connect(node.address()), node));
}

using Nixl = ClientTest;
INSTANTIATE_OVER(Nixl, all_transports);

TEST_P(Nixl, FlushCompletesABatchOfFreedRequestsBeforeTheNotification)
{
    constexpr size_t block = 4 * kib;
    constexpr size_t size = 500 * block;
    const Window remote(p.b, p.ab, Memory::heap, size);
    const Region local(p.a, Memory::heap, size);
    for (const auto copy : {put, get}) {
        const Bytes destination = copy == put ? remote.bytes() : local.bytes();
        fill(copy == put ? local.bytes() : remote.bytes(), 1);
        blank(destination);
        for (size_t offset = 0; offset < size; offset += block)
            ASSERT_GE(
                copy(p.ab, local.bytes().subspan(offset, block), remote.at(offset),
                     Params().memh(local.mapping().handle()).attr(UCP_OP_ATTR_FLAG_MULTI_SEND))
                    .status(),
                UCS_OK);
        EXPECT_OK(flush(p.ab).wait());
        EXPECT_TRUE(holds(destination, 1));
    }
}

TEST_P(Nixl, FlushReportsTheErrorOfAFreedRequest)
{
    SKIP_ON_OPENUCX("does not check accesses to shared memory or over TCP");
    Window window(p.b, p.ab, Memory::heap, small);
    window.unmap();
    const Buffer from(small, 1);
    const ucs_status_t at_once = put(p.ab, from, window.at()).status();
    const ucs_status_t of_flush = flush(p.ab).wait();
    EXPECT_ERROR(std::min(at_once, of_flush));
}

TEST_P(Nixl, CloseRequestIsFreedWithoutWaiting)
{
    ucp_ep_h ep = p.a.connect(p.b.address());
    const Transfer out = sending(ep, medium, 1, 1);
    EXPECT_GE(close_endpoint(ep).status(), UCS_OK);
    EXPECT_TRUE(receiving(p.b, medium, 1).brings(medium, 1));
    EXPECT_OK(out.wait());
    settle();
}

using Ucxx = ApiTest;

TEST_F(Ucxx, MatchesTheTextOfStatuses)
{
    EXPECT_STREQ(ucs_status_string(UCS_ERR_UNREACHABLE), "Destination is unreachable");
    EXPECT_STREQ(ucs_status_string(UCS_ERR_ENDPOINT_TIMEOUT), "Endpoint timeout");
    EXPECT_STREQ(ucs_status_string(UCS_ERR_MESSAGE_TRUNCATED), "Message truncated");
}

TEST_F(Ucxx, ReplyEndpointIsItsOwnHandleEvenIfThatIsCreatedAfterTheFirstContact)
{
    const Node a(tcp);
    const Node b(tcp);
    Inbox inbox(b);
    ucp_ep_h ab = a.connect(b.address());
    ASSERT_TRUE(delivers(ab, b));
    ucp_ep_h ba = b.connect(a.address());
    EXPECT_OK(am_send(ab, am_id, {}, Buffer(small), Params().flags(UCP_AM_SEND_REPLY)).wait());
    EXPECT_EQ(inbox.take().call.reply_ep, ba);
}

} // namespace
} // namespace weft::test
