#include "uct/cm/acceptor.h"

#include "ucs/os/log.h"

#include <sys/eventfd.h>

#include <cerrno>

namespace weft::uct {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_incoming = 128;
constexpr auto max_age = 5s;
constexpr auto max_age_when_full = 250ms;

/// A caller that is dropped may be a true peer that was stopped, or came in a crowd. This goes
/// in the clear, since TLS may be at any stage.
void ask_to_dial_again(const Fd& socket)
{
    send_with_fd(socket.get(), bytes_of(ConnReply{Answer::later}), -1);
}

} // namespace

ConnRequest::ConnRequest(Socket socket, const Hello& hello, Bytes address, const Secret& secret)
    : socket_(std::move(socket)), tls_(socket_.tls.get()), hello_(hello),
      address_(masked(address, hello.challenge, secret)), secret_(secret)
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

Socket ConnRequest::accept_stream()
{
    return send_reply(socket_.get(), Answer::accepted) ? std::move(socket_) : Socket();
}

const Socket& ConnRequest::begin_probe()
{
    send_reply(socket_.get(), Answer::probing);
    return socket_;
}

void ConnRequest::refuse(Answer answer)
{
    send_reply(socket_.get(), answer);
    socket_ = {};
    tls_ = nullptr;
}

bool ConnRequest::send_reply(int socket, Answer answer, const ConnParams& params,
                             std::uint64_t features) const
{
    ConnReply reply{answer, 0, features, params.words};
    if (answer != Answer::denied) {
        reply.proof = proof_of(reply, {}, hello_.challenge, secret_);
    }
    return send_whole(socket, tls_, bytes_of(reply), params.attached.get());
}

Acceptor::Acceptor(Service& service, int listener, std::uint64_t uid, const Secret& secret,
                   std::function<void(ConnRequest)> on_request, Options options)
    : service_(service), listener_(listener), uid_(uid), secret_(secret),
      encrypts_(options.encrypts), on_request_(std::move(on_request)),
      spare_(Fd::or_throw(eventfd(0, EFD_CLOEXEC), "set a descriptor aside")),
      timer_(service, [this] { expire_incoming(); }),
      watch_(service, listener, EPOLLIN, [this] { accept_waiting(); })
{
    if (options.in_socket_dir) {
        dir_listener_ =
            SocketDir::listen(service, uid, [this](Fd socket) { greet(std::move(socket)); });
    }
}

void Acceptor::accept_waiting()
{
    while (incoming_.size() < max_incoming) {
        Fd socket = accept_on(listener_);
        if (!socket) {
            if (errno == EMFILE || errno == ENFILE) {
                refuse_one();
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

/// With no descriptor left, the spare one is used to accept a caller and hang up. Otherwise the
/// listener would stay readable for ever. This allocates nothing, since memory may be short too.
void Acceptor::refuse_one()
{
    spare_ = {};
    if (accept_on(listener_)) {
        log::error("refused a connection, since no descriptor is left; raise the limit with "
                   "'ulimit -n'");
    }
    spare_ = Fd(eventfd(0, EFD_CLOEXEC));
    if (!spare_) {
        listening_ = false;
        watch_.change(0);
        timer_.start(10ms);
    }
}

void Acceptor::greet(Fd socket)
{
    IncomingList fresh(1);
    const auto caller = fresh.begin();
    caller->socket = std::move(socket);
    caller->challenge = random_word();
    send_record(caller->socket,
                bytes_of(Greeting{wire_magic, wire_version, encrypts_, uid_, caller->challenge}));
    if (incoming_.size() >= max_incoming) { // Only a caller through the SocketDir gets this far.
        return ask_to_dial_again(caller->socket);
    }
    caller->watch.emplace(service_, caller->socket.get(), EPOLLIN,
                          [this, caller] { on_readable(caller); });
    if (incoming_.empty()) {
        timer_.start(max_age_when_full);
    }
    incoming_.splice(incoming_.end(), fresh);
}

void Acceptor::on_readable(IncomingList::iterator caller)
{
    std::optional<ConnRequest> request;
    try {
        request = read_hello(*caller);
        if (!request) {
            return;
        }
    } catch (const std::exception& error) {
        log::debug("dropped a caller: %s", error.what());
    }
    incoming_.erase(caller);
    listen_if_room();
    if (request) {
        on_request_(std::move(*request));
    }
}

/// The first byte tells TLS from a hello.
bool Acceptor::is_ready_for_hello(Incoming& caller) const
{
    Socket& socket = caller.socket;
    if (!socket.tls && caller.reader.bytes().empty()) {
        std::byte first{};
        const ssize_t length = recv(socket.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT);
        if (length < 0 && would_block()) {
            return false;
        }
        if (length > 0 && TlsSession::begins_handshake(first)) {
            socket.tls = TlsSession::start(socket.get(), secret_, false);
        } else if (encrypts_) {
            throw Error(UCS_ERR_REJECTED, "it does not encrypt");
        }
    }
    return !socket.tls || socket.tls->shake_hands();
}

std::optional<ConnRequest> Acceptor::read_hello(Incoming& caller)
{
    if (!is_ready_for_hello(caller) || !caller.reader.has(caller.socket, sizeof(Hello))) {
        return {};
    }
    const auto hello = load<Hello>(caller.reader.bytes().data());
    if (hello.magic != wire_magic || hello.address_length > max_address ||
        hello.extension_length > max_extension) {
        throw Error(UCS_ERR_INVALID_PARAM, "it does not speak Weft's handshake");
    }
    if (!caller.reader.has(caller.socket,
                           sizeof hello + hello.address_length + hello.extension_length)) {
        return {};
    }
    const Bytes tail = caller.reader.bytes().subspan(sizeof hello);
    caller.watch.reset();
    ConnRequest request(std::move(caller.socket), hello, tail.first(hello.address_length), secret_);
    if (hello.proof != proof_of(hello, tail, caller.challenge, secret_)) {
        request.refuse(Answer::denied);
        throw Error(UCS_ERR_REJECTED, "it does not hold the secret");
    }
    return request;
}

void Acceptor::expire_incoming()
{
    const Clock::duration limit = incoming_.size() < max_incoming ? max_age : max_age_when_full;
    const Clock::time_point now = Clock::now();
    for (; !incoming_.empty() && now - incoming_.front().since >= limit; incoming_.pop_front()) {
        ask_to_dial_again(incoming_.front().socket);
    }
    if (!spare_) {
        spare_ = Fd(eventfd(0, EFD_CLOEXEC));
    }
    listen_if_room();
    if (!incoming_.empty()) {
        timer_.start(max_age_when_full);
    }
}

void Acceptor::listen_if_room()
{
    const bool has_room = incoming_.size() < max_incoming;
    if (std::exchange(listening_, has_room) != has_room) {
        watch_.change(has_room ? std::uint32_t{EPOLLIN} : 0);
    }
}

} // namespace weft::uct
