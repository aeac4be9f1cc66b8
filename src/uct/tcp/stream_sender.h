// The life of the streams on which a link sends: when they are opened, used and closed.
#pragma once

#include "ucs/base/quota.h"
#include "uct/tcp/stream_calls.h"
#include "uct/tcp/stripe_writer.h"

namespace weft::uct::tcp {

/// So many links of a process have streams each way, which bounds their descriptors.
constexpr unsigned max_links_with_streams = 8;

/// Only the worker's thread calls it, except as noted.
class StreamSender : NonMovable {
public:
    explicit StreamSender(TcpLink& link);
    ~StreamSender() { close(); }

    /// From open() until the streams have rested, or have not come.
    bool is_open() const { return is_open_; }
    /// Asks the peer for streams, unless this process has too many already.
    void open();
    /// While it is open: how that stands, for people.
    std::string describe() const;
    void on_grant(const Grant& grant);
    /// No payload is touched after this.
    void close();

    /// Whether a payload is better striped than sent on the link. `burst` is the transport's.
    bool wants(std::size_t payload, std::uint64_t burst);
    /// Under the transport's lock. `frame`: the link's position before the Striped that follows.
    [[nodiscard]] bool try_add(Bytes payload, std::uint64_t frame);
    /// The link's position up to which no message waits for the streams.
    std::uint64_t first_waiting_frame();

    StripeWriter writer;

private:
    struct Sent {
        std::uint64_t frame;
        std::uint64_t end; ///< In the sequence.
    };

    void add(unsigned index, Socket socket);
    void tend();
    bool try_to_rest(bool is_broken);

    TcpLink& link_;
    std::deque<Sent> waiting_;
    unsigned granted_ = 0; ///< It is changed under the service's lock.
    std::uint64_t burst_ = 0;
    std::size_t burst_bytes_ = 0;
    std::size_t last_burst_bytes_ = 0;
    std::atomic<bool> is_open_ = false;

    // Guarded by the service's lock.
    Quota<StreamSender, max_links_with_streams> quota_;
    std::optional<StreamCalls> calls_;
    bool awaits_grant_ = false;
    bool is_lost_ = false; ///< A payload will never leave, so the link is ending.
    std::uint64_t seen_moves_ = 0;
    Clock::time_point last_use_;
    unsigned vain_tries_ = 0; ///< In a row, for which the peer granted streams and none came.
    Service::Timer timer_;
};

} // namespace weft::uct::tcp
