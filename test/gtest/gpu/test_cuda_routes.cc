// Whether the module's queue gives a list to the SMs or to the copy engines, and what it does when
// the application's kernels have taken every SM.
#include "cuda_streams.h"
#include "module.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class CudaRoutes : public GpuTest {
protected:
    static constexpr size_t size = 256 * kib;

    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("counts calls, and lets one small kernel take every SM");
    }

    /// Registering memory loads the kernels.
    static Queue queue_for(Area& area)
    {
        const Node node(shm, with_gpus(shm));
        area.mapping(node);
        area.unmap();
        return open_queue(classify(area).context);
    }

    static std::vector<Copy> in_pieces(const Area& to, const Area& from, size_t count)
    {
        std::vector<Copy> copies;
        for (size_t offset = 0; offset < size; offset += size / count)
            copies.push_back(
                {to.address(size) + offset, from.address(size) + offset, size / count});
        return copies;
    }

    static void take_sms(std::optional<Kernel>& kernel)
    {
        CONTROL(gpu_double_add_trait)("kernels_fill_sms");
        kernel.emplace();
    }

    static uint64_t launches() { return CONTROL(gpu_double_calls)("cuLaunchKernel"); }
};

TEST_F(CudaRoutes, ListBetweenTwoGpusNeedsNoSms)
{
    expect_in_new_process([] {
        Area from(plain, size);
        Area near(plain, size);
        Area far(plain, size, {.device = 1});
        {
            const Using scope;
            must(DRIVER(cuCtxEnablePeerAccess)(primary_context(1), 0));
        }
        const Queue queue = queue_for(from);
        from.filled(size, 1);
        near.blanked(size);
        far.blanked(size);
        const uint64_t before = launches();
        succeed(queue->submit(in_pieces(near, from, 16)));
        await(queue, 1);
        EXPECT_EQ(launches(), before + 1);

        std::optional<Kernel> hog;
        take_sms(hog);
        succeed(queue->submit(in_pieces(far, from, 16)));
        await(queue, 2);
        EXPECT_EQ(launches(), before + 2); // The second is the test's own.
        EXPECT_TRUE(far.has(size, 1));
    });
}

/// It takes a queue that has had the SMs within milliseconds, so a slow machine needs several
/// tries.
TEST_F(CudaRoutes, LongListsWithinAGpuGoToTwoStreamsAndFinishTogether)
{
    Area from(plain, size);
    Area to(plain, size);
    const Queue queue = queue_for(from);
    const std::vector<Copy> copies = in_pieces(to, from, 4 * 2048);
    const auto streams = [] { return CONTROL(gpu_double_calls)("cuStreamCreateWithPriority"); };
    uint64_t submitted = 0;
    succeed(queue->submit(in_pieces(to, from, 16)));
    await(queue, ++submitted);
    wait_until([&, before = streams()] {
        from.filled(size, submitted);
        to.blanked(size);
        const uint64_t seed = submitted;
        succeed(queue->submit(std::span(copies).first(2)));
        await(queue, ++submitted);
        for (size_t first = 0; first < copies.size(); first += 2048, ++submitted)
            succeed(queue->submit(std::span(copies).subspan(first, 2048)));
        await(queue, submitted);
        EXPECT_TRUE(to.has(size, seed));
        return streams() == before + 1;
    });
}

TEST_F(CudaRoutes, LongListWithTheHostMovesToTheEnginesWhileTheSmsAreTaken)
{
    Area to(plain, size);
    const Pinned from(classify(to).context, size);
    const Queue queue = queue_for(to);
    std::optional<Kernel> hog;
    take_sms(hog);
    const uint64_t before = launches();
    const uint64_t batches = CONTROL(gpu_double_calls)("cuMemcpyBatchAsync");
    for (uint64_t seed = 1; seed <= 2; ++seed) {
        from.filled(size, seed);
        to.blanked(size);
        succeed(queue->submit(in_pieces(to, from, 64)));
        await(queue, seed);
        EXPECT_TRUE(to.has(size, seed));
    }
    EXPECT_FALSE(hog->has_ended());
    EXPECT_EQ(launches(), before + 1); // It does not try again while that one is stuck.
    EXPECT_EQ(CONTROL(gpu_double_calls)("cuMemcpyBatchAsync"), batches + 2);

    to.filled(size, 3);
    hog.reset();
    wait_until([&] { return !queue->is_stalled(); });
    EXPECT_TRUE(to.has(size, 3)) << "the launch that was recalled copied when it ran";
}

