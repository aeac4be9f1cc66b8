// The deprecated calls, on which both MPI libraries are built.
#include "support/am.h"
#include "support/memory.h"

namespace weft::test {
namespace {

constexpr ucp_datatype_t bytes = ucp_dt_make_contig(1);

/// What the old callbacks, which take no user data, have reported.
struct Reports {
    int sends = 0;
    int receives = 0;
    ucp_tag_recv_info_t info = {};
};
Reports reports;

void on_sent(void*, ucs_status_t status)
{
    EXPECT_OK(status);
    ++reports.sends;
}

void on_streamed(void*, ucs_status_t status, size_t length)
{
    EXPECT_OK(status);
    ++reports.receives;
    reports.info.length = length;
}

void on_tagged(void* request, ucs_status_t status, ucp_tag_recv_info_t* info)
{
    on_streamed(request, status, info->length);
    reports.info.sender_tag = info->sender_tag;
}

/// Waits for a call that was given on_sent, which must run once if there was a request.
void expect_sent(ucs_status_ptr_t result)
{
    EXPECT_OK(Request(result).wait());
    EXPECT_EQ(std::exchange(reports.sends, 0), result != nullptr ? 1 : 0);
}

void expect_received(ucs_status_ptr_t result, const Buffer& to, uint64_t seed)
{
    ASSERT_TRUE(UCS_PTR_IS_PTR(result));
    EXPECT_OK(Request(result).wait());
    EXPECT_EQ(std::exchange(reports.receives, 0), 1);
    EXPECT_EQ(reports.info.length, to.size());
    EXPECT_TRUE(holds(to, seed));
}

class Deprecated : public TransportTest {
protected:
    Deprecated() { reports = {}; }

    Pair p{GetParam()};
};
INSTANTIATE_OVER(Deprecated, all_transports);

TEST_P(Deprecated, TagSends)
{
    for (const auto send : {ucp_tag_send_nb, ucp_tag_send_sync_nb})
        for (const size_t size : sizes_from_empty) {
            Buffer from(size, size);
            const Transfer in = receiving(p.b, size, 1);
            expect_sent(send(p.ab, from.data(), size / 4, ucp_dt_make_contig(4), 1, on_sent));
            EXPECT_TRUE(in.brings(size, size));
        }
}

TEST_P(Deprecated, R6TagReceivesReturnARequestEvenForAWaitingMessage)
{
    for (const bool probed : {false, true})
        for (const size_t size : sizes_from_empty) {
            const Transfer out = sending(p.ab, size, size + 1, size);
            await_arrival(p.b, size + 1);
            Buffer to(size);
            expect_received(
                probed ? ucp_tag_msg_recv_nb(p.b.worker(), to.data(), size, bytes,
                                             claim(p.b, 0, 0).message, on_tagged)
                       : ucp_tag_recv_nb(p.b.worker(), to.data(), size, bytes, 0, 0, on_tagged),
                to, size);
            EXPECT_EQ(reports.info.sender_tag, size + 1);
            EXPECT_OK(out.wait());
        }
}

TEST_P(Deprecated, TagCallsWithTheCallersRequest)
{
    for (const size_t size : sizes_from_empty) {
        Buffer from(size, size);
        Buffer to(size);
        CallerRequest in(p.b);
        CallerRequest out(p.a);
        ASSERT_GE(ucp_tag_recv_nbr(p.b.worker(), to.data(), size, bytes, 0, 0, in.end()), UCS_OK);
        EXPECT_FALSE(ucp_request_is_completed(in.end()));
        const ucs_status_t status = ucp_tag_send_nbr(p.ab, from.data(), size, bytes, 5, out.end());
        ASSERT_GE(status, UCS_OK);
        wait_until([&] { return status == UCS_OK || ucp_request_is_completed(out.end()) != 0; });
        wait_until([&] { return ucp_request_is_completed(in.end()) != 0; });

        ucp_tag_recv_info_t info{};
        EXPECT_OK(ucp_request_test(in.end(), &info));
        EXPECT_EQ(info.sender_tag, 5);
        EXPECT_EQ(info.length, size);
        EXPECT_TRUE(holds(to, size));
    }
}

TEST_P(Deprecated, RequestAllocGivesNothing)
{
    EXPECT_EQ(ucp_request_alloc(p.a.worker()), nullptr);
}

TEST_P(Deprecated, Streams)
{
    for (const size_t size : sizes_of_each_protocol) {
        Buffer from(size, size);
        Buffer to(size);
        size_t length = 0;
        void* in = ucp_stream_recv_nb(p.ba, to.data(), size, bytes, on_streamed, &length,
                                      UCP_STREAM_RECV_FLAG_WAITALL);
        expect_sent(ucp_stream_send_nb(p.ab, from.data(), size, bytes, on_sent, 0));
        expect_received(in, to, size);
    }
}

/// Copies a message, or keeps it where the library allows.
struct OldHandler {
    static ucs_status_t call(void* arg, void* data, size_t length, ucp_ep_h reply, unsigned flags)
    {
        auto& handler = *static_cast<OldHandler*>(arg);
        handler.copy.assign(static_cast<uint8_t*>(data), static_cast<uint8_t*>(data) + length);
        handler.reply_ep = reply;
        handler.kept = (flags & UCP_CB_PARAM_FLAG_DATA) != 0 ? data : nullptr;
        handler.called = true;
        return handler.kept != nullptr ? UCS_INPROGRESS : UCS_OK;
    }

