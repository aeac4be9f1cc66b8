#include "tools/perf/control.h"

#include "tools/perf/failure.h"
#include "ucs/base/text.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace weft::perf {
namespace {

/// It names the version of everything that the two ends say to each other.
constexpr std::string_view greeting = "weft perftest 1\n";
constexpr std::uint32_t max_body = 16 << 20;
constexpr std::chrono::milliseconds beat_interval(250);

/// Errors are left to the reader, which may yet find the peer's reason in the socket.
void write_all(int socket, std::string_view bytes)
{
    while (!bytes.empty()) {
        const ssize_t written = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (written < 0 && errno != EINTR)
            return;
        bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
}

} // namespace

/// Little-endian, and followed by `length` bytes.
struct Control::Header {
    std::uint16_t kind;
    std::uint16_t line;
    std::uint32_t length;
};

Control::Control(Fd socket, Role role, Seconds patience)
    : socket_(std::move(socket)), role_(role), patience_(patience)
{
    if (role.client && role.server)
        std::tie(socket_, echo_) = make_socket_pair();
    limit_waits(socket_, patience.count());
    greet();
    set_failure_messenger([this](const std::string& reason) { write(Kind::failure, 0, reason); });
    reader_ = std::thread([this] {
        do
            await_frame();
        while (read_frame());
    });
}

Control::~Control()
{
    write(Kind::goodbye, 0, {});
    reader_.join();
    set_failure_messenger({});
}

void Control::send(unsigned line, std::string_view message)
{
    write(Kind::message, line, message);
}

std::string Control::receive(unsigned line)
{
    Inbox& inbox = inboxes_[line];
    std::unique_lock lock(inbox_mutex_);
    delivered_.wait(lock, [&] { return !inbox.messages.empty(); });
    std::string message = std::move(inbox.messages.front());
    inbox.messages.pop_front();
    --inbox.count;
    return message;
}

void Control::write(Kind kind, unsigned line, std::string_view body)
{
    const Header header{htole16(static_cast<std::uint16_t>(kind)), htole16(line),
                        htole32(body.size())};
    std::string frame(reinterpret_cast<const char*>(&header), sizeof header);
    std::lock_guard lock(write_mutex_);
    write_all(output(), frame.append(body));
}

void Control::read(void* buffer, std::size_t length) const
{
    for (auto* next = static_cast<char*>(buffer); length != 0;) {
        const ssize_t count = recv(socket_.get(), next, length, 0);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0 && errno == EAGAIN)
            peer_failed("does not answer; both ends must run Weft's ucx_perftest");
        if (count <= 0)
            peer_failed("went away before the run was over");
        next += count;
        length -= count;
    }
}

void Control::greet()
{
    write_all(output(), greeting);
    std::string answer(greeting.size(), '\0');
    read(answer.data(), answer.size());
    if (answer != greeting)
        peer_failed("speaks another protocol; both ends must run the same Weft's ucx_perftest");
}

/// Returns false after the last frame.
bool Control::read_frame()
{
    Header header{};
    read(&header, sizeof header);
    const auto kind = static_cast<Kind>(le16toh(header.kind));
    if (kind > Kind::goodbye || le16toh(header.line) >= max_threads ||
        le32toh(header.length) > max_body)
        peer_failed("sent a malformed message");
    std::string body(le32toh(header.length), '\0');
    read(body.data(), body.size());
    last_sign_ = std::chrono::steady_clock::now();
    if (kind == Kind::failure)
        peer_failed("failed: " + body);
    if (kind == Kind::message)
        deliver(le16toh(header.line), std::move(body));
    return kind != Kind::goodbye;
}

void Control::await_frame()
{
    pollfd watched{socket_.get(), POLLIN, 0};
    for (beat(); poll(&watched, 1, beat_interval.count()) <= 0; beat())
        if (patience_.count() != 0 && std::chrono::steady_clock::now() - last_sign_ > patience_)
            give_up();
}

/// Tells the peer, which may have nothing to do but wait, that this end is moving.
void Control::beat()
{
    const Time now = std::chrono::steady_clock::now();
    if (now - last_beat_ < beat_interval || !moved_.exchange(false))
        return;
    last_sign_ = last_beat_ = now;
    write(Kind::heartbeat, 0, {});
}

void Control::give_up() const
{
    fail(format("nothing has moved for %g s: the peer is stuck, a message was lost, or this path "
                "cannot work with -o; if the test is merely slow, raise --timeout",
                patience_.count()));
}

void Control::deliver(unsigned line, std::string message)
{
    std::lock_guard lock(inbox_mutex_);
    inboxes_[line].messages.push_back(std::move(message));
    ++inboxes_[line].count;
    delivered_.notify_all();
}

void Control::peer_failed(const std::string& how) const
{
    fail_with_peer((role_.client ? "the server " : "the client ") + how);
}

} // namespace weft::perf
