// Memory that a peer cannot import: copies that its owner does, and fragments on the device.
#include "fixture.h"

#include <weft/ext.h>

namespace weft::test {
namespace {

constexpr size_t long_access = 2 * mib + 3;

/// Small fragments, so that a transfer takes several rounds of them.
Options with_device_fragments(const Transport& link, Settings settings = {})
{
    settings.emplace("RNDV_FRAG_SIZE", "cuda:128K,rocm:128K,ze-device:128K");
    return with_gpus(link, std::move(settings));
}

/// The first side puts to the second's managed memory, and gets it back.
void expect_access(const Side& side, const Kind& local, const Path& of_put, const Path& of_get)
{
    static uint64_t calls; // The first side's may have run in earlier tests too.
    const uint64_t own_seed = ++calls;
    const uint64_t other_seed = std::stoull(side.swap(std::to_string(own_seed)));
    const uint64_t seed = side.is_first ? own_seed : other_seed;
    Area own(side.is_first ? local : managed, long_access);
    own.blanked(long_access);
    const Meter target(side.node);
    const Access access(side, own, long_access);
    if (side.is_first) {
        const Meter putting(side.node);
        EXPECT_OK(flushed(side.ep, put(side.ep, own.filled(long_access, seed), access.remote)));
        EXPECT_TRUE(of_put.started(putting, long_access));
    }
    side.meet();
    EXPECT_TRUE(side.is_first || target.handled(of_put.transport, of_put.protocol, long_access));
    side.meet();
    if (side.is_first) {
        const Meter getting(side.node);
        EXPECT_OK(get(side.ep, own.blanked(long_access), access.remote).wait());
        EXPECT_TRUE(of_get.started(getting, long_access));
    }
    side.meet();
    EXPECT_TRUE(own.has(long_access, seed));
}

void expect_staged_access(const Side& side, const Kind& local)
{
    expect_access(side, local, {shm, "put/ppln"}, {shm, "get/ppln"});
}

void expect_message(const Side& side, const Path& path, int receivers_gpu = 0)
{
    const size_t size = receivers_gpu == 0 ? 8 * mib + 5 : large;
    const Area own(managed, size, {.device = side.is_first ? 0 : receivers_gpu});
    const Meter meter(side.node);
    pass(side, own, size, size);
    EXPECT_TRUE(side.is_first ? path.started(meter, size)
                              : meter.handled(path.transport, path.protocol, size));
}

using GpuUnshared = GpuIpc;

TEST_F(GpuUnshared, LongTransfersStayOnTheDevices)
{
    on_both_sides(shm, with_device_fragments(shm, {{"ON_STAGING", "error"}}), [](const Side& side) {
        const Transport& ipc = *gpu().ipc;
        expect_message(side, {ipc, "rndv/frag"});
        if (on_double())
            expect_message(side, {ipc, "rndv/frag"}, 1);
        expect_access(side, plain, {ipc, "put/peer"}, {ipc, "get/peer"});
        expect_access(side, offered({pooled, managed}).front(), {ipc, "put/frag"},
                      {ipc, "get/frag"});
    });
}

TEST_F(GpuUnshared, ListsAreCutIntoPieces)
{
    constexpr size_t blocks = 700;
    constexpr size_t block = 3001;
    constexpr size_t size = blocks * block;
    Pair p(tcp, with_device_fragments(tcp));
    Area remote(managed, size);
    const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
    const Params none;
    for (const Kind& kind : {plain, managed}) {
        const Area local(kind, size);
        Buffer source(size, 1);
        Buffer shuffled(size);
        std::vector<weft_segment_t> list;
        for (size_t i = 0; i < blocks; ++i) {
            const size_t there = i * 37 % blocks * block;
            list.push_back(
                {at_address(local.address(size) + i * block), remote.address(size) + there, block});
            memcpy(shuffled.data() + there, source.data() + i * block, block);
        }
        local.storing(source);
        remote.blanked(size);
        const Meter putting(p.a);
        const Meter target(p.b);
        EXPECT_OK(Request(weft_put_list(p.ab, list.data(), blocks, key.get(), &none.raw)).wait());
        const Path path = access_path(tcp, "put", kind, managed, size);
        EXPECT_TRUE(putting.started(path.transport, path.protocol, size, blocks));
        EXPECT_TRUE(target.handled(path.transport, path.protocol, size, blocks));
        EXPECT_EQ(memcmp(remote.contents(size).data(), shuffled.data(), size), 0);
        local.blanked(size);
        EXPECT_OK(Request(weft_get_list(p.ab, list.data(), blocks, key.get(), &none.raw)).wait());
        EXPECT_TRUE(local.has(size, 1));
    }
}

TEST_F(GpuUnshared, HostServesIfThePeerCannotImport)
{
    SKIP_ON_HARDWARE("fails on request");
    on_both_sides(shm, with_device_fragments(shm), [](const Side& side) {
        break_call(gpu().sharing.back());
        expect_staged_access(side, managed); // The put is refused, and the get does not ask.
        expect_message(side, {shm, "rndv/send/ppln"}, 1);
    });
}

TEST_F(GpuUnshared, HostServesIfTheSettingAllowsNoOtherFragments)
{
    on_both_sides(shm, with_gpus(shm, {{"RNDV_FRAG_MEM_TYPES", "host"}}),
                  [](const Side& side) { expect_staged_access(side, managed); });
}

/// The second node's managed memory, as the first reaches it.
struct Window {
    Window(const Node& from, const Node& owner)
        : ep(from.connect(owner.address(), &failures)),
          key(unpack_key(ep, area.mapping(owner).packed_key().data()))
    {
        area.filled(long_access, 1);
        must(flush(ep).wait());
    }