    std::vector<uint8_t> copy;
    ucp_ep_h reply_ep = nullptr;
    void* kept = nullptr;
    bool called = false;
};

TEST_P(Deprecated, ActiveMessagesArriveWholeAtAnySize)
{
    for (const unsigned flags : std::array<unsigned, 2>{0, UCP_AM_SEND_REPLY})
        for (const size_t size : sizes_from_empty) {
            OldHandler handler;
            ASSERT_OK(ucp_worker_set_am_handler(p.b.worker(), 3, OldHandler::call, &handler,
                                                UCP_AM_FLAG_WHOLE_MSG));
            Buffer from(size, size);
            expect_sent(ucp_am_send_nb(p.ab, 3, from.data(), size, bytes, on_sent, flags));
            wait_until([&] { return handler.called; });
            EXPECT_EQ(handler.copy.size(), size);
            EXPECT_TRUE(holds(handler.copy, size));
            EXPECT_EQ(handler.reply_ep, flags != 0 ? p.ba : nullptr);
            if (handler.kept == nullptr)
                continue;
            EXPECT_TRUE(delivers(p.ab, p.b, size));
            EXPECT_TRUE(holds(bytes_at(handler.kept, size), size));
            ucp_am_data_release(p.b.worker(), handler.kept);
        }
}

TEST_P(Deprecated, WorkerAddress)
{
    ucp_address_t* address = nullptr;
    size_t size = 0;
    ASSERT_OK(ucp_worker_get_address(p.b.worker(), &address, &size));
    ucp_ep_h ep = p.a.connect(std::string(reinterpret_cast<char*>(address), size));
    ucp_worker_release_address(p.b.worker(), address);
    EXPECT_TRUE(delivers(ep, p.b));
}

TEST_P(Deprecated, EachWayToCloseDeliversWhatWasSent)
{
    const std::array<std::function<ucs_status_ptr_t(ucp_ep_h)>, 3> closers{
        ucp_disconnect_nb, [](ucp_ep_h ep) { return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH); },
        [&](ucp_ep_h ep) {
            const BackgroundPeer peer(p);
            ucp_ep_destroy(ep);
            return nullptr;
        }};
    for (const auto& close : closers) {
        ucp_ep_h ep = p.a.connect(p.b.address());
        const Transfer out = sending(ep, medium, 1, 1);
        EXPECT_OK(Request(close(ep)).wait());
        EXPECT_OK(out.wait());
        EXPECT_TRUE(receiving(p.b, medium, 1).brings(medium, 1));
    }
}

class DeprecatedRma : public RmaTest {
protected:
    DeprecatedRma() { reports = {}; }

