// Transport x source memory x destination memory, for every operation, with payload and path.
#include "fixture.h"
#include "gtest/api/support/am.h"

namespace weft::test {
namespace {

constexpr std::array sizes{size_t{1}, segment_size, segment_size + 1, several_fragments};

struct Row {
    Transport transport;
    Kind local;
    bool is_mixed = false;       ///< The second node has other vendors' memory.
    bool is_on_two_gpus = false; ///< Neither is the first, and neither has access to the other.

    friend std::ostream& operator<<(std::ostream& out, const Row& row)
    {
        return out << row.transport << "_" << row.local << (row.is_mixed ? "_mixed" : "")
                   << (row.is_on_two_gpus ? "_on_two_gpus" : "");
    }
};

std::vector<Row> rows()
{
    std::vector<Row> all;
    for (const Transport& transport : all_transports) {
        for (const Kind& kind : all_kinds())
            all.push_back({transport, kind});
        if (all_gpus().size() > 1)
            all.push_back({transport, plain, true});
    }
    for (const Kind& kind : offered({plain, split_vmm}))
        all.push_back({.transport = shm, .local = kind, .is_on_two_gpus = true});
    return all;
}

Exchange exchange_in_sync(Pair& pair, Data from, Data to, Arrival)
{
    Request send = tag_send_sync(pair.ab, from, exchange_tag);
    await_arrival(pair.b, exchange_tag);
    EXPECT_FALSE(send.done());
    Exchange both{std::move(send), tag_recv(pair.b, to, exchange_tag)};
    both.receive.wait();
    both.send.wait();
    return both;
}

/// The same bytes as `data`, in uneven entries of which one is empty.
std::vector<ucp_dt_iov_t> cut(const Data& data, size_t pieces)
{
    auto* first = static_cast<uint8_t*>(data.buffer);
    std::vector<ucp_dt_iov_t> entries{{first, 0}};
    const auto edge = [&](size_t i) { return data.count * i * i / (pieces * pieces); };
    for (size_t i = 0; i < pieces; ++i)
        entries.push_back({first + edge(i), edge(i + 1) - edge(i)});
    return entries;
}

Data iov(std::vector<ucp_dt_iov_t>& entries)
{
    return {entries.data(), entries.size(), ucp_dt_make_iov()};
}

Exchange exchange_in_pieces(Pair& pair, Data from, Data to, Arrival arrival)
{
    auto sent = cut(from, 5);
    auto received = cut(to, 7);
    return exchange_by_tag(pair, iov(sent), iov(received), arrival);
}

class GpuMatrix : public GpuTestWith<Row> {
protected:
    /// Calls `step` for each size and each kind of memory at the second node.
    void sweep(const std::function<void(Area&, size_t)>& step)
    {
        const std::vector<Kind> kinds = GetParam().is_mixed ? foreign_types() : all_kinds();
        if (kinds.empty())
            GTEST_SKIP() << "this machine has one vendor's GPUs";
        if (GetParam().is_on_two_gpus && gpu().count() < 3)
            GTEST_SKIP() << "this machine has fewer than three GPUs";
        // Level Zero stages without that access, which GpuNode checks.
        if (GetParam().is_on_two_gpus && on_double() && gpu().name != "ze")
            CONTROL(gpu_double_add_trait)("no_peer_access");
        for (const Kind& kind : kinds) {
            if (kind.is_host() && local.kind.is_host())
                continue;
            Area remote(kind, several_fragments, placement(p.b, 2));
            for (const size_t size : sizes) {
                SCOPED_TRACE(testing::Message() << size << " bytes, peer's memory " << kind);
                ++seed;
                if (!HasFailure())
                    step(remote, size);
            }
        }
    }

    void sweep(Exchanger exchange, std::span<const Arrival> arrivals = both_arrivals)
    {
        sweep([&](const Area& to, size_t size) {
            const Kind& from = exchange == exchange_in_pieces ? host : local.kind;
            for (const Arrival arrival : arrivals) {
                // A stream does not make its sender wait: early data is fetched to host memory.
                const bool is_kept =
                    exchange == exchange_by_stream && arrival == Arrival::unexpected;
                if (!is_kept || !from.is_host())
                    pass(exchange, to, size, arrival,
                         message_path(link, from, is_kept ? host : to.kind, size));
                else
                    pass(exchange, to, size, arrival, {});
            }
        });
    }

    void pass(Exchanger exchange, const Area& to, size_t size, Arrival arrival,
              const std::optional<Path>& path)
    {
        SCOPED_TRACE(describe(size, arrival));
        const Meter sender(p.a);
        const Meter receiver(p.b);
        const Exchange both = exchange(p, local.filled(size, seed), to.blanked(size), arrival);
        EXPECT_OK(both.send.status());
        EXPECT_OK(both.receive.status());
        EXPECT_EQ(both.receive->length, size);
        EXPECT_TRUE(to.has(size, seed));
        if (path) { // The paths between two host buffers have a matrix of their own.
            EXPECT_TRUE(path->started(sender, size));
            EXPECT_TRUE(receiver.handled(path->transport, path->protocol, size));
        }
    }

