// Operations in the order of the application's streams. No test progresses the worker that waits.
#include "enqueued.h"
#include "module.h"

#include <deque>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

struct Ordered {
    friend std::ostream& operator<<(std::ostream& out, const Ordered& self)
    {
        return out << self.link << "_" << self.kind;
    }

    Transport link;
    Kind kind;
};

using CudaStreamPaths = GpuTestWith<Ordered>;
const std::array ordered_paths{Ordered{shm, plain},   Ordered{shm, pooled}, Ordered{shm, split_vmm},
                               Ordered{shm, managed}, Ordered{tcp, plain},  Ordered{self, plain}};
INSTANTIATE_OVER(CudaStreamPaths, ordered_paths);

TEST_P(CudaStreamPaths, MessageFollowsEarlierWorkAndPrecedesLater)
{
    const auto& [link, kind] = GetParam();
    Pair p(link, for_streams(link));
    const Pause quiet_sender(p.a);
    const Pause quiet_receiver(p.b);
    CUstream sending = create_stream();
    CUstream receiving = create_stream();
    must(weft_worker_prepare_stream(p.a.worker(), sending));
    must(weft_worker_prepare_stream(p.b.worker(), receiving));
    for (const size_t size : {small, several_fragments, 3 * mib}) {
        const Area input(plain, size);
        const Area from(kind, size);
        const Area to(kind, size);
        const Area output(plain, size);
        input.filled(size, size);
        output.blanked(size);
        ucp_tag_recv_info_t info{};
        weft_enqueued_op_t receive = message_op(WEFT_OP_RECEIVE, p.ba, to.blanked(size), 0x70);
        receive.ignored_bits = 0xf;
        receive.info = &info;
        const auto send = message_op(WEFT_OP_SEND, p.ab, from.blanked(size), 0x77);

        std::optional<Kernel> earlier(std::in_place, sending);
        copy_on(sending, from, input, size);
        const Request sent = enqueue(p.a.worker(), sending, {send});
        const Request received = enqueue(p.b.worker(), receiving, {receive});
        copy_on(receiving, output, to, size);
        progress_for(20ms);
        EXPECT_FALSE(sent.done() || received.done() || is_idle(receiving));

        earlier.reset();
        await_idle(receiving);
        await_idle(sending);
        EXPECT_TRUE(output.has(size, size));
        EXPECT_OK(sent.status());
        EXPECT_OK(received.status());
        EXPECT_EQ(info.sender_tag, 0x77U);
        EXPECT_EQ(info.length, size);
    }
}

TEST_P(CudaStreamPaths, GraphPutsAndGetsAfreshAtEachLaunch)
{
    const auto& [link, kind] = GetParam();
    constexpr size_t size = several_fragments;
    Pair p(link, for_streams(link));
    const Pause quiet(p.a);
    Area input(plain, size);
    Area own(kind, size);
    Area theirs(kind, size);
    Area back(kind, size);
    CUstream stream = create_stream();
    must(weft_worker_prepare_stream(p.a.worker(), stream));
    theirs.blanked(size);
    back.blanked(size);

    Request put_request;
    Request get_request;
    std::optional<RemoteKey> key = unpack_key(p.ab, theirs.mapping(p.b).packed_key().data());
    std::optional<Graph> graph(std::in_place, stream, [&] {
        const Remote remote{theirs.address(size), key->get()};
        copy_on(stream, own, input, size);
        put_request =
            enqueue(p.a.worker(), stream, {access_op(WEFT_OP_PUT, p.ab, own.data(size), remote)});
        // A list, out of order, that is gone before the first launch.
        std::vector<weft_segment_t> list;
        for (const size_t offset : {size / 2, size_t{0}})
            list.push_back({at_address(back.address(size) + offset), remote.address + offset,
                            offset == 0 ? size / 2 : size - offset});
        weft_enqueued_op_t op = access_op(WEFT_OP_GET, p.ab, {nullptr, 0}, remote);
        op.segments = list.data();
        op.count = list.size();
        get_request = enqueue(p.a.worker(), stream, {op});
    });
    key.reset();
    for (uint64_t seed = 1; seed <= 5; ++seed) {
        input.filled(size, seed);
        graph->launch();
        await_idle(stream);
        EXPECT_TRUE(theirs.has(size, seed));
        EXPECT_TRUE(back.has(size, seed));
    }
    EXPECT_FALSE(put_request.done() || get_request.done());
    graph.reset();
    EXPECT_OK(put_request.wait());
    EXPECT_OK(get_request.wait());
}

// Each round passes on what the last one brought, so one that overtook another would show.
TEST_F(CudaStreamOrder, ProcessesExchangeManyTimesWithoutWaiting)
{
    on_both_sides(shm, for_streams(shm), [](const Side& side) {
        const Area out(plain, mib);
        const Area in(plain, mib);
        CUstream stream = create_stream();
        out.filled(mib, side.is_first ? 1 : 2);
        in.blanked(mib);
        const Pause quiet(side.node);
        std::vector<Request> requests;
        for (ucp_tag_t round = 0; round < 21; ++round) {
            requests.push_back(
                enqueue(side.node.worker(), stream,
                        {message_op(WEFT_OP_SEND, side.ep, out.data(mib), round),
                         message_op(WEFT_OP_RECEIVE, side.ep, in.data(mib), round)}));
            copy_on(stream, out, in, mib);
        }
        await_idle(stream);
        for (const Request& request : requests)
            EXPECT_OK(request.status());
        EXPECT_TRUE(out.has(mib, side.is_first ? 2 : 1));
    });
}

