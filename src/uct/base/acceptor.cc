#include "uct/base/acceptor.h"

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
    send_with_fd(socket.get(), bytes_of(ConnReply{Answer::later, {}, 0}), -1);
}

} // namespace

ConnRequest::ConnRequest(Fd socket, const Hello& hello, Bytes address, const Secret& secret)
    : socket_(std::move(socket)), hello_(hello), address_(veiled(address, hello.challenge, secret)),
      secret_(secret)
{}

Connection ConnRequest::accept(Transport& transport)
{
    Connection connection = addresses();
    const int socket = socket_.get();
    ConnParams reply;
    connection.link = transport.answer(std::move(socket_), {hello_.terms, {}, paths}, reply);
    if (!send_verdict(socket, Answer::accepted, reply)) {
        if (errno == ETOOMANYREFS) { // Descriptors in flight count against the whole user's limit.
            send_verdict(socket, Answer::later, {});
        }
        connection.link.reset();
    }
    return connection;
}

const Fd& ConnRequest::open_trial()
{
    send_verdict(socket_.get(), Answer::on_trial, {});
    return socket_;
}

void ConnRequest::refuse(Answer answer)
{
    send_verdict(socket_.get(), answer, {});
    socket_ = {};
}

bool ConnRequest::send_verdict(int socket, Answer answer, const ConnParams& terms) const
{
    ConnReply verdict{answer, terms.words, 0};
    if (answer != Answer::denied) {
        verdict.proof = proof_of(verdict, {}, hello_.challenge, secret_);
    }
    return send_with_fd(socket, bytes_of(verdict), terms.attached.get()) == sizeof verdict;
}

Acceptor::Acceptor(Service& service, int listener, std::uint64_t uid, const Secret& secret,
                   std::function<void(ConnRequest)> on_knock)
    : service_(service), listener_(listener), uid_(uid), secret_(secret),
      on_knock_(std::move(on_knock)),
      spare_(Fd::or_throw(eventfd(0, EFD_CLOEXEC), "set a descriptor aside")),
      timer_(service, [this] { drop_the_slow(); }),
      watch_(service, listener, EPOLLIN, [this] { accept_waiting(); })
{}

void Acceptor::open_door()
{
    if (const bool is_unix = SocketAddress::local_of(listener_).empty(); is_unix) {
        door_ =
            SocketDir::open_door(service_, uid_, [this](Fd socket) { greet(std::move(socket)); });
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
    std::optional<ConnRequest> knock;
    try {
        knock = hear_hello(*visitor);
        if (!knock) {
            return;
        }
    } catch (const std::exception& error) {
        log::debug("dropped a caller: %s", error.what());
    }
    visitors_.erase(visitor);
    listen_if_room();
    if (knock) {
        on_knock_(std::move(*knock));
    }
}

std::optional<ConnRequest> Acceptor::hear_hello(Visitor& visitor)
{
    if (!visitor.reader.has(visitor.socket, sizeof(Hello))) {
        return {};
    }
    const auto hello = load<Hello>(visitor.reader.bytes().data());
    if (hello.magic != wire_magic || hello.address_length > max_address) {
        throw Error(UCS_ERR_INVALID_PARAM, "it does not speak Weft's handshake");
    }
    if (!visitor.reader.has(visitor.socket, sizeof hello + hello.address_length)) {
        return {};
    }
    const Bytes address = visitor.reader.bytes().subspan(sizeof hello);
    visitor.watch.reset();
    ConnRequest knock(std::move(visitor.socket), hello, address, secret_);
    if (hello.proof != proof_of(hello, address, visitor.challenge, secret_)) {
        knock.refuse(Answer::denied);
        throw Error(UCS_ERR_REJECTED, "it does not hold the secret");
    }
    return knock;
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
