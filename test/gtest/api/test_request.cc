// The life of a request, as real clients rely on it.
#include "support/am.h"
#include "support/memory.h"

#include <set>

namespace weft::test {
namespace {

/// A pair on which every kind of outgoing operation can be started and will complete.
class EverySend : public TransportTest {
protected:
    using Start = std::function<Request(Params)>;

    void for_each_operation(const std::function<void(const Start&)>& check)
    {
        const std::map<std::string, Start> operations{
            {"tag", [&](Params ps) { return tag_send(p.ab, received(), 1, ps); }},
            {"sync", [&](Params ps) { return tag_send_sync(p.ab, received(), 1, ps); }},
            {"am", [&](Params ps) { return am_send(p.ab, am_id, {}, payload_, ps); }},
            {"stream", [&](Params ps) { return stream_send(p.ab, streamed(), ps); }},
            {"put", [&](Params ps) { return put(p.ab, payload_, window_.at(), ps); }},
            {"get", [&](Params ps) { return get(p.ab, payload_, window_.at(), ps); }},
            {"add", [&](Params ps) { return add(ps); }},
            {"fetch", [&](Params ps) { return add(ps.reply(&reply_)); }},
            {"endpoint flush", [&](Params ps) { return flush(p.ab, ps); }},
            {"worker flush", [&](Params ps) { return flush(p.a, ps); }},
        };
        for (const size_t size : sizes_of_each_protocol)
            for (const auto& [name, start] : operations) {
                if (on_openucx() && failing_on_openucx.contains(name))
                    continue;
                SCOPED_TRACE(name + " of " + std::to_string(size) + " bytes");
                payload_ = source_.bytes().first(size);
                check(start);
                EXPECT_OK(flushed(p.ab, receive_));
            }
    }

    std::set<std::string> failing_on_openucx;
    Pair p{GetParam()};

private:
    Bytes received()
    {
        receive_ = tag_recv(p.b, sink_, 1);
        return payload_;
    }

    Bytes streamed()
    {
        receive_ = stream_recv_all(p.ba, sink_.bytes().first(payload_.size()));
        return payload_;
    }

    Request add(Params params)
    {
        return atomic(p.ab, UCP_ATOMIC_OP_ADD, payload_.first(8), window_.at(), params);
    }

