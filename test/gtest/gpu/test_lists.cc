// weft_put_list() and weft_get_list(), on host and on device memory.
#include "fixture.h"
#include "stopped_timers.h"

namespace weft::test {
namespace {

constexpr size_t span_size = mib;

/// Scattered blocks of a local area and of a remote one.
class Lists {
public:
    Lists(Pair& pair, const Kind& local_kind, const Kind& remote_kind)
        : local(local_kind, span_size, pair.a), remote(remote_kind, span_size, pair.b),
          ep_(pair.ab), key_(unpack_key(ep_, remote.mapping(pair.b).packed_key().data()))
    {
        constexpr std::array<size_t, 6> lengths{1, 4096, 0, 33, 1000, 4095};
        for (size_t i = 0; i < 200; ++i)
            add(i * 4100, i * 77 % 200 * 4101, lengths[i % lengths.size()]);
        add(830'000, 830'001, 150'000);
    }

    ucs_status_t run(decltype(&weft_put_list) call) const
    {
        return flushed(ep_,
                       Request(call(ep_, segments.data(), segments.size(), key_.get(), &params)));
    }

    void expect_moved(bool is_put) const
    {
        Buffer source(span_size, is_put ? 1 : 2);
        Buffer expected(span_size);
        (is_put ? local : remote).storing(source);
        const Area& target = is_put ? remote : local;
        target.storing(expected);
        for (const weft_segment_t& segment : segments) {
            const size_t here = address_of(segment.local) - local.address(span_size);
            const size_t there = segment.remote - remote.address(span_size);
            memcpy(expected.data() + (is_put ? there : here),
                   source.data() + (is_put ? here : there), segment.length);
        }
        ASSERT_OK(run(is_put ? weft_put_list : weft_get_list));
        EXPECT_EQ(memcmp(target.contents(span_size).data(), expected.data(), span_size), 0);
    }

    Area local;
    Area remote;
    std::vector<weft_segment_t> segments;
    ucp_request_param_t params{};

private:
    void add(size_t here, size_t there, size_t length)
    {
        segments.push_back({reinterpret_cast<void*>(local.address(span_size) + here),
                            remote.address(span_size) + there, length});
    }

    ucp_ep_h ep_;
    RemoteKey key_;
};

class List : public GpuTestWith<Transport> {
protected:
    Pair p{GetParam(), with_gpus(GetParam())};
};
INSTANTIATE_OVER(List, all_transports);

TEST_P(List, MovesEveryBlockAndNothingElse)
{
    for (const Kind& local : {host, plain, managed}) {
        for (const Kind& remote : offered({host, library_host, plain, split_vmm, pooled, pinned})) {
            SCOPED_TRACE(testing::Message() << local << " and " << remote);
            const Lists lists(p, local, remote);
            const Meter meter(p.a);
            lists.expect_moved(true);
            lists.expect_moved(false);
            if (local.is_host() && remote.is_host())
                continue;
            for (const char* operation : {"put", "get"}) {
                const uint64_t count =
                    meter.count(access_path(GetParam(), operation, local, remote).protocol);
                EXPECT_GT(count, 0U);
                EXPECT_EQ(count, meter.count(operation));
            }
        }
    }
}

/// Once a key has been used, a list with no empty block can be moved by one request.
TEST_P(List, MovesTheSameWhenItIsTakenWhole)
{
    for (const Kind& kind : {host, plain, split_vmm}) {
        SCOPED_TRACE(kind);
        Lists lists(p, kind, kind);
        std::erase_if(lists.segments, [](const weft_segment_t& one) { return one.length == 0; });
        lists.params.op_attr_mask = kind.is_host() ? UCP_OP_ATTR_FIELD_MEMORY_TYPE : 0;
        lists.params.memory_type = UCS_MEMORY_TYPE_HOST;
        lists.expect_moved(true);
        const Meter meter(p.a);
        lists.expect_moved(false);
        lists.expect_moved(true);
        EXPECT_EQ(meter.count(""), 2 * lists.segments.size());
        lists.segments[1].remote = UINT64_MAX - 1;
        EXPECT_ERROR(lists.run(weft_put_list));
    }
}

TEST_P(List, MayBeEmpty)
{
    Lists lists(p, plain, plain);
    lists.segments.clear();
    lists.expect_moved(true);
    lists.expect_moved(false);
}

TEST_P(List, BlockOutsideTheRegionIsAnError)
{
    for (const Kind& kind : {host, plain}) {
        for (const auto call : {weft_put_list, weft_get_list}) {
            Pair own(GetParam(), with_gpus(GetParam()));
            Lists lists(own, kind, kind);
            lists.segments[1].remote = lists.remote.base() + lists.remote.size() - 1;
            EXPECT_ERROR(lists.run(call)) << kind;
        }
    }
}

TEST_P(List, OfDeviceBlocksMakesFewSubmissions)
{
    SKIP_ON_HARDWARE("counts calls");
    const Lists lists(p, plain, plain);
    const StoppedTimers timers;
    const uint64_t before = submissions();
    ASSERT_OK(lists.run(weft_get_list));
    EXPECT_LE(submissions() - before, gpu().ipc ? 4U : lists.segments.size() / 4);
}

uint64_t copies()
{
    uint64_t count = 0;
    for (const char* call : gpu().copying)
        count += CONTROL(gpu_double_calls)(call);
    return count;
}

TEST_F(GpuIpc, NeighboursInAListThatThePeerCopiesAreOneCopy)
{
    SKIP_ON_HARDWARE("counts calls");
    constexpr size_t block = 4 * kib;
    constexpr size_t size = 64 * block;
    Pair p(shm, with_gpus(shm));
    const Area local(plain, size);
    Area remote(managed, size);
    const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
    std::vector<weft_segment_t> blocks;
    for (size_t at = 0; at < size; at += block)
        blocks.push_back({at_address(local.address(size) + at), remote.address(size) + at, block});
    const Params none;
    for (const auto call : {weft_put_list, weft_get_list}) {
        call == weft_put_list ? local.filled(size, 1) : local.blanked(size);
        const uint64_t before = copies();
        ASSERT_OK(Request(call(p.ab, blocks.data(), blocks.size(), key.get(), &none.raw)).wait());
        EXPECT_EQ(copies() - before, 1U);
    }
    EXPECT_TRUE(local.has(size, 1));
}

TEST_F(GpuIpc, NeighboursInAListOrABurstAreOneCopy)
{
    SKIP_ON_HARDWARE("counts calls");
    constexpr size_t block = 4 * kib;
    constexpr size_t size = 64 * block;
    Pair p(shm, with_gpus(shm));
    const Area local(plain, size);
    Area remote(plain, size);
    const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
    must(get(p.ab, local.data(size), {remote.address(size), key.get()}).wait());
    std::vector<weft_segment_t> blocks;
    for (size_t at = 0; at < size; at += block)
        blocks.push_back({at_address(local.address(size) + at), remote.address(size) + at, block});
    remote.filled(size, 1);
    local.blanked(size);
    const StoppedTimers timers;
    const uint64_t before = copies();
    const Params none;
    std::vector<Request> requests;
    requests.emplace_back(weft_get_list(p.ab, blocks.data(), 32, key.get(), &none.raw));
    for (const weft_segment_t& one : std::span(blocks).subspan(32))
        requests.push_back(get(p.ab, {one.local, one.length}, {one.remote, key.get()}));
    ASSERT_OK(flush(p.ab).wait());
    EXPECT_EQ(copies() - before, 1U);
    EXPECT_TRUE(local.has(size, 1));
}

TEST_F(GpuIpc, BatchesGrowBehindUnfinishedOnes)
{
    SKIP_ON_HARDWARE("counts calls");
    if (gpu().name != "cuda")
        GTEST_SKIP() << "only CUDA makes one call for a list";
    constexpr size_t block = 16;
    constexpr size_t count = 15 * 1024;
    constexpr size_t size = count * block;
    Pair p(shm, with_gpus(shm));
    Area local(plain, size);
    Area remote(plain, size);
    local.mapping(p.a);
    const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
    must(get(p.ab, local.data(size), {remote.address(size), key.get()}).wait());
    std::vector<weft_segment_t> blocks;
    for (size_t at = size; at != 0; at -= block) // Backwards, so that none continues the last.
        blocks.push_back({at_address(local.address(size) + at - block),
                          remote.address(size) + at - block, block});
    remote.filled(size, 1);
    local.blanked(size);
    const StoppedTimers timers;
    const uint64_t before = CONTROL(gpu_double_calls)("cuLaunchKernel");
    const Params none;
    std::vector<Request> requests;
    for (size_t first = 0; first < count; first += 256)
        requests.emplace_back(weft_get_list(p.ab, &blocks[first], 256, key.get(), &none.raw));
    ASSERT_OK(flush(p.ab).wait());
    EXPECT_EQ(CONTROL(gpu_double_calls)("cuLaunchKernel") - before,
              4U); // 1, 2, 4 and 8 times 1024.
    EXPECT_TRUE(local.has(size, 1));
}

/// The first side makes no progress until the second has unmapped what its middle get reads.
TEST_F(GpuIpc, FlushHoldsUpNoLaterCopyAndReportsOnlyItsOwn)
{
    on_both_sides(shm, with_gpus(shm), [&](const Side& side) {
        std::array<Area, 3> areas{{{plain, large}, {plain, large}, {plain, large}}};
        std::vector<Access> accesses;
        for (Area& own : areas) {
            own.filled(large, side.is_first ? 1 : 2);
            accesses.emplace_back(side, own, large);
        }
        if (!side.is_first) {
            side.meet();
            areas[1].unmap();
            side.meet();
            return side.meet();
        }
        must(flush(side.ep).wait());
        std::vector<Request> gets;
        std::vector<Request> flushes;
        {
            const Pause idle(side.node);
            const Meter meter(side.node);
            for (size_t i = 0; i < areas.size(); ++i) {
                gets.push_back(get(side.ep, areas[i].data(large), accesses[i].remote));
                flushes.push_back(flush(side.ep));
            }
            EXPECT_EQ(meter.count("get/zcopy"), areas.size());
            EXPECT_FALSE(flushes[0].done());
            side.meet();
            side.meet();
        }
        for (size_t i = 0; i < areas.size(); ++i) {
            EXPECT_EQ(flushes[i].wait(), i == 1 ? UCS_ERR_INVALID_ADDR : UCS_OK) << i;
            EXPECT_EQ(gets[i].status(), flushes[i].status()) << i;
            EXPECT_TRUE(i == 1 || areas[i].has(large, 2));
        }
        side.meet();
    });
}

} // namespace
} // namespace weft::test
