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
    int event_fd() const override { return sockets_ ? sockets_->fd() : -1; }
    bool arm() override;
    void revoke(Bytes region) override;
    bool is_written_by_peer(RegionName region) override;

    // What its links call.
    const Environment& environment() const { return environment_; }
    bool allows_copy() const { return allows_copy_; }
    void add_link(ShmLink& link);
    void dismiss(ShmLink& link, bool was_polled);
    void begin_polling(ShmLink& link, int socket);
    void ignore_socket(int socket) const;
    void promote(ShmLink& link);
    void start_ticker() { ticker_.start(); }

private:
    /// A glance reads only this and one word of the ring, and leaves the link out of the cache.
    struct Polled {
        ShmLink* link;
        const std::atomic<std::uint64_t>* word = nullptr; ///< These two only while it is idle.
        std::uint64_t seen = 0;
    };

    unsigned poll(ShmLink& link);
    unsigned add_idle_links(unsigned count);
    unsigned glance_at(std::size_t links);
    unsigned poll_idle_links();
    void demote_quiet_links();
    void trim_links();
    void swap_positions(std::size_t one, std::size_t other);
    bool work_unattended();

    std::vector<Polled> polled_; ///< The busy ones first.
    std::size_t busy_ = 0;
    bool is_crowded_ = false;
    bool has_skipped_ = false;
    std::size_t quiet_calls_ = 0;
    std::size_t next_idle_ = 0;
    CoarseClock clock_;
    Clock::time_point next_trim_;

    Environment environment_;
    const EventFd* wakeup_;
    bool allows_copy_;
    std::optional<Epoll> sockets_; ///< Only for a worker that sleeps.

    std::mutex mutex_; ///< Guards `all_`, which other threads walk. It comes before a link's own.
    List<ShmLink> all_;
    Ticker ticker_;
};

} // namespace weft::uct::shm
