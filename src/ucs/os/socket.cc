#include "ucs/os/socket.h"

#include "ucs/base/text.h"
#include "ucs/os/fork.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>

namespace weft {
namespace {

constexpr std::size_t ipv4_size = sizeof(in_addr);
constexpr std::size_t ipv6_size = sizeof(in6_addr);

/// A message of one run of bytes, with room for one descriptor.
struct SocketMessage {
    SocketMessage(const void* data, std::size_t length) : run{const_cast<void*>(data), length}
    {
        header.msg_iov = &run;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = CMSG_LEN(sizeof(int));
    }

    iovec run;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{};
};

int set_device(const Fd& socket, std::string_view device)
{
    return setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, device.data(),
                      static_cast<socklen_t>(device.size()));
}

std::vector<Fd> try_to_listen_on_each(const std::vector<Binding>& bindings)
{
    std::vector<Fd> sockets;
    std::uint16_t port = bindings.front().address.port();
    for (const auto& [address, device] : bindings) {
        const bool is_last_chance = sockets.empty() && &address == &bindings.back().address;
        if (device.empty() || is_last_chance || if_nametoindex(device.c_str()) != 0 ||
            errno != ENODEV) {
            sockets.push_back(listen_on(address.with_port(port), device));
            port = SocketAddress::local_of(sockets.back().get()).port();
        }
    }
    return sockets;
}

} // namespace

SocketAddress::SocketAddress(const sockaddr* address, socklen_t length)
{
    const int family = address != nullptr && length >= sizeof(sockaddr_in) ? address->sa_family : 0;
    if (family != AF_INET && (family != AF_INET6 || length < sizeof(sockaddr_in6))) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "the socket address is not a whole IPv4 or IPv6 address");
    }
    length_ = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&storage_, address, length_);
    const auto& six = reinterpret_cast<const sockaddr_in6&>(storage_);
    if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
        *this = of_ip(ip().last(ipv4_size), port());
    }
}

SocketAddress SocketAddress::of_ip(Bytes ip, std::uint16_t port)
{
    SocketAddress result;
    if (ip.size() == ipv4_size) {
        const sockaddr_in four{AF_INET, htons(port), load<in_addr>(ip.data()), {}};
        std::memcpy(&result.storage_, &four, result.length_ = sizeof four);
    } else {
        sockaddr_in6 six{AF_INET6, htons(port), 0, {}, 0};
        std::memcpy(&six.sin6_addr, ip.data(), ipv6_size);
        std::memcpy(&result.storage_, &six, result.length_ = sizeof six);
    }
    return result;
}

SocketAddress SocketAddress::any(int family, std::uint16_t port)
{
    return of_ip(bytes_at(&in6addr_any, family == AF_INET ? ipv4_size : ipv6_size), port);
}

SocketAddress SocketAddress::loopback(int family, std::uint16_t port)
{
    const in_addr_t four = htonl(INADDR_LOOPBACK);
    return of_ip(family == AF_INET ? bytes_of(four) : bytes_at(&in6addr_loopback, ipv6_size), port);
}

SocketAddress SocketAddress::abstract(std::uint64_t name)
{
    return of_path('\0' + format("weft-%016" PRIx64, name));
}

SocketAddress SocketAddress::of_path(std::string_view path)
{
    sockaddr_un local{AF_UNIX, {}};
    path = path.substr(0, sizeof local.sun_path - 1);
    path.copy(local.sun_path, path.size());
    SocketAddress result;
    result.length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
    std::memcpy(&result.storage_, &local, sizeof local);
    return result;
}

SocketAddress SocketAddress::ask(int socket, int (*call)(int, sockaddr*, socklen_t*))
{
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    const bool known = call(socket, address, &length) == 0 && storage.ss_family != AF_UNIX;
    return known ? SocketAddress(address, length) : SocketAddress();
}

Bytes SocketAddress::ip() const
{
    const Bytes whole = bytes_at(&storage_, sizeof storage_);
    if (family() == AF_INET) {
        return whole.subspan(offsetof(sockaddr_in, sin_addr), ipv4_size);
    }
    return whole.subspan(offsetof(sockaddr_in6, sin6_addr), family() == AF_INET6 ? ipv6_size : 0);
}

