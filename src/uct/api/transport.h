// A way to reach peers: a Driver for each context, which opens a Transport and its Connector for
// each worker.
#pragma once

#include "ucs/config/config.h"
#include "ucs/os/service.h"
#include "uct/api/connector.h"
#include "uct/api/mover.h"

namespace weft::uct {

class MemoryDomain;
struct Component;

/// What a transport knows of its worker.
struct Host {
    std::uint64_t uid;
    /// Signalled when the transport has work that its event descriptor does not show.
    /// Null if the worker never sleeps, which spares its peers a fence for each message.
    const EventFd* wakeup;
};

/// Whether a peer was last seen on the core that this thread is on, and so cannot run while it
/// does.
enum class CoreUse : std::uint8_t {
    own,
    shared,
    wanted ///< Such a peer has a message waiting.
};

/// The data path of one worker's links, which must be destroyed before it is. Only the worker's
/// thread calls it, except as noted.
class Transport : NonMovable {
public:
    virtual ~Transport() = default;

    /// Delivers, sends and completes what it can. Returns 0 when there was nothing to do.
    virtual unsigned progress() = 0;

    /// Called now and then while the worker finds nothing to do.
    virtual CoreUse idle() { return CoreUse::own; }

    /// Readable when there is work, once armed; -1 if Host::wakeup is enough.
    virtual int event_fd() const { return -1; }
    /// Sends what is held, and prepares for sleep. False if there is work to progress first.
    virtual bool arm() = 0;

    /// Whether revoke() would have to copy something that other threads are about to send anyway.
    virtual bool is_sending_from(Bytes /*region*/) { return false; }

    // Any thread may call these two, for a region whose generation has just ended.
    /// After this returns, nothing that this process started earlier reads or writes `region`.
    virtual void revoke(Bytes /*region*/) {}
    /// Whether a write that a peer began earlier may still land. It never waits, and is asked
    /// again. A peer that reads is not waited for, since it checks the generation afterwards.
    virtual bool is_written_by_peer(RegionName /*region*/) { return false; }
};

/// One worker's instance of a transport. The connector is destroyed first.
struct OpenTransport {
    const Component* component = nullptr; ///< Set by the Catalog.
    std::unique_ptr<Transport> transport;
    std::unique_ptr<Connector> connector;
};

/// One line of `ucx_info -d`.
struct Resource {
    std::string transport;
    std::string device;
    std::string detail;
    std::optional<bool> takes_dmabuf = {}; ///< Only for an adapter's port.
};

/// What a context lends to its drivers. All of it outlives them.
struct Environment {
    const Config& config;
    Service& service;
    MemoryDomain& memory;
};

/// Its constructor throws UCS_ERR_NO_DEVICE, with the reason, if the transport is unavailable.
class Driver : NonMovable {
public:
    virtual ~Driver() = default;

    const std::vector<Resource>& resources() const { return resources_; }
    /// Variants of the transport that are not in use, each with the reason as its detail.
    virtual std::vector<Resource> absences() const { return {}; }
    virtual OpenTransport open(const Host& host) = 0;
    /// Null unless the transport works through adapters.
    virtual Registry* registry() { return nullptr; }
    /// The network interfaces that share a port with its adapters.
    virtual std::vector<std::string> adapter_interfaces() const { return {}; }

protected:
    std::vector<Resource> resources_; ///< Filled in by the constructor.
};

/// A transport that is built into the library.
struct Component {
    const char* name;
    std::uint8_t id; ///< Marks its part of an address.
    const SettingTable* settings;
    std::unique_ptr<Driver> (*open)(const Environment& environment);
};

template <class Kind>
std::unique_ptr<Driver> open_driver(const Environment& environment)
{
    return std::make_unique<Kind>(environment);
}

} // namespace weft::uct
