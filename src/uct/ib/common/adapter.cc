#include "uct/ib/common/adapter.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"
#include "ucs/os/log.h"
#include "ucs/os/mapping.h"
#include "uct/cm/ip_devices.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <set>

namespace weft::uct::ib {
namespace {

constexpr std::size_t max_gids = 1024;
constexpr std::size_t addresses_of_each_adapter = std::tuple_size_v<PortTable> / max_adapters;

PortAddress::Kind kind_of(const ibv_gid_entry& entry, const ibv_port_attr& port)
{
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET) {
        return PortAddress::infiniband;
    }
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) {
        return PortAddress::roce_v1;
    }
    in6_addr ip{};
    std::memcpy(&ip, entry.gid.raw, sizeof ip);
    if (IN6_IS_ADDR_V4MAPPED(&ip)) {
        return PortAddress::roce_ipv4;
    }
    return IN6_IS_ADDR_LINKLOCAL(&ip) ? PortAddress::roce_link_local : PortAddress::roce_ipv6;
}

/// Each of the port's two codes is one bit, from SDR to NDR and from 1X to 2X. RoCE uses them too.
std::uint16_t speed_of(const ibv_port_attr& port)
{
    constexpr std::array rates{2, 4, 8, 10, 14, 25, 50, 100, 0};
    constexpr std::array widths{1, 4, 8, 12, 2, 0, 0, 0, 0};
    return static_cast<std::uint16_t>(rates[std::countr_zero(port.active_speed)] *
                                      widths[std::countr_zero(port.active_width)]);
}

PortAddress address_of_gid(const ibv_gid_entry& entry, const ibv_port_attr& port,
                           const ibv_device_attr& limits)
{
    const PortAddress::Kind kind = kind_of(entry, port);
    return {.gid = std::to_array(entry.gid.raw),
            .max_message = port.max_msg_sz,
            .lid = port.lid,
            .kind = kind,
            .adapter = 0,
            .port = static_cast<std::uint8_t>(entry.port_num),
            .gid_index = static_cast<std::uint8_t>(entry.gid_index),
            .mtu = static_cast<std::uint8_t>(port.active_mtu),
            .max_reads = static_cast<std::uint8_t>(std::min(limits.max_qp_rd_atom, 16)),
            .needs_grh =
                kind != PortAddress::infiniband || (port.flags & IBV_QPF_GRH_REQUIRED) != 0,
            .speed = speed_of(port)};
}

std::vector<ibv_gid_entry> gids_of(ibv_context* context)
{
    std::vector<ibv_gid_entry> entries(max_gids);
    const ssize_t count =
        verbs().query_gid_table(context, entries.data(), entries.size(), 0, sizeof(ibv_gid_entry));
    entries.resize(std::max<ssize_t>(count, 0));
    return entries;
}

/// A RoCE GID names its interface. The hardware address of an IPoIB one ends in its port's GUID.
std::set<std::string> interfaces_with(const ibv_gid_entry& entry)
{
    if (entry.ndev_ifindex != 0) {
        return {name_of_device(entry.ndev_ifindex)};
    }
    std::string guid;
    for (const std::uint8_t byte : std::span(entry.gid.raw).last<8>()) {
        guid += format(":%02x", byte);
    }
    std::set<std::string> names;
    for (const Interface& interface : list_interfaces()) {
        const std::string path = "/sys/class/net/" + interface.device() + "/address";
        if (read_text_file(path.c_str(), kib).text.ends_with(guid + '\n')) {
            names.insert(interface.device());
        }
    }
    return names;
}

/// A driver that supports DMA-BUF refuses the descriptor -1 with EBADF, and others fail earlier.
bool probe_dmabuf(ibv_pd* domain)
{
    const Owned<ibv_mr> region(verbs().reg_dmabuf_mr(domain, 0, page_size(), 0, -1, 0),
                               {verbs().dereg_mr});
    return !region && errno == EBADF;
}

/// libnuma answers 0 for a node that it does not know, and 10 for the nearest.
int distance_to([[maybe_unused]] const ibv_device& device)
{
    try {
#ifdef WEFT_HAVE_LIBNUMA
        const std::string path = std::string(device.ibdev_path) + "/device/numa_node";
        const std::string text = read_text_file(path.c_str(), kib).text;
        const int node = parse_integer<int>(trim(text)).value_or(-1);
        if (node >= 0 && loaded<Numa>().available() >= 0) {
            const int own = loaded<Numa>().node_of_cpu(sched_getcpu());
            return own == node ? 0 : std::max(loaded<Numa>().distance(own, node), 1);
        }
#else
        throw Error(UCS_ERR_UNSUPPORTED, "Weft was built without libnuma");
#endif
    } catch (const Error& error) {
        log::diag("RDMA devices are not ordered by distance: %s", error.what());
    }
    return INT_MAX;
}

} // namespace

