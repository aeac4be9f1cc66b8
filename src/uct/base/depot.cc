#include "uct/base/depot.h"

#include "ucs/base/hash.h"
#include "ucs/sys/socket.h"

#include <poll.h>

#include <array>
#include <cerrno>

namespace weft::uct {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 2000ms;

Fd bound_socket(std::uint64_t name)
{
    Fd socket = open_socket(AF_UNIX, SOCK_DGRAM);
    bind_socket(socket, SocketAddress::abstract(name));
    return socket;
}

} // namespace

Depot::Depot(Service& service, Handler handler)
    : handler_(std::move(handler)), name_(random_word()), socket_(bound_socket(name_)),
      watch_(service, socket_.get(), EPOLLIN, [this] { serve(); })
{}

void Depot::serve() const
{
    std::array<std::byte, 128> request{};
    Fd answer;
    const ssize_t length = receive_with_fd(socket_.get(), request, answer);
    if (length > 0 && answer) {
        handler_(Bytes(request).first(static_cast<std::size_t>(length)), answer);
    }
}

Inquiry::Inquiry(std::uint64_t depot, Bytes request)
{
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("open a socket");
    }
    socket_ = Fd(ends[0]);
    const Fd theirs(ends[1]);
    const Fd sender = open_socket(AF_UNIX, SOCK_DGRAM);
    const Clock::time_point deadline = Clock::now() + patience;
    while (send_with_fd(sender.get(), request, theirs.get(), SocketAddress::abstract(depot)) < 0) {
        if ((!would_block() && errno != ETOOMANYREFS) || Clock::now() > deadline) {
            throw_errno("ask the peer for its memory");
        }
        std::this_thread::sleep_for(100us);
    }
}

Fd Inquiry::next(MutableBytes record)
{
    if (!wait_for(socket_.get(), POLLIN, patience.count())) {
        throw Error(UCS_ERR_TIMED_OUT, "the peer is stopped or too busy to share its memory");
    }
    Fd attached;
    if (receive_with_fd(socket_.get(), record, attached) != static_cast<ssize_t>(record.size())) {
        throw Error(UCS_ERR_IO_ERROR, "the peer did not share its memory");
    }
    return attached;
}

} // namespace weft::uct
