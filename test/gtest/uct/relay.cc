#include "relay.h"

#include "uct/tcp/driver.h"

#include <poll.h>

#include <algorithm>

namespace weft::test {

Relay::Relay(ByteVector workers_address) : address_(std::move(workers_address))
{
    const uct::Address parsed(address_.data());
    const Bytes part = parsed.part(uct::tcp::component); // It begins with the port, and is last.
    target_ = SocketAddress::loopback(AF_INET, load<std::uint16_t>(part.data()));
    const MutableBytes covered = MutableBytes(address_).first(address_.size() - 8);
    store(covered.last(part.size()).data(), SocketAddress::local_of(listener_.get()).port());
    store(covered.data() + covered.size(), checksum(covered));
    acceptor_ = std::jthread([this] { accept_calls(); });
}

Relay::~Relay()
{
    is_ending_ = true;
    acceptor_.join();
    for (const Connection& connection : connections_) {
        for (const Fd& socket : connection.sockets) {
            shutdown(socket.get(), SHUT_RDWR);
        }
    }
}

void Relay::accept_calls()
{
    while (!is_ending_) {
        if (!wait_for(listener_.get(), POLLIN, 5)) {
            continue;
        }
        Fd caller(accept(listener_.get(), nullptr, nullptr));
        Fd answerer(socket(AF_INET, SOCK_STREAM, 0));
        if (caller && connect(answerer.get(), target_.get(), target_.size()) == 0) {
            const std::lock_guard held(mutex_);
            const std::size_t number = connections_.size();
            Connection& connection = connections_.emplace_back();
            connection.sockets = {std::move(caller), std::move(answerer)};
            for (const unsigned from : {0U, 1U}) {
                connection.threads[from] = std::jthread(
                    [this, &connection, number, from] { forward(connection, number, from); });
            }
        }
    }
}

void Relay::forward(Connection& connection, std::size_t number, unsigned from)
{
    const int in = connection.sockets[from].get();
    const int out = connection.sockets[1 - from].get();
    for (Passing passing{number, from == 0, 0, {}}; !passing.is_last;) {
        passing.bytes.resize(64 * kib);
        const ssize_t length = recv(in, passing.bytes.data(), passing.bytes.size(), 0);
        if (length <= 0) {
            shutdown(out, SHUT_WR);
            return;
        }
        passing.bytes.resize(static_cast<std::size_t>(length));
        std::unique_lock held(mutex_);
        while (!is_ending_ && is_held_ && is_held_(number)) {
            held.unlock();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            held.lock();
        }
        passing.position = connection.seen[from].size();
        append(connection.seen[from], passing.bytes);
        if (meddler_) {
            meddler_(passing);
        }
        held.unlock();
        send(out, passing.bytes.data(), passing.bytes.size(), MSG_NOSIGNAL);
    }
    shutdown(in, SHUT_RDWR);
    shutdown(out, SHUT_RDWR);
}

void Relay::meddle(Meddler meddler)
{
    const std::lock_guard held(mutex_);
    meddler_ = std::move(meddler);
}

void Relay::hold(std::function<bool(std::size_t)> is_held)
{
    const std::lock_guard held(mutex_);
    is_held_ = std::move(is_held);
}

std::size_t Relay::connections() const
{
    const std::lock_guard held(mutex_);
    return connections_.size();
}

bool Relay::has_seen(Bytes text) const
{
    const std::lock_guard held(mutex_);
    return std::ranges::any_of(connections_, [&](const Connection& connection) {
        return std::ranges::any_of(connection.seen, [&](const ByteVector& seen) {
            return memmem(seen.data(), seen.size(), text.data(), text.size()) != nullptr;
        });
    });
}

ByteVector Relay::callers_bytes(std::size_t connection) const
{
    const std::lock_guard held(mutex_);
    return std::next(connections_.begin(), static_cast<std::ptrdiff_t>(connection))->seen[0];
}

} // namespace weft::test
