// Sockets that never block, never raise SIGPIPE, and survive neither fork nor exec.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/os/fd.h"

#include <sys/socket.h>

#include <string>
#include <vector>

namespace weft {

/// An IPv4, IPv6 or Unix address. An IPv4 address in IPv6 form becomes plain IPv4.
class SocketAddress {
public:
    SocketAddress() = default;
    /// Throws unless it is a whole IPv4 or IPv6 address.
    SocketAddress(const sockaddr* address, socklen_t length);

    /// From the 4 or 16 bytes of an IP address.
    static SocketAddress of_ip(Bytes ip, std::uint16_t port);
    static SocketAddress any(int family, std::uint16_t port);
    static SocketAddress loopback(int family, std::uint16_t port);
    /// A name in the network namespace's abstract Unix sockets, which leave nothing on disk.
    static SocketAddress abstract(std::uint64_t name);
    /// A Unix socket in the file system.
    static SocketAddress of_path(std::string_view path);
    /// Empty if the socket has no such address.
    static SocketAddress local_of(int socket) { return ask(socket, getsockname); }
    static SocketAddress peer_of(int socket) { return ask(socket, getpeername); }

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    const sockaddr_storage& storage() const { return storage_; }
    socklen_t size() const { return length_; }
    bool empty() const { return length_ == 0; }
    int family() const { return storage_.ss_family; }
    Bytes ip() const;
    std::uint16_t port() const;
    SocketAddress with_port(std::uint16_t port) const;
    bool is_any() const;
    bool is_loopback() const;
    bool is_path() const;
    bool has_ip_of(const SocketAddress& other) const;
    std::string host_text() const;
    std::string text() const;

private:
    static SocketAddress ask(int socket, int (*call)(int, sockaddr*, socklen_t*));

    sockaddr_storage storage_{};
    socklen_t length_ = 0;
};

/// The local end of a socket.
struct Binding {
    SocketAddress address = {}; ///< If it is empty, the kernel chooses.
    std::string device = {};    ///< Unless it is empty, packets enter and leave only by this one.
};

Fd open_socket(int family, int type = SOCK_STREAM);
std::array<Fd, 2> open_socket_pair(int type = SOCK_STREAM);
/// These two are empty after a failure, with errno set.
Fd try_open_socket(int family, int type = SOCK_STREAM);
Fd accept_on(int listener);
void bind_socket(const Fd& socket, const SocketAddress& address);
/// Before Linux 5.7 it takes a privilege.
bool may_bind_to_devices();
/// Does nothing if `device` is empty.
void bind_to_device(const Fd& socket, const std::string& device);
/// On the IPv6 wildcard address it accepts IPv4 too.
Fd listen_on(const SocketAddress& address, const std::string& device = {});
/// All on the first one's port, or on one that is free on all if that is 0. A device that has gone
/// is left out, unless all have.
std::vector<Fd> listen_on_each(const std::vector<Binding>& bindings);
std::vector<int> descriptors_of(const std::vector<Fd>& sockets);

/// For tuning, which may be refused without harm.
void set_option(int socket, int level, int name, int value);

/// As send(2), with a descriptor attached unless that is -1, and to an address if one is given.
ssize_t send_with_fd(int socket, Bytes data, int attached, const SocketAddress& to = {});
/// As recv(2). A descriptor that came with the bytes replaces `attached`.
ssize_t receive_with_fd(int socket, MutableBytes data, Fd& attached);

/// Of a Unix socket. The process ID is 0 if the peer is in a PID namespace that this process cannot
/// see.
ucred credentials_of_peer(int socket);

/// Whether the other end has closed, even if its last bytes are still unread.
bool has_hung_up(int socket);

} // namespace weft
