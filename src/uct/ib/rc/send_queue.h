// The sending side of one queue pair: what waits to be posted, and what has not completed.
#pragma once

#include "uct/api/mover.h"
#include "uct/ib/rc/queue_pair.h"
#include "uct/ib/rc/shared_recv_queue.h"

namespace weft::uct::ib {

class RcConnection;
class RcTransport;

/// A transfer while its pieces are under way.
struct Job : Hook<Job> {
    Transfer* transfer = nullptr;
    std::size_t unfinished = 0;
    Status status = UCS_OK;
    std::vector<MemRegRef> mem_regs; ///< For each segment. Null for one that is copied.
};

/// One work request.
struct Work : Hook<Work> {
    enum class Mode : std::uint8_t {
        registered, ///< The adapter reaches `local` by its key.
        inlined,    ///< `local` is read while it is posted.
        bounced     ///< `local` is copied through a buffer, which it gets when it is posted.
    };

    struct Request {
        ibv_wr_opcode opcode;
        Mode mode;
        ibv_sge local;
        std::uint32_t word; ///< The peer's key, or a message's immediate data.
        std::uint64_t remote = 0;
        std::uint64_t operand = 0;
        std::uint64_t swap = 0;
        Buffer* buffer = nullptr; ///< Owned.
        Job* job = nullptr;
    } request;

    std::uint32_t sequence;
    std::array<std::byte, QueuePair::max_inline> copy; ///< For an inlined message that waits.
};

/// Work is posted in chains, and only some of it is signalled: a completion confirms all earlier
/// requests. Use it under the transport's lock.
class SendQueue : public Hook<SendQueue>, NonMovable {
public:
    static constexpr std::size_t max_chain = 16;

    /// With `srq` the queue carries messages, and without it one-sided access.
    SendQueue(RcTransport& transport, RcConnection& connection, const Path& path,
              SharedRecvQueue* srq);
    ~SendQueue();

    RcConnection& connection() const { return connection_; }
    Rail& rail() const { return rail_; }
    QueuePair& pair() { return pair_; }
    bool is_ready() const { return is_ready_; }
    bool is_abandoned() const { return is_abandoned_; }
    Clock::duration age() const { return Clock::now() - created_; }
    bool is_idle() const { return held_.empty() && posted_ == confirmed_; }
    std::size_t held_count() const { return held_count_; }
    /// How many messages have been posted. The start counts as one, so a flush waits for it too.
    std::uint64_t departed() const { return departed_; }

    /// How many work requests could be posted now.
    std::size_t room() const;
    /// Whether the peer's adapter has all that had been posted at the first call. It asks for the
    /// completion that will tell.
    bool has_delivered();
    /// The next call of has_delivered counts as the first.
    void restart_delivery_check() { to_deliver_.reset(); }

    /// Both ends are connected.
    void start();
    /// Posts a message that fits inline, unless it would have to wait.
    bool try_send(std::uint32_t word, Bytes data);
    /// It is posted by the next post(), and otherwise by the transport.
    void hold(const Work::Request& request);
    void post();
    /// Makes sure of a completion, which shows whether the peer is there, and retires unsignalled
    /// work.
    void ping();

    void on_completion(std::uint32_t sequence, ibv_wc_status status);
    /// Starts afresh, with a new queue pair that will take all unfinished work.
    void renew();
    /// Stops the queue pair, and ends all work with `status`.
    void abandon(Status status);

private:
    static constexpr std::uint32_t depth = 128;

    QueuePair make_pair() const;
    bool prepare(Work& work);
    void describe(Work& work, ibv_send_wr& request);
    void assign_sequence(ibv_send_wr& request, bool wants_completion);
    bool post_chain(ibv_send_wr& first);
    void confirm(std::uint32_t sequence);
    void retire(Work& work, Status status);

    RcTransport& transport_;
    RcConnection& connection_;
    Rail& rail_;
    SharedRecvQueue* srq_;
    Path path_;
    QueuePair pair_;
    std::uint32_t serial_;
    bool is_ready_ = false;
    bool is_abandoned_ = false;
    Clock::time_point created_ = Clock::now();

    List<Work> held_;
    std::size_t held_count_ = 0;
    List<Work> in_flight_;
    std::uint64_t departed_ = 0;
    // These three count work requests, and wrap round.
    std::uint32_t posted_ = 0;
    std::uint32_t signalled_ = 0;
    std::uint32_t confirmed_ = 0;
    std::optional<std::uint32_t> to_deliver_;
    std::size_t unsignalled_bytes_ = 0;
};

} // namespace weft::uct::ib
