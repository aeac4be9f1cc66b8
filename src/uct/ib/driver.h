// What a context's verbs transports share: adapters, registrations, and what is known of paths.
#pragma once

#include "uct/cm/ip_devices.h"
#include "uct/ib/registry.h"
#include "uct/ib/trial.h"

namespace weft::uct::ib {

class RcDriver final : public Driver {
public:
    explicit RcDriver(const Environment& environment);

    const std::vector<Resource>& resources() const override { return resources_; }
    std::vector<Resource> absences() const override;
    OpenTransport open(const Host& host) override;
    Registry* registry() override { return &registrations; }
    std::vector<std::string> adapter_interfaces() const override;

    const Options options;
    Service& service;
    const Adapters adapters;
    AdapterRegistry registrations;
    PathCache atlas;
    /// For handshakes.
    const IpDevices interfaces;
    /// Null if librdmacm is unavailable or unwanted.
    const std::unique_ptr<Bootstrap> bootstrap;

private:
    std::vector<Resource> resources_;
};

} // namespace weft::uct::ib
