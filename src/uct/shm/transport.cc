#include "uct/shm/transport.h"

#include "ucs/os/spin.h"

namespace weft::uct::shm {
namespace {

/// Polling this many links costs less than telling the busy from the idle.
constexpr std::size_t few_links = 8;

/// A call glances at one more idle link for each so many that have found nothing, which is about
/// as many as a round trip takes.
constexpr std::size_t calls_per_glance = 64;
constexpr std::size_t max_glances = 32;

/// Faulting a trimmed link's pages in again costs about 0.2 ms, which 200 links may then spend in
/// 1% of the time.
constexpr std::chrono::seconds trim_period{4};

} // namespace

ShmTransport::ShmTransport(const Environment& environment, const Host& host, bool allows_copy)
    : environment_(environment), wakeup_(host.wakeup), allows_copy_(allows_copy),
      ticker_(
          environment.service, [this] { return work_unattended(); }, Service::Thread::chores)
{
    if (host.wakeup != nullptr) {
        sockets_.emplace();
    }
}

unsigned ShmTransport::progress()
{
    unsigned count = 0;
    for (std::size_t i = 0; i < busy_; ++i) {
        count += poll(*polled_[i].link);
    }
    return is_crowded_ ? add_idle_links(count) : count;
}

inline unsigned ShmTransport::poll(ShmLink& link)
{
    const unsigned count = link.poll();
    if (count != 0) {
        promote(link);
    }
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
        const Polled& idle = polled_[i];
        if (idle.word->load(std::memory_order_relaxed) != idle.seen) [[unlikely]] {
            ShmLink& link = *idle.link;
            next_idle_ = i + 1;
            promote(link);
            return link.poll();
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

void ShmTransport::promote(ShmLink& link)
{
    link.was_busy = true;
    if (link.position >= busy_) [[unlikely]] {
        swap_positions(link.position, busy_++);
    }
}

void ShmTransport::demote_quiet_links()
{
    for (std::size_t i = busy_; i-- > 0;) {
        ShmLink& link = *polled_[i].link;
        // The word is read first, so that no message can come unseen between the two.
        polled_[i] = {&link, &link.next_word(), link.next_word().load(std::memory_order_acquire)};
        if (!std::exchange(link.was_busy, false) && !link.is_expecting() && !link.has_work()) {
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
        is_crowded_ = polled_.size() > few_links;
        busy_ = is_crowded_ ? busy_ : polled_.size();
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
    link.position = polled_.size();
    polled_.push_back({&link});
    is_crowded_ = polled_.size() > few_links;
    promote(link);
}

void ShmTransport::ignore_socket(int socket) const
{
    if (sockets_) {
        sockets_->remove(socket);
    }
}

} // namespace weft::uct::shm
