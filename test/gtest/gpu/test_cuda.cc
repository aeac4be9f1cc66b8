// What only CUDA has: contexts, virtual memory management, fabric handles and the gather kernel.
#include "cuda_gpu.h"
#include "module.h"

namespace weft::test {
namespace {

uint64_t handle_types(const Allocation& allocation)
{
    uint64_t types = 0;
    auto attribute = CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES;
    void* value = &types;
    must(DRIVER(cuPointerGetAttributes)(1, &attribute, &value, allocation.base));
    return types;
}

void exercise_in(CUcontext context)
{
    CUcontext before = current_context();
    EXPECT_EQ(classify(Area(plain, small, {.context = context})).context.handle, context);
    EXPECT_EQ(Allocated(small).context.handle, before != nullptr ? before : primary_context());
    exercise({.context = context});
}

using CudaDetection = GpuTest;
using CudaDevice = GpuTest;
using CudaMemory = GpuTest;
using CudaProcesses = GpuTest;
using CudaLink = GpuTestWith<Transport>;
INSTANTIATE_OVER(CudaLink, all_transports);

TEST_F(CudaDevice, DescribesEachGpuWithoutMakingAContext)
{
    expect_in_new_process([] {
        std::array<char, 4096> text{};
        EXPECT_EQ(classify(address_of(text.data()), 1).type, UCS_MEMORY_TYPE_HOST);
        int count = 0;
        EXPECT_EQ(DRIVER(cuDeviceGetCount)(&count), CUDA_ERROR_NOT_INITIALIZED);
        succeed(device().describe(text));
        must(DRIVER(cuDeviceGetCount)(&count));
        EXPECT_EQ(lines_of(text.data()).size(), static_cast<size_t>(count));
        EXPECT_EQ(classify(address_of(text.data()), 1).type, UCS_MEMORY_TYPE_HOST);
        unsigned flags = 0;
        int is_active = 1;
        must(DRIVER(cuDevicePrimaryCtxGetState)(0, &flags, &is_active));
        EXPECT_EQ(is_active, 0);
    });
}

TEST_F(CudaDevice, CopiesListsWithoutItsKernel)
{
    SKIP_ON_HARDWARE("can fail on request");
    break_call("cuModuleLoadData", CUDA_ERROR_INVALID_PTX);
    const OwnContext context = create_context();
    const Area from(plain, mib, {.context = context.get()});
    const Area to(plain, mib, {.context = context.get()});
    expect_list_is_copied(classify(from).context, from, to);
}

// Beside another process's long kernel, each separate copy waits for a turn on the GPU.
TEST_F(CudaDevice, ShortListsDoNotPileUpAsSeparateCopies)
{
    SKIP_ON_HARDWARE("counts calls");
    constexpr size_t lists = 32;
    constexpr size_t per_list = 8;
    constexpr size_t size = lists * per_list * small;
    const Area to(plain, size);
    const uct::GpuContext gpu_context = classify(to).context;
    const Pinned from(gpu_context, size);
    from.filled(size, 1);
    to.blanked(size);
    const Queue queue = open_queue(gpu_context);
    const uint64_t before = CONTROL(gpu_double_calls)("cuMemcpy2DAsync");
    for (size_t offset = 0; offset < size;) {
        std::vector<Copy> list;
        for (; list.size() < per_list; offset += small)
            list.push_back({to.address(size) + offset, from.address(size) + offset, small});
        succeed(queue->submit(list));
    }
    await(queue, lists);
    EXPECT_LT(CONTROL(gpu_double_calls)("cuMemcpy2DAsync") - before, 48U);
    EXPECT_TRUE(to.has(size, 1));
}

TEST_F(CudaDevice, SplitMemoryCoversOnlyTheHandlesThatARangeTouches)
{
    const Area area(split_vmm, small);
    const Allocation second = classify(area.base() + granule + 1, small);
    EXPECT_EQ(second.base, area.base() + granule);
    EXPECT_EQ(second.length, granule);
    EXPECT_NE(second.id, classify(area).id);
}

TEST_F(CudaDevice, FallsBackFromFabricUnlessToldNotTo)
{
    EXPECT_EQ(handle_types(Allocated(small, Ternary::no)),
              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    const uint64_t types = handle_types(Allocated(small, Ternary::attempt));
    if (!on_double() && types == CU_MEM_HANDLE_TYPE_FABRIC)
        GTEST_SKIP() << "this machine allows fabric memory";
    EXPECT_EQ(types, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    Allocation none{};
    EXPECT_TRUE(
        fails(device().allocate(UCS_MEMORY_TYPE_CUDA, small, {Ternary::yes}, none), "fabric"));
}

TEST_F(CudaDevice, SharesFabricMemoryWhereItIsAllowed)
{
    SKIP_ON_HARDWARE("is sure to have fabric memory");
    CONTROL(gpu_double_add_trait)("fabric");
    Child peer = spawn(borrow);
    EXPECT_NE(handle_types(Allocated(small, Ternary::no)), CU_MEM_HANDLE_TYPE_FABRIC);
    EXPECT_EQ(handle_types(Allocated(small, Ternary::attempt)), CU_MEM_HANDLE_TYPE_FABRIC);
    const Allocated memory(mib, Ternary::yes);
    EXPECT_EQ(Export(memory).descriptor, -1);
    lend(peer, memory);
    EXPECT_TRUE(peer.succeeds());
}

TEST_F(CudaDevice, FallsBackToPlainMemoryAndLeaksNothingOnTheWay)
{
    SKIP_ON_HARDWARE("can fail on request");
    const size_t before = free_device_memory();
    for (const char* call : {"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"}) {
        break_call(call, CUDA_ERROR_NOT_SUPPORTED);
        EXPECT_EQ(Allocated(small).length, small) << call;
        EXPECT_EQ(free_device_memory(), before) << call;
        CONTROL(gpu_double_reset)();
    }
}

TEST_F(CudaDevice, RestoresTheCallersContext)
{
    const OwnContext other = create_context();
    exercise_in(primary_context());
    exercise_in(other.get());
    const Using scope(other.get());
    exercise_in(primary_context());
    exercise_in(other.get());
}

TEST_F(CudaDevice, DoesNothingIfTheContextCannotBeReadOrSet)
{
    SKIP_ON_HARDWARE("can fail on request");
    const Area area(plain, small);
    const Allocation allocation = classify(area);
    const Queue queue = open_queue(allocation.context);
    const Pages pages(4 * kib);
    const std::array<Copy, 1> copies{{{area.base(), area.base() + 8, 8}}};
    const auto work_done = [] {
        uint64_t total = submissions();
        for (const char* call :
             {"cuMemCreate", "cuMemAlloc", "cuMemHostRegister", "cuStreamCreateWithPriority"})
            total += CONTROL(gpu_double_calls)(call);
        return total;
    };
    for (const char* call : {"cuCtxGetCurrent", "cuCtxPushCurrent"}) {
        SCOPED_TRACE(call);
        const uint64_t before = work_done();
        Allocation none{};
        uct::DeviceQueue* no_queue = nullptr;
        break_call(call);
        EXPECT_TRUE(fails(device().allocate(area.kind.type(), 1, {Ternary::no}, none), "context"));
        EXPECT_TRUE(
            fails(device().pin_host(allocation.context, std::as_writable_bytes(pages.bytes))));
        EXPECT_TRUE(fails(device().open_queue(allocation.context, no_queue), "context"));
        EXPECT_TRUE(fails(queue->submit(copies), "context"));
        CONTROL(gpu_double_reset)();
        EXPECT_EQ(work_done(), before);
    }
}

TEST_F(CudaDevice, OutlivesAContext)
{
    OwnContext context = create_context();
    const uct::GpuContext gpu_context =
        classify(Area(plain, small, {.context = context.get()})).context;
    const Pinned landing(gpu_context, small);
    const Queue queue = open_queue(gpu_context);
    context.reset();
    context = create_context();
    EXPECT_NE(classify(Area(plain, small, {.context = context.get()})).context.id, gpu_context.id);
    EXPECT_TRUE(
        fails(queue->submit(std::array<Copy, 1>{{{landing.base(), landing.base() + 8, 8}}})));
}

TEST_F(CudaDetection, ProcessThatUsesNoGpuGetsNoContext)
{
    expect_in_new_process([] {
        const auto use_host_memory = [] {
            Pair p(shm, with_gpus(shm));
            Area mapped(host, large);
            EXPECT_EQ(mapped.mapping(p.a).query().mem_type, UCS_MEMORY_TYPE_HOST);
            expect_both_ways(p, mapped, Area(library_host, large, p.b));
        };
        unsigned flags = 0;
        int is_active = 1;
        const auto read_state = DRIVER(cuDevicePrimaryCtxGetState);
        use_host_memory();
        EXPECT_EQ(read_state(0, &flags, &is_active), CUDA_ERROR_NOT_INITIALIZED);
        must(DRIVER(cuInit)(0));
        use_host_memory();
        must(read_state(0, &flags, &is_active));
        EXPECT_EQ(is_active, 0);
        EXPECT_EQ(current_context(), nullptr);
        EXPECT_TRUE(!on_double() || CONTROL(gpu_double_contexts)() == 0);
    });
}

TEST_F(CudaDetection, FollowsAnAddressFromDeviceToHostAndBack)
{
    Pair p(shm, with_gpus(shm));
    const Area other(plain, large);
    const uint64_t address = Area(vmm, large).base();
    for (const Kind& kind : {vmm, host, private_vmm, host, vmm}) {
        Area area(kind, granule - 4 * kib + (kind.is_host() ? 1 : 0), {.address = address});
        if (area.base() != address && !on_double())
            GTEST_SKIP() << "this driver does not hand freed addresses to and fro";
        ASSERT_EQ(area.base(), address);
        expect_both_ways(p, area, other);
        EXPECT_EQ(area.mapping(p.a).query().mem_type, kind.type());
    }
}

TEST_P(CudaLink, HostMemoryThatOnlyTheGpuCanReachIsDeviceMemory)
{
    Pair p(GetParam(), with_gpus(GetParam()));
    Area area(host_vmm, large);
    for (const Kind& kind : {host, plain, host_vmm})
        expect_both_ways(p, area, Area(kind, large));
    EXPECT_EQ(area.mapping(p.b).query().mem_type, UCS_MEMORY_TYPE_CUDA);
    const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
    area.blanked(large);
    const Buffer source(large, 1);
    EXPECT_OK(flushed(p.ab, put(p.ab, source, {area.address(large), key.get()})));
    EXPECT_TRUE(area.has(large, 1));
}

TEST_F(CudaDevice, VmmMemoryIsTheHostsWhereTheProcessorCanReachAllOfIt)
{
    const Area area(host_vmm, granule); // It has two granules.
    const Using scope;
    must(DRIVER(cuMemUnmap)(area.base(), 2 * granule));
    map_new_handle(area.base(), granule, Source::host_vmm, 0, 0);
    map_new_handle(area.base() + granule, granule, Source::private_vmm, 0, 0);
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemSetAccess)(area.base(), granule, &access, 1));
    EXPECT_EQ(classify(area.base(), granule).type, UCS_MEMORY_TYPE_HOST);
    Allocation none{};
    EXPECT_TRUE(fails(device().classify(area.base(), granule + 1, none), "only in part"));
}

TEST_P(CudaLink, BuffersMayBeOfAnyContextAndTheCallersIsRestored)
{
    const OwnContext own = create_context();
    Pair p(GetParam(), with_gpus(GetParam()));
    const Area first(plain, large);
    const Area second(plain, large, {.context = own.get()});
    const Using scope(own.get());
    expect_both_ways(p, first, second);
    expect_both_ways(p, first, Area(host, large));
    expect_both_ways(p, second, Area(host, large));
    EXPECT_EQ(current_context(), own.get());
}

TEST_P(CudaLink, WorkerOutlivesAContext)
{
    SKIP_ON_HARDWARE("makes contexts quickly and reuses their handles");
    Pair p(GetParam(), with_gpus(GetParam()));
    for (int round = 0; round < 3; ++round) {
        const OwnContext own = create_context();
        expect_both_ways(p, Area(plain, large, {.context = own.get()}), Area(host, large));
    }
}

TEST_F(CudaProcesses, EachMayUseAnotherGpuAndFabricMemory)
{
    SKIP_ON_HARDWARE("is sure to have two devices and fabric memory");
    CONTROL(gpu_double_add_trait)("fabric");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        CUcontext context = primary_context(side.is_first ? 0 : 1);
        const Using scope(context);
        for (const Kind& kind : {plain, library_device}) {
            Area own(kind, large, {.node = &side.node, .context = context});
            pass(side, own, large, 1);
            put_and_get(side, shm, own, kind, 2);
        }
    });
}

