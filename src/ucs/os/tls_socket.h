// A connected socket, with its TLS session if it has one.
#pragma once

#include "ucs/os/socket.h"
#include "ucs/os/tls.h"

namespace weft {

/// As send_with_fd, for a record of a few KiB, which counts as sent only if all of it is.
/// `tls` may be null.
bool send_whole(int socket, TlsSession* tls, Bytes record, int attached = -1);

struct Socket : Fd {
    Socket(Fd connected = {}) : Fd(std::move(connected)) {} // NOLINT(google-explicit-constructor)

    bool send_whole(Bytes record) const { return weft::send_whole(get(), tls.get(), record); }

    /// As readv, but it never blocks.
    ssize_t receive(std::span<iovec> runs) const;
    ssize_t receive(MutableBytes room) const
    {
        return tls ? tls->receive(std::array{iovec{room.data(), room.size()}})
                   : recv(get(), room.data(), room.size(), MSG_DONTWAIT);
    }
    /// Whether receive() has more to give, though no event will say so.
    bool has_pending() const { return tls && tls->has_pending(); }

    std::unique_ptr<TlsSession> tls;
};

} // namespace weft
