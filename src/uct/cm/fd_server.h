// How descriptors reach local peers on demand, so that an idle peer costs none for them.
//
// A request is one datagram to an abstract socket, with a socket for the answers attached. So the
// service thread keeps no state for whoever asks. From another network namespace it comes through
// the SocketDir instead, on the connection that will carry the answers.
#pragma once

#include "ucs/base/bytes.h"
#include "uct/cm/socket_dir.h"

#include <list>
#include <optional>

namespace weft::uct {

class FdServer {
public:
    /// A handler must check a secret in the request, since any local process can send one.
    using Handler = std::function<void(Bytes request, const Fd& answer)>;

    FdServer(Service& service, Handler handler);
    ~FdServer();

    std::uint64_t name() const { return name_; }

private:
    struct Incoming {
        Fd socket;
        std::optional<Service::Watch> watch;
    };

    void serve() const;
    void admit(Fd socket);
    void on_readable(std::list<Incoming>::iterator caller);

    Service& service_;
    Handler handler_;
    std::uint64_t name_;
    Fd socket_;
    Service::Watch watch_;
    std::list<Incoming> incoming_; ///< Guarded by the service's lock.
    std::unique_ptr<SocketDir::Listener> dir_listener_;
};

/// One request to a peer's FdServer. It throws UCS_ERR_TIMED_OUT if the peer stays silent for 2 s,
/// or for a moment if `is_stopped` then says so.
class FdRequest {
public:
    FdRequest(std::uint64_t server, Bytes request, std::function<bool()> is_stopped = {});

    /// Fills `record` from the next answer, and returns the descriptor that came with it, if any.
    template <Record T>
    Fd next(T& record)
    {
        return next({reinterpret_cast<std::byte*>(&record), sizeof record});
    }

    int socket() const { return socket_.get(); }

private:
    Fd next(MutableBytes record);
    void await(int socket) const;

    std::function<bool()> is_stopped_;
    Fd socket_;
};

} // namespace weft::uct
