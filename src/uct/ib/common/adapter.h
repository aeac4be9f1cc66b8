// The RDMA devices that a context uses.
#pragma once

#include "uct/api/transport.h"
#include "uct/ib/common/library.h"
#include "uct/ib/common/options.h"
#include "uct/ib/common/path.h"

namespace weft::uct::ib {

/// One open device. Any thread may call it. Registrations share its ownership with the context.
class Adapter : NonMovable {
public:
    /// Throws the reason if the settings or its state leave it no port.
    Adapter(ibv_device& device, Options options);

    const std::string& name() const { return name_; }
    const Options& options() const { return options_; }
    ibv_context* context() const { return context_.get(); }
    ibv_pd* domain() const { return domain_.get(); }
    const ibv_device_attr& limits() const { return limits_; }
    /// Best first, and with PortAddress::adapter not yet set.
    const std::vector<PortAddress>& addresses() const { return addresses_; }
    /// "mlx5_0:1". It lives as long as the adapter.
    const char* port_name(std::uint8_t port) const { return port_names_.at(port).c_str(); }
    std::vector<Resource> resources() const;
    /// The network interfaces of its ports in use: Ethernet for RoCE, or IPoIB. They are looked
    /// up only if UCX_NET_DEVICES has a list.
    const std::vector<std::string>& interfaces() const { return interfaces_; }

    /// Empty if the queue pairs are made through mlx5dv.
    const std::string& why_not_mlx5() const { return why_not_mlx5_; }
    bool takes_dmabuf() const { return takes_dmabuf_; }
    bool has_global_atomics() const { return limits_.atomic_cap == IBV_ATOMIC_GLOB; }

    /// Work requests will name the first byte as `iova`.
    Owned<ibv_mr> register_host(Bytes bytes, std::uint64_t iova, int access) const;
    Owned<ibv_mr> register_dmabuf(Bytes bytes, std::uint64_t iova, const Extent::File& file,
                                  int access) const;
    Owned<ibv_cq> create_cq(int size, ibv_comp_channel* channel) const;
    /// Null on failure. It writes what was granted into `wanted`.
    ibv_qp* create_qp(ibv_qp_init_attr& wanted) const;

private:
    void add_port(std::uint8_t port, std::vector<std::string>& refusals);
    void look_for_mlx5(ibv_device& device);

    std::string name_;
    Options options_;
    Owned<ibv_context> context_;
    Owned<ibv_pd> domain_;
    ibv_device_attr limits_{};
    std::vector<PortAddress> addresses_;
    std::map<std::uint8_t, std::string> port_names_;
    std::vector<std::string> interfaces_;
    std::string why_not_mlx5_;
    std::uint64_t mlx5_flags_ = 0;
    bool takes_dmabuf_ = false;
};

using Adapters = std::vector<std::shared_ptr<const Adapter>>;

/// Nearest to the calling thread first. Throws, with each device's reason, if none is usable.
Adapters open_adapters(const Options& options);

PortTable ports_of(const Adapters& adapters);

} // namespace weft::uct::ib
