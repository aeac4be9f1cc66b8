#include "ucp/select/explain.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"

#include <utility>

namespace weft::ucp {
namespace {

/// The key by which the receiver of a message plans, whichever side asks.
PlanKey receivers_key(PlanKey key)
{
    if (std::exchange(key.operation, Operation::receive) == Operation::send) {
        std::swap(key.local_memory, key.remote_memory);
    }
    return key;
}

/// Adds the ranges of `part`, as far as they lie from `first` to `last`.
void add_overlap(Table& whole, const Table& part, std::size_t first, std::size_t last)
{
    for (const Table::Range* range = &part.range_of(first);; ++range) {
        whole.ranges.push_back(*range);
        if (range->last >= last) {
            whole.ranges.back().last = last;
            return;
        }
    }
}

std::string title_of(const char* operation, const PlanKey& key, const LaneInfo& lane)
{
    return format("%s over %s: %s %s memory, peer's %s%s memory", operation,
                  std::string(lane.transport).c_str(), key.contiguous ? "contiguous" : "scattered",
                  weft::name_of(key.local_memory), key.remote_is_shared ? "shared " : "",
                  weft::name_of(key.remote_memory));
}

const char* meaning_of(const Table::Range& range, const PlanKey& key)
{
    if (range.engine == Engine::gpu_ipc) {
        return "one copy from device to device";
    }
    if (range.engine == Engine::fabric) {
        return "one copy over NVLink, while the peer's worker progresses";
    }
    if (range.protocol == Protocol::put_peer || range.protocol == Protocol::get_peer) {
        return "one copy from device to device, once the target's worker progresses";
    }
    if (range.engine == Engine::delegated) {
        return key.peer_copy == PeerCopy::on_one_gpu
                   ? "two copies, through fragments on the device; between two GPUs, from 128 KiB"
                   : "two copies, through fragments on the device";
    }
    if (is_staged(range.protocol)) {
        return "STAGED through pinned host memory";
    }
    const bool is_host_only =
        key.local_memory == UCS_MEMORY_TYPE_HOST && key.remote_memory == UCS_MEMORY_TYPE_HOST;
    switch (range.protocol) {
    case Protocol::eager:
        return is_host_only ? "sent at once, in one message" : "sent at once, by way of the host";
    case Protocol::eager_multi:
        return is_host_only ? "sent at once, in fragments" : "in fragments, by way of the host";
    case Protocol::rndv_mapped:
        return "the receiver copies from its mapping of the sender's memory";
    case Protocol::rndv_get:
        return "the receiver reads the sender's buffer";
    case Protocol::rndv_put:
        return "the sender writes the receiver's buffer";
    case Protocol::rndv_link:
        return "sent as messages, once the receiver asks";
    case Protocol::put_mapped:
    case Protocol::get_mapped:
    case Protocol::atomic_mapped:
        return "loads and stores on mapped memory";
    case Protocol::put_zcopy:
    case Protocol::get_zcopy:
    case Protocol::atomic_adapter:
        return "needs nothing of the target's worker";
    case Protocol::none:
        return "IMPOSSIBLE";
    default:
        return "waits for the target's worker to progress";
    }
}

std::string span_of(const Table& table, const Table::Range& range)
{
    const std::size_t first = &range == table.ranges.data() ? 0 : (&range - 1)->last + 1;
    const std::string last = range.last == SIZE_MAX ? "inf" : std::to_string(range.last);
    return format("  %10zu..%-10s ", first, last.c_str());
}

std::string_view way_of(Engine engine)
{
    return engine == Engine::gpu_ipc ? " by IPC" : engine == Engine::fabric ? " over NVLink" : "";
}

/// Protocols with the same reason share its lines.
void add_grouped_rejections(Lines& lines, std::vector<Table::Rejection> left)
{
    while (!left.empty()) {
        const Table::Rejection first = left.front();
        const std::string way(way_of(first.engine));
        Lines names;
        std::erase_if(left, [&](const Table::Rejection& one) {
            const bool is_alike = one.cause == first.cause && way_of(one.engine) == way;
            if (is_alike) {
                names.emplace_back(name_of(one.protocol));
            }
            return is_alike;
        });
        add_rejection(lines, join(names, " or ") + way, first);
    }
}

} // namespace

Table plan_whole(const PlanKey& key, const LaneInfo& lane, const Costs& costs,
                 const Overrides& overrides)
{
    if (key.operation != Operation::send && key.operation != Operation::receive) {
        return plan(key, lane, costs, overrides);
    }
    const PlanKey receiving = receivers_key(key);
    const ucs_memory_type_t source = receiving.remote_memory;
    const Table sent = plan({Operation::send, key.contiguous, false, false, source, source}, lane,
                            costs, overrides);
    const Table received = plan(receiving, lane, costs, overrides);
    Table whole{{},
                sent.ranges.back().protocol == Protocol::rendezvous ? received.rejections
                                                                    : sent.rejections};
    std::size_t first = 0;
    for (const Table::Range& range : sent.ranges) {
        add_overlap(whole, range.protocol == Protocol::rendezvous ? received : sent, first,
                    range.last);
        first = range.last + 1;
    }
    return whole;
}

void add_rejection(Lines& lines, std::string_view path, const RejectReason& reason)
{
    lines.push_back("  not " + std::string(path) + ": " + std::string(reason.cause));
    lines.push_back("    remedy: " + std::string(reason.remedy));
}

Lines explain(const PlanKey& key, const LaneInfo& lane, const Table& table)
{
    constexpr std::array operations{"send (tag, am, stream)", "rendezvous receive", "put", "get",
                                    "atomic"};
    Lines lines{title_of(operations[static_cast<std::size_t>(key.operation)], key, lane)};
    for (const Table::Range& range : table.ranges) {
        lines.push_back(span_of(table, range) + name_of(range.protocol) +
                        (is_staged(range.protocol) ? " (frag host)" : ""));
    }
    for (const Table::Rejection& rejection : table.rejections) {
        add_rejection(lines, name_of(rejection.protocol), rejection);
    }
    return lines;
}

Lines explain_whole(const PlanKey& key, const LaneInfo& lane, const Table& table)
{
    constexpr std::array operations{"send", "receive", "put", "get", "atomic"};
    PlanKey named = key;
    named.remote_is_shared = false; // The question has said as much.
    Lines lines{title_of(operations[static_cast<std::size_t>(key.operation)], named, lane)};
    for (const Table::Range& range : table.ranges) {
        lines.push_back(span_of(table, range) +
                        format("%-15s %s", name_of(range.protocol), meaning_of(range, key)));
    }
    add_grouped_rejections(lines, table.rejections);
    return lines;
}

Lines explain_tuning(std::span<const SendTuner::Finding> findings)
{
    constexpr std::array fits{"within", "just beyond", "far beyond"};
    Lines lines{
        "  tagged eager/multi becomes a rendezvous where the traffic would crowd the cache,",
        "  and either way gives place to the other if timing shows that to be faster"};
    for (const auto& [kind, is_eager, gain] : findings) {
        lines.push_back(
            format("seen so far: up to %zu KiB, %s bytes, %s the cache: %s, ",
                   kind.max_length / kib, kind.is_unchanged ? "unchanged" : "new",
                   fits[static_cast<std::size_t>(kind.fit)],
                   is_eager ? name_of(Protocol::eager_multi) : "rendezvous") +
            (gain == 0 ? "not yet timed" : format("at %.2f times the other's pace", gain)));
    }
    return lines;
}

} // namespace weft::ucp
