#include "uct/gpu/back_ends.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "uct/base/settings.h"

#include <unistd.h>

namespace weft::uct::gpu {

OwnedAllocation::OwnedAllocation(const Vendor& vendor, ucs_memory_type_t type, std::size_t length,
                                 Ternary fabric)
    : location_{&vendor, {}}
{
    const DeviceOption option = fabric == Ternary::no    ? DeviceOption::no
                                : fabric == Ternary::yes ? DeviceOption::yes
                                                         : DeviceOption::attempt;
    check(vendor.load().allocate(type, length, option, location_.allocation));
}

BackEnds::BackEnds(const Environment& environment)
    : exporter(environment.service, environment.memory), imports(environment.service),
      config_(environment.config), fragment_size_(gpu::fragment_size(config_))
{
    configure(config_);
    const NameList wanted = config_.get(settings::transports);
    for (const Vendor& vendor : vendors()) {
        if (is_allowed(wanted, vendor.copy_name)) {
            copy_types_ |= vendor.types;
            ipc_types_ |= is_allowed(wanted, vendor.ipc_name) ? 1U << vendor.device_type : 0;
            dmabuf_types_ |=
                config_.get(vendor.dmabuf) != Ternary::no ? 1U << vendor.device_type : 0;
        }
    }
}

bool BackEnds::is_usable(const Vendor& vendor) const
{
    return (copy_types_ & vendor.types) != 0 &&
           ((notice_drivers() && vendor.loaded() != nullptr) || access(vendor.node, F_OK) == 0);
}

std::vector<Resource> BackEnds::resources() const
{
    std::vector<Resource> resources;
    for (const Vendor& vendor : vendors()) {
        if (is_usable(vendor)) {
            resources.push_back(
                {vendor.copy_name, vendor.name, "staging through pinned host memory"});
        }
        if (is_usable(vendor) && (ipc_types_ & vendor.types) != 0) {
            resources.push_back(
                {vendor.ipc_name, vendor.name, "copies between this host's processes"});
        }
    }
    return resources;
}

std::uint64_t BackEnds::memory_types() const
{
    std::uint64_t types = 1U << UCS_MEMORY_TYPE_HOST;
    for (const Vendor& vendor : vendors()) {
        types |= is_usable(vendor) ? vendor.types : 0;
    }
    return types;
}

void BackEnds::refuse(ucs_memory_type_t type)
{
    throw Error(UCS_ERR_UNSUPPORTED, format("cannot use %s memory: UCX_TLS leaves out %s; add it",
                                            name_of(type), vendor_of(type).copy_name));
}

std::unique_ptr<OwnedAllocation> BackEnds::allocate(ucs_memory_type_t type,
                                                    std::size_t length) const
{
    require(type);
    const Vendor& vendor = vendor_of(type);
    return std::make_unique<OwnedAllocation>(vendor, type, length, config_.get(vendor.fabric));
}

DmaBuf BackEnds::export_dmabuf(const Location& location, Bytes range) const
{
    const Vendor& vendor = *location.vendor;
    if (config_.get(vendor.dmabuf) == Ternary::no) {
        return {{}, 0, format("UCX_%s is no; set it to try", vendor.dmabuf.name())};
    }
    int descriptor = -1;
    std::uint64_t offset = 0;
    const Result result = vendor.load().export_dmabuf(location.allocation, address_of(range.data()),
                                                      range.size(), descriptor, offset);
    return result.status == UCS_OK ? DmaBuf{Fd(descriptor), offset, {}}
                                   : DmaBuf{{}, 0, result.reason};
}

void BackEnds::check_dmabuf(const Location& location, Bytes range) const
{
    const TernarySetting& setting = location.vendor->dmabuf;
    if (config_.get(setting) != Ternary::yes ||
        (dmabuf_types_ >> location.allocation.type & 1) == 0) {
        return;
    }
    if (const DmaBuf exported = export_dmabuf(location, range); !exported.fd) {
        throw Error(UCS_ERR_UNSUPPORTED, format("%s; set UCX_%s=try to do without",
                                                exported.refusal.c_str(), setting.name()));
    }
}

const char* BackEnds::why_unshareable(const Allocation& allocation) const
{
    if (allocation.unshareable != nullptr) {
        return allocation.unshareable;
    }
    return (ipc_types_ >> allocation.type & 1) != 0 ? nullptr
                                                    : "UCX_TLS leaves out its IPC transport";
}

} // namespace weft::uct::gpu
