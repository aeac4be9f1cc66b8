// An enqueued operation that fails, is canceled or is refused is reported, and its stream goes on.
#include "enqueued.h"
#include "module.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

TEST_F(CudaStreamOrder, KilledPeerReleasesStreamsAndGraphs)
{
    Child peer = spawn([](const Channel& channel) {
        const Side side(false, channel, shm, for_streams(shm));
        Area own(plain, large);
        own.filled(large, 1);
        const Access access(side, own, large);
        channel.receive();
    });
    const Side side(true, peer, shm, for_streams(shm));
    Area own(plain, large);
    const Access access(side, own, large);
    const Pause quiet(side.node);
    ucp_worker_h worker = side.node.worker();
    CUstream receiving = create_stream();
    CUstream sending = create_stream();
    must(weft_worker_prepare_stream(worker, receiving));
    Request replayed;
    const Graph graph(receiving, [&] {
        replayed = enqueue(worker, receiving,
                           {access_op(WEFT_OP_GET, side.ep, own.data(large), access.remote)});
    });
    const Request received =
        enqueue(worker, receiving, {message_op(WEFT_OP_RECEIVE, side.ep, own.data(large), 1)});
    const Request sent =
        enqueue(worker, sending, {message_op(WEFT_OP_SEND, side.ep, own.data(large), 2)});
    graph.launch();
    graph.launch();
    progress_for(50ms);
    EXPECT_FALSE(is_idle(receiving) || is_idle(sending));

    peer.kill();
    await_idle(receiving);
    await_idle(sending);
    for (const Request* request : {&received, &sent, &std::as_const(replayed)})
        EXPECT_ERROR(request->status());
}

TEST_F(CudaStreamOrder, CancelReleasesTheStreamWhetherOrNotItHasArrived)
{
    Pair p(shm, for_streams(shm));
    const Area area(plain, large);
    CUstream stream = create_stream();
    const Request waiting = enqueue(p.a.worker(), stream,
                                    {message_op(WEFT_OP_RECEIVE, nullptr, area.filled(large, 1), 1),
                                     message_op(WEFT_OP_SEND, p.ab, area.data(large), 2)});
    const Request behind =
        enqueue(p.a.worker(), stream, {message_op(WEFT_OP_SEND, p.ab, area.data(small), 3)});
    await_arrival(p.b, 2);
    ucp_request_cancel(p.a.worker(), behind.handle());
    ucp_request_cancel(p.a.worker(), waiting.handle());
    await_idle(stream);
    EXPECT_EQ(waiting.status(), UCS_ERR_CANCELED);
    EXPECT_EQ(behind.status(), UCS_ERR_CANCELED);
    settle();
    EXPECT_FALSE(peek(p.b, 3));
    EXPECT_TRUE(area.has(large, 1));
}

TEST_F(CudaStreamOrder, FailureOfOneOperationIsReportedAndTheNextCallRuns)
{
    Pair p(shm, for_streams(shm));
    const Area area(plain, large);
    CUstream stream = create_stream();
    const Request truncated =
        enqueue(p.b.worker(), stream, {message_op(WEFT_OP_RECEIVE, p.ba, area.data(small), 1)});
    const Request next =
        enqueue(p.b.worker(), stream, {message_op(WEFT_OP_RECEIVE, p.ba, area.blanked(medium), 2)});
    EXPECT_OK(sending(p.ab, 2 * small, 1, 1).wait());
    EXPECT_OK(sending(p.ab, medium, 2, 2).wait());
    await_idle(stream);
    EXPECT_EQ(truncated.status(), UCS_ERR_MESSAGE_TRUNCATED);
    EXPECT_OK(next.status());
    EXPECT_TRUE(area.has(medium, 2));
}

