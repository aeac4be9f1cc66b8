#include "agent/region_record.h"

#include <array>
#include <cinttypes>

namespace weft::agent::detail {

const char* name_of(Kind kind)
{
    constexpr std::array names{"dram", "vram", "file", "blk", "obj"};
    const auto index = static_cast<std::size_t>(kind);
    return index < names.size() ? names[index] : "unknown";
}

std::string describe(const RegionInfo& region)
{
    const std::string which =
        region.label.empty() ? format("at 0x%" PRIx64, region.address) : "'" + region.label + "'";
    return format("the %s region %s of agent '%s'", name_of(region.kind), which.c_str(),
                  region.owner.c_str());
}

std::string describe(Kind kind, const Descriptor& descriptor)
{
    return format("%" PRIu64 " bytes of %s at 0x%" PRIx64 " on device %" PRIu64, descriptor.length,
                  name_of(kind), descriptor.address, descriptor.device);
}

void RegionTable::add(const std::shared_ptr<RegionRecord>& record)
{
    const RegionInfo& info = record->info;
    if (by_id_.emplace(info.id, record).second) {
        by_device_[{info.kind, info.device}].insert({info.address, info.length, info.id});
    }
}

void RegionTable::erase(const RegionRecord& record)
{
    const RegionInfo& info = record.info;
    const auto tree = by_device_.find({info.kind, info.device});
    tree->second.erase({info.address, info.length, info.id});
    if (tree->second.empty()) {
        by_device_.erase(tree);
    }
    by_id_.erase(info.id);
}

const std::shared_ptr<RegionRecord>* RegionTable::find(Kind kind,
                                                       const Descriptor& descriptor) const
{
    const auto tree = by_device_.find({kind, descriptor.device});
    const IntervalTree::Interval* found =
        tree != by_device_.end() ? tree->second.innermost(descriptor.address, descriptor.length)
                                 : nullptr;
    return found != nullptr ? &by_id_.at(found->id) : nullptr;
}

std::shared_ptr<RegionRecord> RegionTable::find(std::uint64_t id) const
{
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second : nullptr;
}

Error Peer::gone_error() const
{
    return {Errc::disconnected,
            "agent '" + name +
                "' has gone, restarted or been removed; add its new metadata, and "
                "prepare its lists again"};
}

} // namespace weft::agent::detail
