#include "uct/cm/acceptor.h"

#include "ucs/os/log.h"

#include <sys/eventfd.h>

#include <cerrno>

namespace weft::uct {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_visitors = 128;
constexpr auto max_age = 5s;
constexpr auto max_age_when_full = 250ms;

Fd make_spare()
{
    return Fd(eventfd(0, EFD_CLOEXEC));
}

/// A true caller may only have been stopped, or one of a crowd.
void ask_to_dial_again(const Fd& socket)
{
    send_with_fd(socket.get(), bytes_of(ConnReply{Answer::later}), -1);
}

} // namespace

ConnRequest::ConnRequest(Fd socket, const Hello& hello, Bytes address, const Secret& secret)
    : socket_(std::move(socket)), hello_(hello), address_(masked(address, hello.challenge, secret)),
      secret_(secret)
{}

Connection ConnRequest::accept(Connector& connector, std::uint64_t features)
{
    Connection connection = Connection::over(socket_, intent(), features);
    const int socket = socket_.get();
    ConnParams reply;
    connection.link = connector.answer(std::move(socket_), {hello_.params, {}, paths}, reply);
    if (!send_reply(socket, Answer::accepted, reply, features)) {
        if (errno == ETOOMANYREFS) { // Descriptors in flight count against the whole user's limit.
            send_reply(socket, Answer::later);
        }
        connection.link.reset();
    }
    return connection;
}

const Fd& ConnRequest::begin_probe()
{
    send_reply(socket_.get(), Answer::probing);
    return socket_;
}

void ConnRequest::refuse(Answer answer)
{
    send_reply(socket_.get(), answer);
    socket_ = {};
}

bool ConnRequest::send_reply(int socket, Answer answer, const ConnParams& params,
                             std::uint64_t features) const
{
    ConnReply reply{answer, 0, features, params.words};
    if (answer != Answer::denied) {
        reply.proof = proof_of(reply, {}, hello_.challenge, secret_);
    }
    return send_with_fd(socket, bytes_of(reply), params.attached.get()) == sizeof reply;
}

Acceptor::Acceptor(Service& service, int listener, std::uint64_t uid, const Secret& secret,
                   std::function<void(ConnRequest)> on_request, bool in_socket_dir)
    : service_(service), listener_(listener), uid_(uid), secret_(secret),
      on_request_(std::move(on_request)),
      spare_(Fd::or_throw(eventfd(0, EFD_CLOEXEC), "set a descriptor aside")),
      timer_(service, [this] { drop_the_slow(); }),
      watch_(service, listener, EPOLLIN, [this] { accept_waiting(); })
{
    if (in_socket_dir) {
        dir_listener_ =
            SocketDir::listen(service, uid, [this](Fd socket) { greet(std::move(socket)); });
    }
}

void Acceptor::accept_waiting()
{
    while (visitors_.size() < max_visitors) {
        Fd socket = accept_on(listener_);
        if (!socket) {
            if (errno == EMFILE || errno == ENFILE) {
                turn_away();
            }
            return;
        }
        try {
            greet(std::move(socket));
        } catch (const Error& error) {
            log::debug("dropped a caller: %s", error.what());
        }
    }
    listen_if_room();
}

/// Left in the queue, the caller would wait in vain and the listener would stay readable.
/// It allocates nothing, since memory may be short too.
void Acceptor::turn_away()
{
    spare_ = {};
    if (accept_on(listener_)) {
        log::error("refused a connection, since no descriptor is left; raise the limit with "
                   "'ulimit -n'");
    }
    spare_ = make_spare();
    if (!spare_) {
        listening_ = false;
        watch_.change(0);
        timer_.start(10ms);
    }
}

void Acceptor::greet(Fd socket)
{
    Visitors fresh(1);
    const auto visitor = fresh.begin();
    visitor->socket = std::move(socket);
    visitor->challenge = random_word();
    send_record(visitor->socket.get(),
                bytes_of(Greeting{wire_magic, wire_version, uid_, visitor->challenge}));
    if (visitors_.size() >= max_visitors) { // Only one that came by the door.
        return ask_to_dial_again(visitor->socket);
    }
    visitor->watch.emplace(service_, visitor->socket.get(), EPOLLIN,
                           [this, visitor] { on_readable(visitor); });
    if (visitors_.empty()) {
        timer_.start(max_age_when_full);
    }
    visitors_.splice(visitors_.end(), fresh);
}

void Acceptor::on_readable(Visitors::iterator visitor)
{
    std::optional<ConnRequest> request;
    try {
        request = hear_hello(*visitor);
        if (!request) {
            return;
        }
    } catch (const std::exception& error) {
        log::debug("dropped a caller: %s", error.what());
    }
    visitors_.erase(visitor);
    listen_if_room();
    if (request) {
        on_request_(std::move(*request));
    }
}

std::optional<ConnRequest> Acceptor::hear_hello(Visitor& visitor)
{
    if (!visitor.reader.has(visitor.socket, sizeof(Hello))) {
        return {};
    }
    const auto hello = load<Hello>(visitor.reader.bytes().data());
    if (hello.magic != wire_magic || hello.address_length > max_address ||
        hello.extension_length > max_extension) {
        throw Error(UCS_ERR_INVALID_PARAM, "it does not speak Weft's handshake");
    }
    if (!visitor.reader.has(visitor.socket,
                            sizeof hello + hello.address_length + hello.extension_length)) {
        return {};
    }
    const Bytes tail = visitor.reader.bytes().subspan(sizeof hello);
    visitor.watch.reset();
    ConnRequest request(std::move(visitor.socket), hello, tail.first(hello.address_length),
                        secret_);
    if (hello.proof != proof_of(hello, tail, visitor.challenge, secret_)) {
        request.refuse(Answer::denied);
        throw Error(UCS_ERR_REJECTED, "it does not hold the secret");
    }
    return request;
}

void Acceptor::drop_the_slow()
{
    const Clock::duration limit = visitors_.size() < max_visitors ? max_age : max_age_when_full;
    const Clock::time_point now = Clock::now();
    for (; !visitors_.empty() && now - visitors_.front().since >= limit; visitors_.pop_front()) {
        ask_to_dial_again(visitors_.front().socket);
    }
    if (!spare_) {
        spare_ = make_spare();
    }
    listen_if_room();
    if (!visitors_.empty()) {
        timer_.start(max_age_when_full);
    }
}

void Acceptor::listen_if_room()
{
    const bool has_room = visitors_.size() < max_visitors;
    if (std::exchange(listening_, has_room) != has_room) {
        watch_.change(has_room ? std::uint32_t{EPOLLIN} : 0);
    }
}

} // namespace weft::uct
