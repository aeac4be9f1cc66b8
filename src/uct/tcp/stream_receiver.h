// The life of the streams on which a link receives.
#pragma once

#include "uct/tcp/arrivals.h"
#include "uct/tcp/stream_sender.h"

namespace weft::uct::tcp {

/// Only the worker's thread calls it.
class StreamReceiver : NonMovable {
public:
    StreamReceiver(TcpLink& link, Sink& sink);
    ~StreamReceiver() { close(); }

    void on_ask(const Ask& ask);
    /// Delivers what has landed, and returns how many calls that took.
    unsigned progress();
    /// Why the link cannot go on, or UCS_OK.
    Status failure() const;
    /// What the sender should hear before this side's next message, if it is news.
    std::optional<Landed> take_landed();
    /// No buffer is written after this.
    void close();

private:
    unsigned count_for(const Ask& ask);
    void tend();

    TcpLink& link_;
    StripeReader reader_;

public:
    Arrivals arrivals;

private:
    Grant grant_{};
    std::uint64_t told_landed_ = 0;

    // Guarded by the service's lock.
    Quota<StreamReceiver, max_links_with_streams> quota_;
    std::optional<StreamCalls> calls_;
    Clock::time_point granted_at_;
    Service::Timer timer_;
};

} // namespace weft::uct::tcp
