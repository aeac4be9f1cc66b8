#include "ucp/select/plan.h"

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

/// The share of eager messages that are taken to arrive before their receive, and be copied again.
constexpr double unexpected_share = 0.5;

struct Candidate {
    Protocol protocol;
    Cost cost;
    std::string_view rejection = {};
    std::size_t first = 0;
    std::size_t last = endless;

    bool takes(std::size_t size) const
    {
        return rejection.empty() && first <= size && size <= last;
    }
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

std::string_view why_not_mapped(const PlanKey& key, const Lanes& lanes)
{
    if (!lanes.maps_shared) {
        return "the transport cannot map the peer's memory";
    }
    return lanes.maps_all || key.remote_is_shared
               ? ""
               : "the peer's memory is not from ucp_mem_map with UCP_MEM_MAP_ALLOCATE";
}

std::string_view why_not_zcopy(const PlanKey& key, const Lanes& lanes, bool is_permitted)
{
    if (!is_permitted) {
        return lanes.copy_limit.empty() ? "the peer cannot write to this process"
                                        : lanes.copy_limit;
    }
    return key.contiguous ? "" : "the data is not contiguous";
}

/// A scheme that cannot run does not displace those that can.
void force(Candidates& candidates, Protocol scheme)
{
    const bool can_run =
        std::any_of(candidates.begin(), candidates.end(), [&](const Candidate& one) {
            return one.protocol == scheme && one.rejection.empty();
        });
    for (Candidate& candidate : candidates) {
        if (candidate.rejection.empty() &&
            candidate.protocol != (can_run ? scheme : Protocol::rndv_link)) {
            candidate.rejection = "UCX_RNDV_SCHEME names another";
        }
    }
}

Candidates for_receive(const PlanKey& key, const Lanes& lanes, const Costs& costs,
                       const Overrides& overrides)
{
    Lanes by_key = lanes;
    by_key.maps_all = false; // A sender's buffer has a key only if the library allocated it.
    Candidates candidates{
        {Protocol::rndv_mapped, costs.copy + latency_of(costs, 2), why_not_mapped(key, by_key)},
        {Protocol::rndv_get, costs.zcopy + latency_of(costs, 2),
         why_not_zcopy(key, lanes, lanes.can_get)},
        {Protocol::rndv_put, costs.zcopy + latency_of(costs, 3),
         why_not_zcopy(key, lanes, key.peer_can_put)},
        {Protocol::rndv_link, costs.link + latency_of(costs, 2)}};
    if (!key.contiguous && candidates.front().rejection.empty()) {
        candidates.front().rejection = "the data is not contiguous";
    }
    if (overrides.rendezvous_scheme) {
        force(candidates, *overrides.rendezvous_scheme);
    }
    return candidates;
}

/// The target's part is a last resort at any cost, since it waits for the target to progress.
Candidates for_access(const PlanKey& key, const Lanes& lanes, const Costs& costs)
{
    const std::string_view unmapped = why_not_mapped(key, lanes);
    const Cost by_target = costs.link + latency_of(costs, 1);
    Candidates candidates;
    if (key.operation == Operation::atomic) {
        candidates = {{Protocol::atomic_mapped, costs.copy, unmapped},
                      {Protocol::atomic_link, by_target}};
    } else if (key.operation == Operation::put) {
        candidates = {{Protocol::put_mapped, costs.copy, unmapped},
                      {Protocol::put_zcopy, costs.zcopy, why_not_zcopy(key, lanes, lanes.can_put)},
                      {Protocol::put_link, by_target}};
    } else {
        candidates = {{Protocol::get_mapped, costs.copy, unmapped},
                      {Protocol::get_zcopy, costs.zcopy, why_not_zcopy(key, lanes, lanes.can_get)},
                      {Protocol::get_link, by_target}};
    }
    const auto best = std::find_if(candidates.begin(), candidates.end(),
                                   [](const Candidate& one) { return one.rejection.empty(); });
    candidates.erase(best + 1, candidates.end());
    return candidates;
}

/// The sender expects its receiver's buffer to be like its own.
Candidates for_send(const PlanKey& key, const Lanes& lanes, const Costs& costs,
                    const Overrides& overrides)
{
    const std::size_t segment = segment_size(costs, overrides);
    const auto forced = overrides.rendezvous_threshold;
    const std::size_t last_eager = !forced              ? max_buffered
                                   : *forced == endless ? endless
                                                        : std::max<std::size_t>(*forced, 1) - 1;
    const Cost eager = costs.link + Cost{0, costs.copy.per_byte * unexpected_share};
    Candidates candidates{{Protocol::eager, eager, {}, 0, std::min(segment, last_eager)},
                          {Protocol::eager_multi, eager, {}, segment + 1, last_eager}};
    if (last_eager == endless) {
        candidates.push_back({Protocol::rendezvous, {}, "UCX_RNDV_THRESH is inf"});
        return candidates;
    }
    PlanKey receive = key;
    receive.operation = Operation::receive;
    std::size_t first = 0;
    for (const Table::Range& range : plan(receive, lanes, costs, overrides).ranges) {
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
std::size_t end_of_reign(const Candidate* best, std::size_t size, const Candidates& candidates)
{
    std::size_t last = best != nullptr ? best->last : endless;
    for (const Candidate& rival : candidates) {
        if (rival.rejection.empty() && rival.first > size) {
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
        if (!table.ranges.empty() && table.ranges.back().protocol == protocol) {
            table.ranges.pop_back();
        }
        table.ranges.push_back({end_of_reign(best, size, candidates), protocol,
                                best != nullptr ? best->cost : Cost{}});
    }
    for (const Candidate& candidate : candidates) {
        if (!candidate.rejection.empty()) {
            table.rejections.push_back({candidate.protocol, candidate.rejection});
        }
    }
    return table;
}

} // namespace

Costs Costs::typical_of(const Lanes& lanes)
{
    constexpr Cost copy{10, 1 / 30.0};
    if (lanes.maps_all) {
        return {{30, 1 / 15.0}, copy, copy, 8 * kib};
    }
    if (lanes.in_memory) {
        return {{100, 1 / 15.0}, {1000, 1 / 11.0}, copy, 8 * kib};
    }
    return {{lanes.local ? 4000.0 : 15000.0, 1 / 4.0}, {}, copy, 8 * kib};
}

std::size_t segment_size(const Costs& costs, const Overrides& overrides)
{
    return std::clamp(overrides.segment.value_or(costs.segment), min_segment, max_segment);
}

Table plan(const PlanKey& key, const Lanes& lanes, const Costs& costs, const Overrides& overrides)
{
    Candidates candidates =
        key.operation == Operation::send      ? for_send(key, lanes, costs, overrides)
        : key.operation == Operation::receive ? for_receive(key, lanes, costs, overrides)
                                              : for_access(key, lanes, costs);
    for (Candidate& candidate : candidates) {
        if (!is_host_only(key)) {
            candidate.rejection = "no back end of this build reaches that type of memory";
        }
    }
    return lower_envelope(candidates);
}

} // namespace weft::ucp
