// How a worker's links are made. uct/cm runs the handshake, and asks a Connector for the rest.
#pragma once

#include "ucs/os/tls_socket.h"
#include "uct/api/link.h"

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace weft::uct {

/// What each side tells the other in the handshake, to build a link from.
struct ConnParams {
    std::array<std::uint64_t, 8> words{}; ///< Unused ones are sent as zeros, and ignored.
    Fd attached; ///< Only from the side that answers, and only over a Unix socket.
    std::shared_ptr<const void> paths = {}; ///< Not sent: what this side's PathProbe found.
};

/// Tests a path other than the handshake's socket. It runs after the hello, so a caller without the
/// secret costs nothing, and before the reply, so the caller can still turn to another transport.
class PathProbe : NonMovable {
public:
    struct Result {
        std::shared_ptr<const void> paths; ///< Of a type that only the transport knows.
        std::optional<Error> error;
    };
    /// Called once, under the service's lock, never from the constructor. It may destroy the probe.
    using Done = std::function<void(Result)>;

    virtual ~PathProbe() = default;
};

class Bootstrap;
class ConnRequest;

/// A socket to dial, and from where.
struct Destination {
    SocketAddress socket;
    Binding source = {};
    bool is_confined = false; ///< By either side's UCX_NET_DEVICES, which a failure then names.
    Bootstrap* bootstrap = nullptr; ///< Null if the socket is dialled directly.
};

/// Carries handshakes where sockets cannot. A caller and an answerer each see a Unix socket.
class Bootstrap : NonMovable {
public:
    class Listener : NonMovable {
    public:
        virtual ~Listener() = default;

        /// The listening Unix socket on which its calls arrive.
        virtual int socket() const = 0;
        virtual std::uint16_t port() const = 0;
    };

    virtual ~Bootstrap() = default;

    /// The socket closes if the call does not get through.
    virtual Fd dial(const Destination& destination) = 0;
    /// On one port, at those of `bindings` that have an adapter. Throws if none has.
    virtual std::unique_ptr<Listener> listen(const std::vector<Binding>& bindings) = 0;
};

/// Makes the links of one Transport. Only the worker's thread calls it, except as noted.
class Connector : NonMovable {
public:
    using LinkPair = std::pair<std::unique_ptr<Link>, std::unique_ptr<Link>>;

    virtual ~Connector() = default;

    /// The sockets that peers dial.
    virtual std::vector<int> listeners() const { return {}; }
    /// This transport's part of the worker's address.
    virtual ByteVector address() const { return {}; }
    /// The sockets to dial for a peer, best first. Throws the reason if there is none. It ignores
    /// bytes that a later release has appended. `nearby`: the peer is in this network namespace.
    virtual std::vector<Destination> reaches(Bytes address, bool nearby) const = 0;

    /// Whether this side insists on TLS for its handshakes, and all that follows on their sockets.
    virtual bool encrypts() const { return false; }

    /// Null unless its handshakes can do without sockets.
    virtual Bootstrap* bootstrap() const { return nullptr; }
    /// The socket of its Bootstrap::Listener, or -1.
    virtual int bootstrap_listener() const { return -1; }

    /// Both ends of a link within this worker, from the transport that needs no socket for that.
    virtual LinkPair connect_to_self() { return {}; }

    // The rest runs under the service's lock, on any thread.

    /// False if a socket that connects proves the path. The answerer decides for both sides.
    virtual bool needs_probe() const { return false; }
    virtual std::unique_ptr<PathProbe> start_probe(const Socket& /*socket*/, bool /*is_caller*/,
                                                   const PathProbe::Done& /*done*/)
    {
        return {};
    }

    /// The dialling side sends offer(). The other side makes its link in answer(), which also fills
    /// in the reply. From that reply the dialling side makes its own with connect().
    virtual ConnParams offer() const { return {}; }
    virtual std::unique_ptr<Link> connect(Socket /*socket*/, const ConnParams& /*reply*/)
    {
        return {};
    }
    virtual std::unique_ptr<Link> answer(Socket socket, const ConnParams& offer,
                                         ConnParams& /*reply*/)
    {
        return connect(std::move(socket), offer);
    }

    /// Takes a call whose Intent is for_stream, or leaves it to be hung up on.
    virtual void add_stream(ConnRequest& /*request*/) {}
};

} // namespace weft::uct
