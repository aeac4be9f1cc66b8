// Device memory between two processes, which is where it is really exported and imported.
#include "fixture.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// The first side sends from `area`, and the second receives into its own.
void pass(const Side& side, const Area& area, size_t size, uint64_t seed)
{
    if (side.is_first) {
        must(tag_send(side.ep, area.filled(size, seed), seed).wait());
    } else {
        must(tag_recv(side.node, area.blanked(size), seed).wait());
        EXPECT_TRUE(area.has(size, seed));
    }
}

/// Gives each side a key to the other's area, and the place of a payload in it.
struct Access {
    Access(const Side& side, Area& own, size_t size)
        : key(unpack_key(side.ep, side.swap(own.mapping(side.node).packed_key()).data())),
          remote{std::stoull(side.swap(std::to_string(own.address(size)))), key.get()}
    {}

    RemoteKey key;
    Remote remote;
};

void put_and_get(const Side& side, const Transport& link, Area& own, const Kind& remote,
                 uint64_t seed)
{
    constexpr size_t size = several_fragments;
    own.blanked(size);
    const Access access(side, own, size);
    const Path put_path = access_path(link, "put", own.kind, remote);
    if (side.is_first) {
        const Meter putting(side.node);
        const Request request = put(side.ep, own.filled(size, seed), access.remote);
        must(flushed(side.ep, request));
        EXPECT_TRUE(put_path.started(putting, size));
        const Meter getting(side.node);
        must(get(side.ep, own.blanked(size), access.remote).wait());
        EXPECT_TRUE(access_path(link, "get", own.kind, remote).started(getting, size));
    }
    side.meet();
    EXPECT_TRUE(own.has(size, seed));
}

using GpuProcessMatrix = GpuTestWith<Transport>;
INSTANTIATE_OVER(GpuProcessMatrix, remote_transports);

TEST_P(GpuProcessMatrix, EveryPairOfKinds)
{
    const Transport link = GetParam();
    const Settings threshold{{"RNDV_THRESH", std::to_string(segment_size + 1)}};
    on_both_sides(link, with_cuda(link, threshold), [&](const Side& side) {
        uint64_t seed = 0;
        for (const Kind& from : all_kinds) {
            for (const Kind& to : all_kinds) {
                if (from.is_host() && to.is_host())
                    continue;
                SCOPED_TRACE(std::string(from.label) + " to " + to.label);
                Area own(side.is_first ? from : to, several_fragments, side.node);
                for (const size_t size : eager_and_not) {
                    const Meter meter(side.node);
                    pass(side, own, size, ++seed);
                    EXPECT_TRUE(
                        message_path(link, from, to, size).started(meter, size, side.is_first));
                }
                put_and_get(side, link, own, to, ++seed);
            }
        }
    });
}

using GpuProcesses = GpuTest;

TEST_F(GpuProcesses, ZeroCopyNeedsNoProgressAtTheTarget)
{
    on_both_sides(tcp, with_cuda(tcp), [](const Side& side) {
        for (const Kind& kind : {plain, split_vmm, library_cuda}) {
            Area own(kind, large, side.node);
            own.filled(large, side.is_first ? 1 : 2);
            const std::string key = side.swap(own.mapping(side.node).packed_key());
            const uint64_t address = std::stoull(side.swap(std::to_string(own.address(large))));
            if (side.is_first) {
                side.meet();
                const RemoteKey unpacked = unpack_key(side.ep, key.data());
                must(get(side.ep, own.data(large), {address, unpacked.get()}).wait());
                EXPECT_TRUE(own.has(large, 2));
                must(put(side.ep, own.filled(large, 3), {address, unpacked.get()}).wait());
                side.meet();
            } else {
                const Pause passive(side.node);
                side.meet();
                side.meet();
                EXPECT_TRUE(own.has(large, 3));
            }
        }
    });
}

TEST_F(GpuProcesses, StaleKeyIsRefused)
{
    on_both_sides(shm, with_cuda(shm), [](const Side& side) {
        std::optional<Area> own(std::in_place, plain, large);
        own->filled(large, 1);
        const Access access(side, *own, large);
        if (side.is_first)
            must(flushed(side.ep, put(side.ep, own->data(large), access.remote)));
        side.meet();
        if (!side.is_first) {
            own.emplace(plain, large).filled(large, 2);
            own->mapping(side.node);
        }
        side.meet();
        if (side.is_first) {
            EXPECT_ERROR(flushed(side.ep, put(side.ep, own->data(large), access.remote)));
        }
        side.meet();
        EXPECT_TRUE(own->has(large, side.is_first ? 1 : 2));
    });
}