std::uint16_t SocketAddress::port() const
{
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    return ntohs(load<sockaddr_in>(&storage_).sin_port);
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const
{
    SocketAddress result = *this;
    store(reinterpret_cast<std::byte*>(&result.storage_) + offsetof(sockaddr_in, sin_port),
          std::uint16_t{htons(port)});
    return result;
}

bool SocketAddress::is_any() const
{
    return has_ip_of(any(family(), 0));
}

bool SocketAddress::is_loopback() const
{
    return family() == AF_INET ? ip()[0] == std::byte{IN_LOOPBACKNET}
                               : has_ip_of(loopback(AF_INET6, 0));
}

bool SocketAddress::is_path() const
{
    return family() == AF_UNIX && reinterpret_cast<const sockaddr_un&>(storage_).sun_path[0] != 0;
}

bool SocketAddress::has_ip_of(const SocketAddress& other) const
{
    return std::ranges::equal(ip(), other.ip());
}

std::string SocketAddress::host_text() const
{
    std::array<char, INET6_ADDRSTRLEN> host{};
    inet_ntop(family(), ip().data(), host.data(), host.size());
    return host.data();
}

std::string SocketAddress::text() const
{
    if (family() == AF_UNIX) {
        const char* path = reinterpret_cast<const sockaddr_un&>(storage_).sun_path;
        return is_path() ? path : format("@%s", path + 1);
    }
    return format(family() == AF_INET6 ? "[%s]:%u" : "%s:%u", host_text().c_str(), port());
}

Fd open_socket(int family, int type)
{
    return Fd::or_throw(try_open_socket(family, type).release(), "open a socket");
}

std::array<Fd, 2> open_socket_pair(int type)
{
    std::array<Fd, 2> pair;
    const auto open_both = [&] {
        std::array<int, 2> ends{-1, -1};
        socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data());
        pair[0] = Fd(ends[0]);
        return ends[1];
    };
    // The calls are nested so that no fork comes before both ends are recorded.
    pair[0] = unshared_socket([&] {
        pair[1] = unshared_socket(open_both);
        return pair[0].release();
    });
    if (!pair[0]) {
        throw_errno("open a pair of sockets");
    }
    return pair;
}

Fd try_open_socket(int family, int type)
{
    return unshared_socket([=] { return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

Fd accept_on(int listener)
{
    return unshared_socket(
        [=] { return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

void bind_socket(const Fd& socket, const SocketAddress& address)
{
    if (bind(socket.get(), address.get(), address.size()) != 0) {
        throw_errno("bind to " + address.text());
    }
}

bool may_bind_to_devices()
{
    return set_device(open_socket(AF_INET, SOCK_DGRAM), "lo") == 0 || errno == ENODEV;
}

void bind_to_device(const Fd& socket, const std::string& device)
{
    if (!device.empty() && set_device(socket, device) != 0) {
        throw_errno("bind a socket to the device " + device);
    }
}

Fd listen_on(const SocketAddress& address, const std::string& device)
{
    Fd socket = open_socket(address.family());
    bind_to_device(socket, device);
    if (!device.empty()) { // A new IPv6 address cannot be bound otherwise until it proves unique.
        set_option(socket.get(), IPPROTO_IP, IP_FREEBIND, 1);
    }
    if (address.family() != AF_UNIX && address.port() != 0) {
        set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    }
    if (address.family() == AF_INET6) {
        set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }
    bind_socket(socket, address);
    if (listen(socket.get(), SOMAXCONN) != 0) {
        throw_errno("listen on " + address.text());
    }
    return socket;
}

std::vector<Fd> listen_on_each(const std::vector<Binding>& bindings)
{
    // The port that the kernel picks for the first address may be taken on another.
    for (int tries_left = bindings.front().address.port() == 0 ? 16 : 0;; --tries_left) {
        try {
            return try_to_listen_on_each(bindings);
        } catch (const Error& error) {
            if (error.status() != UCS_ERR_BUSY || tries_left == 0) {
                throw;
            }
        }
    }
}

std::vector<int> descriptors_of(const std::vector<Fd>& sockets)
{
    std::vector<int> descriptors(sockets.size());
    std::ranges::transform(sockets, descriptors.begin(), &Fd::get);
    return descriptors;
}

void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof value);
}

ssize_t send_with_fd(int socket, Bytes data, int attached, const SocketAddress& to)
{
    SocketMessage message(data.data(), data.size());
    message.header.msg_name = to.empty() ? nullptr : const_cast<sockaddr*>(to.get());
    message.header.msg_namelen = to.size();
    auto* control = reinterpret_cast<cmsghdr*>(message.control.data());
    control->cmsg_len = CMSG_LEN(sizeof attached);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
    message.header.msg_controllen = attached < 0 ? 0 : message.control.size();
    return sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t receive_with_fd(int socket, MutableBytes data, Fd& attached)
{
    SocketMessage message(data.data(), data.size());
    const ssize_t length = recvmsg(socket, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const cmsghdr* control = length < 0 ? nullptr : CMSG_FIRSTHDR(&message.header);
    if (control != nullptr && control->cmsg_level == SOL_SOCKET &&
        control->cmsg_type == SCM_RIGHTS) {
        attached = Fd(load<int>(CMSG_DATA(control)));
    }
    return length;
}

ucred credentials_of_peer(int socket)
{
    ucred peer{};
    socklen_t length = sizeof peer;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length);
    return peer;
}

bool has_hung_up(int socket)
{
    return wait_for(socket, POLLRDHUP, 0);
}

} // namespace weft
