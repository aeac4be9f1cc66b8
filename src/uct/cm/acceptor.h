// The answering side of a handshake.
#pragma once

#include "uct/cm/handshake.h"
#include "uct/cm/socket_dir.h"

#include <list>
#include <optional>

namespace weft::uct {

/// A caller that has proved that it holds the secret, and waits for a reply.
/// Destroying it without one hangs up.
class ConnRequest {
public:
    ConnRequest(Fd socket, const Hello& hello, Bytes address, const Secret& secret);

    const Intent& intent() const { return hello_.intent; }
    /// The caller's packed address, if it sent one.
    Bytes address() const { return address_; }
    Connection addresses() const { return Connection::over(socket_, intent()); }

    /// Call it under the lock of the transport's service. There is no link if the caller has
    /// gone or was told to dial again.
    Connection accept(Connector& connector, std::uint64_t features);
    void refuse(Answer answer);

    /// Tells the caller that a PathProbe comes before the reply, and returns the socket for it.
    const Fd& begin_probe();
    std::shared_ptr<const void> paths; ///< What the probe found.

private:
    bool send_reply(int socket, Answer answer, const ConnParams& params = {},
                    std::uint64_t features = 0) const;

    Fd socket_;
    Hello hello_;
    ByteVector address_;
    Secret secret_;
};

/// Greets whoever connects to a listening socket. Junk or silence costs only that connection, and
/// unfinished handshakes are bounded in number and age. Use it under the service's lock.
class Acceptor : NonMovable {
public:
    /// `listener` must outlive it. `in_socket_dir`: it also answers callers in other network
    /// namespaces, if the context has a SocketDir.
    Acceptor(Service& service, int listener, std::uint64_t uid, const Secret& secret,
             std::function<void(ConnRequest)> on_request, bool in_socket_dir = false);

private:
    struct Incoming {
        Fd socket;
        std::uint64_t challenge = 0;
        Clock::time_point since = Clock::now();
        RecordReader reader;
        std::optional<Service::Watch> watch;
    };
    using IncomingList = std::list<Incoming>;

    void accept_waiting();
    void refuse_one();
    void greet(Fd socket);
    void on_readable(IncomingList::iterator caller);
    std::optional<ConnRequest> read_hello(Incoming& caller);
    void expire_incoming();
    void listen_if_room();

    Service& service_;
    int listener_;
    std::uint64_t uid_;
    Secret secret_;
    std::function<void(ConnRequest)> on_request_;
    Fd spare_; ///< Given up for a moment to refuse a caller when no descriptor is left.
    IncomingList incoming_;
    bool listening_ = true;
    Service::Timer timer_;
    Service::Watch watch_;
    std::unique_ptr<SocketDir::Listener> dir_listener_;
};

} // namespace weft::uct