Adapter::Adapter(ibv_device& device, Options options)
    : name_(verbs().get_device_name(&device)), options_(std::move(options)),
      context_(own(verbs().open_device(&device), verbs().close_device, "open a context", name_))
{
    if (errno = verbs().query_device(context(), &limits_); errno != 0) {
        throw verbs_error("query the limits", name_);
    }
    if (device.transport_type != IBV_TRANSPORT_IB) {
        throw Error(UCS_ERR_NO_DEVICE, "it is neither InfiniBand nor RoCE");
    }
    if (limits_.max_srq == 0) {
        throw Error(UCS_ERR_NO_DEVICE, "it has no shared receive queues");
    }
    std::vector<std::string> refusals;
    for (unsigned port = 1; port <= limits_.phys_port_cnt; ++port) {
        add_port(static_cast<std::uint8_t>(port), refusals);
    }
    if (addresses_.empty()) {
        throw Error(UCS_ERR_NO_DEVICE, join(refusals, ", "));
    }
    std::ranges::stable_sort(addresses_, {}, &PortAddress::kind);
    addresses_.resize(std::min(addresses_.size(), addresses_of_each_adapter));
    look_for_mlx5(device);
    domain_ = own(verbs().alloc_pd(context()), verbs().dealloc_pd, "make a domain", name_);
    takes_dmabuf_ = probe_dmabuf(domain());
}

void Adapter::add_port(std::uint8_t port, std::vector<std::string>& refusals)
{
    const std::string& name = port_names_[port] = format("%s:%u", name_.c_str(), port);
    ibv_port_attr state{};
    if (!is_device_wanted(options_.devices, name_, name)) {
        return refusals.push_back(format("UCX_NET_DEVICES leaves out port %u", port));
    }
    if (verbs().query_port(context(), port, reinterpret_cast<_compat_ibv_port_attr*>(&state)) !=
            0 ||
        state.state != IBV_PORT_ACTIVE) {
        return refusals.push_back(format("port %u is not active", port));
    }
    const std::size_t before = addresses_.size();
    for (const ibv_gid_entry& entry : gids_of(context())) {
        const unsigned usual =
            kind_of(entry, state) == PortAddress::infiniband ? 0 : entry.gid_index;
        if (entry.port_num == port && entry.gid_index == options_.gid_index.value_or(usual) &&
            entry.gid_index <= UINT8_MAX) {
            addresses_.push_back(address_of_gid(entry, state, limits_));
            if (!options_.devices.all) {
                const std::set<std::string> names = interfaces_with(entry);
                interfaces_.insert(interfaces_.end(), names.begin(), names.end());
            }
        }
    }
    if (addresses_.size() == before) {
        refusals.push_back(
            format("port %u has no GID%s", port, options_.gid_index ? " at UCX_IB_GID_INDEX" : ""));
    }
}

void Adapter::look_for_mlx5(ibv_device& device)
{
    try {
        mlx5dv_context offered{};
        if (!options_.allows_mlx5) {
            why_not_mlx5_ = "UCX_TLS leaves it out";
        } else if (!loaded<Mlx5>().is_supported(&device)) {
            why_not_mlx5_ = "mlx5dv does not support " + name_;
        } else if (loaded<Mlx5>().query_device(context(), &offered) != 0) {
            why_not_mlx5_ = "mlx5dv cannot query " + name_;
        }
        mlx5_flags_ = offered.flags;
    } catch (const Error& error) {
        why_not_mlx5_ = error.what();
    }
    if (!why_not_mlx5_.empty() && !options_.allows_verbs) {
        throw Error(UCS_ERR_NO_DEVICE, why_not_mlx5_ + ", and UCX_TLS leaves out rc_verbs");
    }
}

