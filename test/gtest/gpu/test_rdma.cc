// Which GPU memory an adapter reaches through DMA-BUF, and which is staged. test/rdma/gpu.sh runs
// it, on the stand-in adapters and on Soft-RoCE.
#include "doubles/verbs/controls.h"
#include "fixture.h"

#include <dlfcn.h>

namespace weft::test {
namespace {

Options with_dmabuf(const char* value)
{
    std::string setting = gpu().name + "_COPY_DMABUF";
    std::transform(setting.begin(), setting.end(), setting.begin(), toupper);
    return with_gpus(rc, {{setting, value}, {"PROTO_INFO", "y"}});
}

/// Tells whether DMA-BUF has been used since this was made.
class Witness {
public:
    void expect(bool has_used_dmabuf, size_t size) const
    {
        EXPECT_EQ(exports() > exports_, has_used_dmabuf);
        if (on_rdma("double")) {
            // A write over the second rail is confirmed by reading its last byte.
            const uint64_t moved = bytes() - bytes_;
            EXPECT_TRUE(has_used_dmabuf ? moved == size || moved == size + 1 : moved == 0) << moved;
        }
    }

private:
    static uint64_t exports() { return CONTROL(gpu_double_calls)("dmabuf"); }

    static uint64_t bytes()
    {
        void* counters = dlsym(RTLD_DEFAULT, "verbs_double_counters");
        return counters != nullptr
                   ? reinterpret_cast<decltype(&verbs_double_counters)>(counters)(-1).dmabuf_bytes
                   : 0;
    }

    uint64_t exports_ = exports();
    uint64_t bytes_ = bytes();
};

struct Case {
    /// What the explanation of the staged path must say, or null if the memory goes zero-copy.
    const char* refusal() const
    {
        if (kind.role == Role::managed || setting == "no")
            return "DMA-BUF is off for this type of memory";
        const bool is_unknown = gpu().name == "ze" && kind.source != Source::library;
        return is_unknown && setting == "try" ? "UCX_ZE_COPY_DMABUF=yes" : nullptr;
    }

    friend std::ostream& operator<<(std::ostream& out, const Case& one)
    {
        return out << one.setting << "_" << one.kind;
    }

    std::string setting;
    Kind kind;
};

std::vector<Case> cases()
{
    std::vector<Case> all;
    for (const std::string setting : {"yes", "try", "no"}) {
        for (Kind kind :
             offered({library_device, library_pinned, library_managed, plain, pinned, managed})) {
            // An application that says yes must keep its word.
            if (gpu().name == "ze" && setting == "yes" && kind.source == Source::plain &&
                kind.role != Role::managed)
                kind.source = Source::exportable;
            all.push_back({setting, kind});
        }
    }
    return on_rdma() ? all : std::vector<Case>();
}

class GpuRdma : public GpuTestWith<Case> {
protected:
    static bool is_direct() { return GetParam().refusal() == nullptr; }

    /// Gives `body` a pair and the case's memory at its first node, and returns what Weft
    /// explained.
    static std::string run(const std::function<void(Pair&, Area&)>& body)
    {
        return output_of([&] {
            const Witness witness;
            Pair p(rc, with_dmabuf(GetParam().setting.c_str()));
            Area area(GetParam().kind, large, p.a);
            body(p, area);
            witness.expect(is_direct(), large);
        });
    }