TEST_F(CudaMemory, FabricCanBeDemanded)
{
    SKIP_ON_HARDWARE("is sure to refuse fabric memory, and then to allow it");
    Pair fabric(shm, with_gpus(shm, {{"CUDA_COPY_ENABLE_FABRIC", "yes"}}));
    const ucp_mem_map_params_t params = allocation_params(UCS_MEMORY_TYPE_CUDA, small);
    ucp_mem_h handle = nullptr;
    EXPECT_TRUE(contains(
        output_of([&] { EXPECT_ERROR(ucp_mem_map(fabric.a.context(), &params, &handle)); }),
        "fabric"));
    CONTROL(gpu_double_add_trait)("fabric");
    expect_passes(fabric, Area(library_device, large, fabric.a), Area(plain, large), large);
}

TEST_P(CudaLink, CopyThatFaultsIsAnError)
{
    SKIP_ON_HARDWARE("can fault on request");
    for (const Doomed& message : doomed_messages)
        expect_failure(GetParam(), message, {.context = create_context().get()},
                       CONTROL(gpu_double_fault));
}

TEST_P(CudaLink, CopyFromAPoolThatCannotStartIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_failure(GetParam(), {pooled, plain, mib}, {}, break_copies);
    for (const auto access : {put, get}) {
        Pair p(GetParam(), with_gpus(GetParam()));
        const Area local(pooled, mib);
        Area remote(plain, mib);
        const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
        break_copies();
        EXPECT_ERROR(
            flushed(p.ab, access(p.ab, local.data(mib), {remote.address(mib), key.get()}, {})));
        CONTROL(gpu_double_reset)();
    }
}

TEST_F(CudaProcesses, FailedExportOfVmmMemoryFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back("cuMemExportToShareableHandle", vmm);
}

TEST_F(CudaProcesses, FailedImportOfVmmMemoryFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back("cuMemImportFromShareableHandle", split_vmm);
}

TEST_F(CudaProcesses, FailedAccessToVmmMemoryFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back("cuMemSetAccess", vmm);
}

} // namespace
} // namespace weft::test
