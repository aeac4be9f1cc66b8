// The links whose peers have stopped reading, kept out of the way of the others.
#pragma once

#include "uct/tcp/link.h"

namespace weft::uct::tcp {

/// A parked link is written again when its socket has drained well. A smaller move raises no event
/// and may yet complete a send, so it is also tried now and then. Use it under the transport's
/// lock.
class Parking : NonMovable {
public:
    using Retry = std::function<void(TcpLink&)>;

    /// Readable when retry_drained has work.
    int fd() const { return sockets_.fd(); }
    /// It needs no lock.
    bool is_empty() const { return is_empty_.load(std::memory_order_relaxed); }
    List<TcpLink, Parked>& links() { return links_; }

    /// A link that the kernel has no room to watch is still tried now and then.
    void park(TcpLink& link);
    /// It may be called for any link.
    void unpark(TcpLink& link);

    // `retry` may unpark its link.
    void retry_drained(const Retry& retry);
    /// Returns how long it is until the next is due, unless none is left.
    std::optional<Clock::duration> retry_due(const Retry& retry);

private:
    Epoll sockets_;
    List<TcpLink, Parked> links_;
    std::atomic<bool> is_empty_ = true;
};

} // namespace weft::uct::tcp
