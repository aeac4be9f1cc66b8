#include "uct/cm/dial.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cerrno>

namespace weft::uct {
namespace {

using namespace std::chrono_literals;

constexpr auto stagger = 200ms;
constexpr auto retry_pause = 5ms;
constexpr long max_probe_seconds = 32767;

Connector* connector_of(const Route& route)
{
    return route.via != nullptr ? route.via->connector.get() : nullptr;
}

/// A reply may take as long as an application likes, so only TCP keepalive can tell that the
/// answering host is gone. time_inf turns it off.
void set_keepalive(const Fd& socket, Clock::duration timeout)
{
    if (SocketAddress::local_of(socket.get()).family() == AF_UNIX) {
        return;
    }
    const bool is_on = timeout != time_inf;
    const auto seconds = static_cast<int>(std::clamp<long>(timeout / 1s, 1, max_probe_seconds));
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, std::max(seconds / 4, 1));
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, std::max(seconds / 4, 1));
    set_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, is_on ? seconds * 1000 : 0);
    set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, is_on ? 1 : 0);
}

/// That answer comes in the clear, in place of whatever TLS expects next.
bool is_told_to_dial_again(const Fd& socket)
{
    ConnReply reply{};
    return recv(socket.get(), &reply, sizeof reply, MSG_PEEK | MSG_DONTWAIT) == sizeof reply &&
           reply.answer == Answer::later && reply.extension_length == 0 && reply.proof == 0;
}

/// Empty if a Unix socket's queue is full.
Fd start_connecting(const Route& route)
{
    const SocketAddress& target = route.socket;
    Fd socket = open_socket(target.family());
    bind_to_device(socket, route.source.device);
    if (!route.source.address.empty()) {
        // A port that is chosen before the peer is known could serve no other peer.
        set_option(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
        bind_socket(socket, route.source.address);
    }
    if (target.family() != AF_UNIX) {
        // A call that races with the end of its listener can be left half open, and its greeting
        // would be awaited for ever. A probe draws the reset.
        set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 1);
        set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
    }
    if (connect(socket.get(), target.get(), target.size()) == 0 || errno == EINPROGRESS) {
        return socket;
    }
    if (errno != EAGAIN) {
        throw_errno("connect");
    }
    return {};
}

} // namespace

Dial::Outcome Dial::Outcome::out_of_memory()
{
    static const Error& error = *new Error(UCS_ERR_NO_MEMORY, "out of memory");
    return {{}, error};
}

/// Runs a step, and finishes the call if that gives an outcome. `done_` may then destroy the Dial.
template <class Step>
void Dial::take_step(Step step)
{
    std::optional<Outcome> outcome;
    try {
        outcome = step();
    } catch (const std::bad_alloc&) {
        outcome = Outcome::out_of_memory();
    }
    if (outcome) {
        attempts_.clear();
        timer_.stop();
        outcome->connection.route_errors = std::move(route_errors_);
        std::exchange(done_, {})(std::move(*outcome));
    }
}

Dial::Dial(Service& service, Call call, std::function<void(Outcome)> done)
    : service_(service), call_(std::move(call)), done_(std::move(done)),
      timer_(service, [this] { take_step([this] { return on_timer(); }); })
{
    Outcome::out_of_memory();
    try_next_routes();
}

Connection Dial::addresses() const
{
    return has_sent_hello() ? Connection::over(attempts_.front().socket, call_.intent)
                            : Connection{};
}

/// Opens one more attempt if one may be opened, and leaves the timer running.
void Dial::try_next_routes()
{
    while (next_route_ < call_.routes.size() &&
           (attempts_.empty() ||
            call_.routes[attempts_.front().route].via == call_.routes[next_route_].via)) {
        const std::size_t route = next_route_++;
        try {
            return open(route);
        } catch (const Error& error) {
            note_failure(route, error);
        }
    }
    timer_.start(attempts_.empty() ? 0ms : stagger);
}

void Dial::open(std::size_t route)
{
    const Route& way = call_.routes[route];
    std::list<Attempt> fresh(1);
    Attempt& attempt = fresh.front();
    attempt.route = route;
    if (way.socket.is_path()) {
        watch(attempt, attempt.dir_call.emplace(way.socket).fd());
    } else if ((attempt.socket =
                    way.bootstrap != nullptr ? way.bootstrap->dial(way) : start_connecting(way))) {
        watch(attempt, attempt.socket.get());
    } else {
        return retry_later(route);
    }
    attempts_.splice(attempts_.end(), fresh);
    timer_.start(stagger);
}

