// One worker's shared-memory links, and the order in which they are polled.
#pragma once

#include "ucs/os/clock.h"
#include "uct/shm/link.h"

namespace weft::uct::shm {

/// With many peers, each progress call polls the busy ones and glances at some of the idle ones: at
/// one while messages flow, and at more the longer none has come. It polls them all once per clock
/// tick. So idle peers cost almost nothing, and a writer need not signal.
class ShmTransport final : public Transport {
public:
    ShmTransport(const Environment& environment, const Host& host, bool allows_copy);

    unsigned progress() override;
    CoreUse idle() override;
    int event_fd() const override { return sockets_ ? sockets_->fd() : -1; }
    bool arm() override;
    void revoke(Bytes region) override;
    bool is_written_by_peer(RegionName region) override;

    // What its links call.
    const Environment& environment() const { return environment_; }
    bool allows_copy() const { return allows_copy_; }
    const CopyThreads::Source& copy_threads() const { return copy_threads_; }
    void add_link(ShmLink& link);
    void dismiss(ShmLink& link, bool was_polled);
    void begin_polling(ShmLink& link, int socket);
    void ignore_socket(int socket) const;
    void promote(ShmLink& link);
    /// Any thread may call it.
    void note_lost_peer() { has_lost_peer_ = true; }
    /// For a link that has taken a wake-up from its socket, which another thread may be waiting
    /// for.
    void pass_on_wake_up() const;
    void start_ticker() { ticker_.start(); }
    void postpone_ticker() { ticker_.postpone(); }
    /// It is made on first use, which may throw.
    SendPool& pool() { return pool_ ? *pool_ : *(pool_ = std::make_unique<SendPool>()); }

private:
    /// A glance reads only this and one word of the ring, and leaves the link out of the cache.
    struct Polled {
        RingWatch watch;
        ShmLink* link;
    };

    unsigned poll_many_links();
    unsigned glance_at_busy_links();
    bool is_any_busy_link_due() const;
    void make_busy_links_due();
    bool poll_due_links(std::size_t first, std::size_t end, unsigned& count);
    unsigned poll(ShmLink& link);
    unsigned add_idle_links(unsigned count);
    unsigned glance_at(std::size_t links);
    unsigned poll_idle_links();
    void find_neighbours();
    void demote_quiet_links();
    void trim_links();
    void swap_positions(std::size_t one, std::size_t other);
    bool work_unattended();

    std::vector<Polled> polled_; ///< The busy ones first.
    std::size_t busy_ = 0;
    std::size_t next_busy_ = 0;
    unsigned calls_ = 0;
    std::atomic<bool> has_lost_peer_ = false;
    std::size_t next_in_full_ = 0;
    bool has_skipped_ = false;
    std::size_t quiet_calls_ = 0;
    std::size_t next_idle_ = 0;
    int cpu_ = -1; ///< As the peers were last told.
    unsigned looks_ = 0;
    std::size_t neighbour_count_ = 0;
    std::array<ShmLink*, 8> neighbours_{}; ///< Those last seen on this core.
    CoarseClock clock_;
    Clock::time_point next_trim_;

    std::unique_ptr<SendPool> pool_;
    Environment environment_;
    CopyThreads::Source copy_threads_;
    const EventFd* wakeup_;
    bool allows_copy_;
    std::optional<Epoll> sockets_; ///< Only for a worker that sleeps.

    std::mutex mutex_; ///< Guards `all_`, which other threads walk. It comes before a link's own.
    List<ShmLink> all_;
    Ticker ticker_;
};

} // namespace weft::uct::shm