// The target tells of a refusal in its answer to the next flush, whoever has asked for that.
TEST_F(CudaStreamOrder, RefusedPutFailsThoughAnotherFlushHearsOfItFirst)
{
    Pair p(tcp, for_streams(tcp));
    test::Window window(p.b, p.ab, Memory::heap, small);
    Buffer source(small);
    CUstream stream = create_stream();
    EXPECT_OK(flush(p.ab).wait());
    window.unmap();
    const Pause quiet(p.a);
    // A receive's callback is the one place from which a flush is sure to come between the two.
    struct Other {
        ucp_ep_h ep;
        std::optional<Request> flushed;
    } other{p.ab, {}};
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &other;
    params.cb.recv = [](void*, ucs_status_t, const ucp_tag_recv_info_t*, void* self) {
        const ucp_request_param_t none{};
        static_cast<Other*>(self)->flushed.emplace(
            ucp_ep_flush_nbx(static_cast<Other*>(self)->ep, &none));
    };
    const Request received(ucp_tag_recv_nbx(p.a.worker(), nullptr, 0, 1, UINT64_MAX, &params));
    EXPECT_OK(tag_send(p.ba, {nullptr, 0}, 1).wait());
    settle();
    const Request refused = enqueue(
        p.a.worker(), stream, {access_op(WEFT_OP_PUT, p.ab, {source.data(), small}, window.at())});
    await_idle(stream);
    EXPECT_ERROR(refused.wait());
    ASSERT_TRUE(other.flushed);
    EXPECT_ERROR(other.flushed->wait());
}

TEST_F(CudaStreamOrder, ForcedCloseReleasesAStreamWhosePeerDoesNotProgress)
{
    Pair p(tcp, for_streams(tcp));
    const test::Window window(p.b, p.ab, Memory::heap, small);
    const Area area(plain, large);
    CUstream stream = create_stream();
    EXPECT_OK(flush(p.ab).wait());
    const Pause silent(p.b);
    const Request stuck = enqueue(p.a.worker(), stream,
                                  {access_op(WEFT_OP_PUT, p.ab, area.data(small), window.at()),
                                   message_op(WEFT_OP_SEND, p.ab, area.data(large), 1)});
    progress_for(50ms);
    EXPECT_FALSE(is_idle(stream));
    EXPECT_OK(close_endpoint(p.ab, UCP_EP_CLOSE_FLAG_FORCE).wait());
    await_idle(stream);
    EXPECT_ERROR(stuck.status());
}

TEST_F(CudaStreamOrder, EndpointClosedMeanwhileFailsItsOperation)
{
    Pair p(shm, for_streams(shm));
    const Area area(plain, small);
    CUstream stream = create_stream();
    must(weft_worker_prepare_stream(p.a.worker(), stream));
    std::optional<Kernel> earlier(std::in_place, stream);
    const Request sent =
        enqueue(p.a.worker(), stream, {message_op(WEFT_OP_SEND, p.ab, area.data(small), 1)});
    EXPECT_OK(close_endpoint(p.ab).wait());
    earlier.reset();
    await_idle(stream);
    EXPECT_EQ(sent.status(), UCS_ERR_NOT_CONNECTED);
}

TEST_F(CudaStreamOrder, DestroyingTheWorkerReleasesStreamsAndLeavesGraphsHarmless)
{
    const Area area(plain, small);
    CUstream stream = create_stream();
    std::optional<Graph> graph;
    {
        const Node node(shm, for_streams(shm));
        const auto receive = [&] {
            enqueue(node.worker(), stream,
                    {message_op(WEFT_OP_RECEIVE, nullptr, area.data(small), 1)});
        };
        must(weft_worker_prepare_stream(node.worker(), stream));
        graph.emplace(stream, receive);
        receive();
        receive();
        progress_for(20ms);
        EXPECT_FALSE(is_idle(stream));
    }
    graph->launch();
    graph->launch();
    await_idle(stream);
}

TEST_F(CudaStreamOrder, FaultInEarlierWorkIsReported)
{
    SKIP_ON_HARDWARE("can fault on request");
    expect_in_new_process([] {
        Pair p(shm, for_streams(shm));
        const auto& area = *new Area(plain, small); // Nothing can be freed after a fault.
        CUstream stream = create_stream();
        must(weft_worker_prepare_stream(p.a.worker(), stream));
        std::optional<Kernel> earlier(std::in_place, stream);
        copy_on(stream, area, area, small);
        const Request sent =
            enqueue(p.a.worker(), stream, {message_op(WEFT_OP_SEND, p.ab, area.data(small), 1)});
        CONTROL(gpu_double_fault)();
        earlier.reset();
        EXPECT_ERROR(sent.wait());
        EXPECT_FALSE(peek(p.b, 1));
        _exit(testing::Test::HasFailure() ? 1 : 0);
    });
}

