// Weft beside the application's own CUDA work: default-stream copies, graph captures, and kernels
// that wait for a message. What Weft does to a context lasts, so most tests take a new process.
#include "cuda_streams.h"
#include "module.h"

#include <future>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

void await_default_stream()
{
    wait_until([] { return is_idle(CU_STREAM_LEGACY); });
}

/// Scattered messages, enough of them for the gather kernel, from `from` to `to`.
class Burst {
public:
    static constexpr size_t count = 64;
    static constexpr size_t block = 16 * kib;
    static constexpr size_t size = count * block;

    Burst(const Area& from, const Area& to) : to_(to), source_(from.filled(size, ++seed_).buffer)
    {
        to.blanked(size);
    }

    void post(Pair& p)
    {
        for (size_t i = 0; i < count; ++i) {
            const size_t offset = i * 37 % count * block;
            requests_.push_back(tag_recv(p.b, {at_address(to_.address(size) + offset), block}, i));
            requests_.push_back(
                tag_send(p.ab, {at_address(address_of(source_) + offset), block}, i));
        }
    }

    void wait()
    {
        for (const Request& request : requests_)
            EXPECT_OK(request.wait());
        requests_.clear();
    }

    testing::AssertionResult has_landed() const { return to_.has(size, seed_); }

private:
    static inline uint64_t seed_ = 0;
    const Area& to_;
    void* source_;
    std::vector<Request> requests_;
};

Options bursting()
{
    return with_gpus(shm, {{"RNDV_THRESH", "8K"}});
}

using CudaGuest = GpuTest;
using CudaMemops = GpuTestWith<Kind>;
const std::array async_kinds{plain, pooled, vmm};
INSTANTIATE_OVER(CudaMemops, async_kinds);

/// Copies the pattern of `seed` into `to` as cudaMemcpy does, behind a short kernel.
void copy_by_default_stream(const Area& to, const Area& spare, uint64_t seed,
                            const std::function<void()>& straight_after)
{
    to.blanked(medium);
    spare.filled(medium, seed);
    const Kernel ahead(CU_STREAM_LEGACY, 50ms);
    {
        const Using scope;
        must(DRIVER(cuMemcpy)(to.address(medium), spare.address(medium), medium));
    }
    straight_after();
    await_default_stream();
}

TEST_P(CudaMemops, SendFollowsACopyFromTheFirstMessageOn)
{
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area spare(pooled, medium);
        for (uint64_t seed = 1; seed <= 3; ++seed) {
            const Area fresh(GetParam(), medium);
            for (int round = 0; round < 2; ++round) {
                copy_by_default_stream(fresh, spare, seed, [&] {
                    const Transfer in = receiving(p.b, medium, 1);
                    EXPECT_OK(tag_send(p.ab, fresh.data(medium), 1).wait());
                    EXPECT_TRUE(in.brings(medium, seed));
                });
            }
        }
    });
}

TEST_P(CudaMemops, ReceiveFollowsAFill)
{
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area area(GetParam(), small);
        const Data target = area.blanked(small);
        const Kernel ahead(CU_STREAM_LEGACY, 50ms);
        {
            const Using scope;
            must(DRIVER(cuMemsetD8)(area.address(small), 0, small));
        }
        const Request in = tag_recv(p.b, target, 1);
        EXPECT_OK(sending(p.ab, small, 1, 7).wait());
        EXPECT_OK(in.wait());
        await_default_stream();
        EXPECT_TRUE(area.has(small, 7));
    });
}

// The owner makes no call between its copy and the get, as with an adapter.
TEST_P(CudaMemops, PeersGetFollowsACopyIntoRegisteredMemory)
{
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area spare(pooled, medium);
        const Area local(plain, medium);
        Area remote(GetParam(), medium);
        for (uint64_t seed = 1; seed <= 2; ++seed) { // The first copy precedes the registration.
            copy_by_default_stream(remote, spare, seed, [&] {
                const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
                EXPECT_OK(
                    get(p.ab, local.blanked(medium), {remote.address(medium), key.get()}).wait());
                EXPECT_TRUE(local.has(medium, seed));
            });
        }
    });
}

using CudaRdma = GpuTest;