    Window window = open_window(large);
    const uint64_t address = window.address();
    ucp_rkey_h key = window.key();
    Buffer from{large, 1};
    Buffer to{large};
};
INSTANTIATE_OVER(DeprecatedRma, rma_paths);

TEST_P(DeprecatedRma, NonBlockingCopiesAndEndpointFlush)
{
    expect_sent(ucp_put_nb(p.ab, from.data(), large, address, key, on_sent));
    expect_sent(ucp_ep_flush_nb(p.ab, 0, on_sent));
    EXPECT_TRUE(holds(window.bytes(), 1));
    expect_sent(ucp_get_nb(p.ab, to.data(), large, address, key, on_sent));
    EXPECT_TRUE(holds(to, 1));
}

TEST_P(DeprecatedRma, ImplicitCopiesAndWorkerFlush)
{
    EXPECT_GE(ucp_put_nbi(p.ab, from.data(), large, address, key), UCS_OK);
    expect_sent(ucp_worker_flush_nb(p.a.worker(), 0, on_sent));
    EXPECT_TRUE(holds(window.bytes(), 1));
    EXPECT_GE(ucp_get_nbi(p.ab, to.data(), large, address, key), UCS_OK);
    expect_sent(ucp_worker_flush_nb(p.a.worker(), 0, on_sent));
    EXPECT_TRUE(holds(to, 1));
}

TEST_P(DeprecatedRma, BlockingCopiesAndFlushesProgressByThemselves)
{
    const BackgroundPeer peer(p);
    for (const uint64_t seed : {1, 2}) {
        fill(from.bytes(), seed);
        EXPECT_OK(ucp_put(p.ab, from.data(), large, address, key));
        blank(from.bytes());
        EXPECT_OK(seed == 1 ? ucp_ep_flush(p.ab) : ucp_worker_flush(p.a.worker()));
        EXPECT_OK(ucp_get(p.ab, to.data(), large, address, key));
        EXPECT_TRUE(holds(to, seed));
    }
}

/// The blocking atomics of one width.
template <typename Word>
struct BlockingAtomics {
    void expect_to_work(ucp_ep_h ep, uint64_t address, ucp_rkey_h key) const
    {
        const Word high = Word{1} << (8 * sizeof(Word) - 1);
        std::array<Word, 5> old{};
        EXPECT_OK(add(ep, high, address, key));
        EXPECT_OK(ucp_ep_flush(ep));
        EXPECT_OK(fetch_add(ep, 2, address, key, old.data()));
        EXPECT_OK(swap(ep, 7, address, key, &old[1]));
        EXPECT_OK(compare_swap(ep, 6, 8, address, key, &old[2]));
        EXPECT_OK(compare_swap(ep, 7, high + 9, address, key, &old[3]));
        EXPECT_OK(fetch_add(ep, 0, address, key, &old[4]));
        EXPECT_EQ(old, (std::array<Word, 5>{high, high + 2, 7, 7, high + 9}));
    }

    ucs_status_t (*add)(ucp_ep_h, Word, uint64_t, ucp_rkey_h);
    ucs_status_t (*fetch_add)(ucp_ep_h, Word, uint64_t, ucp_rkey_h, Word*);
    ucs_status_t (*swap)(ucp_ep_h, Word, uint64_t, ucp_rkey_h, Word*);
    ucs_status_t (*compare_swap)(ucp_ep_h, Word, Word, uint64_t, ucp_rkey_h, Word*);
};

TEST_P(DeprecatedRma, BlockingAtomics)
{
    const BackgroundPeer peer(p);
    BlockingAtomics<uint32_t>{ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32,
                              ucp_atomic_cswap32}
        .expect_to_work(p.ab, address + 4, key);
    BlockingAtomics<uint64_t>{ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64,
                              ucp_atomic_cswap64}
        .expect_to_work(p.ab, address + 8, key);
}

TEST_P(DeprecatedRma, PostedAtomics)
{
    const std::map<ucp_atomic_post_op_t, uint64_t> results{{UCP_ATOMIC_POST_OP_ADD, 0b10110},
                                                           {UCP_ATOMIC_POST_OP_AND, 0b1000},
                                                           {UCP_ATOMIC_POST_OP_OR, 0b1110},
                                                           {UCP_ATOMIC_POST_OP_XOR, 0b0110}};
    for (const size_t width : {4, 8})
        for (const auto& [op, result] : results) {
            window.word() = 0b1100;
            EXPECT_OK(ucp_atomic_post(p.ab, op, 0b1010, width, address, key));
            EXPECT_OK(flush(p.ab).wait());
            EXPECT_EQ(window.word(), result) << op;
        }
}

TEST_P(DeprecatedRma, FetchingAtomicsTakeTheNewValueOfACompareAndSwapFromTheResult)
{
    constexpr uint64_t incoming = 99;
    const std::vector<std::tuple<ucp_atomic_fetch_op_t, uint64_t, uint64_t>> cases{
        {UCP_ATOMIC_FETCH_OP_FADD, 0b1010, 0b10110},  {UCP_ATOMIC_FETCH_OP_FAND, 0b1010, 0b1000},
        {UCP_ATOMIC_FETCH_OP_FOR, 0b1010, 0b1110},    {UCP_ATOMIC_FETCH_OP_FXOR, 0b1010, 0b0110},
        {UCP_ATOMIC_FETCH_OP_SWAP, 0b1010, 0b1010},   {UCP_ATOMIC_FETCH_OP_CSWAP, 0b1010, 0b1100},
        {UCP_ATOMIC_FETCH_OP_CSWAP, 0b1100, incoming}};
    for (const size_t width : {4, 8})
        for (const auto& [op, value, result] : cases) {
            window.word() = 0b1100;
            uint64_t fetched = incoming;
            expect_sent(
                ucp_atomic_fetch_nb(p.ab, op, value, &fetched, width, address, key, on_sent));
            EXPECT_EQ(fetched, 0b1100) << op;
            EXPECT_EQ(window.word(), result) << op;
        }
}

} // namespace
} // namespace weft::test
