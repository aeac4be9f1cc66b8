// One worker's RDMA connections.
//
// The worker alone receives. All else is under one lock, since the service thread also connects
// queue pairs, posts what has been held back and reaps completions. What the sink must hear of that
// is queued, and reported by the worker's next progress call.
#pragma once

#include "ucs/os/clock.h"
#include "ucs/os/exit.h"
#include "uct/ib/common/context.h"
#include "uct/ib/rc/connection.h"

#include <list>

namespace weft::uct::ib {

class RcTransport final : public Transport {
public:
    /// No sink is called under it. It comes after the service's lock.
    class Lock : weft::NonMovable {
    public:
        explicit Lock(RcTransport& transport) : transport_(transport) { transport.mutex_.lock(); }

        ~Lock()
        {
            const bool wants_ticker = std::exchange(transport_.wants_ticker_, false);
            transport_.mutex_.unlock();
            if (wants_ticker) [[unlikely]] {
                transport_.ticker_.start();
            }
        }

    private:
        RcTransport& transport_;
    };

    RcTransport(IbContext& context, const Host& host);
    /// Waits until closed links have delivered what had left, and a bounded time for the rest.
    ~RcTransport() override;

    unsigned progress() override;
    int event_fd() const override { return channels_ ? channels_->fd() : -1; }
    bool arm() override;

    /// For the connector, under the service's lock.
    std::unique_ptr<Link> make_link(Socket socket, const ConnParams& params, bool is_caller,
                                    bool is_local);

    IbContext& context() const { return context_; }
    const Options& options() const { return context_.options; }
    Service& service() const { return context_.service; }
    AdapterRegistry& registry() const { return context_.registry; }
    /// Changes with each progress call.
    std::uint64_t burst() const { return burst_; }

    // These need the lock.
    Rail& rail(std::size_t adapter);
    SharedRecvQueue& srq(std::size_t adapter);
    /// After this, the next new_work cannot fail.
    void reserve_work()
    {
        if (spare_work_.empty()) {
            spare_work_.push_back(work_.emplace_back());
        }
    }
    Work& new_work() { return *spare_work_.pop_front(); }
    void recycle(Work& work) { spare_work_.push_front(work); }
    void add_unsent(SendQueue& queue);
    void schedule_report(RcConnection& connection);
    /// Has the service thread post and reap each millisecond, until nothing waits.
    void start_ticker() { wants_ticker_ = true; }
    /// Whether a connection has failed, and all its messages have been delivered. While some are
    /// left, it schedules another report.
    bool has_drained(RcConnection& connection);
    void note_ending() { has_endings_.store(true, std::memory_order_relaxed); }
    bool is_time_to_ping() const { return ticks_ % 128 == 0; }
    void count_closing(int change);
    void count_awaited(int change)
    {
        awaited_.store(awaited_.load(std::memory_order_relaxed) + change,
                       std::memory_order_relaxed);
    }

private:
    void reap_and_post();
    unsigned receive(SharedRecvQueue& srq);
    static RcLink* route(SharedRecvQueue& srq, const ibv_wc& arrival);
    unsigned report();
    void destroy_ended();
    bool work_unattended();
    void keep_alive();
    bool has_delivered();
    ExitDelay::Delivery check_delivery();

    IbContext& context_;
    const EventFd* wakeup_;
    std::optional<Epoll> channels_;
    std::uint64_t burst_ = 1;
    CoarseClock clock_;

    // The worker reads these without the lock, to find that there is nothing to do.
    std::array<SharedRecvQueue*, max_adapters> polled_{};
    std::atomic<std::size_t> polled_count_ = 0;
    std::atomic<int> awaited_ = 0; ///< Queues that have asked for a completion.
    std::atomic<bool> has_unsent_ = false;
    std::atomic<bool> has_reports_ = false;
    std::atomic<bool> has_endings_ = false;

    std::mutex mutex_;
    bool wants_ticker_ = false;
    bool is_armed_ = false;
    int closing_ = 0;
    std::uint64_t ticks_ = 0;
    std::deque<Work> work_;
    List<Work> spare_work_;
    std::array<std::unique_ptr<Rail>, max_adapters> rails_;
    std::array<std::unique_ptr<SharedRecvQueue>, max_adapters> srqs_;
    List<SendQueue> unsent_;
    List<RcConnection> to_report_;
    std::list<RcConnection> connections_;

    Ticker ticker_;
    Service::Timer keepalive_;
    bool is_keeping_alive_ = false; ///< Guarded by the service's lock.
    std::optional<ExitDelay> exit_delay_{[this] { return check_delivery(); }};
};

} // namespace weft::uct::ib
