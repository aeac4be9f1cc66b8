#include "tools/perf/socket.h"

#include "tools/perf/failure.h"
#include "ucs/base/text.h"
#include "ucs/os/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <chrono>
#include <memory>
#include <thread>

namespace weft::perf {
namespace {

using namespace std::chrono_literals;
using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

std::vector<Addresses> resolve(const std::vector<std::string>& names, std::uint16_t port, bool ipv6)
{
    addrinfo hints{};
    hints.ai_family = ipv6 ? AF_INET6 : AF_UNSPEC;
    hints.ai_socktype = SOCK_STREAM;
    std::vector<Addresses> lists;
    int error = 0;
    for (const std::string& name : names) {
        addrinfo* found = nullptr;
        error = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found);
        if (error == 0)
            lists.emplace_back(found, freeaddrinfo);
    }
    if (lists.empty())
        refuse("cannot find the host '" + names.front() + "': " + gai_strerror(error));
    return lists;
}

Fd without_delay(Fd socket)
{
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
}

/// On failure, leaves the cause in `error`.
Fd try_each(const addrinfo* address, int& error)
{
    for (; address; address = address->ai_next) {
        Fd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
        if (socket)
            limit_waits(socket, 10);
        if (socket && connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0)
            return without_delay(std::move(socket));
        if (error != ECONNREFUSED) // A refusal says more than another address being unusable.
            error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    }
    return {};
}

} // namespace

Listener::Listener(std::uint16_t port, bool ipv6)
{
    try {
        socket_ = listen_on(SocketAddress::any(ipv6 ? AF_INET6 : AF_INET, port));
    } catch (const Error& error) {
        refuse(error.what() + std::string(port != 0 ? "; choose another port with -p" : ""));
    }
}

std::uint16_t Listener::port() const
{
    return SocketAddress::local_of(socket_.get()).port();
}

Fd Listener::accept(double seconds) const
{
    while (wait_for(socket_.get(), POLLIN, seconds == 0 ? -1 : static_cast<int>(seconds * 1000))) {
        if (Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)); socket)
            return without_delay(std::move(socket));
        if (!would_block() && errno != ECONNABORTED)
            throw_errno("accept the other end's connection");
    }
    refuse(format("the other end has not connected to port %u within %g s", port(), seconds));
}

Fd connect_to(const std::vector<std::string>& names, std::uint16_t port, bool ipv6)
{
    const auto lists = resolve(names, port, ipv6);
    const auto deadline = std::chrono::steady_clock::now() + 2s;
    for (;;) {
        int error = 0;
        for (const Addresses& addresses : lists)
            if (Fd socket = try_each(addresses.get(), error))
                return socket;
        if (error != ECONNREFUSED || std::chrono::steady_clock::now() > deadline)
            refuse(format("cannot connect to %s on port %u: %s; start ucx_perftest there first, "
                          "with the same -p and -6",
                          names.front().c_str(), port, errno_text(error).c_str()));
        std::this_thread::sleep_for(20ms);
    }
}

std::pair<Fd, Fd> make_socket_pair()
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        throw_errno("create a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
}

void limit_waits(const Fd& socket, double seconds)
{
    const auto microseconds = static_cast<long>(seconds * 1e6);
    const timeval limit{microseconds / 1000000, microseconds % 1000000};
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
        setsockopt(socket.get(), SOL_SOCKET, direction, &limit, sizeof limit);
}

} // namespace weft::perf