TEST_F(CudaRdma, AnAdaptersReadFollowsACopyFromTheFirstMessageOn)
{
    if (!on_rdma())
        GTEST_SKIP() << "test/rdma/gpu.sh runs it, with adapters";
    Pair p(rc, with_gpus(rc, {{"RNDV_THRESH", "8K"}}));
    const Area spare(pooled, medium);
    for (uint64_t seed = 1; seed <= 2; ++seed) {
        const Area fresh(plain, medium);
        copy_by_default_stream(fresh, spare, seed, [&] {
            const Meter sender(p.a);
            const Transfer in = receiving(p.b, medium, 1);
            EXPECT_OK(tag_send(p.ab, fresh.data(medium), 1).wait());
            EXPECT_TRUE(in.brings(medium, seed));
            EXPECT_TRUE(sender.started(rc, "rndv/get/zcopy", medium));
        });
    }
}

TEST_P(CudaMemops, FirstMessagesPassAKernelThatWaitsForThem)
{
    expect_in_new_process([] {
        Pair p(shm, bursting());
        const Area from(GetParam(), Burst::size);
        const Area to(GetParam(), Burst::size);
        Burst burst(from, to);
        const Kernel waiting;
        burst.post(p);
        burst.wait();
        EXPECT_TRUE(burst.has_landed());
        expect_both_ways(p, from, Area(host, large));
        EXPECT_FALSE(waiting.has_ended());
    });
}

// With pool and VMM memory the first transfer cannot tell that kernel from a copy, and is late.
TEST_P(CudaMemops, MessagesPassAWaitingKernelOnTheDefaultStream)
{
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area area(GetParam(), large);
        area.blanked(large);
        const Kernel waiting(CU_STREAM_LEGACY);
        const std::string said = output_of([&] {
            for (int round = 0; round < 4; ++round)
                expect_both_ways(p, area, Area(host, large));
        });
        EXPECT_FALSE(waiting.has_ended());
        EXPECT_EQ(said.empty(), GetParam().source == Source::plain) << said;
    });
}

TEST_F(CudaGuest, GatherKernelIsLoadedOnlyBySetUpCalls)
{
    SKIP_ON_HARDWARE("counts calls");
    expect_in_new_process([] {
        const auto uses_kernel = [](Pair& p, const Area& from, const Area& to) {
            const uint64_t before = CONTROL(gpu_double_calls)("cuLaunchKernel");
            Burst burst(from, to);
            burst.post(p);
            burst.wait();
            EXPECT_TRUE(burst.has_landed());
            return CONTROL(gpu_double_calls)("cuLaunchKernel") > before;
        };
        for (const int device : {0, 1}) {
            Pair p(shm, bursting());
            Area from(plain, Burst::size, {.device = device});
            const Area to(plain, Burst::size, {.device = device});
            EXPECT_FALSE(uses_kernel(p, from, to));
            if (device == 0) {
                from.mapping(p.a);
            } else {
                const Using scope(primary_context(device));
                const Node another(shm, bursting());
            }
            EXPECT_TRUE(uses_kernel(p, from, to));
        }
    });
}

// The import's close must wait for the kernel, but neither messages nor launches may wait with it.
TEST_F(CudaGuest, ImportOfFreedMemoryClosesBehindAWaitingKernel)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        constexpr size_t size = 64 * mib;
        Area kept(plain, large);
        kept.mapping(side.node);
        if (side.is_first) {
            std::optional<Area> freed(std::in_place, plain, size);
            pass(side, *freed, large, 1);
            side.meet();
            const size_t before = gpu().free_memory();
            freed.reset();
            progress_for(1500ms);
            pass(side, kept, large, 2);
            side.meet();
            wait_until([&] { return gpu().free_memory() >= before + size / 2; });
        } else {
            pass(side, kept, large, 1);
            const Kernel waiting;
            side.meet();
            await_arrival(side.node, 2);
            pass(side, kept, large, 2);
            EXPECT_FALSE(waiting.has_ended());
            side.meet();
        }
    });
}

