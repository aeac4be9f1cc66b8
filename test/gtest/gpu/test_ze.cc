// What only Level Zero has, and the rules for exporting its memory.
#include "module.h"
#include "ze_gpu.h"

#include <thread>

namespace weft::test {
namespace {

/// The number of the stand-in's last sub-device, after its GPUs and another sub-device.
int sub_device()
{
    return gpu().count() + 1;
}

Options with_export(const char* value)
{
    return with_gpus(shm, {{"ZE_COPY_DMABUF", value}});
}

using ZeDevice = GpuTest;

TEST_F(ZeDevice, RunsBehindTheValidationLayer)
{
    SKIP_ON_HARDWARE("is run with it");
    const uint64_t before = CONTROL(gpu_double_calls)("zeContextDestroy");
    EXPECT_EQ(ZE(zeContextDestroy)(nullptr), ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
    EXPECT_EQ(CONTROL(gpu_double_calls)("zeContextDestroy"), before);
}

TEST_F(ZeDevice, UsesMemoryOfASubDeviceAndOfNoDevice)
{
    SKIP_ON_HARDWARE("is sure to have sub-devices");
    exercise({.device = sub_device()});
    Pair p(shm, with_gpus(shm));
    expect_both_ways(p, Area(plain, large, {.device = sub_device()}),
                     Area(managed, large, {.device = -1}));
}

TEST_F(ZeDevice, DriverWithoutAGpuHasOnlyHostMemory)
{
    SKIP_ON_HARDWARE("can hide its GPUs");
    expect_in_new_process([] {
        CONTROL(gpu_double_add_trait)("no_gpu");
        std::array<char, 256> text{};
        EXPECT_TRUE(fails(device().describe(text), "no driver has found a GPU"));
        EXPECT_EQ(classify(Pages(4 * kib).address(), 1).type, UCS_MEMORY_TYPE_HOST);
    });
}

TEST_F(ZeDevice, PinsFragmentsWhereItCanAndCopiesWhereItCannot)
{
    SKIP_ON_HARDWARE("can fail on request");
    constexpr const char* pinning = "zexDriverImportExternalPointer";
    const auto pass_messages = [] {
        Pair p(shm, with_gpus(shm));
        expect_both_ways(p, Area(plain, large), Area(host, large));
    };
    expect_in_new_process([&] {
        CONTROL(gpu_double_add_trait)("no_pinning");
        pass_messages();
        EXPECT_EQ(CONTROL(gpu_double_calls)(pinning), 0U);
    });
    const uint64_t before = CONTROL(gpu_double_calls)(pinning);
    pass_messages();
    EXPECT_GT(CONTROL(gpu_double_calls)(pinning), before);
    break_call(pinning);
    pass_messages();
}

/// For each type that can be exported.
class ZeExport : public GpuTestWith<Kind> {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("has descriptors that the processor can read");
    }

    static Kind from(Source source) { return {GetParam().label, GetParam().role, source}; }

    static void expect_exported(const Area& area, bool is_vouched_for)
    {
        area.filled(medium, 7);
        EXPECT_TRUE(holds(DmaBuf(area, medium, is_vouched_for).contents(), 7));
    }
};
INSTANTIATE_OVER(ZeExport, (std::array{plain, pinned}));

// The hazard that all the rest is about.
TEST_P(ZeExport, DescriptorThatWasNotAskedForHoldsOtherBytes)
{
    const Area area(from(Source::plain), medium);
    area.filled(medium, 7);
    const DmaBuf vouched_for_in_error(area, medium, true);
    EXPECT_OK(vouched_for_in_error.result.status);
    EXPECT_FALSE(holds(vouched_for_in_error.contents(), 7));
}

TEST_P(ZeExport, ApplicationsMemoryNeedsItsWord)
{
    for (const Source source : {Source::plain, Source::exportable}) {
        const DmaBuf refused(Area(from(source), medium), medium);
        EXPECT_TRUE(fails(refused.result, "ucp_mem_map"));
        EXPECT_TRUE(fails(refused.result, "UCX_ZE_COPY_DMABUF=yes"));
    }
    expect_exported(Area(from(Source::exportable), medium), true);
}

TEST_P(ZeExport, LibrarysMemoryIsExportableUnlessTheSettingWasNo)
{
    for (const char* value : {"try", "yes"}) {
        const Node node(shm, with_export(value));
        expect_exported(Area(from(Source::library), medium, node), false);
    }
    const Node node(shm, with_export("no"));
    EXPECT_TRUE(fails(DmaBuf(Area(from(Source::library), medium, node), medium, true).result,
                      "UCX_ZE_COPY_DMABUF was no"));
}

TEST_P(ZeExport, ApplicationsMemoryAtAnAddressThatWasTheLibrarysIsStillUnknown)
{
    const Node node(shm, with_export("try"));
    const uint64_t address = Area(from(Source::library), medium, node).base();
    const Area successor(from(Source::plain), medium);
    ASSERT_EQ(successor.base(), address);
    EXPECT_TRUE(fails(DmaBuf(successor, medium).result, "the application allocated it"));
}

TEST_P(ZeExport, RefusedAllocationIsMadeAgainOnlyUnderTry)
{
    CONTROL(gpu_double_add_trait)("refuses_export");
    Pair p(shm, with_export("try"));
    const Area area(from(Source::library), large, p.a);
    EXPECT_TRUE(fails(DmaBuf(area, medium, true).result, "refused to allocate it for export"));
    expect_both_ways(p, area, Area(host, large));
    EXPECT_TRUE(contains(
        refusal_to_map(Node(shm, with_export("yes")), allocation_params(GetParam().type(), small)),
        "UCX_ZE_COPY_DMABUF=try"));
}

TEST_P(ZeExport, GpuWithoutSupportFailsYesAndIsAskedOnce)
{
    expect_in_new_process([] {
        CONTROL(gpu_double_add_trait)("no_dmabuf");
        Context none;
        const std::string said = output_of(
            [&] { EXPECT_EQ(try_context(shm, with_export("yes"), none), UCS_ERR_UNSUPPORTED); });
        EXPECT_TRUE(contains(said, "'Stand-in Intel GPU 0' cannot export memory as a DMA-BUF"));
        EXPECT_TRUE(contains(said, "UCX_ZE_COPY_DMABUF=try"));
        EXPECT_OK(try_context(shm, {.settings = {{"ZE_COPY_DMABUF", "yes"}}}, none)); // No ze_copy.

        const Node node(shm, with_export("try"));
        for (const Source source : {Source::library, Source::plain})
            EXPECT_TRUE(fails(DmaBuf(Area(from(source), medium, node), medium, true).result,
                              "cannot export memory"));
        EXPECT_EQ(CONTROL(gpu_double_calls)("zeDeviceGetExternalMemoryProperties"),
                  sub_device() + 1U);
    });
}

TEST_P(ZeExport, DescriptorThatIsTooShortIsRefused)
{
    CONTROL(gpu_double_add_trait)("short_descriptors");
    Area area(from(Source::exportable), medium);
    EXPECT_TRUE(fails(DmaBuf(area, small, true).result, "shorter"));
    EXPECT_TRUE(contains(
        refusal_to_map(Node(shm, with_export("yes")), map_params(pointer_to(area.base()), small)),
        "shorter"));
}

TEST_P(ZeExport, DescriptorsAreClosedByWhoeverOwnsThem)
{
    for (const char* trait : {"keeps_descriptors", "gives_descriptors_away"}) {
        CONTROL(gpu_double_add_trait)(trait);
        const size_t before = open_descriptors();
        {
            const Area area(from(Source::exportable), medium);
            expect_exported(area, true);
            expect_exported(area, true);
        }
        EXPECT_EQ(open_descriptors(), before) << trait;
    }
}

TEST_F(ZeDevice, BarrierThatIsRefusedFinishesNothing)
{
    SKIP_ON_HARDWARE("can fail on request");
    const Area from(plain, small);
    const Pinned to(classify(from).context, small);
    from.filled(small, 6);
    to.blanked(small);
    const Queue queue = open_queue(to.context);
    slow_down(60'000); // Until a thread really waits for the list.
    break_call("zeCommandListAppendBarrier", ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    const uint64_t before = submissions();
    const std::jthread frees_memory([&] {
        while (submissions() < before + 2)
            std::this_thread::yield();
        CONTROL(gpu_double_reset)();
    });
    EXPECT_TRUE(fails(
        queue->submit(std::array<Copy, 1>{{{to.address(small), from.address(small), small}}})));
    EXPECT_TRUE(to.has(small, 6));
}

using ZeSettings = GpuTest;

TEST_F(ZeSettings, OrdinalChoosesTheGpu)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    const Node second(shm, with_gpus(shm, {{"ZE_COPY_DEVICE_ORDINAL", "1"}}));
    EXPECT_EQ(device_number_of(Area(library_device, small, second).base()), 1);
    const std::string count = std::to_string(gpu().count());
    EXPECT_TRUE(contains(
        refusal_to_map(Node(shm, with_gpus(shm, {{"ZE_COPY_DEVICE_ORDINAL", count}})),
                       allocation_params(plain.type(), small)),
        "UCX_ZE_COPY_DEVICE_ORDINAL is " + count + ", and Level Zero has " + count + " GPUs"));
}

TEST_F(ZeSettings, YesDoesNotConcernManagedMemory)
{
    SKIP_ON_HARDWARE("is sure to export");
    Pair p(shm, with_export("yes"));
    Area own(managed, large);
    own.mapping(p.b);
    expect_both_ways(p, Area(library_managed, large, p.a), own);
}

} // namespace
} // namespace weft::test
