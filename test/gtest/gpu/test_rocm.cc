// What only ROCm has.
#include "module.h"
#include "rocm_gpu.h"

#include <dlfcn.h>

namespace weft::test {
namespace {

int major_version()
{
    int version = 0;
    must(HIP(hipRuntimeGetVersion)(&version));
    return version / 10'000'000;
}

/// The number that the runtime gives for the type of memory at an address.
int number_of(uint64_t address)
{
    hipPointerAttribute_t attributes{};
    must(HIP(hipPointerGetAttributes)(&attributes, pointer_to(address)));
    return load<int>(&attributes);
}

using RocmDevice = GpuTest;

TEST_F(RocmDevice, KnowsWhatTheNumberOneMeansInThisRelease)
{
    const Area on_device(plain, small);
    const Pinned on_host(classify(on_device).context, small);
    EXPECT_EQ(number_of((major_version() < 6 ? on_device : on_host).base()), 1);
    EXPECT_EQ(classify(on_device).type, UCS_MEMORY_TYPE_ROCM);
    EXPECT_EQ(classify(on_host).type, UCS_MEMORY_TYPE_HOST);
}

TEST_F(RocmDevice, RefusesToPinPartOfAPinAgain)
{
    const uct::GpuContext context = Allocated(small).context;
    const Pages pages(8 * kib);
    const MutableBytes whole = std::as_writable_bytes(pages.bytes);
    succeed(device().pin_host(context, whole.last(4 * kib)));
    EXPECT_TRUE(fails(device().pin_host(context, whole), "part of it is pinned"));
    device().unpin_host(context, whole.last(4 * kib));
    succeed(device().pin_host(context, whole));
    device().unpin_host(context, whole);
}

TEST_F(RocmDevice, RefusesAnImportThatIsShorterThanItsOwnerSays)
{
    Child peer = spawn([](const Channel& owner) {
        Export received;
        memcpy(&received.part, owner.receive().data(), sizeof(uct::SharedPart));
        uct::Imported imported{};
        EXPECT_TRUE(fails(received.import_to(Allocated(small).context, imported), "shorter"));
    });
    const Allocated memory(mib);
    uct::SharedPart part = Export(memory).part;
    part.length = 64 * mib;
    peer.send({reinterpret_cast<const char*>(&part), sizeof(part)});
    EXPECT_TRUE(peer.succeeds());
}

constexpr Kind from_hsa{"hsa", Role::device, Source::hsa};

using RocmHsa = GpuTest;

TEST_F(RocmHsa, MemoryIsStagedByItsOwnGpu)
{
    Pair p(shm, with_gpus(shm));
    for (const Kind& kind : {host, plain, from_hsa})
        expect_both_ways(p, Area(from_hsa, large), Area(kind, large));
    const Area area(from_hsa, small);
    EXPECT_EQ(classify(area).base, area.base());
    EXPECT_TRUE(fails(DmaBuf(area, small).result, "straight from HSA"));
    Allocation none{};
    EXPECT_TRUE(fails(device().classify(area.base(), 64 * mib, none), "runs past the end"));
}

TEST_F(RocmHsa, GpuIsFoundWhateverNumberHipGivesIt)
{
    SKIP_ON_HARDWARE("has eight GPUs");
    expect_in_new_process([] {
        setenv("HIP_VISIBLE_DEVICES", "5,3", 1);
        EXPECT_EQ(classify(Area(from_hsa, small, {.device = 3})).context,
                  classify(Area(plain, small, {.device = 1})).context);
        const Area hidden(from_hsa, small, {.device = 0});
        Allocation none{};
        EXPECT_TRUE(
            fails(device().classify(hidden.base(), 1, none), "add it to HIP_VISIBLE_DEVICES"));
    });
}

TEST_F(RocmHsa, MemoryOfTheProcessorIsTheHosts)
{
    EXPECT_EQ(classify(Area(from_hsa, small, {.device = -1})).type, UCS_MEMORY_TYPE_HOST);
}

bool is_hip_loaded()
{
    return dlopen("libamdhip64.so", RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

// As OpenMP offload does.
TEST_F(RocmHsa, ProcessWithoutHipGetsItWhenItPassesGpuMemory)
{
    expect_in_new_process([] {
        const Area area(from_hsa, large);
        const Area from(host, large);
        const Area to(host, large);
        Pair p(shm, with_gpus(shm));
        expect_both_ways(p, from, to);
        EXPECT_FALSE(is_hip_loaded());
        for (const auto& [sent, received] : {std::pair(from.filled(large, 7), area.data(large)),
                                             {area.data(large), to.blanked(large)}})
            EXPECT_OK(exchange_by_tag(p, sent, received, Arrival::expected).receive.status());
        EXPECT_TRUE(to.has(large, 7));
    });
}

TEST_F(RocmHsa, HipThatTheApplicationLoadsLaterIsNoticed)
{
    expect_in_new_process([] {
        const Area of_hsa(from_hsa, small, {.device = -1});
        Pair p(shm, with_gpus(shm));
        expect_both_ways(p, Area(host, large), Area(host, large));
        EXPECT_EQ(Area(managed, small).mapping(p.a).query().mem_type, UCS_MEMORY_TYPE_ROCM_MANAGED);
    });
}

using RocmSettings = GpuTest;

TEST_F(RocmSettings, DmaBufCanBeDemandedWhereTheRuntimeHasTheCall)
{
    SKIP_ON_HARDWARE("has the call in ROCm 6 and in no other");
    const Options insisting = with_gpus(shm, {{"ROCM_COPY_DMABUF", "yes"}});
    if (major_version() < 6) {
        Context none;
        const std::string said =
            output_of([&] { EXPECT_EQ(try_context(shm, insisting, none), UCS_ERR_UNSUPPORTED); });
        EXPECT_TRUE(contains(said, "lacks hsa_amd_portable_export_dmabuf"));
        EXPECT_TRUE(contains(said, "UCX_ROCM_COPY_DMABUF=try"));
        return;
    }
    const Node node(shm, insisting);
    EXPECT_EQ(Area(plain, small).mapping(node).query().mem_type, UCS_MEMORY_TYPE_ROCM);
    break_call("hsa_amd_portable_export_dmabuf");
    EXPECT_TRUE(contains(refusal_to_map(node, allocation_params(UCS_MEMORY_TYPE_ROCM, small)),
                         "UCX_ROCM_COPY_DMABUF=try"));
    EXPECT_EQ(Area(managed, small).mapping(node).query().mem_type, UCS_MEMORY_TYPE_ROCM_MANAGED);
}

} // namespace
} // namespace weft::test
