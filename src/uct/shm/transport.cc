#include "uct/shm/transport.h"

#include "ucs/os/spin.h"
#include "uct/base/settings.h"

#include <sched.h>

namespace weft::uct::shm {
namespace {

/// Polling this many links in full costs less than glancing at them first.
constexpr std::size_t few_links = 2;
/// Glancing at this many costs less than telling the busy from the idle.
constexpr std::size_t always_busy = 32;

/// While calls find nothing. Those that find messages do it eight times less often.
constexpr unsigned calls_per_full_poll = 4;

/// Peers seldom change cores.
constexpr unsigned looks_per_search = 32;

/// Stands in for a ring's word while its link must be polled whether or not a message has come.
constinit const std::atomic<std::uint64_t> zero = 0;
constexpr RingWatch always_due{&zero, 0};

/// A call glances at one more idle link for each so many that have found nothing, which is about
/// as many as a round trip takes.
constexpr std::size_t calls_per_glance = 64;
constexpr std::size_t max_glances = 32;

/// Faulting a trimmed link's pages in again costs about 0.2 ms, which 200 links may then spend in
/// 1% of the time.
constexpr std::chrono::seconds trim_period{4};

} // namespace

ShmTransport::ShmTransport(const Environment& environment, const Host& host, bool allows_copy)
    : environment_(environment), copy_threads_(settings::copy_threads_of(environment.config)),
      wakeup_(host.wakeup), allows_copy_(allows_copy),
      ticker_(
          environment.service, [this] { return work_unattended(); }, Service::Thread::chores)
{
    if (host.wakeup != nullptr) {
        sockets_.emplace();
    }
}

unsigned ShmTransport::progress()
{
    if (polled_.size() > few_links) {
        return poll_many_links();
    }
    unsigned count = 0;
    for (std::size_t i = 0; i < busy_; ++i) {
        count += polled_[i].link->poll();
    }
    return count;
}

[[gnu::noinline]] unsigned ShmTransport::poll_many_links()
{
    if (busy_ > few_links) {
        const unsigned count = glance_at_busy_links();
        return polled_.size() > always_busy ? add_idle_links(count) : count;
    }
    unsigned count = 0;
    for (std::size_t i = 0; i < busy_; ++i) {
        if (const unsigned done = polled_[i].link->poll()) {
            count += done;
            polled_[i].link->was_busy = true;
        }
    }
    return add_idle_links(count);
}

/// A glance shows only messages. So the busy links also take turns to be polled in full, which
/// finds a request for help.
[[gnu::noinline]] unsigned ShmTransport::glance_at_busy_links()
{
    if (has_lost_peer_.load(std::memory_order_relaxed) && has_lost_peer_.exchange(false))
        [[unlikely]] {
        make_busy_links_due();
    }
    unsigned count = 0;
    const std::size_t first = std::min(next_busy_, busy_);
    if (is_any_busy_link_due() && poll_due_links(first, busy_, count)) {
        poll_due_links(0, first, count);
    }
    if (++calls_ % (count == 0 ? calls_per_full_poll : 8 * calls_per_full_poll) == 0) {
        next_in_full_ = next_in_full_ + 1 < busy_ ? next_in_full_ + 1 : 0;
        count += poll(*polled_[next_in_full_].link);
    }
    return count;
}

/// Some programs call progress between all their steps, so this has no branch for each link.
inline bool ShmTransport::is_any_busy_link_due() const
{
    bool is_due = false;
#pragma GCC unroll 4
    for (const Polled& polled : std::span(polled_).first(busy_)) {
        is_due |= polled.watch.has_message();
    }
    return is_due;
}

void ShmTransport::make_busy_links_due()
{
    for (Polled& polled : std::span(polled_).first(busy_)) {
        polled.watch = always_due;
    }
}

/// False if it has stopped early. The next call then begins with the next link, so none starves.
inline bool ShmTransport::poll_due_links(std::size_t first, std::size_t end, unsigned& count)
{
    for (std::size_t i = first; i < end; ++i) {
        if (polled_[i].watch.has_message()) [[unlikely]] {
            ShmLink& link = *polled_[i].link;
            const unsigned done = poll(link);
            count += done;
            if (done != 0 && link.has_sated_sink()) {
                next_busy_ = i + 1;
                return false;
            }
        }
    }
    return true;
}

inline unsigned ShmTransport::poll(ShmLink& link)
{
    const unsigned count = link.poll();
    if (count != 0 || link.attention != 0) {
        promote(link);
    }
    link.attention -= link.attention != 0 ? 1 : 0;
    polled_[link.position].watch =
        link.attention != 0 || link.is_expecting() ? always_due : link.watch();
    return count;
}

[[gnu::noinline]] unsigned ShmTransport::add_idle_links(unsigned count)
{
    quiet_calls_ = count != 0 ? 0 : quiet_calls_ + 1;
    has_skipped_ = count != 0 && !has_skipped_;
    if (has_skipped_) { // The application may be waiting to answer.
        return count;
    }
    if (clock_.has_ticked()) [[unlikely]] {
        return count + poll_idle_links();
    }
    return count + glance_at(std::min(1 + quiet_calls_ / calls_per_glance, max_glances));
}

inline unsigned ShmTransport::glance_at(std::size_t links)
{
    const std::size_t first = next_idle_ < polled_.size() ? std::max(next_idle_, busy_) : busy_;
    const std::size_t end = next_idle_ = std::min(first + links, polled_.size());
    for (std::size_t i = first; i < end; ++i) {
        if (polled_[i].watch.has_message()) [[unlikely]] {
            next_idle_ = i + 1;
            return poll(*polled_[i].link);
        }
    }
    return 0;
}

[[gnu::noinline]] unsigned ShmTransport::poll_idle_links()
{
    demote_quiet_links();
    trim_links();
    unsigned count = 0;
    for (std::size_t i = busy_; i < polled_.size(); ++i) {
        count += poll(*polled_[i].link);
    }
    return count;
}

CoreUse ShmTransport::idle()
{
    if (const int cpu = sched_getcpu(); std::exchange(cpu_, cpu) != cpu) {
        for (const Polled& polled : polled_) {
            polled.link->tell_cpu(cpu);
        }
        find_neighbours();
    } else if (++looks_ % looks_per_search == 0) {
        find_neighbours();
        trim_links();
    }
    CoreUse use = CoreUse::own;
    for (ShmLink* link : std::span(neighbours_).first(neighbour_count_)) {
        if (link->is_peer_on(cpu_) && link->exchange_signs_of_life()) {
            use = std::max(use, link->is_drained() ? CoreUse::shared : CoreUse::wanted);
        }
    }
    return use;
}

void ShmTransport::find_neighbours()
{
    neighbour_count_ = 0;
    for (std::size_t i = 0; i < busy_ && neighbour_count_ < neighbours_.size(); ++i) {
        if (polled_[i].link->is_peer_on(cpu_)) {
            neighbours_[neighbour_count_++] = polled_[i].link;
        }
    }
}

void ShmTransport::promote(ShmLink& link)
{
    link.was_busy = true;
    polled_[link.position].watch = always_due;
    if (link.position >= busy_) [[unlikely]] {
        if (busy_ == few_links) { // They have been polled without their watches.
            make_busy_links_due();
        }
        swap_positions(link.position, busy_++);
    }
}

void ShmTransport::demote_quiet_links()
{
    for (std::size_t i = busy_; i-- > 0;) {
        ShmLink& link = *polled_[i].link;
        if (!std::exchange(link.was_busy, false) && !link.is_expecting() && !link.has_work()) {
            polled_[i].watch = link.watch();
            swap_positions(i, --busy_);
        }
    }
}

void ShmTransport::trim_links()
{
    if (const Clock::time_point now = Clock::now(); now >= next_trim_) {
        next_trim_ = now + trim_period;
        for (const Polled& polled : polled_) {
            polled.link->trim();
        }
        if (pool_) {
            pool_->trim();
        }
    }
}

void ShmTransport::swap_positions(std::size_t one, std::size_t other)
{
    std::swap(polled_[one], polled_[other]);
    polled_[one].link->position = one;
    polled_[other].link->position = other;
}

bool ShmTransport::arm()
{
    std::array<epoll_event, 64> events{};
    for (const epoll_event& event : sockets_->wait(events, 0)) {
        reinterpret_cast<ShmLink*>(pointer_to(event.data.u64))->take_wake_ups();
    }
    for (const Polled& polled : polled_) {
        polled.link->arm_rings();
    }
    full_fence();
    bool idle = true;
    for (const Polled& polled : polled_) {
        if (polled.link->has_work()) {
            promote(*polled.link); // This swaps it only with one that has been seen.
            idle = false;
        }
    }
    return idle;
}

void ShmTransport::revoke(Bytes /*region*/)
{
    const std::lock_guard held(mutex_);
    for (ShmLink& link : all_) {
        link.copy().wait_for_own_copy();
    }
}

bool ShmTransport::is_written_by_peer(RegionName region)
{
    const std::lock_guard held(mutex_);
    for (ShmLink& link : all_) {
        if (link.copy().is_written_by_peer(region)) {
            return true;
        }
    }
    return false;
}

/// The list is unlocked during each copy, because a handshake needs it to add its link.
bool ShmTransport::work_unattended()
{
    std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return true;
    }
    bool work_is_left = false;
    for (ShmLink& link : all_) {
        if (const std::unique_lock listed(link.removal_mutex, std::try_to_lock); listed) {
            held.unlock();
            work_is_left = link.copy().work_unattended(wakeup_) || work_is_left;
            held.lock();
        }
    }
    return work_is_left;
}

