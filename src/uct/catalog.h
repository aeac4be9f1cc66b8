// Which transports exist, which of them UCX_TLS allows, and why the others are not in use.
#pragma once

#include "uct/api/transport.h"
#include "uct/cm/ip_devices.h"

namespace weft::uct {

/// Best first.
std::span<const Component* const> components();

/// The tables of this layer and of every component.
std::vector<const SettingTable*> setting_tables();

/// The drivers of one context.
class Catalog {
public:
    static constexpr RejectReason left_out{"UCX_TLS leaves it out",
                                           "add it to UCX_TLS, or unset that"};

    struct Entry {
        const Component* component;
        std::unique_ptr<Driver> driver; ///< Null if it is not in use.
        std::optional<Error> absence;   ///< Why not.
        bool is_left_out = false;       ///< By UCX_TLS, so it was not tried.
    };

    explicit Catalog(const Environment& environment);

    const std::vector<Entry>& entries() const { return entries_; }
    std::vector<Resource> resources() const;
    /// Null unless a transport in use works through adapters.
    Registry* registry() const { return adapter_driver_ ? adapter_driver_->registry() : nullptr; }

    /// Where UCX_NET_DEVICES confines listeners and their clients to, if it does, as of now.
    std::optional<IpDevices> listener_devices() const;

    /// Throws, with the reason for each transport, if none is in use.
    void require_any() const;

    std::vector<OpenTransport> open(const Host& host) const;

private:
    NameList net_devices_;
    std::vector<Entry> entries_;
    Driver* adapter_driver_ = nullptr; ///< The first that has a Registry.
    std::vector<std::string> unbuilt_; ///< Names that no component serves, each with why.
};

} // namespace weft::uct
