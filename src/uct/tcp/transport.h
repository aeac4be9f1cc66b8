// One worker's TCP links: which are read, and when what they hold is written.
#pragma once

#include "ucs/os/clock.h"
#include "ucs/os/mapping.h"
#include "uct/tcp/driver.h"
#include "uct/tcp/parking.h"

namespace weft::uct::tcp {

class TcpTransport final : public Transport {
public:
    TcpTransport(TcpDriver& driver, const Host& host);

    unsigned progress() override;
    int event_fd() const override { return epoll_.fd(); }
    bool arm() override;
    bool is_sending_from(Bytes region) override;
    void revoke(Bytes region) override;

    // What its links call.
    /// Guards all writing, which the service thread does too.
    std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
    BlockPool& write_pool() { return write_pool_; }
    BlockPool& read_pool() { return read_pool_; }
    std::byte* read_buffer() const { return read_buffer_.data(); }
    /// Changes with each progress call.
    std::uint64_t burst() const { return burst_; }
    /// What is sent in answer to arrivals can wait for the end of this progress call.
    bool is_delivering() const { return delivering_; }

    void add_link(TcpLink& link);
    void begin_reading(TcpLink& link, int socket);
    void set_events(TcpLink& link, int socket, std::uint32_t events) const;
    void add_waiting(TcpLink& link) { waiting_.include(link); }
    void note_send(TcpLink& link);
    /// Under the lock, before a link writes.
    void note_write() { has_written_.store(true, std::memory_order_relaxed); }
    /// What `link` has read may answer what has left, so that is reported first.
    void report_departures(TcpLink& link);
    /// Under the lock. start_ticker must follow, once the lock is released.
    void add_unsent(TcpLink& link);
    void start_ticker() { ticker_.start(); }
    /// `socket` is -1 for a link that was never started.
    void forget(TcpLink& link, int socket);
    TcpDriver& driver() const { return driver_; }
    bool may_sleep() const { return wakeup_ != nullptr; }

    /// Under the lock. From now on the link hears of the next function's calls.
    void add_streaming(TcpLink& link) { streaming_.include(link); }
    /// For a stream's thread: some link has more to deliver or to report.
    void note_stream_news();
    /// Those that wait to be dialled. Guarded by the service's lock.
    List<StreamCalls>& stream_calls() { return stream_calls_; }

private:
    unsigned read_busy_links();
    bool is_epoll_due(bool has_delivered);
    unsigned read_other_links();
    bool read_link(TcpLink& link);
    void promote(TcpLink& link);
    void demote_quiet_links();
    unsigned serve_streams();
    unsigned write_unsent();
    unsigned report();
    bool write_unattended();
    bool write_or_park(TcpLink& link);
    void park(TcpLink& link);
    void retry(TcpLink& link);
    template <class RetrySome>
    void retry_parked(RetrySome retry_some);
    void retry_drained();
    void retry_due();
    ExitDelay::Delivery check_delivery();

    TcpDriver& driver_;
    const EventFd* wakeup_;
    Epoll epoll_;
    Mapping read_buffer_;
    BlockPool read_pool_;
    std::size_t started_count_ = 0;
    std::size_t busy_count_ = 0;
    List<TcpLink, Busy> busy_;
    List<TcpLink, Waiting> waiting_;
    /// The likeliest to speak next: the only one last sent on, or the only one to speak of late.
    TcpLink* expected_ = nullptr;
    std::uint64_t last_sending_burst_ = 0;
    std::uint64_t last_speaker_ = 0; ///< Its address.
    unsigned streak_ = 0;
    std::uint64_t burst_ = 1;
    bool delivering_ = false;
    bool must_ask_epoll_ = false;
    CoarseClock clock_;
    std::atomic<bool> has_stream_news_ = false;
    List<TcpLink, Served> served_;
    List<StreamCalls> stream_calls_;

    std::mutex mutex_;
    BlockPool write_pool_;
    List<TcpLink, Open> open_;
    List<TcpLink, Unsent> unsent_;
    List<TcpLink, Streaming> streaming_;
    Parking parking_;
    bool has_parked_ = false; ///< Since the retry timer was last started.
    bool has_unparked_ = false;
    std::atomic<bool> has_unsent_ = false;
    std::atomic<bool> has_written_ = false;

    // With no link left, neither of these two starts the other.
    Service::Timer retry_timer_;
    Ticker ticker_;
    Service::Watch drain_watch_;
    ExitDelay exit_delay_{[this] { return check_delivery(); }};
};

} // namespace weft::uct::tcp
