#include "tools/info/line.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"
#include "ucs/os/clock.h"
#include "ucs/os/log.h"

#include <netdb.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>

namespace weft::info {
namespace {

constexpr std::uint16_t usual_port = 13338;
constexpr std::size_t max_text = 64 * kib;
constexpr int connect_patience_ms = 10'000;
/// Longer than a connection may take to fail.
constexpr std::chrono::seconds patience{90};

struct Header {
    std::array<char, 8> magic = std::to_array("weftwhy");
    std::uint32_t is_failure = 0;
    std::uint32_t length = 0;
};

std::vector<SocketAddress> resolve(const Place& place)
{
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int error =
            getaddrinfo(place.host.c_str(), std::to_string(place.port).c_str(), &hints, &found)) {
        throw Error(UCS_ERR_INVALID_ADDR, format("cannot find the host '%s': %s",
                                                 place.host.c_str(), gai_strerror(error)));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
    std::vector<SocketAddress> addresses;
    for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
        addresses.emplace_back(one->ai_addr, one->ai_addrlen);
    }
    return addresses;
}

/// Returns 0 or an errno.
int connect_socket(const Fd& socket, const SocketAddress& address)
{
    if (connect(socket.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS) {
        return errno;
    }
    int error = ETIMEDOUT;
    socklen_t length = sizeof error;
    if (wait_for(socket.get(), POLLOUT, connect_patience_ms)) {
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
    }
    return error;
}

} // namespace

void Line::send(std::string_view text) const
{
    write(false, text);
}

void Line::write(bool is_failure, std::string_view text) const
{
    text = text.substr(0, max_text);
    ByteVector record;
    append(record, bytes_of(Header{.is_failure = is_failure ? 1U : 0U,
                                   .length = static_cast<std::uint32_t>(text.size())}));
    append(record, bytes_at(text.data(), text.size()));
    for (Bytes left = record; !left.empty();) {
        const ssize_t count = send_with_fd(socket_.get(), left, -1);
        if (count < 0 &&
            (!would_block() || !wait_for(socket_.get(), POLLOUT, connect_patience_ms))) {
            throw_errno("write to the other ucx_info");
        }
        left = left.subspan(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    }
}

void Line::write_if_possible(bool is_failure, std::string_view text) const
{
    try {
        write(is_failure, text);
    } catch (const Error& error) {
        log::diag("%s", error.what());
    }
}

void Line::read(MutableBytes room, const std::function<void()>& meanwhile) const
{
    for (const Clock::time_point deadline = Clock::now() + patience; !room.empty();) {
        if (meanwhile) {
            meanwhile();
        }
        wait_for(socket_.get(), POLLIN, 1);
        const ssize_t count = recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
        if (count == 0 || (count < 0 && !would_block())) {
            throw Error(UCS_ERR_CONNECTION_RESET, "the other ucx_info has left");
        }
        if (Clock::now() > deadline) {
            throw Error(UCS_ERR_TIMED_OUT, "the other ucx_info does not answer");
        }
        room = room.subspan(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    }
}

std::string Line::receive(const std::function<void()>& meanwhile) const
{
    Header header;
    read(std::as_writable_bytes(std::span(&header, 1)), meanwhile);
    if (header.magic != Header().magic || header.length > max_text) {
        throw Error(UCS_ERR_IO_ERROR, "what is at the other end is not Weft's ucx_info");
    }
    std::string text(header.length, '\0');
    read(std::as_writable_bytes(std::span(text)), meanwhile);
    if (header.is_failure != 0) {
        throw Error(UCS_ERR_IO_ERROR, printable(text));
    }
    return text;
}

void Line::sharing_failure(const std::function<void()>& body) const
{
    try {
        body();
    } catch (const std::exception& error) {
        write_if_possible(true, error.what());
        throw;
    }
}

std::string printable(std::string text)
{
    for (char& letter : text) {
        letter = letter == '\n' || (letter >= ' ' && letter <= '~') ? letter : '?';
    }
    return text;
}

Place Place::parse(std::string_view text)
{
    const std::size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
    const std::string_view host = text.substr(0, colon);
    const std::optional<std::uint16_t> port =
        colon == std::string_view::npos ? usual_port
                                        : parse_integer<std::uint16_t>(text.substr(colon + 1));
    const bool has_brackets = host.starts_with('[') && host.ends_with(']');
    if (!port || (!has_brackets && host.find(':') != std::string_view::npos)) {
        throw Error(UCS_ERR_INVALID_PARAM, "'" + std::string(text) +
                                               "' is not HOST or HOST:PORT, with an IPv6 address "
                                               "in brackets");
    }
    return {std::string(has_brackets ? host.substr(1, host.size() - 2) : host), *port};
}

Line answer_at(const Place& place)
{
    const Fd listener = listen_on(place.host.empty() ? SocketAddress::any(AF_INET, place.port)
                                                     : resolve(place).front());
    std::printf("Waiting for 'ucx_info --explain' on %s\n",
                SocketAddress::local_of(listener.get()).text().c_str());
    std::fflush(stdout);
    for (;;) {
        wait_for(listener.get(), POLLIN, -1);
        if (Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
            socket) {
            return Line(std::move(socket));
        }
        if (!would_block() && errno != ECONNABORTED) {
            throw_errno("accept a connection");
        }
    }
}

Line call(const Place& place)
{
    int error = 0;
    for (const SocketAddress& address : resolve(place)) {
        Fd socket = open_socket(address.family());
        if (error = connect_socket(socket, address); error == 0) {
            return Line(std::move(socket));
        }
    }
    throw Error(UCS_ERR_UNREACHABLE,
                format("cannot connect to %s on port %u: %s; start 'ucx_info --serve' there first",
                       place.host.c_str(), place.port, errno_text(error).c_str()));
}

} // namespace weft::info