    static void expect_rendezvous(Pair& pair, const Area& from, const Area& to)
    {
        const Meter sender(pair.a);
        expect_passes(pair, from, to, large);
        EXPECT_TRUE(sender.started(rc, is_direct() ? "rndv/get/zcopy" : "rndv/send/ppln", large));
    }
};
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuRdma);
INSTANTIATE_OVER(GpuRdma, cases());

TEST_P(GpuRdma, RendezvousReadsFromIt)
{
    const std::string explained =
        run([](Pair& p, const Area& area) { expect_rendezvous(p, area, Area(host, large)); });
    EXPECT_TRUE(is_direct() || contains(explained, GetParam().refusal())) << explained;
}

TEST_P(GpuRdma, RendezvousLandsInIt)
{
    run([](Pair& p, const Area& area) { expect_rendezvous(p, Area(host, large), area); });
}

TEST_P(GpuRdma, PeerPutsToIt)
{
    run([](Pair& p, Area& area) {
        const RemoteKey key = unpack_key(p.ba, area.mapping(p.a).packed_key().data());
        const Area local(host, large);
        area.blanked(large);
        const Meter meter(p.b);
        EXPECT_OK(
            flushed(p.ba, put(p.ba, local.filled(large, 5), {area.address(large), key.get()})));
        EXPECT_TRUE(area.has(large, 5));
        EXPECT_TRUE(meter.started(rc, is_direct() ? "put/zcopy" : "put/ppln", large));
    });
}

TEST_P(GpuRdma, GetLandsInIt)
{
    run([](Pair& p, const Area& area) {
        Area remote(host, large);
        const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
        remote.filled(large, 6);
        const Meter meter(p.a);
        EXPECT_OK(get(p.ab, area.blanked(large), {remote.address(large), key.get()}).wait());
        EXPECT_TRUE(area.has(large, 6));
        EXPECT_TRUE(meter.started(rc, is_direct() ? "get/zcopy" : "get/ppln", large));
    });
}

std::vector<Kind> exportable_types()
{
    return on_rdma() ? offered({plain, pinned}) : std::vector<Kind>();
}

using GpuRdmaCache = GpuTestWith<Kind>;
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuRdmaCache);
INSTANTIATE_OVER(GpuRdmaCache, exportable_types());

TEST_P(GpuRdmaCache, ReusedAddressIsRegisteredAnew)
{
    Kind kind = GetParam();
    kind.source = gpu().name == "ze" ? Source::exportable : kind.source;
    output_of([&] {
        Pair p(rc, with_dmabuf("yes"));
        const uint64_t address = Area(kind, large).base();
        for (int round = 0; round < 3; ++round) {
            const Witness witness;
            const Area area(kind, large);
            ASSERT_EQ(area.base(), address);
            expect_passes(p, area, Area(host, large), large);
            witness.expect(true, large);
        }
    });
}

using ZeRdma = GpuTestWith<Kind>;
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ZeRdma);
#ifdef WEFT_HAVE_ZE
INSTANTIATE_OVER(ZeRdma, exportable_types());
#endif

// This is what the default prevents. It shows that the tests above could see it happen.
TEST_P(ZeRdma, BrokenWordDeliversWrongBytesWithoutAnError)
{
    output_of([] {
        const Witness witness;
        Pair p(rc, with_dmabuf("yes"));
        const Area from(GetParam(), large);
        const Area to(host, large);
        const Meter meter(p.a);
        const Exchange both =
            exchange_by_tag(p, from.filled(large, 1), to.filled(large, 2), Arrival::expected);
        EXPECT_OK(both.send.status());
        EXPECT_OK(both.receive.status());
        EXPECT_TRUE(meter.started(rc, "rndv/get/zcopy", large));
        EXPECT_FALSE(to.has(large, 1));
        EXPECT_FALSE(to.has(large, 2));
        witness.expect(true, large);
    });
}

TEST_P(ZeRdma, AllocationThatWasRefusedForExportIsStaged)
{
    CONTROL(gpu_double_add_trait)("refuses_export");
    const std::string explained = output_of([] {
        const Witness witness;
        Pair p(rc, with_dmabuf("try"));
        const Meter meter(p.a);
        expect_passes(p, Area({"library", GetParam().role, Source::library}, large, p.a),
                      Area(host, large), large);
        EXPECT_TRUE(meter.started(rc, "rndv/send/ppln", large));
        witness.expect(false, large);
    });
    EXPECT_TRUE(contains(explained, "refused to allocate it for export"));
}

} // namespace
} // namespace weft::test
