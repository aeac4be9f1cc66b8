// Buffers that cross two mappings of virtual memory, on ROCm and Level Zero, where each mapping is
// an allocation of its own. CUDA's are among the kinds of memory that every suite uses.
#include "module.h"

namespace weft::test {
namespace {

class GpuMappings : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        if (split_vmm.is_offered())
            GTEST_SKIP() << "the other suites have this vendor's mappings";
        if (gpu().name == "rocm" && !gpu().exports("hsa_amd_portable_export_dmabuf"))
            GTEST_SKIP() << "this ROCm is too old to map virtual memory";
    }

    Pair p{shm, with_gpus(shm)};
};

TEST_F(GpuMappings, MessagesCrossThem)
{
    const Area split(split_vmm, large);
    for (const Kind& kind : {host, plain, split_vmm})
        expect_both_ways(p, split, Area(kind, large));
}

TEST_F(GpuMappings, PutAndGetCrossThemBetweenProcesses)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        Area own(split_vmm, large);
        put_and_get(side, shm, own, host, 1); // They are staged, as they are to host memory.
    });
}

TEST_F(GpuMappings, ListsCrossThemAtEveryAlignment)
{
    const Area from(split_vmm, mib);
    const Area to(split_vmm, mib);
    expect_list_is_copied(classify(from).context, from, to);
}

TEST_F(GpuMappings, AllocationIsThoseThatTheRangeTouches)
{
    const Area split(split_vmm, small);
    const Allocation first = classify(split.base(), granule);
    const Allocation both = classify(split.base() + 1, granule);
    EXPECT_EQ(first.length, granule);
    EXPECT_EQ(both.base, split.base());
    EXPECT_EQ(both.length, 2 * granule);
    EXPECT_NE(both.id, first.id);
    Allocation none{};
    EXPECT_TRUE(fails(device().classify(split.base() + 1, 2 * granule, none), "runs past the end"));
    EXPECT_TRUE(fails(DmaBuf(split, small, true).result, "spans several mappings"));
}

TEST_F(GpuMappings, OnTwoGpusAreUsedFromOneThatHasAccessOrRefused)
{
    SKIP_ON_HARDWARE("is sure to have peer access");
    const Area spread(spread_vmm, large);
    Allocation allocation{};
    if (gpu().name == "ze")
        EXPECT_TRUE(fails(device().classify(spread.base(), spread.size(), allocation),
                          "different devices"));
    else
        expect_both_ways(p, spread, Area(host, large));
}

} // namespace
} // namespace weft::test
