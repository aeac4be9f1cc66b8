#include "ucs/os/tls_socket.h"

#include <cerrno>

namespace weft {

bool send_whole(int socket, TlsSession* tls, Bytes record, int attached)
{
    std::array<std::byte, 16 * kib> sealed; // NOLINT: filled as it is used
    if (tls != nullptr) {
        const bool fits = record.size() + TlsSession::overhead(record.size()) <= sealed.size();
        record = {sealed.data(), fits ? tls->seal(record, sealed.data()) : 0};
        if (record.empty()) {
            errno = EPROTO;
            return false;
        }
    }
    return send_with_fd(socket, record, attached) == static_cast<ssize_t>(record.size());
}

ssize_t Socket::receive(std::span<iovec> runs) const
{
    msghdr message{};
    message.msg_iov = runs.data();
    message.msg_iovlen = runs.size();
    return tls ? tls->receive(runs) : recvmsg(get(), &message, MSG_DONTWAIT);
}

} // namespace weft