    Inbox inbox_{p.b};
    Window window_{p.b, p.ab, Memory::heap, large};
    Buffer source_{large, 1};
    Buffer sink_{large};
    Bytes payload_;
    uint64_t reply_ = 0;
    Request receive_;
};
INSTANTIATE_OVER(EverySend, all_transports);

TEST_P(EverySend, R3TakesTheCallersRequestAndLeavesItAloneAfterwards)
{
    failing_on_openucx = {"add"};
    for_each_operation([&](const Start& start) {
        CallerRequest block(p.a);
        const Request request = start(Params().request(block.end()));
        EXPECT_TRUE(request.handle() == nullptr || request.handle() == block.end());
        EXPECT_OK(request.wait());
        EXPECT_TRUE(block.is_left_alone());
    });
}

TEST_P(EverySend, R5CallsBackOnlyAfterReturningARequestAndOnTheCallersThread)
{
    for_each_operation([&](const Start& start) {
        const Request request = start({});
        EXPECT_EQ(request->callbacks_inside_call, 0);
        EXPECT_OK(flushed(p.ab, request));
        EXPECT_EQ(request->callbacks, request.handle() != nullptr ? 1 : 0);
        EXPECT_TRUE(request->callbacks == 0 ||
                    request->callback_thread == std::this_thread::get_id());
    });
}

TEST_P(EverySend, R6ReturnsARequestWhenImmediateCompletionIsDenied)
{
    failing_on_openucx = {"stream", "endpoint flush", "worker flush"};
    for_each_operation([&](const Start& start) {
        const Request request = start(Params().attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        ASSERT_NE(request.handle(), nullptr);
        EXPECT_OK(request.wait());
        EXPECT_OK(ucp_request_check_status(request.handle()));
    });
}

TEST_P(EverySend, R11IgnoresHintsAndUnknownBits)
{
    for (const uint32_t bits :
         std::array<uint32_t, 3>{UCP_OP_ATTR_FLAG_FAST_CMPL, UCP_OP_ATTR_FLAG_MULTI_SEND, 1U << 29})
        for_each_operation(
            [&](const Start& start) { EXPECT_OK(start(Params().attr(bits)).wait()); });
}

using Requests = TransportTest;
INSTANTIATE_OVER(Requests, all_transports);

/// Lets go of a live send and a live receive, and returns how many callbacks came all the same.
int callbacks_after(const Transport& transport, void (*let_go)(void*))
{
    Pair p(transport);
    Transfer in = receiving(p.b, large, 1);
    let_go(in.request.disown());
    Transfer out = sending(p.ab, large, 2, 2);
    let_go(out.request.disown());

    EXPECT_OK(sending(p.ab, large, 1, 1).wait());
    EXPECT_TRUE(receiving(p.b, large, 2).brings(large, 2));
    wait_until([&] { return static_cast<bool>(holds(in.buffer, 1)); });
    EXPECT_TRUE(delivers(p.ba, p.a));
    settle();
    return in.request->callbacks + out.request->callbacks;
}

TEST_P(Requests, R1ReleaseKeepsTheCallback)
{
    EXPECT_EQ(callbacks_after(GetParam(), ucp_request_release), 2);
}

TEST_P(Requests, R1FreeSilencesTheCallback)
{
    EXPECT_EQ(callbacks_after(GetParam(), ucp_request_free), 0);
}

/// A client's part of each request. The hooks take no argument, hence the statics.
struct ClientArea {
    static constexpr size_t size = 200;
    static inline std::set<void*> live;

    static void init(void* request)
    {
        EXPECT_TRUE(live.insert(request).second) << "initialised twice";
        fill(bytes_at(request, size), address_of(request));
    }

    static void cleanup(void* request)
    {
        EXPECT_EQ(live.erase(request), 1) << "never initialised";
        EXPECT_TRUE(is_intact(request));
    }

    static testing::AssertionResult is_intact(void* request)
    {
        return holds(bytes_at(request, size), address_of(request));
    }

    static Options options()
    {
        Options options;
        options.context.field_mask = UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                                     UCP_PARAM_FIELD_REQUEST_CLEANUP;
        options.context.request_size = size;
        options.context.request_init = init;
        options.context.request_cleanup = cleanup;
        return options;
    }
};

TEST_P(Requests, R2ClientAreaIsInitialisedOnceSurvivesReuseAndIsCleanedUp)
{
    {
        Pair p(GetParam(), ClientArea::options());
        for (int round = 0; round < 3; ++round) {
            std::vector<Transfer> all;
            for (size_t i = 0; i < 200; ++i) {
                const size_t size = i % 20 == 0 ? large : small;
                all.push_back(receiving(p.b, size, i));
                all.push_back(
                    sending(p.ab, size, i, i, Params().attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
            }
            ASSERT_TRUE(all_succeed(all));
            for (const Transfer& transfer : all)
                ASSERT_TRUE(ClientArea::is_intact(transfer.request.handle()));
        }
    }
    EXPECT_EQ(ClientArea::live.size(), 0);
}

TEST_P(Requests, R3CallersRequestHasNoClientAreaAndNeverJoinsThePool)
{
    Pair p(GetParam(), ClientArea::options());
    CallerRequest block(p.b);
    Buffer to(large);
    const Request in = tag_recv(p.b, to, 1, exact, Params().request(block.end()));
    EXPECT_EQ(in.handle(), block.end());
    EXPECT_OK(sending(p.ab, large, 1, 1).wait());
    EXPECT_OK(in.wait());
    EXPECT_FALSE(ClientArea::live.contains(block.end()));
    EXPECT_NE(receiving(p.b, small, 2).request.handle(), block.end());
    EXPECT_OK(sending(p.ab, 0, 2, 2).wait());
    EXPECT_TRUE(block.is_left_alone());
}

TEST_P(Requests, R3RequestSizeIsAMultipleOfSixteen)
{
    SKIP_ON_OPENUCX("does not round it up");
    EXPECT_EQ(Node(GetParam()).context_attr(UCP_ATTR_FIELD_REQUEST_SIZE).request_size % 16, 0);
}

TEST_P(Requests, R4CallersReceiveHoldsTheResultWhateverTheCallReturned)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol)
        for (const size_t room : {size, size - 1}) {
            const Transfer out = sending(p.ab, size, 0x51, size);
            await_arrival(p.b, 0x51);
            CallerRequest block(p.b);
            Buffer to(room);
            ucp_tag_recv_nbx(p.b.worker(), to.data(), room, 0, 0,
                             &Params().request(block.end()).raw);
            ucp_tag_recv_info_t info{};
            wait_until([&] { return ucp_request_test(block.end(), &info) != UCS_INPROGRESS; });
            EXPECT_EQ(ucp_tag_recv_request_test(block.end(), &info),
                      room == size ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
            EXPECT_EQ(info.sender_tag, 0x51);
            EXPECT_EQ(info.length, size);
            EXPECT_OK(out.wait());
        }
}

/// Posts the next receive and send from the callback of each receive, and frees its request there.
class Relay {
public:
    static constexpr uint64_t laps = 200;

    explicit Relay(Pair& pair) : p_(pair) {}

    void start_lap()
    {
        Params params;
        params.attr(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL).user_data(this);
        params.raw.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                                void* relay) {
            static_cast<Relay*>(relay)->end_lap(request, status);
        };
        const uint64_t lap = done;
        sends.push_back(sending(p_.ab, lap % 10 == 9 ? large : small, lap, lap));
        EXPECT_TRUE(UCS_PTR_IS_PTR(
            ucp_tag_recv_nbx(p_.b.worker(), to_.data(), to_.size(), lap, exact, &params.raw)));
    }

    uint64_t done = 0;
    std::vector<Transfer> sends;

private:
    void end_lap(void* request, ucs_status_t status)
    {
        EXPECT_OK(status);
        EXPECT_OK(ucp_request_check_status(request));
        EXPECT_TRUE(holds(to_.bytes().first(small), done));
        ucp_request_free(request);
        if (++done < laps)
            start_lap();
    }

    Pair& p_;
    Buffer to_{large};
};

TEST_P(Requests, R7CallbackFindsItsRequestCompleteAndMayFreeSendAndReceive)
{
    for (const ucs_thread_mode_t mode : {UCS_THREAD_MODE_SINGLE, UCS_THREAD_MODE_MULTI}) {
        Pair p(GetParam(), {.thread_mode = mode});
        Relay relay(p);
        relay.start_lap();
        wait_until([&] { return relay.done == Relay::laps; });
        EXPECT_TRUE(all_succeed(relay.sends));
    }
}

TEST_P(Requests, R6ReceiveOfAWaitingMessageMayReleaseItsRequestInTheCallback)
{
    Pair p(GetParam());
    int callbacks = 0;
    Params params;
    params.attr(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FLAG_NO_IMM_CMPL).user_data(&callbacks);
    params.raw.cb.recv = [](void* request, ucs_status_t, const ucp_tag_recv_info_t*, void* count) {
        ++*static_cast<int*>(count);
        ucp_request_release(request);
    };
    for (int round = 1; round <= 3; ++round) {
        EXPECT_OK(sending(p.ab, small, 1, round).wait());
        await_arrival(p.b, 1);
        Buffer to(small);
        EXPECT_TRUE(UCS_PTR_IS_PTR(
            ucp_tag_recv_nbx(p.b.worker(), to.data(), small, 1, exact, &params.raw)));
        wait_until([&] { return callbacks == round; });
        EXPECT_TRUE(holds(to, round));
    }
    EXPECT_TRUE(delivers(p.ab, p.b, large));
}

TEST_P(Requests, R8UnmatchedReceiveIsCancelledInsideTheCall)
{
    Pair p(GetParam());
    for (const ucp_tag_t mask : {exact, ucp_tag_t{0}}) {
        const Transfer cancelled = receiving(p.b, small, 1, mask);
        ucp_request_cancel(p.b.worker(), cancelled.request.handle());
        EXPECT_EQ(cancelled.request.status(), UCS_ERR_CANCELED); // Its callback read `info` (R9).
        EXPECT_EQ(ucp_request_check_status(cancelled.request.handle()), UCS_ERR_CANCELED);
        ucp_request_cancel(p.b.worker(), cancelled.request.handle());
        EXPECT_TRUE(delivers(p.ab, p.b, small, 1));
        EXPECT_TRUE(is_blank(cancelled.buffer));
    }
}

TEST_P(Requests, R8CancellingAnythingElseDoesNothing)
{
    Pair p(GetParam());
    const Transfer out = sending(p.ab, large, 1, 1);
    ucp_request_cancel(p.a.worker(), out.request.handle());
    await_arrival(p.b, 1);
    Transfer in{Buffer(large), Request()};
    in.request = tag_recv(p.b, in.buffer, 1, exact, Params().attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    ucp_request_cancel(p.b.worker(), in.request.handle());
    EXPECT_TRUE(in.brings(large, 1));
    EXPECT_OK(out.wait());
    ucp_request_cancel(p.b.worker(), in.request.handle());
    EXPECT_OK(ucp_request_check_status(in.request.handle()));
}

TEST_P(Requests, R9TruncationReportsTheSendersTagAndLength)
{
    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol) {
        const Transfer in = receiving(p.b, 10, 0, 0);
        EXPECT_OK(sending(p.ab, size, 0x77, 1).wait());
        EXPECT_EQ(in.wait(), UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_EQ(in.request->tag, 0x77);
        EXPECT_EQ(in.request->length, size);
    }
}

TEST_P(Requests, R10ProgressReturnsZeroWhileOperationsOnlyWait)
{
    Pair p(GetParam());
    const Transfer unmatched_receive = receiving(p.b, small, 1);
    const Transfer unmatched_send = sending(p.ab, large, 2, 2);
    await_arrival(p.b, 2);
    settle();
    unsigned events = 0;
    for (int round = 0; round < 1000; ++round)
        events += ucp_worker_progress(p.a.worker()) + ucp_worker_progress(p.b.worker());
    EXPECT_EQ(events, 0);
    EXPECT_OK(sending(p.ab, small, 1, 1).wait());
    EXPECT_TRUE(unmatched_receive.brings(small, 1));
    EXPECT_TRUE(receiving(p.b, large, 2).brings(large, 2));
    EXPECT_OK(unmatched_send.wait());
}

TEST_P(Requests, R11ContextAndWorkerReadOnlyTheFieldsInTheirMasks)
{
    Options options{.context = uninitialised<ucp_params_t>(),
                    .worker = uninitialised<ucp_worker_params_t>()};
    options.context.field_mask = 0;
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS;
    Pair p(GetParam(), options);
    EXPECT_TRUE(delivers(p.ab, p.b, large));
}

TEST_P(Requests, ForcedImmediateCompletionSendsAtOnceOrNotAtAll)
{
    Pair p(GetParam());
    for (const size_t size : {size_t{0}, size_t{8}, medium, large}) {
        const Transfer out =
            sending(p.ab, size, 1, size, Params().attr(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL));
        ASSERT_EQ(out.request.handle(), nullptr);
        const bool sent = out.wait() == UCS_OK;
        EXPECT_TRUE(sent || out.wait() == UCS_ERR_NO_RESOURCE) << size;
        EXPECT_FALSE(sent && size == large);
        EXPECT_TRUE(sent || size >= medium || on_openucx()) << size;
        EXPECT_TRUE(!sent || receiving(p.b, size, 1).brings(size, size)) << size;
        EXPECT_TRUE(delivers(p.ab, p.b, small + 1, 1));
    }
}

TEST_P(Requests, ForcedImmediateReceiveOfNothingPostsNothing)
{

    Pair p(GetParam());
    Buffer to(small);
    EXPECT_EQ(tag_recv(p.b, to, 1, exact, Params().attr(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)).status(),
              UCS_ERR_NO_RESOURCE);
    EXPECT_TRUE(delivers(p.ab, p.b, small, 1));
    EXPECT_TRUE(is_blank(to));
}

TEST_P(Requests, QueryDescribesASend)
{
    Pair p(GetParam());
    const Transfer out = sending(p.ab, large, 1, 1);
    Buffer text(p.a.worker_attr(UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING).max_debug_string, 1);
    ucp_request_attr_t attr{
        UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE |
            UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE,
        reinterpret_cast<char*>(text.data()), text.size(), UCS_OK, UCS_MEMORY_TYPE_UNKNOWN};
    EXPECT_OK(ucp_request_query(out.request.handle(), &attr));
    EXPECT_EQ(attr.status, UCS_INPROGRESS);
    EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    EXPECT_GT(strnlen(attr.debug_string, text.size()), 0);
    EXPECT_LT(strnlen(attr.debug_string, text.size()), text.size());

    EXPECT_TRUE(receiving(p.b, large, 1).brings(large, 1));
    EXPECT_OK(out.wait());
    attr.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS;
    EXPECT_OK(ucp_request_query(out.request.handle(), &attr));
    EXPECT_OK(attr.status);
}

} // namespace
} // namespace weft::test