    /// A host sender's own threshold depends on the transport.
    static Settings threshold()
    {
        return {{"RNDV_THRESH",
                 GetParam().local.is_host() ? std::to_string(segment_size + 1) : "auto"}};
    }

    static Placement placement(const Node& node, int device)
    {
        return {&node, GetParam().is_on_two_gpus && device < gpu().count() ? device : 0};
    }

    Transport link = GetParam().transport;
    Pair p{link, with_gpus(link, threshold())};
    Area local{GetParam().local, several_fragments, placement(p.a, 1)};
    uint64_t seed = 0;
};
INSTANTIATE_OVER(GpuMatrix, rows());

TEST_P(GpuMatrix, Tag)
{
    sweep(exchange_by_tag);
}

TEST_P(GpuMatrix, SynchronousTag)
{
    sweep(exchange_in_sync, std::array{Arrival::unexpected});
}

TEST_P(GpuMatrix, ActiveMessage)
{
    sweep(exchange_by_am);
}

TEST_P(GpuMatrix, Stream)
{
    sweep(exchange_by_stream);
}

TEST_P(GpuMatrix, Iov)
{
    sweep(exchange_in_pieces, std::array{Arrival::expected});
}

TEST_P(GpuMatrix, PutAndGet)
{
    sweep([&](Area& remote, size_t size) {
        const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
        const Remote there{remote.address(size), key.get()};
        remote.blanked(size);
        const Meter putting(p.a);
        EXPECT_OK(flushed(p.ab, put(p.ab, local.filled(size, seed), there)));
        EXPECT_TRUE(remote.has(size, seed));
        EXPECT_TRUE(access_path(link, "put", local.kind, remote.kind, size).started(putting, size));

        const Meter getting(p.a);
        EXPECT_OK(get(p.ab, local.blanked(size), there).wait());
        EXPECT_TRUE(local.has(size, seed));
        EXPECT_TRUE(access_path(link, "get", local.kind, remote.kind, size).started(getting, size));
    });
}

class GpuSettings : public GpuTestWith<Transport> {
protected:
    void expect_path(const Settings& settings, const Kind& from, const Kind& to, size_t size,
                     const Path& path)
    {
        SCOPED_TRACE(testing::PrintToString(settings));
        Pair p(link, with_gpus(link, settings));
        const Meter meter(p.a);
        expect_passes(p, Area(from, size), Area(to, size), size);
        EXPECT_TRUE(path.started(meter, size));
    }

    /// Between two buffers of device memory.
    Path direct(const char* protocol) const
    {
        return gpu().ipc ? Path{*gpu().ipc, protocol} : staged;
    }

