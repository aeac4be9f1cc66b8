#include "agent/area.h"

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

AreaTable::Place AreaTable::place_of(const RegionInfo& info)
{
    return {info.kind, info.device, info.address, ~info.length, info.id};
}

void AreaTable::add(const std::shared_ptr<Area>& area)
{
    by_place_.emplace(place_of(area->info), area);
    by_id_.emplace(area->info.id, area);
}

void AreaTable::erase(const Area& area)
{
    by_place_.erase(place_of(area.info));
    by_id_.erase(area.info.id);
}

const std::shared_ptr<Area>* AreaTable::find(Kind kind, const Descriptor& descriptor) const
{
    auto after = by_place_.upper_bound(
        {kind, descriptor.device, descriptor.address, UINT64_MAX, UINT64_MAX});
    while (after != by_place_.begin()) {
        const std::shared_ptr<Area>& area = (--after)->second;
        if (area->info.kind != kind || area->info.device != descriptor.device) {
            break;
        }
        if (area->covers(descriptor)) {
            return &area;
        }
    }
    return nullptr;
}

std::shared_ptr<Area> AreaTable::find(std::uint64_t id) const
{
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second : nullptr;
}

Error Peer::departure() const
{
    return {Errc::disconnected, "agent '" + name +
                                    "' has restarted or been removed; add its new metadata, and "
                                    "prepare its lists again"};
}

} // namespace weft::agent::detail
