// How descriptors reach local peers on demand, so that an idle peer costs none for them.
//
// A request is one datagram to an abstract socket, with a socket for the answers attached. So the
// service thread keeps no state for whoever asks.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/sys/service.h"

namespace weft::uct {

class Depot {
public:
    /// It must check a secret in the request, since any local process can send one.
    using Handler = std::function<void(Bytes request, const Fd& answer)>;

    Depot(Service& service, Handler handler);

    std::uint64_t name() const { return name_; }

private:
    void serve() const;

    Handler handler_;
    std::uint64_t name_;
    Fd socket_;
    Service::Watch watch_;
};

/// One request to a peer's depot. It throws UCS_ERR_TIMED_OUT if the peer stays silent for 2 s.
class Inquiry {
public:
    Inquiry(std::uint64_t depot, Bytes request);

    /// Fills `record` from the next answer, and returns the descriptor that came with it, if any.
    template <Record T>
    Fd next(T& record)
    {
        return next({reinterpret_cast<std::byte*>(&record), sizeof record});
    }

private:
    Fd next(MutableBytes record);

    Fd socket_;
};

} // namespace weft::uct