// The message is longer than all the fragments, so the thread waits for the copy that faults.
TEST_F(CudaStreamOrder, FaultInAGatesKernelEndsAWaitForItsCopy)
{
    SKIP_ON_HARDWARE("can fault on request");
    expect_in_new_process([] {
        Pair p(tcp, for_streams(tcp));
        const auto& area = *new Area(plain, 3 * mib); // Nothing can be freed after a fault.
        const Pause quiet(p.b);
        const Request received =
            enqueue(p.b.worker(), create_stream(),
                    {message_op(WEFT_OP_RECEIVE, p.ba, area.data(3 * mib), 1)});
        CONTROL(gpu_double_fault)();
        const auto sent = sending(p.ab, 3 * mib, 1, 1);
        EXPECT_ERROR(received.wait());
        _exit(testing::Test::HasFailure() ? 1 : 0);
    });
}

// The stream may come to a gate, and its operations begin, before the launch of its kernel fails.
TEST_F(CudaStreamOrder, CopyFailsIfItsGateHasNoKernel)
{
    SKIP_ON_HARDWARE("can fail on request");
    const Area from(plain, small);
    const Area to(plain, small);
    CUstream stream = create_stream();
    uct::GpuContext context;
    succeed(device().prepare_stream(stream, context));
    const Queue queue = open_queue(context);
    uct::StreamGate* gate = nullptr;
    succeed(device().make_gate(stream, gate));
    CONTROL(gpu_double_fail)("cuLaunchKernel", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 0);
    EXPECT_TRUE(fails(gate->enqueue()));
    CONTROL(gpu_double_reset)();
    wait_until([&] { return gate->poll() == uct::StreamGate::Event::arrived; });
    succeed(queue->submit(std::array{Copy{to.address(small), from.address(small), small}}));
    uint64_t finished = 0;
    wait_until([&] { return queue->poll(finished).status != UCS_OK; });
    gate->destroy();
    await_idle(stream);
}

TEST_F(CudaStreamOrder, FaultElsewhereEndsAReceiveThatNothingHasMatched)
{
    SKIP_ON_HARDWARE("can fault on request");
    expect_in_new_process([] {
        Pair p(shm, for_streams(shm));
        const auto& area = *new Area(plain, small); // Nothing can be freed after a fault.
        const Buffer word(8, 1);
        const Request waiting = enqueue(p.a.worker(), create_stream(),
                                        {message_op(WEFT_OP_RECEIVE, p.ab, area.data(small), 1),
                                         message_op(WEFT_OP_SEND, p.ab, word, 2)});
        await_arrival(p.b, 2);
        CONTROL(gpu_double_fault)();
        copy_on(create_stream(), area, area, small);
        EXPECT_EQ(waiting.wait(), UCS_ERR_IO_ERROR);
        _exit(testing::Test::HasFailure() ? 1 : 0);
    });
}

TEST_F(CudaStreamOrder, BadCallsAreRefusedAndLeaveTheStreamAlone)
{
    Pair p(shm, for_streams(shm));
    const Node single(shm, with_gpus(shm));
    Area area(plain, small);
    const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
    CUstream stream = create_stream();
    const auto refusal = [&](const Node& node, const weft_enqueued_op_t& op) {
        return output_of([&] { EXPECT_ERROR(enqueue(node.worker(), stream, {op}).status()); });
    };
    const Data data = area.data(small);
    const std::pair<std::string, const char*> refusals[] = {
        {refusal(single, message_op(WEFT_OP_RECEIVE, nullptr, data, 1)), "UCS_THREAD_MODE_MULTI"},
        {refusal(p.a, message_op(WEFT_OP_SEND, p.ba, data, 1)), "the same worker"},
        {refusal(p.a, message_op(WEFT_OP_SEND, nullptr, data, 1)), "needs an endpoint"},
        {refusal(p.a, message_op(WEFT_OP_SEND, p.ab, {nullptr, 1}, 1)), "buffer is null"},
        {refusal(p.a, message_op(WEFT_OP_ATOMIC, p.ab, data, 1)), "only sends"},
        {refusal(p.a, access_op(WEFT_OP_PUT, p.ab, data, {area.base(), nullptr})), "remote key"},
        {refusal(p.a, access_op(WEFT_OP_GET, p.ab, data, {area.base() - 1, key.get()})),
         "the key covers"}};
    for (const auto& [said, cause] : refusals)
        EXPECT_NE(said.find(cause), std::string::npos) << said;
    EXPECT_TRUE(is_idle(stream));
}

} // namespace
} // namespace weft::test
