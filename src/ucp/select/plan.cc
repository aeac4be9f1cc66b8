#include "ucp/select/plan.h"

#include "ucp/select/reject_reasons.h"
#include "ucp/select/send_tuner.h"
#include "ucs/base/bytes.h"

#include <algorithm>
#include <cmath>

namespace weft::ucp {
namespace {

constexpr std::size_t endless = SIZE_MAX;
constexpr std::size_t min_segment = 256;
constexpr std::size_t max_segment = 56 * kib;

/// An unexpected message is kept whole, so a longer one is never eager unless that is forced.
constexpr std::size_t max_buffered = 256 * kib;
static_assert(max_buffered <= SendTuner::max_length);

/// The share of eager messages that are taken to arrive before their receive, and be copied again.
constexpr double unexpected_share = 0.5;

/// A zero-copy protocol is the mover's, unless its candidate is made by_ipc().
Engine usual_engine(Protocol protocol)
{
    switch (protocol) {
    case Protocol::rndv_mapped:
    case Protocol::put_mapped:
    case Protocol::get_mapped:
    case Protocol::atomic_mapped:
        return Engine::mapped;
    case Protocol::rndv_get:
    case Protocol::rndv_put:
    case Protocol::put_zcopy:
    case Protocol::get_zcopy:
    case Protocol::atomic_adapter:
        return Engine::rma;
    default:
        return Engine::streamed;
    }
}

struct Candidate {
    Protocol protocol;
    Cost cost;
    RejectReason rejection = {};
    std::size_t first = 0;
    std::size_t last = endless;
    Engine engine = usual_engine(protocol);

