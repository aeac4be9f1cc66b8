#include "uct/catalog.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/base/names.h"
#include "uct/base/settings.h"
#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct {

// Each transport defines one, in its own folder.
// clang-format off
namespace self { extern const Component component; }
namespace shm { extern const Component component; }
namespace ib { extern const Component component; }
namespace tcp { extern const Component component; }
// clang-format on

namespace {

Catalog::Entry try_open(const Component& component, const Environment& environment)
{
    if (!is_allowed(environment.config.get(settings::transports), component.name)) {
        return {&component, nullptr, Error(UCS_ERR_NO_DEVICE, Catalog::left_out.cause), true};
    }
    try {
        return {&component, component.open(environment), {}};
    } catch (const Error& error) {
        if (error.status() != UCS_ERR_NO_DEVICE) {
            throw; // Running out of something must not quietly change the path.
        }
        log::diag("transport %s is unavailable: %s", component.name, error.what());
        return {&component, nullptr, error};
    }
}

bool is_built(std::string_view name)
{
    return std::ranges::any_of(components(), [&](const Component* component) {
        return is_allowed({false, false, {std::string(name)}}, component->name);
    });
}

const char* why_it_carries_no_messages(std::string_view name)
{
    const NameList alone{false, false, {std::string(name)}};
    const bool is_gpu = std::ranges::any_of(gpu::vendors(), [&](const auto& vendor) {
        return is_allowed(alone, vendor.copy_name) ||
               (vendor.has_ipc() && is_allowed(alone, vendor.ipc_name));
    });
    return is_gpu ? "it moves only GPU memory, beside another transport"
                  : "this build does not include it";
}

} // namespace

std::span<const Component* const> components()
{
    static constexpr std::array all{&self::component, &shm::component,
#ifdef WEFT_HAVE_VERBS
                                    &ib::component,
#endif
                                    &tcp::component};
    return all;
}

std::vector<const SettingTable*> setting_tables()
{
    std::vector<const SettingTable*> tables{&settings::table};
    for (const Component* component : components()) {
        if (component->settings != nullptr) {
            tables.push_back(component->settings);
        }
    }
    tables.push_back(&gpu::setting_table);
    return tables;
}

Catalog::Catalog(const Environment& environment)
    : net_devices_(environment.config.get(settings::net_devices))
{
    if (settings::encrypts(environment.config)) {
        TlsSession::require_library();
    }
    for (const Component* component : components()) {
        Driver* driver = entries_.emplace_back(try_open(*component, environment)).driver.get();
        if (adapter_driver_ == nullptr && driver != nullptr && driver->registry() != nullptr) {
            adapter_driver_ = driver;
        }
    }
    const NameList wanted = environment.config.get(settings::transports);
    for (const std::string& name : wanted.names) {
        if (!wanted.negated && !is_built(name)) {
            unbuilt_.push_back(name + ": " + why_it_carries_no_messages(name));
            log::diag("transport %s", unbuilt_.back().c_str());
        }
    }
}

std::vector<Resource> Catalog::resources() const
{
    std::vector<Resource> all;
    for (const Entry& entry : entries_) {
        if (entry.driver) {
            const std::vector<Resource>& some = entry.driver->resources();
            all.insert(all.end(), some.begin(), some.end());
        }
    }
    return all;
}

/// If the setting names only adapters that have no IP address, confining the handshake would make
/// them unreachable. Leaving it free is safe, since TCP then has no device to carry payloads.
std::optional<IpDevices> Catalog::listener_devices() const
{
    if (net_devices_.all) {
        return {};
    }
    IpDevices devices = IpDevices::for_handshakes(
        net_devices_, adapter_driver_ != nullptr ? adapter_driver_->adapter_interfaces()
                                                 : std::vector<std::string>());
    if (devices.is_empty() && adapter_driver_ != nullptr) {
        return {};
    }
    return devices;
}

void Catalog::require_any() const
{
    std::vector<std::string> reasons = unbuilt_;
    for (const Entry& entry : entries_) {
        if (entry.driver) {
            return;
        }
        reasons.push_back(format("%s: %s", entry.component->name, entry.absence->what()));
    }
    throw Error(UCS_ERR_NO_DEVICE, "no transport is available (" + join(reasons, "; ") + ")",
                "'ucx_info -d' lists what this machine has");
}

std::vector<OpenTransport> Catalog::open(const Host& host) const
{
    std::vector<OpenTransport> transports;
    for (const Entry& entry : entries_) {
        if (entry.driver) {
            transports.emplace_back(entry.driver->open(host)).component = entry.component;
        }
    }
    return transports;
}

} // namespace weft::uct