void Dial::watch(Attempt& attempt, int fd)
{
    attempt.watch.emplace(service_, fd, EPOLLIN,
                          [this, &attempt] { take_step([&] { return on_readable(attempt); }); });
}

std::optional<Dial::Outcome> Dial::on_readable(Attempt& attempt)
{
    try {
        if (attempt.dir_call) {
            if ((attempt.socket = attempt.dir_call->take_connection())) {
                watch(attempt, attempt.socket.get());
                attempt.dir_call.reset();
            }
        } else if (!attempt.is_greeted && !read_greeting(attempt)) {
            return {};
        } else if (attempt.socket.tls && is_told_to_dial_again(attempt.socket)) {
            retry_later(attempt.route);
        } else if (!has_sent_hello()) {
            if (!attempt.socket.tls || attempt.socket.tls->shake_hands()) {
                send_hello(attempt);
            }
        } else if (attempt.reader.has(attempt.socket, sizeof(ConnReply))) {
            return read_reply(attempt);
        }
    } catch (const Error& error) {
        give_up_on(attempt, error);
        try_next_routes();
    }
    return {};
}

void Dial::give_up_on(const Attempt& attempt, const Error& error)
{
    // A Bootstrap reports that nobody answers by closing its socket.
    const bool is_unanswered = call_.routes[attempt.route].bootstrap != nullptr &&
                               !has_sent_hello() && error.status() == UCS_ERR_CONNECTION_RESET;
    note_failure(attempt.route, is_unanswered
                                    ? Error(UCS_ERR_NOT_CONNECTED, "no answer through librdmacm")
                                    : error);
    attempts_.remove_if([&](const Attempt& other) { return &other == &attempt; });
}

bool Dial::read_greeting(Attempt& attempt) const
{
    const std::optional<Greeting> taken = attempt.reader.take<Greeting>(attempt.socket);
    if (!taken) {
        return false;
    }
    const Greeting& greeting = *taken;
    if (greeting.magic != wire_magic) {
        throw Error(UCS_ERR_UNREACHABLE, "what answers there is not Weft");
    }
    require_wire_version(greeting.version);
    if (call_.peer != 0 && greeting.uid != call_.peer) {
        throw Error(UCS_ERR_UNREACHABLE, "another worker answers there");
    }
    const Connector* connector = connector_of(call_.routes[attempt.route]);
    if (greeting.encrypts != 0 || call_.encrypts ||
        (connector != nullptr && connector->encrypts())) {
        attempt.socket.tls = TlsSession::start(attempt.socket.get(), call_.secret, true);
    }
    attempt.greetings_challenge = greeting.challenge;
    return attempt.is_greeted = true;
}

void Dial::send_hello(Attempt& attempt)
{
    const Connector* connector = connector_of(call_.routes[attempt.route]);
    Hello hello{wire_magic,
                static_cast<std::uint16_t>(call_.own_address.size()),
                0,
                call_.intent,
                connector != nullptr ? connector->offer().words : ConnParams{}.words,
                random_word(),
                0};
    const ByteVector address = masked(call_.own_address, hello.challenge, call_.secret);
    hello.proof = proof_of(hello, address, attempt.greetings_challenge, call_.secret);
    ByteVector record;
    append(record, bytes_of(hello));
    append(record, address);
    set_keepalive(attempt.socket, call_.timeout);
    try {
        send_record(attempt.socket, record);
    } catch (const Error& error) {
        if (error.status() != UCS_ERR_CONNECTION_RESET) { // Answer::later may still be readable.
            throw;
        }
    }

    attempt.challenge = hello.challenge;
    attempts_.remove_if([&](const Attempt& other) { return &other != &attempt; });
    timer_.stop();
}