TEST_F(CudaStreamOrder, WaitingStreamHoldsUpNoOtherOperation)
{
    constexpr size_t count = 4;
    Pair p(shm, for_streams(shm));
    const Area from(plain, large);
    const Area ordinary(plain, large);
    std::deque<Area> targets;
    std::vector<CUstream> streams;
    std::vector<Request> requests;
    for (size_t i = 0; i < count; ++i) {
        targets.emplace_back(plain, large).blanked(large);
        streams.push_back(create_stream());
    }
    must(weft_worker_prepare_stream(p.a.worker(), streams[0]));
    for (size_t i = 0; i < count; ++i)
        requests.push_back(enqueue(p.b.worker(), streams[i],
                                   {message_op(WEFT_OP_RECEIVE, p.ba, targets[i].data(large), i)}));
    for (size_t i = count; i-- > 0;) {
        expect_passes(p, from, ordinary, large);
        EXPECT_FALSE(is_idle(streams[i]));
        EXPECT_OK(tag_send(p.ab, from.filled(large, 100 + i), i).wait());
        await_idle(streams[i]);
        EXPECT_OK(requests[i].status());
        EXPECT_TRUE(targets[i].has(large, 100 + i));
    }
}

// The first launch of a kernel holds up every stream until the ones that wait have gone on.
TEST_F(CudaStreamOrder, LazyLoadBehindAWaitingStreamIsNoDeadlock)
{
    SKIP_ON_HARDWARE("loads this kernel lazily");
    expect_in_new_process([] {
        Pair p(shm, for_streams(shm));
        Area from(plain, large);
        Area to(plain, large);
        CUstream stream = create_stream();
        Kernel::load();
        const Data source = from.filled(large, 1);
        from.mapping(p.a);
        const Request received = enqueue(p.b.worker(), stream,
                                         {message_op(WEFT_OP_RECEIVE, p.ba, to.blanked(large), 1)});
        CONTROL(gpu_double_add_trait)("lazy_loading");
        const Kernel later(stream, 1ms);
        EXPECT_OK(tag_send(p.ab, source, 1).wait());
        await_idle(stream);
        EXPECT_OK(received.status());
        EXPECT_TRUE(to.has(large, 1));
    });
}

// A free waits for the stream, and every launch for the free. So an ordinary operation that
// launched its own copy would stay in the driver, with the lock that the stream's operation needs.
TEST_F(CudaStreamOrder, OrdinaryOperationBesideAFreeThatWaitsForTheStreamIsNoDeadlock)
{
    SKIP_ON_HARDWARE("counts calls");
    expect_in_new_process([] {
        Pair p(shm, for_streams(shm));
        Area ordered(plain, small);
        Area ordinary(pooled, small);
        std::optional<Area> doomed(std::in_place, plain, small);
        const Data first = ordinary.filled(small, 1);
        const Data second = ordered.filled(small, 2);
        ordinary.mapping(p.a);
        CUstream stream = create_stream();
        must(weft_worker_prepare_stream(p.a.worker(), stream));
        std::jthread freeing;
        std::optional<Kernel> earlier(std::in_place, stream);
        const Request enqueued =
            enqueue(p.a.worker(), stream, {message_op(WEFT_OP_SEND, p.ab, second, 2)});
        const uint64_t frees = CONTROL(gpu_double_calls)("cuMemFree");
        freeing = std::jthread([&] { doomed.reset(); });
        wait_until([&] { return CONTROL(gpu_double_calls)("cuMemFree") != frees; });

        const Request sent = tag_send(p.ab, first, 1);
        progress_for(20ms);
        EXPECT_FALSE(earlier->has_ended());
        earlier.reset();
        EXPECT_TRUE(receiving(p.b, small, 1).brings(small, 1));
        EXPECT_TRUE(receiving(p.b, small, 2).brings(small, 2));
        EXPECT_OK(sent.wait());
        EXPECT_OK(enqueued.wait());
    });
}

