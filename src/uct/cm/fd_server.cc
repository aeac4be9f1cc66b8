#include "uct/cm/fd_server.h"

#include "ucs/os/hash.h"
#include "ucs/os/socket.h"

#include <poll.h>

#include <array>
#include <cerrno>

namespace weft::uct {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 2000ms;
constexpr auto moment = 100ms;
constexpr std::size_t max_unread_requests = 128;

using RequestBuffer = std::array<std::byte, 1024>;

Fd bound_socket(std::uint64_t name)
{
    Fd socket = open_socket(AF_UNIX, SOCK_DGRAM);
    bind_socket(socket, SocketAddress::abstract(name));
    return socket;
}

/// Returns the socket on which the answers will come.
Fd ask(std::uint64_t server, Bytes request)
{
    auto [ours, theirs] = open_socket_pair(SOCK_SEQPACKET);
    const Fd sender = open_socket(AF_UNIX, SOCK_DGRAM);
    const Clock::time_point deadline = Clock::now() + patience;
    while (send_with_fd(sender.get(), request, theirs.get(), SocketAddress::abstract(server)) < 0) {
        if ((!would_block() && errno != ETOOMANYREFS) || Clock::now() > deadline) {
            throw_errno("ask the peer for its memory");
        }
        std::this_thread::sleep_for(100us);
    }
    return std::move(ours);
}

} // namespace

FdServer::FdServer(Service& service, Handler handler)
    : service_(service), handler_(std::move(handler)), name_(random_word()),
      socket_(bound_socket(name_)), watch_(service, socket_.get(), EPOLLIN, [this] { serve(); }),
      dir_listener_(
          SocketDir::listen(service, name_, [this](Fd socket) { admit(std::move(socket)); }))
{}

FdServer::~FdServer()
{
    const Service::Lock held = service_.lock();
    dir_listener_.reset();
    incoming_.clear();
}

void FdServer::serve() const
{
    RequestBuffer request{};
    Fd answer;
    const ssize_t length = receive_with_fd(socket_.get(), request, answer);
    if (length > 0 && answer) {
        handler_(Bytes(request).first(static_cast<std::size_t>(length)), answer);
    }
}

void FdServer::admit(Fd socket)
{
    std::list<Incoming> fresh(1);
    const auto caller = fresh.begin();
    caller->socket = std::move(socket);
    caller->watch.emplace(service_, caller->socket.get(), EPOLLIN,
                          [this, caller] { on_readable(caller); });
    incoming_.splice(incoming_.end(), fresh);
    if (incoming_.size() > max_unread_requests) {
        incoming_.pop_front();
    }
}

void FdServer::on_readable(std::list<Incoming>::iterator caller)
{
    RequestBuffer request{};
    const ssize_t length = recv(caller->socket.get(), request.data(), request.size(), 0);
    if (length < 0 && would_block()) {
        return;
    }
    const Fd answer = std::move(caller->socket);
    incoming_.erase(caller);
    if (length > 0) {
        handler_(Bytes(request).first(static_cast<std::size_t>(length)), answer);
    }
}

FdRequest::FdRequest(std::uint64_t server, Bytes request, std::function<bool()> is_stopped)
    : is_stopped_(std::move(is_stopped))
{
    try {
        socket_ = ask(server, request);
    } catch (const Error&) {
        const SocketAddress target = SocketDir::find(server);
        if (target.empty()) {
            throw;
        }
        const SocketDirCall call(target);
        await(call.fd());
        socket_ = call.take_connection();
        if (send_with_fd(socket_.get(), request, -1) < 0) {
            throw_errno("ask the peer for its memory");
        }
    }
}

void FdRequest::await(int socket) const
{
    for (auto waited = moment; !wait_for(socket, POLLIN, moment.count()); waited += moment) {
        if (waited >= patience || (is_stopped_ && is_stopped_())) {
            throw Error(UCS_ERR_TIMED_OUT, "the peer is stopped or too busy to share its memory");
        }
    }
}

Fd FdRequest::next(MutableBytes record)
{
    await(socket_.get());
    Fd attached;
    if (receive_with_fd(socket_.get(), record, attached) != static_cast<ssize_t>(record.size())) {
        throw Error(UCS_ERR_IO_ERROR, "the peer did not share its memory");
    }
    return attached;
}

} // namespace weft::uct
