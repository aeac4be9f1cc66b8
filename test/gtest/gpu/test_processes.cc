// Device memory between two processes, which is where it is really exported and imported.
#include "fixture.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

void pass_each_way(const Side& side, const Transport& link, const Kind& from, const Kind& to,
                   uint64_t& seed)
{
    SCOPED_TRACE(testing::Message() << from << " to " << to);
    Area own(side.is_first ? from : to, several_fragments, side.node);
    for (const size_t size : eager_and_not) {
        const Meter meter(side.node);
        pass(side, own, size, ++seed);
        EXPECT_TRUE(message_path(link, from, to, size).started(meter, size, side.is_first));
    }
    put_and_get(side, link, own, to, ++seed);
}

void sweep(const Transport& link, const std::vector<Kind>& sources,
           const std::vector<Kind>& targets)
{
    const Settings threshold{{"RNDV_THRESH", std::to_string(segment_size + 1)}};
    on_both_sides(link, with_gpus(link, threshold), [&](const Side& side) {
        uint64_t seed = 0;
        for (const Kind& from : sources)
            for (const Kind& to : targets)
                if (!from.is_host() || !to.is_host())
                    pass_each_way(side, link, from, to, seed);
    });
}

using GpuProcessMatrix = GpuTestWith<Transport>;
INSTANTIATE_OVER(GpuProcessMatrix, remote_transports);

TEST_P(GpuProcessMatrix, EveryPairOfKinds)
{
    sweep(GetParam(), all_kinds(), all_kinds());
}

TEST_P(GpuProcessMatrix, ToOtherVendors)
{
    if (foreign_types().empty())
        GTEST_SKIP() << "this machine has one vendor's GPUs";
    sweep(GetParam(), own_types(), foreign_types());
}

using GpuProcesses = GpuTest;

TEST_F(GpuIpc, ZeroCopyNeedsNoProgressAtTheTarget)
{
    on_both_sides(tcp, with_gpus(tcp), [](const Side& side) {
        for (const Kind& kind : offered({plain, split_vmm, library_device})) {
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
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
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

// The sender's addresses are reused in every round, so a stale import would also show.
TEST_F(GpuIpc, FreedMemoryComesBack)
{
    if (gpu().name == "ze" && !on_double())
        GTEST_SKIP() << "Level Zero does not say how much memory is free";
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        const std::vector<Kind> kinds = offered({plain, vmm, library_device});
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
        progress_for(1500ms); // The warm-up's imports close.
        const size_t before = gpu().free_memory();
        side.meet();
        const Meter meter(side.node);
        run_rounds(1000);
        EXPECT_EQ(meter.count("rndv/get/zcopy"), side.is_first ? 1000U : 0U);

        const Pause idle(side.node);
        progress_for(2s, [&] { return gpu().free_memory() >= before; });
        EXPECT_GE(gpu().free_memory(), before);
        side.meet();
    });
}

TEST_F(GpuIpc, ImportsAreReused)
{
    SKIP_ON_HARDWARE("counts calls");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        const Area own(plain, medium);
        const uint64_t before = CONTROL(gpu_double_calls)(gpu().sharing[1]);
        for (uint64_t seed = 0; seed < 50; ++seed)
            pass(side, own, medium, seed);
        EXPECT_LT(CONTROL(gpu_double_calls)(gpu().sharing[1]) - before, 10U);
    });
}

TEST_F(GpuProcesses, EachMayUseAnotherGpu)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        Area own(plain, large, {.device = side.is_first ? 0 : 1});
        pass(side, own, large, 1);
        put_and_get(side, shm, own, plain, 2);
    });
}

TEST_F(GpuIpc, FreedMemoryComesBackThoughAKeyIsKept)
{
    if (gpu().name == "ze" && !on_double())
        GTEST_SKIP() << "Level Zero does not say how much memory is free";
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        constexpr size_t size = 64 * mib;
        std::optional<Area> own(std::in_place, plain, size);
        const Access access(side, *own, small);
        if (side.is_first)
            must(get(side.ep, own->data(small), access.remote).wait());
        side.meet();
        if (!side.is_first) {
            const size_t before = gpu().free_memory();
            own.reset();
            wait_until([&] { return gpu().free_memory() >= before + size / 2; });
        }
        side.meet();
        if (side.is_first) {
            EXPECT_ERROR(flushed(side.ep, get(side.ep, own->data(small), access.remote)));
        }
    });
}

TEST_F(GpuIpc, IdleImportStaysOpenUntilItsOwnerDies)
{
    SKIP_ON_HARDWARE("counts calls");
    Child owner = spawn([](const Channel& channel) {
        const Side side(true, channel, shm, with_gpus(shm));
        const Area own(plain, large);
        pass(side, own, large, 1);
        channel.receive();
    });
    const Side side(false, owner, shm, with_gpus(shm));
    pass(side, Area(plain, large), large, 1);
    const char* closing = gpu().closing;
    const uint64_t before = CONTROL(gpu_double_calls)(closing);
    progress_for(1500ms);
    EXPECT_EQ(CONTROL(gpu_double_calls)(closing), before) << "it closed because it was idle";
    owner.kill();
    wait_until([&] { return CONTROL(gpu_double_calls)(closing) > before; });
}

TEST_F(GpuIpc, FailedExportFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back(gpu().sharing[0], plain);
}

TEST_F(GpuIpc, FailedImportFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back(gpu().sharing[1], plain);
}

TEST_F(GpuIpc, FailedImportsDoNotPileUpDescriptors)
{
    SKIP_ON_HARDWARE("can fail on request");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        constexpr size_t rounds = 32;
        break_call(gpu().sharing[1]);
        pass(side, Area(plain, large), large, 0);
        const size_t before = open_descriptors();
        for (uint64_t seed = 1; seed <= rounds; ++seed)
            pass(side, Area(plain, large), large, seed);
        EXPECT_LT(open_descriptors(), before + rounds / 4);
    });
}

TEST_F(GpuProcesses, DeathOfTheSenderEndsTheReceive)
{
    const auto connect = [](bool is_first, const Channel& channel) {
        return Side(is_first, channel, shm, with_gpus(shm));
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
