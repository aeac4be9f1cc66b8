#include "uct/bare.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/base/settings.h"
#include "uct/cm/dial.h"

#include <algorithm>

namespace weft::uct {
namespace {

Config config_for(const std::string& transport, const std::string& device)
{
    std::vector<const SettingTable*> tables = setting_tables();
    tables.push_back(&log::settings);
    Config config = Config::read_part(tables);
    config.modify(settings::transports.name(), transport);
    if (!device.empty()) {
        config.modify(settings::net_devices.name(), device);
    }
    return config;
}

std::vector<OpenTransport> open_one(const Catalog& catalog, const std::string& device,
                                    const Host& host)
{
    catalog.require_any();
    std::vector<std::string> devices;
    for (const Resource& resource : catalog.resources()) {
        devices.push_back(resource.device);
    }
    if (!device.empty() && std::ranges::find(devices, device) == devices.end()) {
        throw Error(UCS_ERR_NO_DEVICE, "the transport has no device '" + device + "'",
                    "it has " + join(devices, ", "));
    }
    std::vector<OpenTransport> transports = catalog.open(host);
    if (transports.size() != 1) {
        throw Error(UCS_ERR_INVALID_PARAM, "name exactly one transport");
    }
    return transports;
}

} // namespace

Bare::Bare(const std::string& transport, const std::string& device, bool sleeps)
    : config_(config_for(transport, device)), catalog_({config_, service_, memory_}),
      identity_(Identity::create()),
      transports_(open_one(catalog_, device, {identity_.uid, sleeps ? &wakeup_ : nullptr})),
      subscription_(memory_, {[this](Bytes region) { this->transport().revoke(region); },
                              [this](RegionName region) {
                                  return this->transport().is_written_by_peer(region);
                              }})
{
    const auto on_request = [this](ConnRequest request) {
        if (Connection connection = request.accept(connector(), 0); connection.link) {
            accepted_.push_back(std::move(connection.link));
        }
    };
    const Service::Lock held = service_.lock();
    listener_ = std::make_unique<TransportListener>(service_, connector(), identity_, on_request);
}

Bare::~Bare()
{
    const Service::Lock held = service_.lock();
    listener_.reset();
}

MemRegRef Bare::publish(Region& region, const std::optional<Extent>& extent)
{
    const Key& key = region.key();
    Registry* registry = catalog_.registry();
    if (registry == nullptr || key.length == 0) {
        return nullptr;
    }
    MemRegRef mem_reg = registry->expose(
        extent.value_or(Extent{{pointer_to(key.address), key.length}}), key.rights);
    region.adopt(mem_reg);
    return mem_reg;
}

ByteVector Bare::address() const
{
    return Address::pack(identity_, transports_);
}

/// Evaluates `ready` under the service's lock, and returns still holding it.
template <class Ready>
Service::Lock Bare::wait_until(Ready ready)
{
    const Clock::time_point start = Clock::now();
    for (;; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
        Service::Lock held = service_.lock();
        if (ready() || Clock::now() - start > config_.get(settings::connect_timeout)) {
            return held;
        }
    }
}

std::unique_ptr<Link> Bare::connect(Bytes address)
{
    const Address peer(address.data(), address.size());
    if (!listener_->is_open() && peer.identity().uid == identity_.uid) {
        Connector::LinkPair ends = connector().connect_to_self();
        accepted_.push_back(std::move(ends.second));
        return std::move(ends.first);
    }
    Dial::Outcome outcome{{}, Error(UCS_ERR_TIMED_OUT, "the peer did not answer")};
    bool done = false;
    Service::Lock held = service_.lock();
    const Dial dial(service_,
                    {peer.routes_from(identity_, transports_),
                     peer.identity().uid,
                     peer.identity().secret,
                     {identity_.uid, 0, 0, 0, random_word()},
                     {},
                     Clock::duration::max()},
                    [&](Dial::Outcome result) {
                        outcome = std::move(result);
                        done = true;
                    });
    held.unlock();
    wait_until([&] { return done; }).swap(held);
    if (outcome.error) {
        throw Error(*outcome.error);
    }
    outcome.connection.link->introduce(std::make_shared<const Address>(peer));
    return std::move(outcome.connection.link);
}

std::unique_ptr<Link> Bare::accept()
{
    const Service::Lock held = wait_until([this] { return !accepted_.empty(); });
    if (accepted_.empty()) {
        throw Error(UCS_ERR_TIMED_OUT, "no peer connected within UCX_CONNECT_TIMEOUT");
    }
    std::unique_ptr<Link> link = std::move(accepted_.front());
    accepted_.erase(accepted_.begin());
    return link;
}

} // namespace weft::uct
