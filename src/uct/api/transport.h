// A way to reach peers: a Driver for each context, which opens a Transport for each worker.
#pragma once

#include "ucs/config/config.h"
#include "ucs/os/service.h"
#include "ucs/os/socket.h"
#include "uct/api/mover.h"

#include <array>
#include <memory>
#include <optional>
#include <vector>

namespace weft::uct {

class MemoryDomain;
class Registry;

/// What each side tells the other in the handshake, to build a link from.
struct ConnParams {
    std::array<std::uint64_t, 8> words{};
    Fd attached; ///< Only from the side that answers, and only over a Unix socket.
    std::shared_ptr<const void> paths = {}; ///< Not sent: what this side's PathProbe found.
};

/// Tries out a way that is not the handshake's own socket, between the hello and the verdict. So a
/// caller can still turn to another transport, and nobody without the secret costs anything.
class PathProbe : NonMovable {
public:
    struct Findings {
        std::shared_ptr<const void> paths; ///< The transport's own.
        std::optional<Error> error;
    };
    /// Called once, under the service's lock, never from the constructor. It may destroy the trial.
    using Done = std::function<void(Findings)>;

    virtual ~PathProbe() = default;
};

/// A socket to dial, and from where.
struct Destination {
    SocketAddress socket;
    Binding source = {};
    bool is_confined = false; ///< By either side's UCX_NET_DEVICES, which a failure then names.
};

/// Carries handshakes where sockets cannot. A caller and an answerer each see a Unix socket.
class Bootstrap : NonMovable {
public:
    class Entrance : NonMovable {
    public:
        virtual ~Entrance() = default;

        virtual int listener() const = 0;
        virtual std::uint16_t port() const = 0;
    };

    virtual ~Bootstrap() = default;

    /// The socket closes if the call does not get through.
    virtual Fd dial(const Destination& destination) = 0;
    /// On one port, at those of `bindings` that have an adapter. Throws if none has.
    virtual std::unique_ptr<Entrance> listen(const std::vector<Binding>& bindings) = 0;
};

/// What a transport knows of its worker.
struct Host {
    std::uint64_t uid;
    /// Rung when the transport has work that its event descriptor does not show.
    /// Null if the worker never sleeps, which spares its peers a fence for each message.
    const EventFd* bell;
};

/// Its links must be destroyed before it is. Only the worker's thread calls it, except as noted.
class Transport : NonMovable {
public:
    using LinkPair = std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>>;

    virtual ~Transport() = default;

    /// The sockets that peers dial.
    virtual std::vector<int> listeners() const { return {}; }
    /// This transport's part of the worker's address.
    virtual ByteVector address() const { return {}; }
    /// The sockets to dial for a peer, best first. Throws the reason if there is none.
    /// `nearby`: the peer is in this network namespace.
    virtual std::vector<Destination> reaches(Bytes address, bool nearby) const = 0;

    /// The same for a transport that has tunnels. They are tried after its sockets.
    virtual Bootstrap* tunnels() const { return nullptr; }
    virtual int tunnel_listener() const { return -1; }
    virtual std::vector<Destination> reaches_by_tunnel(Bytes /*address*/, bool /*nearby*/) const
    {
        return {};
    }

    /// False if the socket is all that it needs. try_out runs under the service's lock, on any
    /// thread.
    virtual bool needs_trial() const { return false; }
    virtual std::unique_ptr<PathProbe> try_out(const Fd& /*socket*/, bool /*is_caller*/,
                                               const PathProbe::Done& /*done*/)
    {
        return {};
    }

    /// These three run under the service's lock, on any thread. The dialling side sends offer().
    /// The other side makes its link in answer(), which also fills in the reply. From that reply
    /// the dialling side makes its own with connect().
    virtual ConnParams offer() const { return {}; }
    virtual std::unique_ptr<Link> connect(Fd /*socket*/, const ConnParams& /*reply*/) { return {}; }
    virtual std::unique_ptr<Link> answer(Fd socket, const ConnParams& offer, ConnParams& /*reply*/)
    {
        return connect(std::move(socket), offer);
    }

    /// Both ends of a link within this worker, from the transport that needs no socket for that.
    virtual LinkPair connect_to_self() { return {}; }

    /// Delivers, sends and completes what it can. Returns 0 when there was nothing to do.
    virtual unsigned progress() = 0;

    /// Readable when there is work, once armed; -1 if the bell is enough.
    virtual int event_fd() const { return -1; }
    /// Sends what is held, and prepares for sleep. False if there is work to progress first.
    virtual bool arm() = 0;

    // Any thread may call these two, for a region whose generation has just ended.
    /// After this returns, nothing that this process started earlier reads or writes `region`.
    virtual void revoke(Bytes /*region*/) {}
    /// Whether a write that a peer began earlier may still land. It never waits, and is asked
    /// again. A peer that reads is not waited for, since it checks the generation afterwards.
    virtual bool is_written_by_peer(RegionName /*region*/) { return false; }
};

/// One line of `ucx_info -d`.
struct Resource {
    std::string transport;
    std::string device;
    std::string detail;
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

    virtual const std::vector<Resource>& resources() const = 0;
    /// Variants of it that are not in use, each with the reason as its detail.
    virtual std::vector<Resource> absences() const { return {}; }
    virtual std::unique_ptr<Transport> open(const Host& host) = 0;
    /// Null unless it works through adapters.
    virtual Registry* registry() { return nullptr; }
    /// The network interfaces that share a port with its adapters.
    virtual std::vector<std::string> adapter_interfaces() const { return {}; }
};

} // namespace weft::uct
