// The contract of uct::Device, on the CUDA module.
#include "module.h"

#include <sys/eventfd.h>

namespace weft::test {
namespace {

/// Calls every function that one process can, on memory of `context`.
void exercise(CUcontext context)
{
    CUcontext before = current_context();
    const Area area(plain, small, {.context = context});
    const Allocation allocation = classify(area);
    EXPECT_EQ(allocation.place.context, context);
    {
        const Allocated allocated(small);
        const Export exported(allocation);
        const Pinned pinned(allocation.place, small);
        area.filled(small, 5);
        pinned.blanked(small);
        copy_in(allocation.place, {{pinned.address(small), area.address(small), small}});
        EXPECT_TRUE(pinned.has(small, 5));
        EXPECT_EQ(allocated.place.context, before != nullptr ? before : primary_context());
        EXPECT_EQ(current_context(), before);
    }
    EXPECT_EQ(current_context(), before);
}

/// Blocks of many lengths, at every pair of alignments, with gaps that must stay blank.
void expect_list_is_copied(const uct::Place& place, const Area& from, const Area& to)
{
    constexpr std::array<size_t, 9> lengths{1, 2, 15, 16, 17, 31, 255, 2049, 4096};
    constexpr size_t size = mib;
    Buffer source(size, 7);
    Buffer expected(size);
    from.storing(source);
    to.blanked(size);
    std::vector<Copy> copies;
    for (size_t i = 0, slot = 0; i < 600; ++i) {
        const size_t length = i == 300 ? 200'001 : lengths[i % lengths.size()];
        const size_t read = slot + i % 16;
        const size_t written = slot + i / 16 % 16;
        copies.push_back({to.address(size) + written, from.address(size) + read, length});
        memcpy(expected.data() + written, source.data() + read, length);
        slot += round_up(length, 16) + 32;
    }
    copy_in(place, copies);
    EXPECT_EQ(memcmp(to.contents(size).data(), expected.data(), size), 0)
        << from.kind << " to " << to.kind;
}

using Device = GpuTest;
using DeviceThread = GpuTest;
using DeviceOnKind = GpuTestWith<Kind>;
INSTANTIATE_OVER(DeviceOnKind, application_kinds);

TEST_F(Device, DescribesEachGpuWithoutMakingAContext)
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

TEST_F(Device, SaysWhyThereIsNoGpu)
{
    SKIP_ON_HARDWARE("can fail on request");
    break_call("cuInit", CUDA_ERROR_NO_DEVICE);
    std::array<char, 256> text{};
    EXPECT_TRUE(fails(device().describe(text), "NO_DEVICE"));
}

TEST_F(Device, PinnedMemoryIsHostMemory)
{
    const Pinned pinned(Allocated(small).place, small);
    EXPECT_EQ(classify(pinned).type, UCS_MEMORY_TYPE_HOST);
}

TEST_P(DeviceOnKind, IsClassified)
{
    const Area area(GetParam(), medium);
    const Allocation found = classify(area.address(medium), medium);
    EXPECT_EQ(found.type, GetParam().type);
    EXPECT_EQ(found.place.context, primary_context());
    EXPECT_LE(found.base, area.base());
    EXPECT_GE(found.base + found.length, area.base() + area.size());
    EXPECT_EQ(found.unshareable == nullptr, GetParam().is_shareable());
    EXPECT_EQ(classify(area).id, found.id);
    Allocation ignored{};
    EXPECT_TRUE(fails(device().classify(area.base(), size_t{1} << 40, ignored)));
}

TEST_P(DeviceOnKind, GetsANewIdWhenItsAddressIsReused)
{
    const Allocation first = classify(Area(GetParam(), medium));
    const Allocation second = classify(Area(GetParam(), medium));
    EXPECT_NE(first.id, second.id);
    EXPECT_TRUE(first.base == second.base || !on_double());
}

TEST_P(DeviceOnKind, CopiesListsAtEveryAlignment)
{
    const Area area(GetParam(), mib);
    const uct::Place place = classify(area).place;
    const Area other(plain, mib);
    const Pinned pinned(place, mib);
    for (const Area* partner : std::array<const Area*, 2>{&other, &pinned}) {
        expect_list_is_copied(place, area, *partner);
        expect_list_is_copied(place, *partner, area);
    }
}

TEST_F(Device, CopiesListsWithoutItsKernel)
{
    SKIP_ON_HARDWARE("can fail on request");
    break_call("cuModuleLoadData", CUDA_ERROR_INVALID_PTX);
    const OwnContext context = create_context();
    const Area from(plain, mib, {.context = context.get()});
    const Area to(plain, mib, {.context = context.get()});
    expect_list_is_copied(classify(from).place, from, to);
}

TEST_F(Device, SplitMemoryCoversOnlyTheHandlesThatARangeTouches)
{
    const Area area(split_vmm, small);
    const Allocation second = classify(area.base() + granule + 1, small);
    EXPECT_EQ(second.base, area.base() + granule);
    EXPECT_EQ(second.length, granule);
    EXPECT_NE(second.id, classify(area).id);
}

TEST_F(Device, ReportsTheLengthThatItMapsAndReleases)
{
    for (const size_t length : {size_t{1}, granule, granule + 1}) {
        uint64_t last_byte = 0;
        {
            const Allocated memory(length);
            EXPECT_EQ(memory.length, round_up(length, granule));
            EXPECT_EQ(memory.unshareable, nullptr);
            last_byte = memory.base + memory.length - 1;
            EXPECT_EQ(classify(last_byte, 1).id, memory.id);
        }
        EXPECT_EQ(classify(last_byte, 1).type, UCS_MEMORY_TYPE_HOST);
    }
}

TEST_F(Device, AllocatesManagedMemoryAndRefusesNonsense)
{
    const Allocated memory(small, DeviceOption::yes, UCS_MEMORY_TYPE_CUDA_MANAGED);
    EXPECT_EQ(classify(memory.base, small).type, UCS_MEMORY_TYPE_CUDA_MANAGED);
    EXPECT_NE(memory.unshareable, nullptr);
    Allocation none{};
    EXPECT_TRUE(fails(device().allocate(UCS_MEMORY_TYPE_ROCM, small, DeviceOption::no, none)));
    for (const size_t length : {size_t{0}, size_t{1} << 44, SIZE_MAX})
        EXPECT_TRUE(fails(device().allocate(UCS_MEMORY_TYPE_CUDA, length, DeviceOption::no, none)));
}

TEST_F(Device, FallsBackFromFabricUnlessToldNotTo)
{
    EXPECT_EQ(Allocated(small, DeviceOption::no).handle_types(),
              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    const uint64_t types = Allocated(small, DeviceOption::attempt).handle_types();
    if (!on_double() && types == CU_MEM_HANDLE_TYPE_FABRIC)
        GTEST_SKIP() << "this machine allows fabric memory";
    EXPECT_EQ(types, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    Allocation none{};
    EXPECT_TRUE(
        fails(device().allocate(UCS_MEMORY_TYPE_CUDA, small, DeviceOption::yes, none), "fabric"));
}

TEST_F(Device, SharesFabricMemoryWhereItIsAllowed)
{
    SKIP_ON_HARDWARE("is sure to have fabric memory");
    DRIVER(cuda_double_allow_fabric)(true);
    Child peer = spawn(borrow);
    EXPECT_NE(Allocated(small, DeviceOption::no).handle_types(), CU_MEM_HANDLE_TYPE_FABRIC);
    EXPECT_EQ(Allocated(small, DeviceOption::attempt).handle_types(), CU_MEM_HANDLE_TYPE_FABRIC);
    const Allocated memory(mib, DeviceOption::yes);
    EXPECT_EQ(Export(memory).descriptors[0], -1);
    lend(peer, memory, 1);
    EXPECT_TRUE(peer.succeeds());
}

TEST_F(Device, FallsBackToPlainMemoryAndLeaksNothingOnTheWay)
{
    SKIP_ON_HARDWARE("can fail on request");
    const size_t before = free_device_memory();
    for (const char* call : {"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"}) {
        break_call(call, CUDA_ERROR_NOT_SUPPORTED);
        EXPECT_EQ(Allocated(small).length, small) << call;
        EXPECT_EQ(free_device_memory(), before) << call;
        DRIVER(cuda_double_reset)();
    }
}

TEST_F(Device, SharesMemoryWithAnotherProcess)
{
    constexpr std::array kinds{plain, vmm, split_vmm};
    Child peer = spawn([&](const Channel& owner) {
        for (size_t i = 0; i <= kinds.size(); ++i)
            borrow(owner);
    });
    for (const Kind& kind : kinds)
        lend(peer, classify(Area(kind, mib)), kind.source == Source::split_vmm ? 2 : 1);
    lend(peer, Allocated(mib), 1);
    EXPECT_TRUE(peer.succeeds());
}

TEST_F(Device, ExportsNothingThatIsUnshareableOrFreed)
{
    const auto is_refused = [](const Allocation& allocation) {
        Export none;
        return fails(device().export_memory(allocation, none.parts, none.descriptors, none.count));
    };
    for (const Kind& kind : {managed, pooled, private_vmm})
        EXPECT_TRUE(is_refused(classify(Area(kind, small)))) << kind;
    const Allocation freed = classify(Area(plain, mib));
    const Area successor(plain, mib);
    EXPECT_TRUE(is_refused(freed));
}

TEST_F(Device, RefusesToImportRubbish)
{
    Export rubbish;
    rubbish.count = 1;
    rubbish.parts[0].length = granule;
    rubbish.parts[0].handle.fill(std::byte{0x5a});
    uct::Imported imported{};
    EXPECT_TRUE(fails(rubbish.import_to(Allocated(small).place, imported)));
}

TEST_F(Device, ExportsDmaBuf)
{
    const Area area(plain, mib);
    area.filled(medium, 3);
    int raw = -1;
    uint64_t offset = 0;
    const Result result =
        device().export_dmabuf(classify(area), area.address(medium), medium, raw, offset);
    if (result.status == UCS_ERR_UNSUPPORTED && !on_double())
        GTEST_SKIP() << result.reason;
    succeed(result);
    const Descriptor descriptor(raw);
    EXPECT_EQ(offset % (4 * kib), area.address(medium) % (4 * kib));
    if (on_double()) {
        Buffer found(medium);
        must_syscall(pread(raw, found.data(), medium, lseek(raw, 0, SEEK_CUR) + offset));
        EXPECT_TRUE(holds(found, 3));
    }
}

TEST_F(Device, RestoresTheCallersContext)
{
    const OwnContext other = create_context();
    exercise(primary_context());
    exercise(other.get());
    const Using scope(other.get());
    exercise(primary_context());
    exercise(other.get());
}

TEST_F(Device, WorksOnASecondGpu)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    exercise(primary_context(1));
    const Using scope(primary_context(1));
    exercise(primary_context(0));
}

TEST_F(DeviceThread, AnyThreadMayCall)
{
    run_threads(4, {}, [](unsigned) { exercise(primary_context()); });
}

TEST_F(Device, DoesNothingIfTheContextCannotBeReadOrSet)
{
    SKIP_ON_HARDWARE("can fail on request");
    const Area area(plain, small);
    const Allocation allocation = classify(area);
    const Queue queue = open_queue(allocation.place);
    const Pages pages(4 * kib);
    const std::array<Copy, 1> copies{{{area.base(), area.base() + 8, 8}}};
    const auto work_done = [] {
        uint64_t total = submissions();
        for (const char* call :
             {"cuMemCreate", "cuMemAlloc", "cuMemHostRegister", "cuStreamCreateWithPriority"})
            total += DRIVER(cuda_double_calls)(call);
        return total;
    };
    for (const char* call : {"cuCtxGetCurrent", "cuCtxPushCurrent"}) {
        SCOPED_TRACE(call);
        const uint64_t before = work_done();
        Allocation none{};
        uct::DeviceQueue* no_queue = nullptr;
        break_call(call);
        EXPECT_TRUE(fails(device().allocate(area.kind.type, 1, DeviceOption::no, none), "context"));
        EXPECT_TRUE(
            fails(device().pin_host(allocation.place, std::as_writable_bytes(pages.bytes))));
        EXPECT_TRUE(fails(device().open_queue(allocation.place, no_queue), "context"));
        EXPECT_TRUE(fails(queue->submit(copies), "context"));
        DRIVER(cuda_double_reset)();
        EXPECT_EQ(work_done(), before);
    }
}

/// A queue, and a payload that it can pass from one area to another.
class DeviceQueue : public GpuTest {
protected:
    Result submit() { return queue->submit(copies); }

    Area from{plain, medium};
    Area to{plain, medium};
    std::array<Copy, 1> copies{{{to.address(medium), from.address(medium), medium}}};
    Queue queue = open_queue(classify(from).place);
};

TEST_F(DeviceQueue, KeepsSubmissionsInOrderAndCopiesTheirLists)
{
    // Each submission moves two bytes one place on, so only the right order gets them to the end.
    constexpr size_t steps = 3000;
    from.filled(medium, 4);
    const uint64_t first = from.address(medium);
    for (uint64_t at = first; at < first + 2 * steps; at += 2)
        succeed(queue->submit(std::array<Copy, 2>{{{at + 2, at, 1}, {at + 3, at + 1, 1}}}));
    await(queue, steps);
    EXPECT_TRUE(holds(from.contents(medium).bytes().subspan(2 * steps, 2), 4));
}

TEST_F(DeviceQueue, SignalsOnceAllHasFinished)
{
    const Descriptor event(eventfd(0, EFD_CLOEXEC));
    from.filled(medium, 6);
    to.blanked(medium);
    slow_down(20);
    succeed(submit());
    succeed(queue->signal_when_idle(event.get()));
    ASSERT_TRUE(is_readable(event.get(), deadline));
    uint64_t finished = 0;
    succeed(queue->poll(finished));
    EXPECT_EQ(finished, 1U);
    EXPECT_TRUE(to.has(medium, 6));
}

TEST_F(DeviceQueue, WaitsForItsWorkWhenDestroyed)
{
    from.filled(medium, 8);
    to.blanked(medium);
    slow_down(2000);
    succeed(submit());
    queue.reset();
    EXPECT_TRUE(to.has(medium, 8));
}

TEST_F(DeviceQueue, CountsASubmissionThatFailed)
{
    SKIP_ON_HARDWARE("can fail on request");
    break_copies();
    EXPECT_TRUE(fails(submit()));
    DRIVER(cuda_double_reset)();
    succeed(submit());
    await(queue, 2);
}

TEST_F(Device, AFaultFinishesEverything)
{
    SKIP_ON_HARDWARE("can fault on request");
    const OwnContext context = create_context();
    const Area area(plain, small, {.context = context.get()});
    const Queue queue = open_queue(classify(area).place);
    DRIVER(cuda_double_fault)();
    slow_down(20);
    succeed(queue->submit(std::array<Copy, 1>{{{area.base(), area.base() + 8, 8}}}));
    uint64_t finished = 0;
    wait_until([&] { return queue->poll(finished).status != UCS_OK; });
    EXPECT_EQ(finished, 1U);
}

TEST_F(Device, OutlivesAContext)
{
    OwnContext context = create_context();
    const uct::Place place = classify(Area(plain, small, {.context = context.get()})).place;
    const Pinned pinned(place, small);
    const Queue queue = open_queue(place);
    context.reset();
    context = create_context();
    EXPECT_NE(classify(Area(plain, small, {.context = context.get()})).place.id, place.id);
    EXPECT_TRUE(fails(queue->submit(std::array<Copy, 1>{{{pinned.base(), pinned.base() + 8, 8}}})));
}

} // namespace
} // namespace weft::test