TEST_F(CudaRoutes, ShortCopyStopsBouncingOnceThatHasBeenSlow)
{
    Area from(plain, small);
    Area to(plain, small);
    const Queue queue = queue_for(from);
    const std::array<Copy, 1> one{{{to.address(small), from.address(small), small}}};
    to.blanked(small);
    const auto bounces = [] { return CONTROL(gpu_double_calls)("cuMemcpy2DAsync"); };
    const uint64_t before = bounces();
    std::optional<Kernel> running(std::in_place);
    CONTROL(gpu_double_add_trait)("lazy_loading");
    const Kernel holding_up_all(create_stream(), 1ms);
    succeed(queue->submit_recallable(one, 1h));
    const uint64_t after_first = bounces();
    EXPECT_GT(after_first, before);
    uint64_t finished = 0;
    progress_for(5ms);
    succeed(queue->poll(finished));
    running.reset();
    await(queue, 1);

    succeed(queue->submit_recallable(one, 1h));
    EXPECT_EQ(bounces(), after_first);
    await(queue, 2);
    // One that could not be recalled might wait for the SMs for good.
    from.filled(small, 1);
    succeed(queue->submit(one));
    EXPECT_GT(bounces(), after_first);
    await(queue, 3);
    EXPECT_TRUE(to.has(small, 1));
}

TEST_F(CudaRoutes, CopyWithinAGpuIsGivenBackOnlyToACallerThatAsks)
{
    Area from(plain, size);
    Area to(plain, size);
    const Queue queue = queue_for(from);
    from.filled(size, 1);
    to.filled(size, 2);
    std::optional<Kernel> hog;
    take_sms(hog);
    ASSERT_TRUE(queue->can_recall());
    succeed(queue->submit_recallable(in_pieces(to, from, 1), 100us));
    await(queue, 1);
    EXPECT_TRUE(queue->was_recalled(1));
    EXPECT_TRUE(queue->is_stalled());
    hog.reset();
    wait_until([&] { return !queue->is_stalled(); });
    EXPECT_TRUE(to.has(size, 2));

    take_sms(hog);
    succeed(queue->submit(in_pieces(to, from, 1)));
    uint64_t finished = 1;
    progress_for(30ms, [&] { return queue->poll(finished).status != UCS_OK || finished != 1; });
    EXPECT_EQ(finished, 1U);
    hog.reset();
    await(queue, 2);
    EXPECT_FALSE(queue->was_recalled(2));
    EXPECT_TRUE(to.has(size, 1));
}

TEST_F(CudaRoutes, FaultIsReportedThoughAskingAboutAStallSeesItFirst)
{
    expect_in_new_process([] {
        auto& from = *new Area(plain, size); // Nothing can be freed after a fault.
        const auto& to = *new Area(plain, size);
        const Queue queue = queue_for(from);
        std::optional<Kernel> hog;
        take_sms(hog);
        succeed(queue->submit_recallable(in_pieces(to, from, 1), 100us));
        await(queue, 1);
        succeed(queue->submit(in_pieces(to, from, 1)));
        CONTROL(gpu_double_fault)();
        CUstream other = create_stream();
        hog.reset();
        wait_until([&] {
            const Using scope;
            return DRIVER(cuStreamQuery)(other) == CUDA_ERROR_ILLEGAL_ADDRESS;
        });
        EXPECT_FALSE(queue->is_stalled());
        uint64_t finished = 1;
        EXPECT_TRUE(fails(queue->poll(finished)));
        _exit(testing::Test::HasFailure() ? 1 : 0);
    });
}

TEST_F(CudaRoutes, CopyWithNoPatienceIsNotLaunchedAndTheSmsAreProbedOnlyOnRequest)
{
    Area from(plain, size);
    const Area to(plain, size);
    const Queue queue = queue_for(from);
    from.filled(size, 1);
    to.filled(size, 2);
    std::optional<Kernel> hog;
    take_sms(hog);
    const uint64_t before = launches();
    succeed(queue->submit_recallable(in_pieces(to, from, 1), uct::no_patience));
    await(queue, 1);
    EXPECT_TRUE(queue->was_recalled(1));
    EXPECT_EQ(launches(), before);
    EXPECT_TRUE(queue->is_stalled());
    hog.reset();
    wait_until([&] { return !queue->is_stalled(); });
    EXPECT_EQ(launches(), before + 1);
    EXPECT_TRUE(to.has(size, 2));
}

// To the queue, a wait for its turn beside a busy process looks just the same.
TEST_F(CudaRoutes, CopyIsNotGivenBackWhileItsCallerHasPatience)
{
    Area from(plain, size);
    const Area to(plain, size);
    const Queue queue = queue_for(from);
    from.filled(size, 1);
    to.blanked(size);
    std::optional<Kernel> hog;
    take_sms(hog);
    succeed(queue->submit_recallable(in_pieces(to, from, 1), 1h));
    uint64_t finished = 0;
    progress_for(30ms, [&] { return queue->poll(finished).status != UCS_OK || finished != 0; });
    EXPECT_EQ(finished, 0U);
    hog.reset();
    await(queue, 1);
    EXPECT_FALSE(queue->was_recalled(1));
    EXPECT_TRUE(to.has(size, 1));
}

} // namespace
} // namespace weft::test