std::optional<Dial::Outcome> Dial::read_reply(Attempt& attempt)
{
    const auto reply = load<ConnReply>(attempt.reader.bytes().data());
    Connector* connector = connector_of(call_.routes[attempt.route]);
    if (reply.answer == Answer::later) {
        retry_later(attempt.route);
        return {};
    }
    if (reply.extension_length > max_extension) {
        throw Error(UCS_ERR_UNREACHABLE, "what answers there is not Weft");
    }
    if (!attempt.reader.has(attempt.socket, sizeof reply + reply.extension_length)) {
        return {};
    }
    const Bytes extension = attempt.reader.bytes().subspan(sizeof reply);
    if (reply.proof != proof_of(reply, extension, attempt.challenge, call_.secret)) {
        if (call_.peer == 0) { // A listener has one secret, whichever route leads to it.
            next_route_ = call_.routes.size();
        }
        throw Error(UCS_ERR_REJECTED, "the two sides do not hold the same secret");
    }
    if (reply.answer == Answer::probing && connector != nullptr &&
        begin_probe(attempt, *connector)) {
        return {};
    }
    const bool is_stream = call_.intent.purpose == Intent::for_stream;
    if (reply.answer == Answer::crossed && !is_stream) {
        return Outcome{};
    }
    if (reply.answer != Answer::accepted || (connector == nullptr && !is_stream)) {
        // The right worker has answered, and would say the same on any other route.
        note_failure(attempt.route, {UCS_ERR_REJECTED, "the other side rejected the connection"});
        return Outcome{{}, Error(status_, failures_.back())};
    }
    attempt.watch.reset();
    set_keepalive(attempt.socket, time_inf);
    Connection connection = Connection::over(attempt.socket, call_.intent, reply.features);
    if (is_stream) {
        connection.stream = std::move(attempt.socket);
    } else {
        connection.link =
            connector->connect(std::move(attempt.socket),
                               {reply.params, attempt.reader.take_attached(), attempt.paths});
    }
    return Outcome{std::move(connection), {}};
}

/// False if the transport has no probe. Whether one is needed is for the answerer to say.
bool Dial::begin_probe(Attempt& attempt, Connector& connector)
{
    attempt.reader.clear();
    attempt.watch.reset();
    attempt.probe = connector.start_probe(attempt.socket, true, [this, &attempt](auto result) {
        take_step([&] {
            end_probe(attempt, std::move(result));
            return std::optional<Outcome>();
        });
    });
    return attempt.probe != nullptr;
}

/// If the transport has no path to the peer, its other routes would only find the same.
void Dial::end_probe(Attempt& attempt, PathProbe::Result result)
{
    attempt.probe.reset();
    attempt.paths = std::move(result.paths);
    try {
        if (!result.error) {
            return watch(attempt, attempt.socket.get());
        }
    } catch (const Error& error) {
        result.error = error;
    }
    const OpenTransport* via = call_.routes[attempt.route].via;
    log::diag("transport %s cannot reach a peer: %s", via->component->name, result.error->what());
    note_failure(attempt.route, *result.error);
    attempts_.clear();
    while (next_route_ < call_.routes.size() && call_.routes[next_route_].via == via) {
        ++next_route_;
    }
    try_next_routes();
}

void Dial::retry_later(std::size_t route)
{
    attempts_.clear();
    next_route_ = route;
    started_ = Clock::now(); // The peer has shown that it is there.
    timer_.start(retry_pause);
}

void Dial::note_failure(std::size_t route, const Error& error)
{
    status_ = error.status();
    const std::string& device = call_.routes[route].source.device;
    failures_.push_back(call_.routes[route].socket.text() +
                        (device.empty() ? "" : " by " + device) + ": " + error.what());
    log::debug("cannot use %s", failures_.back().c_str());
    if (const OpenTransport* via = call_.routes[route].via) {
        route_errors_.emplace(via->component, error);
    }
}

/// A peer on this host may be stopped for as long as it likes, since its death would be reported.
std::optional<Dial::Outcome> Dial::on_timer()
{
    if (!attempts_.empty() && attempts_.front().dir_call) {
        try {
            attempts_.front().dir_call->notify();
        } catch (const Error& error) {
            give_up_on(attempts_.front(), error);
        }
    }
    const bool out_of_routes = attempts_.empty() && next_route_ == call_.routes.size();
    const bool is_nearby = std::ranges::any_of(attempts_, [&](const Attempt& one) {
        const SocketAddress& target = call_.routes[one.route].socket;
        return target.family() == AF_UNIX || (call_.peer != 0 && target.is_loopback());
    });
    if (!out_of_routes && (is_nearby || Clock::now() - started_ < call_.timeout)) {
        try_next_routes();
        return {};
    }
    for (const Attempt& attempt : attempts_) {
        note_failure(attempt.route,
                     {UCS_ERR_ENDPOINT_TIMEOUT, "no answer within UCX_CONNECT_TIMEOUT"});
    }
    return Outcome{{}, failure_of_all()};
}

Error Dial::failure_of_all() const
{
    const bool is_confined =
        std::ranges::any_of(call_.routes, [](const Route& route) { return route.is_confined; });
    const char* remedy =
        "if the peer is running, check that UCX_NET_DEVICES leaves both sides one network";
    return {status_, join(failures_, "; "), is_confined ? remedy : ""};
}

} // namespace weft::uct
