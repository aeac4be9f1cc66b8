// A man in the middle, on loopback: all connections to a worker can be led through it.
#pragma once

#include "support.h"

#include <list>

namespace weft::test {

class Relay : NonMovable {
public:
    /// Some bytes on their way, which a test may change.
    struct Passing {
        std::size_t connection; ///< In the order in which they were made.
        bool is_from_caller;
        std::size_t position; ///< Of the first, in what that side has sent.
        ByteVector bytes;
        bool is_last = false; ///< Set to end the connection after them.
    };
    using Meddler = std::function<void(Passing&)>;

    /// The worker must have only TCP, on IPv4 loopback.
    explicit Relay(ByteVector workers_address);
    ~Relay();

    /// The worker's, but leading here.
    Bytes address() const { return address_; }
    /// It is called under a lock.
    void meddle(Meddler meddler);
    /// Holds up what either side sends on a connection, for as long as `is_held` says.
    void hold(std::function<bool(std::size_t connection)> is_held);

    std::size_t connections() const;
    /// What has passed unchanged, both ways.
    bool has_seen(Bytes text) const;
    ByteVector callers_bytes(std::size_t connection) const;
    SocketAddress target() const { return target_; }

private:
    struct Connection {
        std::array<Fd, 2> sockets; ///< The caller's first.
        std::array<ByteVector, 2> seen = {};
        std::array<std::jthread, 2> threads = {};
    };

    void accept_calls();
    void forward(Connection& connection, std::size_t number, unsigned from);

    ByteVector address_;
    SocketAddress target_;
    Fd listener_ = listen_on(SocketAddress::loopback(AF_INET, 0));
    std::atomic<bool> is_ending_ = false;
    mutable std::mutex mutex_;
    Meddler meddler_;
    std::function<bool(std::size_t)> is_held_;
    std::list<Connection> connections_;
    std::jthread acceptor_;
};

} // namespace weft::test
