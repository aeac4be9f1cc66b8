// Between two processes: VMM memory of many handles, as PyTorch's expandable segments make it, and
// pools that can be exported.
#include "cuda_gpu.h"
#include "fixture.h"

namespace weft::test {
namespace {

/// 0 on hardware, which cannot count.
uint64_t handles_imported()
{
    return on_double() ? CONTROL(gpu_double_calls)("cuMemImportFromShareableHandle") : 0;
}

using CudaHandles = GpuTest;

TEST_F(CudaHandles, ListsImportOnlyThoseThatTheyTouchAndCrossTheirEdges)
{
    constexpr size_t count = 230;
    constexpr size_t block = 1000;
    constexpr size_t size = (count - 1) * block;
    const auto offset_of = [](size_t i) { return ManyHandles::offset_of(i + 1) - 1 - i * 4; };
    on_both_sides(shm, with_gpus(shm), [&](const Side& side) {
        if (!side.is_first) {
            const ManyHandles cache(count);
            const Mapping mapping(side.node, map_params(at_address(cache.edge(0)), cache.size()));
            side.swap(mapping.packed_key());
            side.swap(std::to_string(cache.edge(0)));
            side.meet();
            Buffer found(size);
            for (size_t i = 0; i + 1 < count; ++i)
                gpu().download(cache.edge(0) + offset_of(i),
                               found.bytes().subspan(i * block, block));
            EXPECT_TRUE(holds(found, 1));
            return;
        }
        const RemoteKey key = unpack_key(side.ep, side.swap("key").data());
        const uint64_t base = std::stoull(side.swap("address"));
        const Area own(plain, size);
        std::vector<weft_segment_t> list;
        for (size_t i = 0; i + 1 < count; ++i)
            list.push_back({at_address(own.address(size) + i * block), base + offset_of(i), block});
        const ucp_request_param_t params{};
        const auto run = [&](decltype(&weft_put_list) call, size_t entries) {
            must(
                flushed(side.ep, Request(call(side.ep, list.data(), entries, key.get(), &params))));
        };
        const uint64_t before = handles_imported();
        const Meter meter(side.node);
        own.filled(size, 1);
        run(weft_put_list, 2);
        EXPECT_EQ(handles_imported() - before, on_double() ? 3U : 0U);
        run(weft_put_list, list.size());
        own.blanked(size);
        run(weft_get_list, list.size());
        EXPECT_TRUE(own.has(size, 1));
        EXPECT_EQ(handles_imported() - before, on_double() ? count : 0U);
        EXPECT_EQ(meter.count("put/zcopy"), list.size() + 2);
        EXPECT_EQ(meter.count("get/zcopy"), list.size());
        side.meet();
    });
}

TEST_F(CudaHandles, MessagesShareThemAndNoticeOneThatIsReplaced)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        const ManyHandles source(3);
        const Area landing(plain, large);
        uint64_t seed = 0;
        const auto expect_imports = [&](uint64_t address, uint64_t count) {
            const uint64_t before = handles_imported();
            const Meter meter(side.node);
            if (++seed; side.is_first) {
                gpu().upload(address, Buffer(large, seed));
                must(tag_send(side.ep, {at_address(address), large}, seed).wait());
                EXPECT_EQ(meter.count("rndv/get/zcopy"), 1U);
            } else {
                pass(side, landing, large, seed);
                EXPECT_EQ(handles_imported() - before, on_double() ? count : 0U) << seed;
            }
        };
        expect_imports(source.edge(1) - 77, 2);
        expect_imports(source.edge(0), 0);
        expect_imports(source.edge(2) - 77, 1);
        source.replace(1);
        expect_imports(source.edge(1) - 77, 1);
        expect_imports(source.edge(2) - 77, 0);
    });
}

