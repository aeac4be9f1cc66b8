// Level Zero's IPC handles, in each form that drivers give them. The shared suites do the rest.
#include "module.h"
#include "ze_gpu.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace weft::test {
namespace {

class ZeIpc : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("can play several drivers");
    }

    /// Memory that cannot be imported takes the paths of the host's.
    static void expect_exchange(const char* trait, const Kind& as_if)
    {
        CONTROL(gpu_double_add_trait)(trait);
        on_both_sides(shm, with_gpus(shm), [&](const Side& side) {
            Area own(plain, several_fragments);
            const Meter meter(side.node);
            pass(side, own, several_fragments, 1);
            EXPECT_TRUE(message_path(shm, plain, as_if, several_fragments)
                            .started(meter, several_fragments, side.is_first));
            put_and_get(side, shm, own, as_if, 2);
        });
    }

    static Result try_export(const Area& area)
    {
        Export none;
        return device().export_memory(classify(area), none.part, none.descriptor);
    }
};

TEST_F(ZeIpc, HandleThatNamesItsProcessIsOpenedAsItIs)
{
    expect_exchange("handles_name_their_process", plain);
}

TEST_F(ZeIpc, DescriptorThatIsGivenAwayIsPassedToo)
{
    expect_exchange("gives_descriptors_away", plain);
}

TEST_F(ZeIpc, MemoryThatItsDescriptorDoesNotCoverIsStaged)
{
    expect_exchange("short_descriptors", host);
    EXPECT_TRUE(fails(try_export(Area(plain, medium)), "shorter"));
}

TEST_F(ZeIpc, ExportsLeaveNoDescriptorOnceTheMemoryIsFreed)
{
    for (const char* trait : {"keeps_descriptors", "gives_descriptors_away"}) {
        CONTROL(gpu_double_add_trait)(trait);
        classify(Area(plain, medium));
        const size_t before = open_descriptors();
        {
            const Area area(plain, medium);
            const Export first(classify(area));
            const Export second(classify(area));
            EXPECT_EQ(fcntl(second.descriptor, F_GETFD), FD_CLOEXEC);
        }
        classify(Area(plain, medium)); // The stand-in notices that nobody holds the first.
        EXPECT_EQ(open_descriptors(), before) << trait;
    }
}

TEST_F(ZeIpc, ExportsLeaveTheApplicationAQuarterOfItsDescriptors)
{
    expect_in_new_process([] {
        const Area area(plain, medium);
        succeed(try_export(area));
        constexpr rlimit limit{128, 128};
        must_syscall(setrlimit(RLIMIT_NOFILE, &limit));
        while (dup(STDERR_FILENO) < 100) {
        }
        EXPECT_TRUE(fails(try_export(area), "ulimit -n"));
    });
}

TEST_F(ZeIpc, ImportChecksWhatThePeerSays)
{
    const Area area(plain, medium);
    const uct::GpuContext context = classify(area).context;
    uct::Imported imported{};
    Export overstated(classify(area));
    overstated.part.length += granule;
    EXPECT_TRUE(fails(overstated.import_to(context, imported), "shorter than the peer says"));
    EXPECT_TRUE(fails(device().import_memory(context, overstated.part, -1, imported), "missing"));

    CONTROL(gpu_double_add_trait)("handles_name_their_process");
    Export foreign(classify(area));
    foreign.part.handle[sizeof(ze_ipc_mem_handle_t) + sizeof(ze_device_uuid_t)] ^= std::byte{1};
    EXPECT_TRUE(fails(foreign.import_to(context, imported), "another PID namespace"));
}

TEST_F(ZeIpc, OnlyDeviceMemoryFromTheAllocatorIsShareable)
{
    EXPECT_EQ(classify(Area(plain, small)).unshareable, nullptr);
    for (const Kind& kind : {pinned, managed, split_vmm})
        EXPECT_NE(classify(Area(kind, small)).unshareable, nullptr) << kind;
}

} // namespace
} // namespace weft::test
