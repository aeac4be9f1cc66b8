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
    ConnRequest(Socket socket, const Hello& hello, Bytes address, const Secret& secret);

    const Intent& intent() const { return hello_.intent; }
    /// The caller's packed address, if it sent one.
    Bytes address() const { return address_; }
    Connection addresses() const { return Connection::over(socket_, intent()); }

    bool is_encrypted() const { return tls_ != nullptr; }

    /// Call it under the lock of the transport's service. There is no link if the caller has
    /// gone or was told to dial again.
    Connection accept(Connector& connector, std::uint64_t features);
    /// For Intent::for_stream. It is empty if the caller has gone.
    Socket accept_stream();
    void refuse(Answer answer);

    /// Tells the caller that a PathProbe comes before the reply, and returns the socket for it.
    const Socket& begin_probe();
    std::shared_ptr<const void> paths; ///< What the probe found.

private:
    bool send_reply(int socket, Answer answer, const ConnParams& params = {},
                    std::uint64_t features = 0) const;

    Socket socket_;
    TlsSession* tls_; ///< The socket's, which a link may own before the reply is sent.
    Hello hello_;
    ByteVector address_;
    Secret secret_;
};

/// Greets whoever connects to a listening socket. Junk or silence costs only that connection, and
/// unfinished handshakes are bounded in number and age. Use it under the service's lock.
class Acceptor : NonMovable {
public:
    struct Options {
        bool encrypts;      ///< It drops a caller that does not. Any caller may.
        bool in_socket_dir; ///< It also answers other network namespaces, given a SocketDir.
    };

    /// `listener` must outlive it.
    Acceptor(Service& service, int listener, std::uint64_t uid, const Secret& secret,
             std::function<void(ConnRequest)> on_request, Options options = {});

private:
    struct Incoming {
        Socket socket;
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
    bool is_ready_for_hello(Incoming& caller) const;
    std::optional<ConnRequest> read_hello(Incoming& caller);
    void expire_incoming();
    void listen_if_room();

    Service& service_;
    int listener_;
    std::uint64_t uid_;
    Secret secret_;
    bool encrypts_;
    std::function<void(ConnRequest)> on_request_;
    Fd spare_; ///< Given up for a moment to refuse a caller when no descriptor is left.
    IncomingList incoming_;
    bool listening_ = true;
    Service::Timer timer_;
    Service::Watch watch_;
    std::unique_ptr<SocketDir::Listener> dir_listener_;
};

} // namespace weft::uct
