// The contract of uct::Device, which every vendor's module keeps.
#include "module.h"

#include <fcntl.h>
#include <sys/eventfd.h>

namespace weft::test {
namespace {

using Device = GpuTest;
using DeviceThread = GpuTest;
using DeviceOnKind = GpuTestWith<Kind>;
INSTANTIATE_OVER(DeviceOnKind, application_kinds());

TEST_F(Device, StartsTheDriverToDescribeButNotToClassify)
{
    expect_in_new_process([] {
        std::array<char, 4096> text{};
        EXPECT_EQ(classify(address_of(text.data()), 1).type, UCS_MEMORY_TYPE_HOST);
        EXPECT_FALSE(gpu().is_running());
        succeed(device().describe(text));
        EXPECT_TRUE(gpu().is_running());
        EXPECT_TRUE(contains(text.data(), "GPU 0: "));
        EXPECT_TRUE(!on_double() || std::ssize(lines_of(text.data())) == gpu().count())
            << text.data();
        EXPECT_EQ(classify(address_of(text.data()), 1).type, UCS_MEMORY_TYPE_HOST);
        EXPECT_EQ(gpu().thread_state(), 0U);
    });
}

TEST_F(Device, SaysWhyThereIsNoGpu)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_in_new_process([] {
        break_call(gpu().starting, gpu().no_device);
        std::array<char, 256> text{};
        Allocation none{};
        const Result described = device().describe(text);
        EXPECT_EQ(described.status, UCS_ERR_NO_DEVICE);
        EXPECT_TRUE(fails(described, "; check "));
        EXPECT_TRUE(fails(device().allocate(plain.type(), 1, {Ternary::no}, none), "; check "));
    });
}

TEST_F(Device, HostMemoryIsStillKnownInAForkedChild)
{
    SKIP_ON_HARDWARE("is sure to answer there");
    classify(Area(plain, small));
    Child child([](const Channel&) {
        EXPECT_EQ(classify(Pages(4 * kib).address(), 1).type, UCS_MEMORY_TYPE_HOST);
    });
    EXPECT_TRUE(child.succeeds());
}

TEST_F(Device, PinnedMemoryIsHostMemory)
{
    const Pinned landing(Allocated(small).context, small);
    EXPECT_EQ(classify(landing).type, UCS_MEMORY_TYPE_HOST);
}

TEST_F(Device, PinLastsUntilItsLastUserLetsGo)
{
    const Area area(plain, small);
    const uct::GpuContext context = classify(area).context;
    const Pinned landing(context, small);
    succeed(device().pin_host(context, landing.pages()));
    device().unpin_host(context, landing.pages());
    area.filled(small, 2);
    landing.blanked(small);
    copy_in(context, {{landing.address(small), area.address(small), small}});
    EXPECT_TRUE(landing.has(small, 2));
}

TEST_P(DeviceOnKind, IsClassified)
{
    const Area area(GetParam(), medium);
    const Allocation found = classify(area.address(medium), medium);
    EXPECT_EQ(found.type, GetParam().type());
    EXPECT_EQ(found.context, classify(Area(plain, small)).context);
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
    const uct::GpuContext context = classify(area).context;
    const Area other(plain, mib);
    const Pinned landing(context, mib);
    for (const Area* partner : std::array<const Area*, 2>{&other, &landing}) {
        expect_list_is_copied(context, area, *partner);
        expect_list_is_copied(context, *partner, area);
    }
}

TEST_F(Device, ReportsTheLengthThatItMapsAndReleases)
{
    for (const size_t length : {size_t{1}, granule, granule + 1}) {
        uint64_t last_byte = 0;
        {
            const Allocated memory(length);
            EXPECT_EQ(memory.length, round_up(length, gpu().allocation_unit));
            EXPECT_EQ(memory.unshareable == nullptr, plain.is_shareable());
            last_byte = memory.base + memory.length - 1;
            EXPECT_EQ(classify(last_byte, 1).id, memory.id);
        }
        EXPECT_EQ(classify(last_byte, 1).type, UCS_MEMORY_TYPE_HOST);
    }
}

TEST_F(Device, AllocatesManagedMemoryAndRefusesNonsense)
{
    const Allocated memory(small, Ternary::yes, managed.type());
    EXPECT_EQ(classify(memory.base, small).type, managed.type());
    EXPECT_NE(memory.unshareable, nullptr);
    Allocation none{};
    EXPECT_TRUE(fails(device().allocate(UCS_MEMORY_TYPE_GAUDI, small, {Ternary::no}, none)));
    for (const size_t length : {size_t{0}, size_t{1} << 44, SIZE_MAX})
        EXPECT_TRUE(fails(device().allocate(plain.type(), length, {Ternary::no}, none)));
}

TEST_F(Device, SharesMemoryWithAnotherProcess)
{
    if (!gpu().ipc)
        GTEST_SKIP() << "this vendor has no IPC transport";
    const std::vector<Kind> kinds = offered({plain, vmm, split_vmm, shared_pool});
    Child peer = spawn([&](const Channel& owner) {
        for (size_t i = 0; i <= kinds.size(); ++i)
            borrow(owner);
    });
    for (const Kind& kind : kinds) {
        const Area area(kind, mib);
        lend(peer, classify(area.base() + area.size() - 1, 1));
    }
    lend(peer, Allocated(mib));
    EXPECT_TRUE(peer.succeeds());
}

TEST_F(Device, ExportsNothingThatIsUnshareableOrFreed)
{
    const auto is_refused = [](const Allocation& allocation) {
        Export none;
        return fails(device().export_memory(allocation, none.part, none.descriptor));
    };
    for (const Kind& kind : offered({managed, pooled, private_vmm, pinned}))
        EXPECT_TRUE(is_refused(classify(Area(kind, small)))) << kind;
    const Allocation freed = classify(Area(plain, mib));
    const Area successor(plain, mib);
    EXPECT_TRUE(is_refused(freed));
}

TEST_F(Device, RefusesToImportRubbish)
{
    Export rubbish;
    rubbish.part.length = granule;
    rubbish.part.handle.fill(std::byte{0x5a});
    uct::Imported imported{};
    EXPECT_TRUE(fails(rubbish.import_to(Allocated(small).context, imported)));
}

TEST_F(Device, ExportsDmaBufIfItSaysThatItCan)
{
    const Area area(offered({{"exportable", Role::device, Source::exportable}, plain}).front(),
                    mib);
    area.filled(medium, 3);
    const bool is_supported = device().check_dmabuf_support().status == UCS_OK;
    const DmaBuf exported(area, medium, true);
    if (!is_supported) {
        EXPECT_TRUE(fails(exported.result, "DMA-BUF"));
        return;
    }
    if (exported.result.status == UCS_ERR_UNSUPPORTED && !on_double())
        GTEST_SKIP() << exported.result.reason;
    succeed(exported.result);
    EXPECT_EQ(exported.offset % (4 * kib), area.address(medium) % (4 * kib));
    EXPECT_EQ(fcntl(exported.descriptor, F_GETFD), FD_CLOEXEC);
    EXPECT_TRUE(!on_double() || holds(exported.contents(), 3));
}

TEST_F(Device, ExportsNoDmaBufOfManagedFreedOrMissingMemory)
{
    const auto is_refused = [](const Allocation& allocation, uint64_t offset, size_t length) {
        int descriptor = -1;
        return fails(device().export_dmabuf(allocation, allocation.base + offset, length, true,
                                            descriptor, offset));
    };
    const Allocation freed = Allocated(small);
    const Allocated successor(small);
    EXPECT_TRUE(is_refused(freed, 0, small));
    EXPECT_TRUE(is_refused(successor, 0, 0));
    EXPECT_TRUE(is_refused(successor, 1, successor.length));
    EXPECT_TRUE(is_refused(successor, successor.length, 1));
    EXPECT_TRUE(fails(DmaBuf(Area(managed, small), small, true).result, "managed"));
}

TEST_F(Device, WorksOnASecondGpuAndKeepsTheCallersCurrentOne)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    EXPECT_NE(classify(Area(plain, small, {.device = 1})).context,
              classify(Area(plain, small)).context);
    exercise({.device = 1});
    const auto scope = gpu().select(1);
    exercise({.device = 0});
    if (scope) {
        EXPECT_EQ(Allocated(small).context, classify(Area(plain, small, {.device = 1})).context);
    }
}