// The end of a task may wait for a lock, whose holder waits for a copy that only the next gate can
// do.
TEST_F(CudaStreamOrder, GateTakesCopiesWhileTheThreadIsHeldUp)
{
    SKIP_ON_HARDWARE("loads this kernel lazily");
    expect_in_new_process([] {
        struct Holdup {
            std::atomic<bool> has_begun = false;
            std::atomic<bool> is_over = false;
        } holdup;
        const auto hold_up = [](void* self, ucs_status_t /*status*/) {
            static_cast<Holdup*>(self)->has_begun = true;
            static_cast<Holdup*>(self)->is_over.wait(false);
        };
        const weft_task_t task{[](void*) {}, [](void*) { return 1; }, hold_up, &holdup};
        Pair p(shm, for_streams(shm));
        const Area area(plain, small);
        const Data source = area.filled(small, 1);
        CUstream stream = create_stream();
        Kernel::load();
        must(weft_worker_prepare_stream(p.a.worker(), stream));
        must(weft_enqueue_task(p.a.worker(), &task, stream, nullptr));
        std::optional<Kernel> between(std::in_place, stream);
        const Request next = enqueue(p.a.worker(), stream, {});
        CONTROL(gpu_double_add_trait)("lazy_loading");
        const Kernel later(stream, 1ms);
        wait_until([&] { return holdup.has_begun.load(); });
        between.reset();

        EXPECT_OK(tag_send(p.ab, source, 1).wait());
        EXPECT_TRUE(receiving(p.b, small, 1).brings(small, 1));
        holdup.is_over = true;
        holdup.is_over.notify_one();
        EXPECT_OK(next.wait());
    });
}

TEST_F(CudaStreamOrder, FirstCallWaitsForKernelsThatAnotherThreadIsLoading)
{
    SKIP_ON_HARDWARE("can hold up a call");
    expect_in_new_process([] {
        const Node node(shm, for_streams(shm));
        const Area area(plain, small);
        const uct::GpuContext context = classify(area).context;
        CUstream stream = create_stream();
        CONTROL(gpu_double_block)("cuModuleLoadData");
        const std::jthread loading([&] { device().prepare(&context); });
        wait_until([] { return CONTROL(gpu_double_blocked)() != 0; });
        auto prepared =
            std::async(std::launch::async, weft_worker_prepare_stream, node.worker(), stream);
        prepared.wait_for(50ms);
        CONTROL(gpu_double_reset)();
        EXPECT_OK(prepared.get());
    });
}

// While a stream waits, cuMemAlloc may wait for it.
TEST_F(CudaStreamOrder, FragmentsOnTheDeviceTakeNoPlainAllocation)
{
    SKIP_ON_HARDWARE("counts calls");
    constexpr size_t size = 3 * mib;
    Pair p(shm, for_streams(shm));
    Area own(pooled, size);
    Area theirs(pooled, size);
    theirs.filled(size, 1);
    const RemoteKey key = unpack_key(p.ab, theirs.mapping(p.b).packed_key().data());
    const auto op =
        access_op(WEFT_OP_GET, p.ab, own.blanked(size), {theirs.address(size), key.get()});
    CUstream stream = create_stream();
    must(weft_worker_prepare_stream(p.a.worker(), stream));
    must(weft_worker_prepare_stream(p.b.worker(), stream));
    const Meter meter(p.a);
    const uint64_t allocations = CONTROL(gpu_double_calls)("cuMemAlloc");
    EXPECT_OK(enqueue(p.a.worker(), stream, {op}).wait());
    await_idle(stream);
    EXPECT_EQ(CONTROL(gpu_double_calls)("cuMemAlloc"), allocations);
    EXPECT_EQ(meter.count("get/frag"), 1U);
    EXPECT_TRUE(own.has(size, 1));
}

TEST_F(CudaStreamOrder, OrdinaryOperationsGoOnBesideAGraphThatIsNeverLaunched)
{
    Pair p(shm, for_streams(shm));
    const Area one(plain, large);
    const Area other(plain, large);
    CUstream stream = create_stream();
    must(weft_worker_prepare_stream(p.a.worker(), stream));
    const Graph graph(stream, [&] {
        enqueue(p.a.worker(), stream, {message_op(WEFT_OP_SEND, p.ab, one.data(small), 1)});
    });
    expect_both_ways(p, one, other);
    expect_both_ways(p, one, Area(host, large));
}

TEST_F(CudaStreamOrder, ApplicationsTaskHoldsTheStreamUntilItSaysSo)
{
    struct Calls {
        std::atomic<int> starts = 0;
        std::atomic<bool> may_go_on = false;
        std::atomic<ucs_status_t> ending = UCS_INPROGRESS;
    } calls;
    const weft_task_t task{
        [](void* self) { ++static_cast<Calls*>(self)->starts; },
        [](void* self) { return static_cast<Calls*>(self)->may_go_on ? 1 : 0; },
        [](void* self, ucs_status_t status) { static_cast<Calls*>(self)->ending = status; },
        &calls};
    const Node node(shm, with_gpus(shm));
    CUstream stream = create_stream();
    output_of([&] { EXPECT_ERROR(weft_enqueue_task(node.worker(), &task, stream, nullptr)); });
    must(weft_worker_prepare_stream(node.worker(), stream));
    int is_captured = -1;
    must(weft_enqueue_task(node.worker(), &task, stream, &is_captured));
    EXPECT_EQ(is_captured, 0);
    wait_until([&] { return calls.starts != 0; });
    EXPECT_FALSE(is_idle(stream));
    calls.may_go_on = true;
    wait_until([&] { return calls.ending != UCS_INPROGRESS; });
    EXPECT_OK(calls.ending.load());
    EXPECT_EQ(calls.starts, 1);
    await_idle(stream);
}

} // namespace
} // namespace weft::test