// A copy that is under way keeps the import open throughout the pause.
TEST_F(CudaHandles, OneThatFailedIsTriedAgainWhileOthersAreInUse)
{
    SKIP_ON_HARDWARE("can fail on request");
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        const ManyHandles cache(2);
        gpu().upload(cache.edge(1), Buffer(medium, 1));
        const Mapping mapping(side.node, map_params(at_address(cache.edge(0)), cache.size()));
        const RemoteKey key = unpack_key(side.ep, side.swap(mapping.packed_key()).data());
        const uint64_t base = std::stoull(side.swap(std::to_string(cache.edge(0))));
        if (!side.is_first)
            return side.meet();
        const Area one(plain, medium);
        const Area other(plain, medium);
        const Remote first{base, key.get()};
        const Remote second{base + ManyHandles::offset_of(1), key.get()};
        must(get(side.ep, one.data(medium), first).wait());
        break_call("cuMemImportFromShareableHandle");
        const Meter meter(side.node);
        must(get(side.ep, other.data(medium), second).wait());
        EXPECT_EQ(meter.count("get/ppln"), 1U);
        CONTROL(gpu_double_reset)();

        const Data landing = other.blanked(medium);
        slow_down(12000);
        const Request slow = get(side.ep, one.data(medium), first);
        progress_for(std::chrono::seconds(11));
        slow_down(0);
        EXPECT_OK(get(side.ep, landing, second).wait());
        EXPECT_OK(slow.wait());
        EXPECT_EQ(meter.count("get/zcopy"), 2U);
        EXPECT_TRUE(other.has(medium, 1));
        side.meet();
    });
}

void expect_one_look_at_each_handle()
{
    constexpr size_t count = 200;
    constexpr size_t blocks = 1024;
    constexpr size_t block = 200;
    constexpr size_t size = blocks * block;
    Pair p(shm, with_gpus(shm));
    const ManyHandles cache(count, Source::private_vmm);
    const Area own(plain, size);
    std::vector<weft_segment_t> list;
    for (size_t i = 0; i < blocks; ++i)
        list.push_back({at_address(own.address(size) + i * block),
                        cache.edge(i * 37 % count) + i / count * block, block});
    const auto questions = [] { return CONTROL(gpu_double_calls)("cuPointerGetAttributes"); };
    const Params none;
    for (const uint64_t seed : {1, 2}) {
        const Mapping mapping(p.b, map_params(at_address(cache.edge(0)), cache.size()));
        const RemoteKey key = unpack_key(p.ab, mapping.packed_key().data());
        own.filled(size, seed);
        must(Request(weft_put_list(p.ab, list.data(), blocks, key.get(), &none.raw)).wait());
        own.blanked(size);
        const Meter meter(p.a);
        const uint64_t before = questions();
        must(Request(weft_get_list(p.ab, list.data(), blocks, key.get(), &none.raw)).wait());
        EXPECT_LT(questions() - before, count);
        EXPECT_EQ(meter.count("get/peer"), blocks);
        EXPECT_TRUE(own.has(size, seed));
        cache.replace(1);
    }
}

// A process that has used several contexts also checks each copy's access, so this takes a new one.
TEST_F(CudaHandles, OwnerThatCopiesListsLooksAtEachOnlyOnce)
{
    SKIP_ON_HARDWARE("counts calls");
    expect_in_new_process(expect_one_look_at_each_handle);
}

using CudaPools = GpuTest;

// Each round frees one of two allocations and makes another, often at the same address.
TEST_F(CudaPools, AddressesMayBeReusedWithAnyLength)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        const Area landing(plain, 4 * mib);
        std::array<std::optional<Area>, 2> areas;
        std::array<size_t, 2> sizes{};
        const Meter meter(side.node);
        constexpr size_t rounds = 40;
        for (size_t round = 0; round < rounds; ++round) {
            sizes.at(round % 2) = std::array{large, large, 3 * mib, medium, mib}.at(round % 5);
            if (side.is_first)
                areas.at(round % 2).emplace(shared_pool, sizes.at(round % 2));
            for (size_t i = 0; i <= std::min<size_t>(round, 1); ++i)
                pass(side, side.is_first ? *areas.at(i) : landing, sizes.at(i), 2 * round + i);
        }
        EXPECT_EQ(meter.count("rndv/get/zcopy"), side.is_first ? 2 * rounds - 1 : 0);
        for (std::optional<Area>& area : areas)
            area.reset();
        if (on_double() && !side.is_first)
            wait_until([] { return CONTROL(gpu_double_calls)("cuMemPoolDestroy") != 0; });
    });
}

TEST_F(CudaPools, ServePutsAndGetsAlsoFromAnotherGpu)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        primary_context(); // It starts the driver, which can then count.
        for (int device = 0; device < std::min(gpu().count(), 2); ++device) {
            Area own(shared_pool, large, {.device = side.is_first ? 0 : device});
            put_and_get(side, shm, own, shared_pool, 1 + device);
        }
    });
}

TEST_F(CudaPools, FailedImportFallsBack)
{
    SKIP_ON_HARDWARE("can fail on request");
    expect_fall_back("cuMemPoolImportPointer", shared_pool);
}

} // namespace
} // namespace weft::test