    Request get_into(const Area& local) const
    {
        return get(ep, local.blanked(long_access), {area.address(long_access), key.get()});
    }

    Area area{managed, long_access};
    Failures failures;
    ucp_ep_h ep;
    RemoteKey key;
};

TEST_F(GpuUnshared, HostServesIfTheDeviceIsFull)
{
    SKIP_ON_HARDWARE("fails on request");
    if (gpu().name != "cuda")
        GTEST_SKIP() << "it names one of CUDA's calls";
    Pair p(shm, with_gpus(shm));
    const Window window(p.a, p.b);
    const Area local(managed, long_access);
    break_call("cuMemAlloc");
    const Meter meter(p.a);
    EXPECT_OK(window.get_into(local).wait());
    EXPECT_TRUE(meter.started(shm, "get/ppln", long_access) && local.has(long_access, 1));
}

TEST_F(GpuUnshared, StalledPeersLeaveOthersAFragmentAndThenTheHost)
{
    const Options options = with_device_fragments(shm);
    const Node node(shm, options);
    const std::array<Node, 3> peers{Node(shm, options), Node(shm, options), Node(shm, options)};
    const std::array<Window, 3> windows{{{node, peers[0]}, {node, peers[1]}, {node, peers[2]}}};
    const std::array<Area, 3> areas{
        {{managed, long_access}, {managed, long_access}, {managed, long_access}}};
    std::vector<Request> stalled;
    {
        const Pause first(peers[0]);
        const Pause second(peers[1]);
        for (const Path& path : {Path{*gpu().ipc, "get/frag"}, Path{shm, "get/ppln"}}) {
            stalled.push_back(windows[stalled.size()].get_into(areas[stalled.size()]));
            const Meter meter(node);
            EXPECT_OK(windows[2].get_into(areas[2]).wait());
            EXPECT_TRUE(path.started(meter, long_access));
        }
    }
    for (const Request& request : stalled)
        EXPECT_OK(request.wait());
    for (const Area& area : areas)
        EXPECT_TRUE(area.has(long_access, 1));
}

TEST_F(GpuUnshared, GetFromUnmappedMemoryFails)
{
    Pair p(tcp, with_device_fragments(tcp));
    Window window(p.a, p.b);
    window.area.unmap();
    for (const Kind& kind : {plain, managed})
        EXPECT_EQ(window.get_into(Area(kind, long_access)).wait(), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(window.failures.count, 0);
}

TEST_F(GpuUnshared, GetEndedByAForcedCloseOutlastsThePeersCopy)
{
    SKIP_ON_HARDWARE("can be slowed down");
    on_both_sides(shm, with_gpus(shm), [](Side& side) {
        Area own(side.is_first ? plain : managed, large);
        own.filled(large, 1);
        const Access access(side, own, large);
        if (!side.is_first) {
            const uint64_t before = submissions();
            slow_down(150);
            side.meet();
            wait_until([&] { return submissions() > before; });
            const Pause idle(side.node);
            side.meet();
            side.meet();
            return slow_down(0);
        }
        side.meet();
        const Request request = get(side.ep, own.blanked(large), access.remote);
        side.meet();
        EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
        EXPECT_EQ(request.wait(), UCS_ERR_CANCELED);
        EXPECT_TRUE(own.has(large, 1));
        side.meet();
    });
}

} // namespace
} // namespace weft::test
