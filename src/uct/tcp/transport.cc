#include "uct/tcp/transport.h"

#include <poll.h>

namespace weft::uct::tcp {
namespace {

constexpr std::size_t max_busy = 16;
/// A link that has been the only one to speak for so long is read without asking first.
constexpr unsigned min_streak = 3;
constexpr unsigned max_empty_reads = 1024;
constexpr unsigned epoll_period = 4;
/// The service thread watches parked links too, but may have to wait for a core.
constexpr unsigned parking_period = 64;

} // namespace

TcpTransport::TcpTransport(TcpDriver& driver, const Host& host)
    : driver_(driver), wakeup_(host.wakeup), read_buffer_(Mapping::of_zeros(Inbox::buffer_size)),
      retry_timer_(
          driver.service(), [this] { retry_due(); }, Service::Thread::chores),
      ticker_(
          driver.service(), [this] { return write_unattended(); }, Service::Thread::chores),
      drain_watch_(driver.service(), parking_.fd(), EPOLLIN | EPOLLET,
                   [this] { retry_timer_.fire(); })
{}

unsigned TcpTransport::progress()
{
    if (started_count_ == 0) {
        return 0;
    }
    if (burst_ % parking_period == 0 && !parking_.is_empty()) [[unlikely]] {
        retry_drained();
    }
    if (burst_ % max_empty_reads == 0 && started_count_ > 1) [[unlikely]] {
        demote_quiet_links();
    }
    unsigned count = write_unsent();
    delivering_ = true;
    const unsigned from_busy = read_busy_links();
    count += from_busy + (is_epoll_due(from_busy != 0) ? read_other_links() : 0);
    if (has_stream_news_.load(std::memory_order_relaxed)) [[unlikely]] {
        count += serve_streams();
    }
    count += write_unsent();
    count += report();
    delivering_ = false;
    count += write_unsent();
    ++burst_;
    return count;
}

void TcpTransport::note_send(TcpLink& link)
{
    const bool is_first = std::exchange(last_sending_burst_, burst_) != burst_;
    expected_ = is_first || expected_ == &link ? &link : nullptr;
}

bool TcpTransport::read_link(TcpLink& link)
{
    TcpLink* const was_expected = expected_;
    expected_ = expected_ != &link ? expected_ : nullptr; // A callback may set it anew.
    if (!link.read()) {
        expected_ = was_expected;
        return false;
    }
    link.last_read = burst_;
    streak_ =
        std::exchange(last_speaker_, address_of(&link)) == address_of(&link) ? streak_ + 1 : 0;
    if (streak_ >= min_streak && link.is_open()) {
        expected_ = &link;
    }
    return true;
}

/// A read that finds nothing still takes the socket's lock, which delays what is arriving. So
/// unless one is expected to speak, they are asked by poll, which takes none.
unsigned TcpTransport::read_busy_links()
{
    if (busy_count_ == 1) {
        return read_link(busy_.front()) ? 1 : 0;
    }
    // A worker that may sleep takes a call that finds nothing to mean that nothing is there.
    if (expected_ != nullptr && wakeup_ == nullptr && burst_ % epoll_period != 1) {
        return read_link(*expected_) ? 1 : 0;
    }
    std::array<pollfd, max_busy> sockets; // NOLINT: filled as it is used
    std::array<TcpLink*, max_busy> links; // NOLINT: the same
    std::size_t asked = 0;
    for (TcpLink& link : busy_) {
        links[asked] = &link;
        sockets[asked++] = {link.socket(), POLLIN, 0};
    }
    unsigned count = 0;
    if (asked != 0 && poll(sockets.data(), asked, 0) > 0) {
        for (std::size_t i = 0; i < asked; ++i) {
            count += sockets[i].revents != 0 && read_link(*links[i]) ? 1 : 0;
        }
    }
    return count;
}

/// Each segment that arrives on a socket in an epoll set costs a callback, so a busy link leaves
/// the set unless the worker may sleep on that.
void TcpTransport::promote(TcpLink& link)
{
    busy_.push_back(link);
    ++busy_count_;
    link.last_read = burst_;
    if (wakeup_ == nullptr) {
        epoll_.remove(link.socket());
    }
}

void TcpTransport::demote_quiet_links()
{
    busy_.drain([&](TcpLink& link) {
        try {
            if (burst_ - link.last_read > max_empty_reads) {
                if (wakeup_ == nullptr) {
                    epoll_.add(link.socket(), EPOLLIN, address_of(&link));
                }
                --busy_count_;
                return;
            }
        } catch (const Error&) { // NOLINT(bugprone-empty-catch): it stays busy, and so is read
        }
        busy_.push_back(link);
    });
}

/// After a message the application may be waiting to answer.
bool TcpTransport::is_epoll_due(bool has_delivered)
{
    return busy_count_ != started_count_ &&
           (std::exchange(must_ask_epoll_, false) || busy_count_ == 0 ||
            (!has_delivered && burst_ % epoll_period == 0) || clock_.has_ticked());
}

unsigned TcpTransport::read_other_links()
{
    unsigned count = 0;
    std::array<epoll_event, 32> events; // NOLINT: filled as it is used
    for (const epoll_event& event : epoll_.wait(events, 0)) {
        TcpLink& link = *reinterpret_cast<TcpLink*>(pointer_to(event.data.u64));
        if (link.Hook<Busy>::is_linked() || event.events == EPOLLOUT || !link.is_open()) {
            continue;
        }
        if (busy_count_ < max_busy) {
            promote(link);
        }
        count += read_link(link) ? 1 : 0;
    }
    must_ask_epoll_ = count != 0;
    return count;
}

void TcpTransport::note_stream_news()
{
    if (!has_stream_news_.exchange(true) && wakeup_ != nullptr) {
        wakeup_->signal();
    }
}

/// Only this thread changes the list, but a sink may close any link.
unsigned TcpTransport::serve_streams()
{
    has_stream_news_.exchange(false); // Unlike a store, it sees what the threads did before.
    for (TcpLink& link : streaming_) {
        served_.push_back(link);
    }
    unsigned count = 0;
    while (TcpLink* link = served_.pop_front()) {
        count += link->serve_streams();
    }
    return count;
}

unsigned TcpTransport::write_unsent()
{
    if (!has_unsent_.load(std::memory_order_relaxed)) {
        return 0;
    }
    unsigned count = 0;
    const auto held = lock();
    unsent_.drain([&](TcpLink& link) {
        count += write_or_park(link) ? 1 : 0;
        link.release_blocks();
        link.expect_report();
        if (link.has_unsent() && !link.is_parked()) {
            unsent_.push_back(link);
        }
    });
    has_unsent_.store(!unsent_.empty(), std::memory_order_relaxed);
    if (!has_parked_) { // The tick starts the timer that retries parked links.
        ticker_.postpone();
    }
    return count;
}

unsigned TcpTransport::report()
{
    unsigned count = 0;
    waiting_.drain([&](TcpLink& link) { count += link.report(); });
    return count;
}

void TcpTransport::report_departures(TcpLink& link)
{
    if (!parking_.is_empty()) [[unlikely]] {
        link.is_parked() ? retry_parked([&] { retry(link); }) : retry_drained();
    }
    const bool has_unsent = has_unsent_.load(std::memory_order_relaxed);
    if (has_unsent || (!waiting_.empty() && has_written_.load(std::memory_order_relaxed))) {
        auto held = lock(); // The chore thread may not yet have counted what it has written.
        has_written_.store(false, std::memory_order_relaxed);
        for (TcpLink& writer : unsent_) {
            if (!writer.is_parked()) {
                writer.follow_window();
            }
            writer.expect_report();
        }
        held.unlock();
        report();
    }
}

bool TcpTransport::write_or_park(TcpLink& link)
{
    if (!link.has_unsent() || link.is_parked()) {
        return false;
    }
    const bool has_moved = link.write();
    if (!has_moved && link.has_unsent() && link.is_stuck()) {
        park(link);
    }
    return has_moved;
}

void TcpTransport::park(TcpLink& link)
{
    parking_.park(link);
    has_parked_ = true;
}

/// Under the lock. The worker finds the link among the unsent, and so hears what has left.
void TcpTransport::retry(TcpLink& link)
{
    if (link.is_parked() && (link.write() || !link.has_unsent())) {
        parking_.unpark(link);
        add_unsent(link);
        has_unparked_ = true;
    }
}

/// Runs `retry_some` under the lock, and then has the ticker and the worker look at the unparked
/// links.
template <class RetrySome>
void TcpTransport::retry_parked(RetrySome retry_some)
{
    auto held = lock();
    retry_some();
    const bool has_unparked = std::exchange(has_unparked_, false);
    held.unlock();
    if (has_unparked) {
        start_ticker();
        if (wakeup_ != nullptr) {
            wakeup_->signal();
        }
    }
}

void TcpTransport::retry_drained()
{
    retry_parked([this] { parking_.retry_drained([this](TcpLink& link) { retry(link); }); });
}

void TcpTransport::retry_due()
{
    retry_parked([this] {
        parking_.retry_drained([this](TcpLink& link) { retry(link); });
        if (const auto pause = parking_.retry_due([this](TcpLink& link) { retry(link); })) {
            retry_timer_.start(*pause);
        }
    });
}

/// Links stay in the list, since only the worker may release blocks: it may be filling one.
bool TcpTransport::write_unattended()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return true;
    }
    bool moved = false;
    bool some_are_left = false;
    for (TcpLink& link : unsent_) {
        moved = write_or_park(link) || moved;
        some_are_left = some_are_left || (link.has_unsent() && !link.is_parked());
    }
    if (std::exchange(has_parked_, false)) {
        retry_timer_.start({});
    }
    if (moved && wakeup_ != nullptr) {
        wakeup_->signal();
    }
    return some_are_left;
}

