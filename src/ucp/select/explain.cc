// A selection table in words.
#include "ucp/select/plan.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"

namespace weft::ucp {
namespace {

std::string title_of(const PlanKey& key, const Lanes& lanes)
{
    constexpr std::array operations{"send (tag, am, stream)", "rendezvous receive", "put", "get",
                                    "atomic"};
    return format("%s over %s: %s %s memory, peer's %s%s memory",
                  operations[static_cast<std::size_t>(key.operation)],
                  std::string(lanes.transport).c_str(), key.contiguous ? "contiguous" : "scattered",
                  weft::name_of(key.local_memory), key.remote_is_shared ? "shared " : "",
                  weft::name_of(key.remote_memory));
}

} // namespace

std::vector<std::string> explain(const PlanKey& key, const Lanes& lanes, const Table& table)
{
    std::vector<std::string> lines{title_of(key, lanes)};
    std::size_t first = 0;
    for (const Table::Range& range : table.ranges) {
        const std::string last = range.last == SIZE_MAX ? "inf" : std::to_string(range.last);
        lines.push_back(format("  %10zu..%-10s %s%s", first, last.c_str(), name_of(range.protocol),
                               is_staged(range.protocol) ? " (frag host)" : ""));
        first = range.last + 1;
    }
    for (const auto& [protocol, reason] : table.rejections) {
        lines.push_back(format("  not %s: %s", name_of(protocol), std::string(reason).c_str()));
    }
    return lines;
}

} // namespace weft::ucp