std::vector<Resource> Adapter::resources() const
{
    std::vector<Resource> resources;
    for (const auto& [port, name] : port_names_) {
        std::vector<std::string> facts;
        for (const PortAddress& address : addresses_) {
            if (address.port == port) {
                facts.push_back(address.text());
            }
        }
        if (facts.empty()) {
            continue;
        }
        facts.emplace_back(takes_dmabuf_ ? "DMA-BUF" : "no DMA-BUF");
        facts.emplace_back(has_global_atomics() ? "atomics by the adapter"
                                                : "atomics by the target");
        if ((mlx5_flags_ & MLX5DV_CONTEXT_FLAGS_CQE_V1) != 0) {
            facts.emplace_back("CQE version 1");
        }
        resources.push_back({why_not_mlx5_.empty() ? "rc_mlx5" : "rc_verbs", name,
                             join(facts, ", "), takes_dmabuf_});
    }
    return resources;
}

Owned<ibv_mr> Adapter::register_host(Bytes bytes, std::uint64_t iova, int access) const
{
    const std::string action = "register " + size_text(bytes.size());
    return own(verbs().reg_mr_iova2(domain(), pointer_to(address_of(bytes.data())), bytes.size(),
                                    iova, static_cast<unsigned>(access)),
               verbs().dereg_mr, action, name_);
}

Owned<ibv_mr> Adapter::register_dmabuf(Bytes bytes, std::uint64_t iova, const Extent::File& file,
                                       int access) const
{
    const std::string action = "register " + size_text(bytes.size()) + " of DMA-BUF";
    if (!takes_dmabuf_) {
        throw Error(UCS_ERR_UNSUPPORTED, name_ + " does not take DMA-BUF");
    }
    return own(verbs().reg_dmabuf_mr(domain(), file.offset, bytes.size(), iova,
                                     file.descriptor.get(), access),
               verbs().dereg_mr, action, name_);
}

Owned<ibv_cq> Adapter::create_cq(int size, ibv_comp_channel* channel) const
{
    return own(verbs().create_cq(context(), size, nullptr, channel, 0), verbs().destroy_cq,
               "create a completion queue", name_);
}

/// With scatter to CQE, a short message arrives inside its completion, in one write of the bus.
ibv_qp* Adapter::create_qp(ibv_qp_init_attr& wanted) const
{
    if (!why_not_mlx5_.empty()) {
        return verbs().create_qp(domain(), &wanted);
    }
    ibv_qp_init_attr_ex extended{};
    extended.send_cq = wanted.send_cq;
    extended.recv_cq = wanted.recv_cq;
    extended.srq = wanted.srq;
    extended.cap = wanted.cap;
    extended.qp_type = wanted.qp_type;
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = domain();
    mlx5dv_qp_init_attr direct{};
    direct.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    direct.create_flags = wanted.srq != nullptr ? MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
                                                : MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    ibv_qp* made = loaded<Mlx5>().create_qp(context(), &extended, &direct);
    wanted.cap = extended.cap;
    return made;
}

Adapters open_adapters(const Options& options)
{
    if (access("/sys/class/infiniband_verbs/abi_version", F_OK) != 0 &&
        dlopen(Verbs::file, RTLD_NOW | RTLD_NOLOAD) == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, "the kernel has no RDMA devices");
    }
    loaded<Verbs>();
    int count = 0;
    const Owned<ibv_device*, void> list(verbs().get_device_list(&count),
                                        {verbs().free_device_list});
    Adapters adapters;
    std::vector<std::string> reasons;
    std::multimap<int, ibv_device*> by_distance;
    for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
        by_distance.emplace(count > 1 ? distance_to(*device) : 0, device);
    }
    for (const auto& [distance, device] : by_distance) {
        try {
            if (adapters.size() < max_adapters) {
                adapters.push_back(std::make_shared<Adapter>(*device, options));
            }
        } catch (const Error& error) {
            reasons.push_back(format("%s: %s", verbs().get_device_name(device), error.what()));
            log::diag("RDMA device %s", reasons.back().c_str());
        }
    }
    if (adapters.empty()) {
        throw Error(UCS_ERR_NO_DEVICE,
                    reasons.empty() ? "libibverbs finds no RDMA devices" : join(reasons, "; "));
    }
    return adapters;
}

PortTable ports_of(const Adapters& adapters)
{
    PortTable ports{};
    auto* next = ports.begin();
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        for (const PortAddress& address : adapters[i]->addresses()) {
            *next = address;
            (next++)->adapter = static_cast<std::uint8_t>(i);
        }
    }
    return ports;
}

} // namespace weft::uct::ib