TEST_F(CudaGuest, UnpinThatWaitsForAKernelHoldsNoLock)
{
    SKIP_ON_HARDWARE("counts calls");
    const uct::GpuContext context = Allocated(small).context;
    std::optional<Pinned> old(std::in_place, context, small);
    const MutableBytes pages = old->pages();
    std::jthread unpinning;
    const Kernel waiting;
    const uint64_t unpins = CONTROL(gpu_double_calls)("cuMemHostUnregister");
    unpinning = std::jthread([&] { old.reset(); });
    wait_until([&] { return CONTROL(gpu_double_calls)("cuMemHostUnregister") != unpins; });
    EXPECT_TRUE(fails(device().pin_host(context, pages), "being unpinned"));
}

/// Runs `body` while another thread captures in global mode, and checks that the capture survives.
void beside_capture(CUstream stream, const std::function<void()>& body)
{
    std::promise<void> has_begun;
    std::future<CUresult> result;
    {
        std::promise<void> may_end; // Its destructor ends the wait, even after an exception.
        result = std::async(std::launch::async, [&, ending = may_end.get_future()] {
            const Using scope;
            CUgraph graph = nullptr;
            EXPECT_EQ(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
                      CUDA_SUCCESS);
            has_begun.set_value();
            ending.wait();
            const CUresult ended = DRIVER(cuStreamEndCapture)(stream, &graph);
            return ended == CUDA_SUCCESS ? DRIVER(cuGraphDestroy)(graph) : ended;
        });
        has_begun.get_future().wait();
        body();
    }
    EXPECT_EQ(result.get(), CUDA_SUCCESS);
    const Using scope;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    must(DRIVER(cuThreadExchangeStreamCaptureMode)(&mode));
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST_F(CudaGuest, WorkersWholeLifeLeavesACaptureAlone)
{
    expect_in_new_process([] {
        for (const unsigned flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
            for (const Kind& kind : {plain, pooled, vmm, managed, host}) {
                SCOPED_TRACE(testing::Message() << kind << ", stream flags " << flags);
                const Area from(kind, Burst::size);
                Area to(plain, Burst::size);
                Burst burst(from, to);
                beside_capture(create_stream(flags), [&] {
                    Pair p(shm, bursting());
                    to.mapping(p.b);
                    burst.post(p);
                    burst.wait();
                    to.unmap();
                });
                EXPECT_TRUE(burst.has_landed());
            }
        }
    });
}

TEST_F(CudaGuest, LibrarysThreadsLeaveACaptureAlone)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        std::optional<Area> own(std::in_place, plain, large);
        own->filled(large, side.is_first ? 1 : 2);
        const Access access(side, *own, large);
        if (!side.is_first) {
            side.meet();
            own.reset();
            return side.meet();
        }
        must(get(side.ep, own->data(1), access.remote).wait());
        const Pause quiet(side.node);
        slow_down(50);
        const Request request = get(side.ep, own->data(large), access.remote);
        beside_capture(create_stream(), [&] {
            progress_for(300ms); // The chore thread submits the get, and polls it.
            side.meet();
            progress_for(500ms); // The import closes.
        });
        side.meet();
        EXPECT_TRUE(own->has(large, 2));
    });
}

TEST_F(CudaGuest, RefusedQueryOrWaitFinishesNothing)
{
    SKIP_ON_HARDWARE("can fail on request");
    const Area area(plain, small);
    const uct::GpuContext context = classify(area).context;
    const Pinned landing(context, small);
    area.filled(small, 1);
    landing.blanked(small);
    Queue queue = open_queue(context);
    slow_down(60'000);
    succeed(
        queue->submit(std::array<Copy, 1>{{{landing.address(small), area.address(small), small}}}));
    for (const char* call : {"cuEventQuery", "cuStreamQuery", "cuStreamSynchronize"})
        break_call(call, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    uint64_t finished = 0;
    EXPECT_OK(queue->poll(finished).status);
    EXPECT_EQ(finished, 0U);

    const uint64_t waits = CONTROL(gpu_double_calls)("cuStreamSynchronize");
    auto destroying = std::async(std::launch::async, [&] { queue.reset(); });
    wait_until([&] {
        return CONTROL(gpu_double_calls)("cuStreamSynchronize") > waits + 1 ||
               destroying.wait_for(0s) == std::future_status::ready;
    });
    CONTROL(gpu_double_reset)();
    destroying.get();
    EXPECT_TRUE(landing.has(small, 1));
}

} // namespace
} // namespace weft::test