TEST_F(DeviceThread, AnyThreadMayCall)
{
    run_threads(4, {}, [](unsigned) { exercise({}); });
}

/// A queue, and a payload that it can pass from one area to another.
class DeviceQueue : public GpuTest {
protected:
    Result submit() { return queue->submit(copies); }

    Area from{plain, medium};
    Area to{plain, medium};
    std::array<Copy, 1> copies{{{to.address(medium), from.address(medium), medium}}};
    Queue queue = open_queue(classify(from).context);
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

TEST_F(DeviceQueue, SignalsWhenIdleAndLosesNoSignalToLaterWork)
{
    const Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
    constexpr size_t rounds = 300;
    succeed(queue->signal_when_idle(event.get()));
    for (size_t i = 0; i < rounds; ++i) {
        succeed(submit());
        succeed(queue->signal_when_idle(event.get()));
    }
    for (size_t i = 0; i <= rounds; ++i) {
        eventfd_t one = 0;
        ASSERT_TRUE(is_readable(event.get(), deadline));
        must_syscall(eventfd_read(event.get(), &one));
    }
    await(queue, rounds);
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
    CONTROL(gpu_double_reset)();
    succeed(submit());
    await(queue, 2);
}

TEST_F(DeviceQueue, FinishesWhatAFailedSubmissionHadStarted)
{
    SKIP_ON_HARDWARE("can fail on request");
    from.filled(medium, 9);
    const Pinned landing(classify(from).context, medium);
    landing.blanked(medium);
    slow_down(2000);
    break_call(gpu().copying[0], gpu().failure, 1);
    EXPECT_TRUE(fails(queue->submit(
        std::array<Copy, 2>{{{landing.address(medium), copies[0].from, medium}, copies[0]}})));
    await(queue, 1);
    EXPECT_TRUE(landing.has(medium, 9));
}

TEST_F(Device, AFaultFinishesEverything)
{
    SKIP_ON_HARDWARE("can fault on request");
    expect_in_new_process([] {
        const Area area(plain, small);
        const Queue queue = open_queue(classify(area).context);
        const Descriptor event(eventfd(0, EFD_CLOEXEC));
        CONTROL(gpu_double_fault)();
        slow_down(100);
        uint64_t finished = 0;
        // A slow thread may find the fault before it has finished asking.
        if (queue->submit(std::array<Copy, 1>{{{area.base(), area.base() + 8, 8}}}).status ==
            UCS_OK) {
            if (queue->signal_when_idle(event.get()).status == UCS_OK) {
                EXPECT_TRUE(is_readable(event.get(), deadline));
            }
            wait_until([&] { return queue->poll(finished).status != UCS_OK; });
        }
        succeed(queue->poll(finished));
        EXPECT_EQ(finished, 1U);
    });
}

} // namespace
} // namespace weft::test
