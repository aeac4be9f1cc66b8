// One connection over TCP.
#pragma once

#include "ucs/os/fd.h"
#include "uct/tcp/inbox.h"
#include "uct/tcp/keepalive.h"
#include "uct/tcp/outbox.h"

#include <mutex>
#include <optional>

namespace weft::uct::tcp {

class TcpTransport;

/// The kinds of list that a link can be in.
struct Open;    ///< It has a socket. Guarded by the transport's lock, like the next two.
struct Unsent;  ///< Something may not have left, or its sink may not have heard that it has.
struct Parked;  ///< Nothing has moved for a while.
struct Waiting; ///< Its sink waits for room or for a completion.
struct Busy;    ///< It is read without asking epoll.

/// A message has left once the kernel has it and it lies within the peer's receive window.
///
/// A failed write is not reported. The peer's last messages may still be readable, and the reader
/// meets the same failure after them.
class TcpLink final : public Link,
                      public Hook<Open>,
                      public Hook<Unsent>,
                      public Hook<Parked>,
                      public Hook<Waiting>,
                      public Hook<Busy> {
public:
    TcpLink(TcpTransport& transport, Fd socket, const char* device, bool local);
    ~TcpLink() override;

    LinkInfo describe() const override { return {"tcp", device_, max_bulk, false, local_}; }
    void start(Sink& sink) override;
    std::byte* reserve(std::size_t length) noexcept override;
    Status commit(MessageId id, std::size_t length, Hint hint) noexcept override;
    Status send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint) override;
    Status flush(Completion& completion) override;
    bool takes_at_once(std::size_t length) override;
    bool has_delivered() override;
    void close() override;
    bool is_peer_open() const override;

    bool is_open() const { return static_cast<bool>(socket_); }
    int socket() const { return socket_.get(); }
    bool is_parked() const { return is_parked_; }
    /// Whether it read anything, the end of the stream included.
    bool read();
    /// Tells the sink what it waits for, and returns how many calls that took.
    unsigned report();
    bool has_report() const;
    /// Has the transport call report() while the sink waits for something that may happen.
    void expect_report();

    // These need the transport's lock.
    /// These two return whether any bytes moved.
    bool write();
    bool follow_window();
    /// Whether writing has been in vain for so long that it should be parked.
    bool is_stuck();
    void set_parked(bool is_parked);
    bool has_delivered_locked();
    void detach_from(Bytes region);
    void release_blocks() { outbox_.release_blocks(); }
    bool is_stalled() const { return stalled_; }
    bool has_unsent() const { return !broken_ && departed_ != outbox_.queued(); }
    void wake_when_writable(bool wanted);

    std::uint64_t last_read = 0;   ///< The transport's burst.
    Clock::duration retry_pause{}; ///< These two are the Parking's.
    Clock::time_point retry_time;

private:
    std::byte* reserve_locked(std::size_t length);
    void mark_broken();
    bool has_timed_out() const { return monitor_ && monitor_->has_timed_out(); }
    bool should_hold(Hint hint);
    Status release(std::unique_lock<std::mutex>& held, Hint hint);

    TcpTransport& transport_;
    Fd socket_;
    const char* device_;
    bool local_;
    Sink* sink_ = nullptr;
    Inbox inbox_;
    std::byte* reserved_ = nullptr;
    List<Completion> completions_; ///< Each is marked with the stream position that it waits for.
    bool blocked_ = false;
    std::uint64_t sent_when_blocked_ = 0;
    std::uint64_t last_burst_ = 0;

    // Guarded by the transport's lock.
    Outbox outbox_;
    // Positions in the stream. The worker reads the first without the lock.
    std::atomic<std::uint64_t> departed_ = 0;
    std::int64_t window_end_ = 0; ///< As it was last seen.
    std::optional<std::uint64_t> to_deliver_;
    std::optional<Clock::time_point> stuck_since_;
    std::atomic<bool> is_parked_ = false;
    bool stalled_ = false; ///< The kernel's buffer was full at the last write.
    bool broken_ = false;
    bool wakes_when_writable_ = false;

    std::optional<Keepalive::Monitor> monitor_; ///< Only to another host.
};

} // namespace weft::uct::tcp
