// Protocol selection as a function: which table comes of which lanes, costs and overrides.
#include "samples.h"
#include "ucp/select/explain.h"
#include "ucs/base/text.h"

#include <gtest/gtest.h>

namespace weft::ucp::samples {
namespace {

/// "eager to 8192, rndv": each range's protocol, and its last size unless it is endless.
std::string outline(const PlanKey& key, const LaneInfo& lanes, const Overrides& overrides = {},
                    const Costs& costs = round_costs)
{
    std::vector<std::string> parts;
    for (const Table::Range& range : plan(key, lanes, costs, overrides).ranges) {
        parts.push_back(name_of(range.protocol) +
                        (range.last == SIZE_MAX ? "" : " to " + std::to_string(range.last)));
    }
    return join(parts, ", ");
}

std::string why_not(Protocol protocol, const PlanKey& key, const LaneInfo& lanes,
                    const Overrides& overrides = {})
{
    for (const Table::Rejection& rejection : plan(key, lanes, round_costs, overrides).rejections) {
        if (rejection.protocol == protocol) {
            return std::string(rejection.cause);
        }
    }
    return "not rejected";
}

std::vector<PlanKey> all_keys()
{
    std::vector<PlanKey> keys;
    for (const Operation operation :
         {Operation::send, Operation::receive, Operation::put, Operation::get, Operation::atomic}) {
        for (const auto local : {host, cuda, managed}) {
            for (const auto remote : {host, cuda, managed}) {
                for (unsigned bits = 0; bits < 8; ++bits) {
                    keys.push_back({operation, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0,
                                    local, remote});
                }
            }
        }
    }
    return keys;
}

/// What is wrong with a table, or null.
const char* flaw_of(const PlanKey& key, const Table& table)
{
    if (table.ranges.empty() || table.ranges.back().last != SIZE_MAX) {
        return "it is not endless";
    }
    const bool is_impossible = key.operation == Operation::atomic &&
                               (key.local_memory != host || key.remote_memory != host);
    const Table::Range* previous = nullptr;
    for (const Table::Range& range : table.ranges) {
        if (previous != nullptr &&
            (previous->last >= range.last || previous->protocol == range.protocol)) {
            return "its ranges are out of order, or one is split";
        }
        if ((range.protocol == Protocol::none) != is_impossible) {
            return "a range has no protocol, or an impossible one";
        }
        for (const Table::Rejection& rejection : table.rejections) {
            if (rejection.protocol == range.protocol || rejection.cause.empty() ||
                rejection.remedy.empty()) {
                return "it uses what it rejects, or gives no reason or no remedy";
            }
        }
        previous = &range;
    }
    return nullptr;
}

TEST(Plan, EveryTableIsOrderedAndEndless)
{
    const std::vector<PlanKey> keys = all_keys();
    for (const LaneInfo& lanes : {self, shm, tcp, shm_with(true, false), shm_with(false, true),
                                  shm_with(false, false, 0)}) {
        for (const Overrides& overrides :
             {Overrides{}, threshold(0), threshold(20000), threshold(SIZE_MAX),
              Overrides{1, {}, {}}, scheme(Protocol::rndv_get), scheme(Protocol::rndv_put),
              scheme(Protocol::rndv_mapped), scheme(Protocol::rndv_link)}) {
            for (const PlanKey& key : keys) {
                const Table table = plan(key, lanes, Costs::typical_of(lanes), overrides);
                ASSERT_STREQ(flaw_of(key, table), nullptr)
                    << join(explain(key, lanes, table), "\n");
            }
        }
    }
}

TEST(Plan, ARangeIncludesItsLastSize)
{
    const Table table = plan(send, shm, round_costs, threshold(20000));
    EXPECT_EQ(table.choose(0), Protocol::eager);
    EXPECT_EQ(table.choose(8192), Protocol::eager);
    EXPECT_EQ(table.choose(8193), Protocol::eager_multi);
    EXPECT_EQ(table.choose(19999), Protocol::eager_multi);
    EXPECT_EQ(table.choose(20000), Protocol::rendezvous);
    EXPECT_EQ(table.choose(SIZE_MAX), Protocol::rendezvous);
}

TEST(Plan, ProtocolsChangeWhereTheirCostsCross)
{
    // The link takes 300 + n/8, a get 1200 + n/16, and an eager message 100 + n/16 + n/64.
    Costs long_segments = round_costs;
    long_segments.segment = 16 * kib;
    EXPECT_EQ(plan(receive, shm, long_segments, {}).ranges.front().last, 14400U);
    EXPECT_EQ(outline(send, shm), "eager to 8192, eager/multi to 70400, rndv");
}

TEST(Plan, TheKernelCopiesWhatASenderWouldNotPassThroughTheLink)
{
    EXPECT_EQ(outline(receive, shm), "rndv/am to 8192, rndv/get/zcopy");
}

TEST(Plan, EagerMessagesAreBoundedHoweverDearARendezvousIs)
{
    Costs slow_link = round_costs;
    slow_link.link.fixed = 1e6;
    EXPECT_EQ(outline(send, tcp, {}, slow_link), "eager to 8192, eager/multi to 262144, rndv");
}

TEST(Plan, OneSegmentIsEagerHoweverCheapARendezvousIs)
{
    Costs free_copy = round_costs;
    free_copy.zcopy = {};
    EXPECT_EQ(outline(send, shm, {}, free_copy), "eager to 8192, rndv");
}

TEST(Plan, AThresholdIsTheFirstSizeOfARendezvous)
{
    EXPECT_EQ(outline(send, shm, threshold(1000)), "eager to 999, rndv");
    EXPECT_EQ(outline(send, shm, threshold(8193)), "eager to 8192, rndv");
    EXPECT_EQ(outline(send, tcp, threshold(mib)), "eager to 8192, eager/multi to 1048575, rndv");
}

TEST(Plan, AnEmptyMessageIsAlwaysEager)
{
    EXPECT_EQ(outline(send, shm, threshold(0)), "eager to 0, rndv");
}

TEST(Plan, AnInfiniteThresholdRulesOutRendezvous)
{
    EXPECT_EQ(outline(send, shm, threshold(SIZE_MAX)), "eager to 8192, eager/multi");
    EXPECT_EQ(why_not(Protocol::rendezvous, send, shm, threshold(SIZE_MAX)),
              "UCX_RNDV_THRESH is inf");
}

TEST(Plan, TheSegmentSizeIsKeptWithinBounds)
{
    EXPECT_EQ(outline(send, shm, {1000, SIZE_MAX, {}}), "eager to 1000, eager/multi");
    EXPECT_EQ(segment_size(round_costs, {}), round_costs.segment);
    EXPECT_EQ(segment_size(round_costs, {1, {}, {}}), 256U);
    EXPECT_EQ(segment_size(round_costs, {SIZE_MAX, {}, {}}), 56 * kib);
}

TEST(Plan, ASchemeThatCanRunTakesEverySize)
{
    for (const Protocol wanted :
         {Protocol::rndv_mapped, Protocol::rndv_get, Protocol::rndv_put, Protocol::rndv_link}) {
        EXPECT_EQ(outline(shared(receive), shm, scheme(wanted)), name_of(wanted));
    }
    EXPECT_EQ(why_not(Protocol::rndv_get, receive, shm, scheme(Protocol::rndv_put)),
              "UCX_RNDV_SCHEME names another");
}

TEST(Plan, ASchemeThatCannotRunFallsBackToTheLink)
{
    EXPECT_EQ(outline(receive, tcp, scheme(Protocol::rndv_get)), "rndv/am");
    EXPECT_EQ(outline(receive, shm, scheme(Protocol::rndv_mapped)), "rndv/am");
    EXPECT_EQ(why_not(Protocol::rndv_get, receive, tcp, scheme(Protocol::rndv_get)),
              "the transport has no one-sided access");
}

TEST(Plan, OnlyAllocatedMemoryIsReceivedByMapping)
{
    EXPECT_EQ(outline(shared(receive), shm), "rndv/rkey_ptr");
    for (const LaneInfo& lanes : {shm, self}) {
        EXPECT_EQ(why_not(Protocol::rndv_mapped, receive, lanes),
                  "the peer's memory is not from ucp_mem_map with UCP_MEM_MAP_ALLOCATE");
    }
    EXPECT_EQ(why_not(Protocol::rndv_mapped, shared(receive), tcp),
              "the transport cannot map the peer's memory");
}

TEST(Plan, ScatteredDataIsReceivedByTheLink)
{
    const PlanKey key = scattered(shared(receive));
    EXPECT_EQ(outline(key, shm), "rndv/am");
    for (const Protocol direct : {Protocol::rndv_mapped, Protocol::rndv_get, Protocol::rndv_put}) {
        EXPECT_EQ(why_not(direct, key, shm), "the data is not contiguous");
    }
}

TEST(Plan, AReceiverThatMayNotReadHasTheSenderWrite)
{
    EXPECT_EQ(outline(receive, shm_with(false, false)), "rndv/am to 16000, rndv/put/zcopy");
    EXPECT_EQ(why_not(Protocol::rndv_get, receive, shm_with(false, false)),
              "the kernel forbids it");
}

TEST(Plan, AReceiverReadsFromASenderThatMayNotWrite)
{
    const PlanKey key{Operation::receive};
    EXPECT_EQ(outline(key, shm), "rndv/am to 8192, rndv/get/zcopy");
    EXPECT_EQ(why_not(Protocol::rndv_put, key, shm), "the peer cannot write to this process");
    EXPECT_EQ(outline(key, shm_with(false, false)), "rndv/am");
}

TEST(Plan, AnAccessAvoidsTheTargetAtEverySize)
{
    EXPECT_EQ(outline(shared({Operation::put}), shm), "put/mapped");
    EXPECT_EQ(outline(scattered(shared({Operation::get})), shm), "get/mapped");
    EXPECT_EQ(outline(shared({Operation::atomic}), shm), "atomic/mapped");
    EXPECT_EQ(outline({Operation::atomic}, self), "atomic/mapped");
    EXPECT_EQ(outline({Operation::put}, shm), "put/zcopy");
    EXPECT_EQ(outline({Operation::get}, shm), "get/zcopy");
}

TEST(Plan, TheTargetDoesWhatNothingElseCan)
{
    EXPECT_EQ(outline({Operation::atomic}, shm), "atomic/am");
    EXPECT_EQ(outline(scattered({Operation::put}), shm), "put/am");
    EXPECT_EQ(outline(shared({Operation::get}), tcp), "get/am");
}

TEST(Plan, PutAndGetEachNeedTheirOwnRight)
{
    EXPECT_EQ(outline({Operation::get}, shm_with(true, false)), "get/zcopy");
    EXPECT_EQ(outline({Operation::put}, shm_with(true, false)), "put/am");
    EXPECT_EQ(outline({Operation::get}, shm_with(false, true)), "get/am");
    EXPECT_EQ(outline({Operation::put}, shm_with(false, true)), "put/zcopy");
    EXPECT_EQ(why_not(Protocol::put_zcopy, {Operation::put}, shm_with(true, false)),
              "the kernel forbids it");
}

TEST(Plan, DeviceMemoryIsEagerForOneSegmentUnlessForced)
{
    const PlanKey key = between(Operation::send, cuda, cuda);
    EXPECT_EQ(outline(key, shm), "eager to 8192, rndv");
    EXPECT_EQ(outline(key, tcp), "eager to 8192, rndv");
    EXPECT_EQ(outline(key, shm, threshold(SIZE_MAX)), "eager to 8192, eager/multi");
}

TEST(Plan, DeviceMemoryGoesByIpcWithoutTheCrossProcessCopy)
{
    const LaneInfo lanes = shm_with(false, false);
    const PlanKey key = between(Operation::receive, cuda, cuda);
    EXPECT_EQ(outline(key, lanes), "rndv/get/zcopy");
    EXPECT_EQ(outline(shared(key, false), lanes), "rndv/put/zcopy");
    EXPECT_EQ(outline(between(Operation::put, cuda, cuda), lanes), "put/zcopy");
    EXPECT_EQ(outline(between(Operation::get, cuda, cuda), lanes), "get/zcopy");
}

TEST(Plan, SchemesApplyToDeviceMemory)
{
    const PlanKey key = between(Operation::receive, cuda, cuda);
    EXPECT_EQ(outline(key, shm, scheme(Protocol::rndv_put)), "rndv/put/zcopy");
    EXPECT_EQ(outline(key, shm, scheme(Protocol::rndv_link)), "rndv/send/ppln");
    EXPECT_EQ(outline(key, shm, scheme(Protocol::rndv_mapped)), "rndv/send/ppln");
}

void expect_staged(PlanKey key, const LaneInfo& lanes, std::string_view reason)
{
    SCOPED_TRACE(reason);
    key.peer_can_put = false;
    const auto expect = [&](Operation operation, Protocol direct, Protocol staged) {
        key.operation = operation;
        EXPECT_EQ(outline(key, lanes), name_of(staged));
        EXPECT_EQ(why_not(direct, key, lanes).substr(0, reason.size()), reason);
    };
    expect(Operation::receive, Protocol::rndv_get, Protocol::rndv_staged);
    expect(Operation::put, Protocol::put_zcopy, Protocol::put_staged);
    expect(Operation::get, Protocol::get_zcopy, Protocol::get_staged);
}

TEST(Plan, NvlinkBetweenHostsTakesEverySizeOnlyFromFabricMemory)
{
    LaneInfo lane = tcp;
    lane.fabric_types = 1U << cuda;
    for (const auto& [operation, protocol] : {std::pair{Operation::receive, Protocol::rndv_get},
                                              std::pair{Operation::put, Protocol::put_peer},
                                              std::pair{Operation::get, Protocol::get_zcopy}}) {
        PlanKey key = between(operation, cuda, cuda);
        const Table staged = plan(key, lane, Costs::typical_of(lane), {});
        EXPECT_TRUE(is_staged(staged.choose(SIZE_MAX)));
        EXPECT_TRUE(staged.rejections.back().cause.starts_with("the source is not fabric memory"));
        key.by_fabric = true;
        const Table direct = plan(key, lane, Costs::typical_of(lane), {});
        ASSERT_EQ(direct.ranges.size(), 1U);
        EXPECT_EQ(direct.ranges[0].protocol, protocol);
        EXPECT_EQ(direct.ranges[0].engine, Engine::fabric);
        EXPECT_TRUE(is_staged(plan(scattered(key), lane, round_costs, {}).choose(SIZE_MAX)));
        EXPECT_TRUE(is_staged(plan(key, tcp, round_costs, {}).choose(SIZE_MAX)));
    }
}

TEST(Plan, DeviceMemoryIsStagedForAStatedReason)
{
    const auto of = [](auto local, auto remote) { return between(Operation::put, local, remote); };
    expect_staged(of(host, cuda), shm, "the two buffers are in different types of memory");
    expect_staged(of(cuda, host), self, "the two buffers are in different types of memory");
    expect_staged(of(managed, managed), shm, "the memory cannot be shared");
    expect_staged(of(cuda, cuda), shm_with(true, true, 0), "this type of memory has no IPC");
    expect_staged(of(cuda, cuda), tcp, "the peer is on another host");
    expect_staged(shared(of(cuda, cuda), false), shm, "the memory cannot be shared");
    expect_staged(scattered(of(cuda, cuda)), shm, "the data is not contiguous");
}

TEST(Plan, OwnerCopiesWhatCannotBeSharedOnceThatPays)
{
    LaneInfo lanes = shm;
    lanes.fragment_types = 1U << cuda;
    const auto of = [](Operation operation, PeerCopy way) {
        return PlanKey{operation, true, false, false, cuda, managed, true, way};
    };
    EXPECT_EQ(outline(of(Operation::put, PeerCopy::direct), shm), "put/ppln to 131071, put/peer");
    EXPECT_EQ(outline(of(Operation::get, PeerCopy::between_gpus), lanes),
              "get/ppln to 131071, get/frag");
    EXPECT_EQ(outline(of(Operation::get, PeerCopy::on_one_gpu), lanes),
              "get/ppln to 2097151, get/frag");
    const PlanKey message = of(Operation::receive, PeerCopy::on_one_gpu);
    EXPECT_EQ(outline(message, lanes), "rndv/send/ppln to 8388607, rndv/frag");
    EXPECT_EQ(outline(message, lanes, scheme(Protocol::rndv_link)), "rndv/send/ppln");
    EXPECT_EQ(outline(message, tcp), "rndv/send/ppln");
    EXPECT_NE(why_not(Protocol::rndv_frag, message, shm).find("UCX_RNDV_FRAG_MEM_TYPES"),
              std::string::npos);
}

TEST(Plan, DeviceMemoryHasNoAtomics)
{
    const PlanKey key = between(Operation::atomic, host, cuda);
    EXPECT_EQ(outline(key, shm), "none");
    EXPECT_EQ(why_not(Protocol::atomic_link, key, shm), "atomics work only on host memory");
}

/// Of the longest transfers.
Engine engine_of(const PlanKey& key, const LaneInfo& lanes, const Overrides& overrides = {})
{
    return plan(key, lanes, round_costs, overrides).ranges.back().engine;
}

/// Why the mover does not run `protocol`.
std::string why_not_rma(Protocol protocol, const PlanKey& key, const LaneInfo& lanes)
{
    for (const Table::Rejection& rejection : plan(key, lanes, round_costs, {}).rejections) {
        if (rejection.protocol == protocol && rejection.engine == Engine::rma) {
            return std::string(rejection.cause);
        }
    }
    return "not rejected";
}

/// Of a receive, a put and a get, none goes through the adapter.
void expect_streamed(PlanKey key, const LaneInfo& lanes, std::string_view cause)
{
    for (const auto& [operation, direct] : {std::pair(Operation::receive, Protocol::rndv_get),
                                            {Operation::receive, Protocol::rndv_put},
                                            {Operation::put, Protocol::put_zcopy},
                                            {Operation::get, Protocol::get_zcopy}}) {
        key.operation = operation;
        EXPECT_EQ(engine_of(key, lanes), Engine::streamed) << name_of(direct);
        EXPECT_EQ(why_not_rma(direct, key, lanes).substr(0, cause.size()), cause);
    }
}

TEST(Plan, EachRangeNamesItsEngine)
{
    EXPECT_EQ(engine_of(shared(receive), shm), Engine::mapped);
    EXPECT_EQ(engine_of(receive, shm), Engine::rma);
    EXPECT_EQ(engine_of(receive, shm_with(false, false)), Engine::rma);
    EXPECT_EQ(engine_of(send, shm), Engine::streamed);
    EXPECT_EQ(engine_of(shared({Operation::atomic}), shm), Engine::mapped);
    for (const Operation operation : {Operation::receive, Operation::put, Operation::get}) {
        EXPECT_EQ(engine_of(between(operation, host, host), shm), Engine::mapped);
        EXPECT_EQ(engine_of(between(operation, cuda, cuda), shm), Engine::gpu_ipc);
        EXPECT_EQ(engine_of(between(operation, cuda, cuda), tcp), Engine::streamed);
        EXPECT_EQ(engine_of(between(operation, host, host), tcp), Engine::streamed);
    }
}

TEST(PlanRdma, HostMemoryGoesThroughTheAdapter)
{
    // The link takes 300 + n/16, so an adapter that moves a byte as fast never catches up.
    Costs costs = round_costs;
    costs.zcopy.per_byte = 1 / 32.0;
    EXPECT_EQ(outline(receive, rc, {}, costs), "rndv/am to 28800, rndv/get/zcopy");
    EXPECT_EQ(outline(receive, rc, scheme(Protocol::rndv_put)), "rndv/put/zcopy");
    EXPECT_EQ(outline({Operation::put}, rc), "put/zcopy");
    EXPECT_EQ(outline({Operation::get}, rc), "get/zcopy");
    EXPECT_EQ(engine_of({Operation::put}, rc), Engine::rma);
}

TEST(PlanRdma, BothBuffersMustBeRegisteredAndContiguous)
{
    for (const auto type : {host, cuda}) {
        const PlanKey key = between(Operation::put, type, type);
        expect_streamed(unregistered(key), rc, "a side could not register its buffer");
        expect_streamed(scattered(key), rc, "the data is not contiguous");
    }
}

TEST(PlanRdma, ASenderThatCannotPutHasNotRegistered)
{
    EXPECT_EQ(why_not(Protocol::rndv_put, {Operation::receive}, rc),
              "a side could not register its buffer with the adapter");
    EXPECT_EQ(why_not(Protocol::rndv_put, scattered({Operation::receive}), rc),
              "the data is not contiguous");
}

TEST(PlanRdma, DeviceMemoryGoesThroughAnAdapterThatTakesIt)
{
    for (const auto& [local, remote] : {std::pair(cuda, cuda), {cuda, host}, {host, cuda}}) {
        const PlanKey received = between(Operation::receive, local, remote);
        EXPECT_EQ(outline(received, rc), "rndv/get/zcopy");
        EXPECT_EQ(outline(received, rc, scheme(Protocol::rndv_put)), "rndv/put/zcopy");
        EXPECT_EQ(outline(between(Operation::put, local, remote), rc), "put/zcopy");
        EXPECT_EQ(outline(between(Operation::get, local, remote), rc), "get/zcopy");
        for (const Operation operation : {Operation::receive, Operation::put, Operation::get}) {
            EXPECT_EQ(engine_of(between(operation, local, remote), rc), Engine::rma);
        }
    }
}

TEST(PlanRdma, OtherDeviceMemoryIsStaged)
{
    expect_streamed(between(Operation::put, cuda, cuda), rc_with(0), "DMA-BUF is off");
    expect_streamed(between(Operation::put, managed, host), rc, "DMA-BUF is off");
    EXPECT_EQ(outline(between(Operation::receive, managed, host), rc), "rndv/send/ppln");
}

TEST(PlanRdma, IpcComesBeforeTheAdapterOnOneHost)
{
    LaneInfo local = rc;
    local.local = true;
    local.ipc_types = 1U << cuda;
    for (const Operation operation : {Operation::receive, Operation::put, Operation::get}) {
        PlanKey key = between(operation, cuda, cuda);
        EXPECT_EQ(engine_of(key, local), Engine::gpu_ipc);
        key.remote_is_shared = key.peer_can_put = false;
        EXPECT_EQ(engine_of(key, local), Engine::rma);
    }
}

TEST(PlanRdma, TheAdapterTakesTheAtomicsThatSuitIt)
{
    const PlanKey key{Operation::atomic};
    EXPECT_EQ(outline(key, rc), "atomic/offload");
    EXPECT_EQ(engine_of(key, rc), Engine::rma);
    EXPECT_EQ(outline(unregistered(key), rc), "atomic/am");
    EXPECT_TRUE(why_not_rma(Protocol::atomic_adapter, unregistered(key), rc)
                    .ends_with("lacks IBV_ATOMIC_GLOB"));
    EXPECT_EQ(outline(between(Operation::atomic, host, cuda), rc), "none");
}

TEST(PlanRdma, WithoutACacheOfRegistrationsTheLinkIsUsedForLonger)
{
    const auto last_by_link = [](const LaneInfo& lanes) {
        const Table table = plan(receive, lanes, Costs::typical_of(lanes), {});
        EXPECT_EQ(table.ranges.back().protocol, Protocol::rndv_get);
        return table.ranges.front().protocol == Protocol::rndv_link ? table.ranges.front().last : 0;
    };
    LaneInfo uncached = rc;
    uncached.caches_registrations = false;
    EXPECT_GT(last_by_link(uncached), last_by_link(rc));
}

} // namespace
} // namespace weft::ucp::samples