void ShmTransport::add_link(ShmLink& link)
{
    const std::lock_guard held(mutex_);
    all_.push_back(link);
}

void ShmTransport::dismiss(ShmLink& link, bool was_polled)
{
    if (was_polled) {
        promote(link);
        swap_positions(link.position, --busy_);
        swap_positions(link.position, polled_.size() - 1);
        polled_.pop_back();
        neighbour_count_ = 0;
        busy_ = polled_.size() > always_busy ? busy_ : polled_.size();
    }
    const std::lock_guard unvisited(link.removal_mutex);
    const std::lock_guard held(mutex_);
    List<ShmLink>::erase(link);
}

void ShmTransport::begin_polling(ShmLink& link, int socket)
{
    if (sockets_) {
        sockets_->add(socket, EPOLLIN, address_of(&link));
        wakeup_->signal(); // A worker that is already asleep has not armed this link.
    }
    link.tell_cpu(cpu_);
    link.position = polled_.size();
    polled_.push_back({always_due, &link});
    promote(link);
}

void ShmTransport::pass_on_wake_up() const
{
    if (wakeup_ != nullptr) {
        wakeup_->signal();
    }
}

void ShmTransport::ignore_socket(int socket) const
{
    if (sockets_) {
        sockets_->remove(socket);
    }
}

} // namespace weft::uct::shm
