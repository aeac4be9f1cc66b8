#include "uct/gpu/back_ends.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "uct/base/settings.h"

namespace weft::uct::gpu {
namespace {

[[noreturn]] void throw_required(const Vendor& vendor, const char* refusal)
{
    throw Error(UCS_ERR_UNSUPPORTED,
                format("%s; set UCX_%s=try to do without", refusal, vendor.dmabuf.name()));
}

} // namespace

OwnedAllocation::OwnedAllocation(const Vendor& vendor, ucs_memory_type_t type, std::size_t length,
                                 const AllocOptions& options)
    : location_{&vendor, {}}
{
    check(vendor.load().allocate(type, length, options, location_.allocation));
}

BackEnds::BackEnds(const Environment& environment)
    : exporter(environment.service, environment.memory), imports(environment.service, releaser),
      config_(environment.config), fragment_types_(gpu::fragment_types(config_))
{
    configure(config_);
    const NameList wanted = config_.get(settings::transports);
    for (const Vendor& vendor : vendors()) {
        if (is_allowed(wanted, vendor.copy_name)) {
            copy_types_ |= vendor.types;
            const bool has_ipc = vendor.has_ipc() && is_allowed(wanted, vendor.ipc_name);
            ipc_types_ |= has_ipc ? 1U << vendor.device_type : 0;
            if (has_ipc && vendor.between_hosts != nullptr) {
                const Ternary setting = config_.get(*vendor.between_hosts);
                fabric_types_ |= setting != Ternary::no ? 1U << vendor.device_type : 0;
                expects_fabric_ = expects_fabric_ || setting == Ternary::yes;
            }
            dmabuf_types_ |= config_.get(vendor.dmabuf) != Ternary::no ? vendor.dmabuf_types : 0;
        }
    }
}

bool BackEnds::is_usable(const Vendor& vendor) const
{
    return (copy_types_ & vendor.types) != 0 &&
           ((notice_drivers() && vendor.loaded() != nullptr) || vendor.has_node());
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
    const AllocOptions options{config_.get(vendor.exportable),
                               vendor.ordinal != nullptr ? config_.get(*vendor.ordinal) : 0};
    return std::make_unique<OwnedAllocation>(vendor, type, length, options);
}

std::uint64_t BackEnds::fabric_for_peers(const Location& location) const
{
    if ((fabric_types_ & location.vendor->types) == 0) {
        return 0;
    }
    return location.allocation.has_fabric_handle ? Key::takes_fabric_puts | Key::has_fabric_handle
                                                 : std::uint64_t{Key::takes_fabric_puts};
}

std::uint64_t BackEnds::gpu_for_peers(const Location& location) const
{
    std::uint64_t gpu = 0;
    const bool has_ipc = (ipc_types_ & location.vendor->types) != 0;
    return has_ipc &&
                   location.vendor->load().identify_gpu(location.allocation.context, gpu).status ==
                       UCS_OK
               ? gpu
               : 0;
}

std::unique_ptr<OwnedAllocation> BackEnds::allocate_private(ucs_memory_type_t type,
                                                            std::size_t length) const
{
    require(type);
    return std::make_unique<OwnedAllocation>(
        vendor_of(type), type, length, AllocOptions{.exportable = Ternary::no, .is_private = true});
}

DmaBuf BackEnds::export_dmabuf(const Location& location, Bytes range) const
{
    const auto refused = [](std::string_view cause, std::string_view remedy) {
        return DmaBuf{.refusal = Error(UCS_ERR_UNSUPPORTED, cause, remedy)};
    };
    const Vendor& vendor = *location.vendor;
    const Ternary setting = config_.get(vendor.dmabuf);
    if ((vendor.dmabuf_types >> location.allocation.type & 1) == 0) {
        return refused(
            format("%s memory cannot be exported as a DMA-BUF", name_of(location.allocation.type)),
            format("use %s memory", name_of(vendor.device_type)));
    }
    if (setting == Ternary::no) {
        return refused(format("UCX_%s is no", vendor.dmabuf.name()), "set it to try");
    }
    int descriptor = -1;
    std::uint64_t offset = 0;
    const Result result =
        vendor.load().export_dmabuf(location.allocation, address_of(range.data()), range.size(),
                                    setting == Ternary::yes, descriptor, offset);
    return result.status == UCS_OK ? DmaBuf{Fd(descriptor), offset}
                                   : refused(result.cause(), result.remedy());
}

void BackEnds::check_dmabuf_support() const
{
    for (const Vendor& vendor : vendors()) {
        try {
            check_dmabuf_support(vendor);
        } catch (const Error& error) {
            if (error.status() != UCS_ERR_NO_DEVICE) { // One setting may serve a mixed cluster.
                throw;
            }
        }
    }
}

void BackEnds::check_dmabuf_support(const Vendor& vendor) const
{
    if (!vendor.knows_dmabuf_support || !requires_dmabuf(vendor, vendor.device_type)) {
        return;
    }
    const Result result = vendor.load().check_dmabuf_support();
    if (result.status == UCS_ERR_UNSUPPORTED) {
        throw_required(vendor, result.reason);
    }
    check(result);
}

void BackEnds::check_dmabuf(const Location& location, Bytes range) const
{
    if (requires_dmabuf(*location.vendor, location.allocation.type)) {
        if (const DmaBuf exported = export_dmabuf(location, range); !exported.fd) {
            throw_required(*location.vendor, exported.refusal->what());
        }
    }
}

bool BackEnds::requires_dmabuf(const Vendor& vendor, ucs_memory_type_t type) const
{
    return (dmabuf_types_ >> type & 1) != 0 && config_.get(vendor.dmabuf) == Ternary::yes;
}

void BackEnds::prepare_current_contexts() const
{
    notice_drivers();
    for (const Vendor& vendor : vendors()) {
        if (Device* device = vendor.loaded();
            device != nullptr && (copy_types_ & vendor.types) != 0) {
            device->prepare(nullptr);
        }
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
