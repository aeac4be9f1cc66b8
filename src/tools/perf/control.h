// The channel beside the one being measured. It carries parameters, addresses and barriers.
//
// A thread of its own reads the socket. Test loops therefore make no system call to learn of a
// barrier, and a dead or stuck peer ends the run whatever call the other threads are blocked in.
#pragma once

#include "tools/perf/params.h"
#include "tools/perf/socket.h"

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace weft::perf {

/// Which parts this process plays. In a loopback it plays both.
struct Role {
    bool client;
    bool server;
};

class Control {
public:
    using Seconds = std::chrono::duration<double>;

    /// Talks to the peer at the other end of `socket`, or to itself if it has both roles.
    /// The run fails when neither end has moved for `patience`, unless that is zero.
    Control(Fd socket, Role role, Seconds patience);
    /// Waits until the peer has finished too.
    ~Control();

    Role role() const { return role_; }

    /// Each test thread has a line to the peer's thread of the same number.
    void send(unsigned line, std::string_view message);
    bool ready(unsigned line) const { return inboxes_[line].count.load() != 0; }
    std::string receive(unsigned line);

    /// Tells the watchdog that the test is moving. Cheap enough for every iteration.
    void note_progress()
    {
        if (!moved_.load(std::memory_order_relaxed))
            moved_.store(true, std::memory_order_relaxed);
    }

private:
    enum class Kind : std::uint16_t { message, heartbeat, failure, goodbye };
    struct Header;
    using Time = std::chrono::steady_clock::time_point;

    struct Inbox {
        std::deque<std::string> messages;
        std::atomic<std::size_t> count;
    };

    void write(Kind kind, unsigned line, std::string_view body);
    void read(void* buffer, std::size_t length) const;
    void greet();
    bool read_frame();
    void await_frame();
    void beat();
    [[noreturn]] void give_up() const;
    void deliver(unsigned line, std::string message);
    [[noreturn]] void peer_failed(const std::string& how) const;
    int output() const { return (echo_ ? echo_ : socket_).get(); }

    Fd socket_;
    Fd echo_; ///< In a loopback, the socket's other end.
    Role role_;
    Seconds patience_;
    Time last_sign_ = std::chrono::steady_clock::now();
    Time last_beat_;
    std::atomic<bool> moved_{false};
    std::mutex write_mutex_;
    std::mutex inbox_mutex_;
    std::condition_variable delivered_;
    std::array<Inbox, max_threads> inboxes_;
    std::thread reader_;
};

} // namespace weft::perf