bool TcpTransport::arm()
{
    write_unsent();
    ++burst_;
    must_ask_epoll_ = true;
    {
        const auto held = lock();
        for (TcpLink& link : unsent_) {
            if (link.is_stalled()) {
                link.wake_when_writable(!link.is_parked());
            } else if (link.has_unsent() && !link.is_parked()) {
                park(link); // Only a parked link wakes when the peer's window moves.
            }
        }
    }
    for (const TcpLink& link : waiting_) {
        if (link.has_report()) {
            return false;
        }
    }
    return started_count_ == 0 || !has_stream_news_;
}

bool TcpTransport::is_sending_from(Bytes region)
{
    const auto held = lock();
    for (const TcpLink& link : streaming_) {
        if (link.is_striping(region)) {
            return true;
        }
    }
    return false;
}

void TcpTransport::revoke(Bytes region)
{
    const auto held = lock();
    for (TcpLink& link : streaming_) {
        link.detach_streams_from(region);
    }
    for (TcpLink& link : unsent_) {
        link.detach_from(region);
    }
    for (TcpLink& link : parking_.links()) {
        if (!link.Hook<Unsent>::is_linked()) {
            link.detach_from(region);
        }
    }
}

ExitDelay::Delivery TcpTransport::check_delivery()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return ExitDelay::Delivery::unknown;
    }
    bool is_done = true;
    for (TcpLink& link : open_) {
        is_done = link.has_delivered_locked() && is_done;
    }
    return is_done ? ExitDelay::Delivery::done : ExitDelay::Delivery::unfinished;
}