    bool takes(std::size_t size) const { return !rejection && first <= size && size <= last; }
};

using Candidates = std::vector<Candidate>;

Cost latency_of(const Costs& costs, double trips)
{
    return {costs.link.fixed * trips, 0};
}

bool is_host_only(const PlanKey& key)
{
    return key.local_memory == UCS_MEMORY_TYPE_HOST && key.remote_memory == UCS_MEMORY_TYPE_HOST;
}

RejectReason why_not_mapped(const PlanKey& key, const LaneInfo& lane)
{
    if (!lane.maps_shared) {
        return reject::cannot_map;
    }
    return lane.maps_all || key.remote_is_shared ? RejectReason{} : reject::not_allocated;
}

RejectReason why_not_zcopy(const PlanKey& key, const LaneInfo& lane, bool is_permitted)
{
    if (!is_host_only(key) && !lane.adapter_takes(key.local_memory)) {
        return reject::no_dmabuf;
    }
    if (!key.contiguous && (is_permitted || lane.has_adapter())) {
        return reject::scattered;
    }
    if (lane.has_adapter() && !(key.is_registered && is_permitted)) {
        return reject::not_registered;
    }
    if (is_permitted) {
        return {};
    }
    return lane.copy_limit ? lane.copy_limit.or_remedy(reject::use_shm_or_rc)
                           : reject::peer_cannot_write;
}

Candidate by_ipc(Protocol protocol, Cost cost, RejectReason rejection)
{
    return {protocol, cost, rejection, 0, endless, Engine::gpu_ipc};
}

/// `shared` is the type of the buffer that the side which copies must import.
RejectReason why_not_ipc(const PlanKey& key, const LaneInfo& lane, ucs_memory_type_t shared,
                         bool is_shared)
{
    if (device_type_of(key.local_memory) != device_type_of(key.remote_memory)) {
        return reject::different_types;
    }
    if (!lane.ipc_reaches(key.local_memory)) {
        return lane.local ? reject::no_ipc : reject::another_host;
    }
    if (!is_shared || shared != device_type_of(shared)) {
        return reject::unshareable;
    }
    return key.contiguous ? RejectReason{} : reject::scattered;
}

/// Adds the copy that the peer does, where only the kinds of the buffers keep this side from it.
void add_peer_copy(Candidates& candidates, const PlanKey& key, const LaneInfo& lane,
                   const Costs& costs)
{
    const ucs_memory_type_t type = device_type_of(key.local_memory);
    const bool is_direct = key.peer_copy == PeerCopy::direct;
    const bool is_message = key.operation == Operation::receive;
    if (key.peer_copy == PeerCopy::none || (is_direct && is_message) ||
        why_not_ipc({key.operation, true, true, true, key.local_memory, key.remote_memory}, lane,
                    type, true)) {
        return;
    }
    const bool is_put = key.operation == Operation::put;
    Candidate one{is_message  ? Protocol::rndv_frag
                  : is_direct ? (is_put ? Protocol::put_peer : Protocol::get_peer)
                              : (is_put ? Protocol::put_frag : Protocol::get_frag),
                  costs.device + (is_direct ? Cost{} : costs.device) +
                      latency_of(costs, is_message ? 3 : 1)};
    one.engine = Engine::delegated;
    one.first = key.peer_copy != PeerCopy::on_one_gpu ? min_peer_copy
                : is_message                          ? min_message_on_one_gpu
                                                      : min_access_on_one_gpu;
    if (!key.contiguous) {
        one.rejection = reject::scattered;
    } else if (!is_direct && (lane.fragment_types >> type & 1) == 0) {
        one.rejection = reject::no_device_fragments;
    }
    candidates.push_back(one);
}

/// Adds the read over NVLink. It takes no more trips on the link than staging does.
void add_fabric_copy(Candidates& candidates, const PlanKey& key, const LaneInfo& lane,
                     const Costs& costs)
{
    if (!lane.fabric_reaches(key.local_memory) ||
        device_type_of(key.local_memory) != device_type_of(key.remote_memory)) {
        return;
    }
    const bool is_message = key.operation == Operation::receive;
    Candidate one{is_message                        ? Protocol::rndv_get
                  : key.operation == Operation::put ? Protocol::put_peer
                                                    : Protocol::get_zcopy,
                  costs.device + latency_of(costs, is_message ? 3 : 2)};
    one.engine = Engine::fabric;
    if (!key.contiguous) {
        one.rejection = reject::scattered;
    } else if (!key.by_fabric) {
        one.rejection = reject::no_fabric;
    }
    candidates.push_back(one);
}

/// A scheme that cannot run falls back to the last candidate, which always can.
void force(Candidates& candidates, Protocol scheme)
{
    const bool can_run = std::ranges::any_of(
        candidates, [&](const Candidate& one) { return one.protocol == scheme && !one.rejection; });
    const Protocol chosen = can_run ? scheme : candidates.back().protocol;
    for (Candidate& candidate : candidates) {
        if (!candidate.rejection && candidate.protocol != chosen) {
            candidate.rejection = reject::forced_scheme;
        }
    }
}

Candidates for_device_receive(const PlanKey& key, const LaneInfo& lane, const Costs& costs)
{
    Candidates candidates{by_ipc(Protocol::rndv_get, costs.device + latency_of(costs, 2),
                                 why_not_ipc(key, lane, key.remote_memory, key.remote_is_shared)),
                          by_ipc(Protocol::rndv_put, costs.device + latency_of(costs, 3),
                                 why_not_ipc(key, lane, key.local_memory, key.peer_can_put))};
    if (lane.has_adapter()) {
        // Device registrations are always cached. A copy on the device is taken where it can be.
        const Cost direct{costs.device.fixed, std::min(costs.zcopy.per_byte, costs.link.per_byte)};
        candidates.push_back({Protocol::rndv_get, direct + latency_of(costs, 4),
                              why_not_zcopy(key, lane, lane.can_get)});
        candidates.push_back({Protocol::rndv_put, direct + latency_of(costs, 5),
                              why_not_zcopy(key, lane, key.peer_can_put)});
    }
    add_peer_copy(candidates, key, lane, costs);
    add_fabric_copy(candidates, key, lane, costs);
    candidates.push_back(
        {Protocol::rndv_staged, costs.staging + costs.link + latency_of(costs, 2)});
    return candidates;
}

/// Where the link is memory, its copies occupy both sides, and stop whenever the sender does.
/// So they count twice against a copy that the receiver can finish alone.
Candidates for_host_receive(const PlanKey& key, const LaneInfo& lane, const Costs& costs)
{
    LaneInfo by_key = lane;
    by_key.maps_all = false; // A sender's buffer has a key only if the library allocated it.
    const RejectReason unmapped = why_not_mapped(key, by_key);
    return {
        {Protocol::rndv_mapped, costs.copy + latency_of(costs, 2),
         !unmapped && !key.contiguous ? reject::scattered : unmapped},
        {Protocol::rndv_get, costs.zcopy + latency_of(costs, 2),
         why_not_zcopy(key, lane, lane.can_get)},
        {Protocol::rndv_put, costs.zcopy + latency_of(costs, 3),
         why_not_zcopy(key, lane, key.peer_can_put)},
        {Protocol::rndv_link,
         costs.link + (lane.in_memory ? costs.link : latency_of(costs, 1)) + latency_of(costs, 1)}};
}

Candidates for_receive(const PlanKey& key, const LaneInfo& lane, const Costs& costs,
                       const Overrides& overrides)
{
    Candidates candidates = is_host_only(key) ? for_host_receive(key, lane, costs)
                                              : for_device_receive(key, lane, costs);
    if (overrides.rendezvous_scheme) {
        force(candidates, *overrides.rendezvous_scheme);
    } else if (is_host_only(key) && lane.in_memory && !why_not_zcopy(key, lane, lane.can_get)) {
        // A sender that wanted its message to pass through the link would have sent it eagerly.
        candidates.back().last = costs.segment;
    }
    return candidates;
}

/// The target's part is a last resort at any cost, since it waits for the target to progress.
Candidates for_access(const PlanKey& key, const LaneInfo& lane, const Costs& costs)
{
    const RejectReason unmapped = why_not_mapped(key, lane);
    const Cost by_target = costs.link + latency_of(costs, 1);
    Candidates candidates;
    const bool is_put = key.operation == Operation::put;
    if (!is_host_only(key) && key.operation == Operation::atomic) {
        return {{Protocol::atomic_link, by_target, reject::device_atomic}};
    }
    if (!is_host_only(key)) {
        const Protocol zcopy = is_put ? Protocol::put_zcopy : Protocol::get_zcopy;
        candidates = {by_ipc(zcopy, costs.device,
                             why_not_ipc(key, lane, key.remote_memory, key.remote_is_shared))};
        if (lane.has_adapter()) {
            candidates.push_back({zcopy, costs.zcopy, why_not_zcopy(key, lane, true)});
        }
        add_peer_copy(candidates, key, lane, costs);
        add_fabric_copy(candidates, key, lane, costs);
        candidates.push_back(
            {is_put ? Protocol::put_staged : Protocol::get_staged, by_target + costs.staging});
    } else if (key.operation == Operation::atomic) {
        candidates = {{Protocol::atomic_mapped, costs.copy, unmapped}};
        if (lane.has_adapter()) {
            candidates.push_back({Protocol::atomic_adapter, costs.zcopy,
                                  key.is_registered ? RejectReason{} : reject::unsuited_atomic});
        }
        candidates.push_back({Protocol::atomic_link, by_target});
    } else if (is_put) {
        candidates = {{Protocol::put_mapped, costs.copy, unmapped},
                      {Protocol::put_zcopy, costs.zcopy, why_not_zcopy(key, lane, lane.can_put)},
                      {Protocol::put_link, by_target}};
    } else {
        candidates = {{Protocol::get_mapped, costs.copy, unmapped},
                      {Protocol::get_zcopy, costs.zcopy, why_not_zcopy(key, lane, lane.can_get)},
                      {Protocol::get_link, by_target}};
    }
    const auto best = std::ranges::find_if(candidates, [](auto& one) { return one.takes(0); });
    candidates.erase(best + 1, candidates.end());
    return candidates;
}

/// The sender expects its receiver's buffer to be like its own.
Candidates for_send(const PlanKey& key, const LaneInfo& lane, const Costs& costs,
                    const Overrides& overrides)
{
    const std::size_t segment = segment_size(costs, overrides);
    const auto forced = overrides.rendezvous_threshold;
    const std::size_t last_eager = !forced ? (is_host_only(key) ? max_buffered : segment)
                                   : *forced == endless ? endless
                                                        : std::max<std::size_t>(*forced, 1) - 1;
    const Cost eager = costs.link + Cost{0, costs.copy.per_byte * unexpected_share};
    Candidates candidates{{Protocol::eager, eager, {}, 0, std::min(segment, last_eager)},
                          {Protocol::eager_multi, eager, {}, segment + 1, last_eager}};
    if (last_eager == endless) {
        candidates.push_back({Protocol::rendezvous, {}, reject::endless_threshold});
        return candidates;
    }
    PlanKey receive = key;
    receive.operation = Operation::receive;
    receive.remote_is_shared = !is_host_only(key);
    std::size_t first = 0;
    for (const Table::Range& range : plan(receive, lane, costs, overrides).ranges) {
        candidates.push_back({Protocol::rendezvous,
                              range.cost,
                              {},
                              std::max(first, (forced ? last_eager : segment) + 1),
                              range.last});
        first = range.last + 1;
    }
    return candidates;
}

/// The last size up to which `best`, the cheapest at `size`, is sure to stay so.
std::size_t last_cheapest_size(const Candidate* best, std::size_t size,
                               const Candidates& candidates)
{
    std::size_t last = best != nullptr ? best->last : endless;
    for (const Candidate& rival : candidates) {
        if (!rival.rejection && rival.first > size) {
            last = std::min(last, rival.first - 1);
        } else if (best != nullptr && rival.takes(size) &&
                   rival.cost.per_byte < best->cost.per_byte) {
            const double crossing =
                (rival.cost.fixed - best->cost.fixed) / (best->cost.per_byte - rival.cost.per_byte);
            const double bounded = std::clamp(crossing, 0.0, std::ldexp(1.0, 62));
            last = std::min(last, std::max(size, static_cast<std::size_t>(bounded)));
        }
    }
    return last;
}

const Candidate* cheapest_at(std::size_t size, const Candidates& candidates)
{
    const Candidate* best = nullptr;
    for (const Candidate& one : candidates) {
        if (one.takes(size) && (best == nullptr || one.cost.of(size) < best->cost.of(size))) {
            best = &one;
        }
    }
    return best;
}

Table lower_envelope(const Candidates& candidates)
{
    Table table;
    for (std::size_t size = 0; table.ranges.empty() || table.ranges.back().last != endless;
         size = table.ranges.back().last + 1) {
        const Candidate* best = cheapest_at(size, candidates);
        const Protocol protocol = best != nullptr ? best->protocol : Protocol::none;
        const Engine engine = best != nullptr ? best->engine : Engine::streamed;
        if (!table.ranges.empty() && table.ranges.back().protocol == protocol &&
            table.ranges.back().engine == engine) {
            table.ranges.pop_back();
        }
        table.ranges.push_back({last_cheapest_size(best, size, candidates), protocol,
                                best != nullptr ? best->cost : Cost{}, engine});
    }
    for (const Candidate& candidate : candidates) {
        if (candidate.rejection) {
            table.rejections.push_back({candidate.rejection, candidate.protocol, candidate.engine});
        }
    }
    return table;
}

} // namespace

Costs Costs::typical_of(const LaneInfo& lane)
{
    constexpr Cost copy{10, 1 / 30.0};
    constexpr Cost device{8000, 1 / 1000.0};
    constexpr Cost staging{16000, 1 / 40.0};
    if (lane.maps_all) {
        return {{30, 1 / 15.0}, copy, copy, device, staging, 8 * kib};
    }
    if (lane.has_adapter()) { // Not measured: a link of 200 Gb/s, and 0.15 µs to pin a page.
        const Cost zcopy = lane.caches_registrations ? Cost{1500, 1 / 22.0} : Cost{30000, 1 / 12.0};
        return {{1500, 1 / 8.0}, zcopy, copy, device, staging, 8 * kib};
    }
    if (lane.in_memory) {
        return {{100, 1 / 15.0}, {1000, 1 / 11.0}, copy, device, staging, 8 * kib};
    }
    return {{lane.local ? 4000.0 : 15000.0, 1 / 4.0}, {}, copy, device, staging, 8 * kib};
}

std::size_t segment_size(const Costs& costs, const Overrides& overrides)
{
    return std::clamp(overrides.segment.value_or(costs.segment), min_segment, max_segment);
}

Table plan(const PlanKey& key, const LaneInfo& lane, const Costs& costs, const Overrides& overrides)
{
    switch (key.operation) {
    case Operation::send:
        return lower_envelope(for_send(key, lane, costs, overrides));
    case Operation::receive:
        return lower_envelope(for_receive(key, lane, costs, overrides));
    default:
        return lower_envelope(for_access(key, lane, costs));
    }
}

} // namespace weft::ucp