    Transport link = GetParam();
    Path staged{link, "rndv/send/ppln"};
};
INSTANTIATE_OVER(GpuSettings, all_transports);

TEST_P(GpuSettings, ThresholdOverridesTheChoice)
{
    for (const auto& [from, to] : {std::pair(plain, plain), {plain, host}, {host, plain}})
        expect_path({{"RNDV_THRESH", "inf"}}, from, to, large, {link, "eager/multi"});
    expect_path({{"RNDV_THRESH", "1"}}, plain, plain, 1, direct("rndv/get/zcopy"));
    expect_path({{"RNDV_THRESH", "1"}}, plain, host, 1, staged);
}

TEST_P(GpuSettings, SchemeCanAskForPut)
{
    const Settings scheme{{"RNDV_SCHEME", "put_zcopy"}};
    expect_path(scheme, plain, offered({split_vmm, plain}).front(), large,
                direct("rndv/put/zcopy"));
    expect_path(scheme, managed, plain, large, direct("rndv/put/zcopy"));
    expect_path(scheme, plain, managed, large, staged);
}

TEST_P(GpuSettings, BackEndsAreNamedOneByOne)
{
    const std::string tls = std::string(link.tls) + "," + gpu().name + "_copy";
    expect_path({{"TLS", tls}}, plain, plain, large, staged);
    expect_path({{"TLS", tls + "," + gpu().name + "_ipc"}}, plain, plain, large,
                direct("rndv/get/zcopy"));
}

TEST_P(GpuSettings, FragmentsHaveAnySize)
{
    for (const char* size : {"4K", "host:5000", "host:1M", "4M"})
        expect_path({{"RNDV_FRAG_SIZE", size}}, managed, managed, 5 * mib + 3, staged);
}

TEST_P(GpuSettings, SmallerFragmentsMeanMoreCopies)
{
    SKIP_ON_HARDWARE("counts calls");
    const uint64_t before = submissions();
    expect_path({{"RNDV_FRAG_SIZE", "16K"}}, plain, host, mib, staged);
    const uint64_t between = submissions();
    expect_path({{"RNDV_FRAG_SIZE", "1M"}}, plain, host, mib, staged);
    EXPECT_GT(between - before, submissions() - between);
}

TEST_P(GpuSettings, ProtoInfoSaysWhyMemoryIsStaged)
{
    const auto info = [&](const Kind& kind) {
        return output_of([&] { expect_path({{"PROTO_INFO", "y"}}, kind, kind, large, staged); });
    };
    const std::string of_managed = info(managed);
    EXPECT_TRUE(contains(of_managed, "frag host"));
    EXPECT_TRUE(contains(of_managed, "managed"));
    for (const Kind& kind : offered({pooled, private_vmm}))
        EXPECT_TRUE(
            contains(info(kind), kind.source == Source::pool ? "stream-ordered" : "cuMemCreate"));
}

class GpuMemory : public GpuTest {
protected:
    Pair p{shm, with_gpus(shm)};
};

TEST_F(GpuMemory, QueryReportsTheDetectedType)
{
    for (const Kind& kind : all_kinds()) {
        Area area(kind, small, p.a);
        const ucp_mem_attr_t attr = area.mapping(p.a).query();
        EXPECT_EQ(attr.mem_type, kind.type()) << kind;
        EXPECT_EQ(address_of(attr.address), area.base()) << kind;
        EXPECT_GE(attr.length, area.size()) << kind;
    }
}

TEST_F(GpuMemory, ContextOffersTheTypesThatItsSettingsAllow)
{
    const auto types_of = [](const Node& node) {
        return node.context_attr(UCP_ATTR_FIELD_MEMORY_TYPES).memory_types;
    };
    for (const Kind& kind : own_types()) {
        EXPECT_NE(types_of(p.a) & UCS_BIT(kind.type()), 0U) << kind;
        EXPECT_EQ(types_of(Node(shm)) & UCS_BIT(kind.type()), 0U) << kind;
    }
}

TEST_F(GpuMemory, TypeMayComeFromTheCallerOrAHandle)
{
    Area from(plain, large);
    const Area to(managed, large);
    Params typed;
    typed.attr(UCP_OP_ATTR_FIELD_MEMORY_TYPE).raw.memory_type = managed.type();
    const Request in = tag_recv(p.b, to.blanked(large), 1, exact, typed);
    const Params handle = Params().memh(from.mapping(p.a).handle());
    EXPECT_OK(tag_send(p.ab, from.filled(large, 1), 1, handle).wait());
    EXPECT_OK(in.wait());
    EXPECT_TRUE(to.has(large, 1));
}

TEST_F(GpuMemory, AtomicsAreUnsupported)
{
    Area area(plain, small);
    const RemoteKey key = unpack_key(p.ab, area.mapping(p.b).packed_key().data());
    uint64_t one = 1;
    EXPECT_EQ(
        flushed(p.ab, atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(one), {area.base(), key.get()})),
        UCS_ERR_UNSUPPORTED);
}

TEST_F(GpuMemory, IovMayNotMixTypes)
{
    const Area device(plain, small);
    Buffer heap(small);
    std::vector<ucp_dt_iov_t> entries{{device.data(small).buffer, small}, {heap.data(), small}};
    for (int order = 0; order < 2; ++order, std::swap(entries[0], entries[1])) {
        EXPECT_ERROR(tag_send(p.ab, iov(entries), 1).wait());
        EXPECT_ERROR(tag_recv(p.b, iov(entries), 1).wait());
    }
}

TEST_F(GpuMemory, IovMaySpanAllocations)
{
    const std::array<Area, 2> from{{{plain, medium}, {offered({vmm, plain}).front(), medium}}};
    const Area to(plain, 2 * medium);
    Buffer payload(2 * medium, 9);
    std::vector<ucp_dt_iov_t> entries{
        {from[0].storing(payload.bytes().first(medium)).buffer, medium},
        {from[1].storing(payload.bytes().last(medium)).buffer, medium}};
    EXPECT_OK(exchange_by_tag(p, iov(entries), to.blanked(2 * medium), Arrival::expected)
                  .receive.status());
    EXPECT_TRUE(to.has(2 * medium, 9));
}

TEST_F(GpuMemory, ShortReceiveIsTruncatedWithinItsBuffer)
{
    for (const Kind& kind : {plain, managed}) {
        for (const size_t size : eager_and_not) {
            const Area from(kind, size);
            const Area to(kind, size);
            const Exchange both =
                exchange_by_tag(p, from.filled(size, 1), to.blanked(size / 2), Arrival::expected);
            EXPECT_EQ(both.receive.status(), UCS_ERR_MESSAGE_TRUNCATED);
            to.contents(size / 2);
        }
    }
}

TEST_F(GpuMemory, BufferThatLeavesItsAllocationIsRefused)
{
    const Area area(plain, small);
    EXPECT_ERROR(tag_send(p.ab, {area.data(1).buffer, size_t{1} << 40}, 1).wait());
}

} // namespace
} // namespace weft::test
