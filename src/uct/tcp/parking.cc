#include "uct/tcp/parking.h"

#include "ucs/os/log.h"

#include <algorithm>

namespace weft::uct::tcp {
namespace {

constexpr Clock::duration min_retry_pause = std::chrono::milliseconds(2);
constexpr Clock::duration max_retry_pause = std::chrono::milliseconds(250);

} // namespace

void Parking::park(TcpLink& link)
{
    link.set_parked(true);
    link.retry_pause = min_retry_pause;
    link.retry_time = Clock::now() + link.retry_pause;
    links_.push_back(link);
    is_empty_.store(false, std::memory_order_relaxed);
    try {
        sockets_.add(link.socket(), EPOLLOUT | EPOLLONESHOT, address_of(&link));
    } catch (const std::exception& error) {
        log::debug("%s", error.what());
    }
}

void Parking::unpark(TcpLink& link)
{
    if (link.is_parked()) {
        sockets_.remove(link.socket());
        List<TcpLink, Parked>::erase(link);
        is_empty_.store(links_.empty(), std::memory_order_relaxed);
        link.set_parked(false);
    }
}

void Parking::retry_drained(const Retry& retry)
{
    std::array<epoll_event, 32> events; // NOLINT: filled as it is used
    for (std::span<epoll_event> ready = events; ready.size() == events.size();) {
        ready = sockets_.wait(events, 0);
        for (const epoll_event& event : ready) {
            retry(*reinterpret_cast<TcpLink*>(pointer_to(event.data.u64)));
        }
    }
}

std::optional<Clock::duration> Parking::retry_due(const Retry& retry)
{
    const Clock::time_point now = Clock::now();
    Clock::duration until_next = max_retry_pause;
    for (auto next = links_.begin(); next != links_.end();) {
        TcpLink& link = *next;
        ++next;
        if (link.retry_time <= now + link.retry_pause / 2) { // So that they come due together.
            link.retry_pause = std::min(2 * link.retry_pause, max_retry_pause);
            link.retry_time = now + link.retry_pause;
            retry(link);
        }
        until_next = std::min(until_next, link.retry_time - now);
    }
    return links_.empty() ? std::nullopt : std::optional(until_next);
}

} // namespace weft::uct::tcp