void TcpTransport::add_link(TcpLink& link)
{
    const auto held = lock();
    open_.push_back(link);
}

void TcpTransport::begin_reading(TcpLink& link, int socket)
{
    epoll_.add(socket, EPOLLIN, address_of(&link));
    ++started_count_;
    must_ask_epoll_ = true;
}

void TcpTransport::set_events(TcpLink& link, int socket, std::uint32_t events) const
{
    epoll_.change(socket, events, address_of(&link));
}

void TcpTransport::add_unsent(TcpLink& link)
{
    unsent_.include(link);
    has_unsent_.store(true, std::memory_order_relaxed);
}

void TcpTransport::forget(TcpLink& link, int socket)
{
    {
        const auto held = lock();
        parking_.unpark(link);
        List<TcpLink, Unsent>::erase(link);
        List<TcpLink, Open>::erase(link);
        List<TcpLink, Streaming>::erase(link);
    }
    List<TcpLink, Served>::erase(link);
    if (socket >= 0) {
        epoll_.remove(socket);
        --started_count_;
        expected_ = expected_ == &link ? nullptr : expected_;
        busy_count_ -= link.Hook<Busy>::is_linked() ? 1 : 0;
        List<TcpLink, Busy>::erase(link);
        List<TcpLink, Waiting>::erase(link);
    }
}

} // namespace weft::uct::tcp