void progress_for(std::chrono::milliseconds time, const Condition& unless)
{
    const auto limit = std::chrono::steady_clock::now() + time;
    wait_until([&] { return unless() || std::chrono::steady_clock::now() > limit; });
}

// The sender's addresses are reused in every round, so a stale import would also show.
TEST_F(GpuProcesses, FreedMemoryComesBack)
{
    on_both_sides(shm, with_cuda(shm), [](const Side& side) {
        constexpr std::array kinds{plain, vmm, library_cuda};
        const Area landing(plain, medium);
        const auto run_rounds = [&](size_t count) {
            for (size_t round = 0; round < count && !HasFailure(); ++round) {
                std::optional<Area> fresh;
                if (side.is_first)
                    fresh.emplace(kinds[round % kinds.size()], granule - 4 * kib, side.node);
                pass(side, fresh ? *fresh : landing, medium, count + round);
            }
            side.meet();
        };
        run_rounds(kinds.size());
        progress_for(1500ms, [] { return false; }); // The warm-up's imports expire.
        const size_t before = free_device_memory();
        side.meet();
        const Meter meter(side.node);
        run_rounds(1000);
        EXPECT_EQ(meter.count("rndv/get/zcopy"), side.is_first ? 1000U : 0U);

        const Pause idle(side.node);
        progress_for(2s, [&] { return free_device_memory() >= before; });
        EXPECT_GE(free_device_memory(), before);
        side.meet();
    });
}

TEST_F(GpuProcesses, ImportsAreReused)
{
    SKIP_ON_HARDWARE("counts calls");
    on_both_sides(shm, with_cuda(shm), [](const Side& side) {
        const Area own(plain, medium);
        const uint64_t before = DRIVER(cuda_double_calls)("cuIpcOpenMemHandle");
        for (uint64_t seed = 0; seed < 50; ++seed)
            pass(side, own, medium, seed);
        EXPECT_LT(DRIVER(cuda_double_calls)("cuIpcOpenMemHandle") - before, 10U);
    });
}

TEST_F(GpuProcesses, EachMayUseAnotherGpuAndFabricMemory)
{
    SKIP_ON_HARDWARE("is sure to have two devices and fabric memory");
    DRIVER(cuda_double_allow_fabric)(true);
    on_both_sides(shm, with_cuda(shm), [](const Side& side) {
        CUcontext context = primary_context(side.is_first ? 0 : 1);
        const Using scope(context);
        for (const Kind& kind : {plain, library_cuda}) {
            Area own(kind, large, {&side.node, context});
            pass(side, own, large, 1);
            put_and_get(side, shm, own, kind, 2);
        }
    });
}

struct BrokenCall {
    const char* name;
    Kind kind;

    friend std::ostream& operator<<(std::ostream& out, const BrokenCall& call)
    {
        return out << call.name;
    }
};

using GpuSharingFailure = GpuTestWith<BrokenCall>;
constexpr std::array broken_calls{
    BrokenCall{"cuIpcGetMemHandle", plain}, BrokenCall{"cuIpcOpenMemHandle", plain},
    BrokenCall{"cuMemExportToShareableHandle", vmm},
    BrokenCall{"cuMemImportFromShareableHandle", split_vmm}, BrokenCall{"cuMemSetAccess", vmm}};
INSTANTIATE_OVER(GpuSharingFailure, broken_calls);

TEST_P(GpuSharingFailure, IsAnErrorOrFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    on_both_sides(shm, with_cuda(shm), [](const Side& side) {
        const Area own(GetParam().kind, large);
        const Data data = side.is_first ? own.filled(large, 1) : own.blanked(large);
        break_call(GetParam().name);
        const ucs_status_t status =
            (side.is_first ? tag_send(side.ep, data, 1) : tag_recv(side.node, data, 1)).wait();
        EXPECT_TRUE(status != UCS_OK || own.has(large, 1));
    });
}

TEST_F(GpuProcesses, DeathOfTheSenderEndsTheReceive)
{
    const auto connect = [](bool is_first, const Channel& channel) {
        return Side(is_first, channel, shm, with_cuda(shm));
    };
    Child sender = spawn([&](const Channel& channel) {
        const Side side = connect(false, channel);
        const Area from(managed, mib);
        const Request request = tag_send(side.ep, from.filled(mib, 1), 1);
        side.meet();
        const Pause stalled(side.node);
        side.meet();
        channel.receive();
    });
    const Side side = connect(true, sender);
    await_arrival(side.node, 1);
    side.meet();
    side.meet();
    const Area to(plain, mib);
    const Request request = tag_recv(side.node, to.blanked(mib), 1);
    settle();
    sender.kill();
    EXPECT_ERROR(request.wait());
}

} // namespace
} // namespace weft::test
