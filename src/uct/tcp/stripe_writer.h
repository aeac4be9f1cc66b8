// Cuts the sequence of a link's striped payloads into chunks, and writes them to its streams.
#pragma once

#include "ucs/os/spin.h"
#include "ucs/threads/fair_mutex.h"
#include "uct/tcp/kernel_queue.h"
#include "uct/tcp/outbox.h"
#include "uct/tcp/stream_socket.h"

#include <deque>

namespace weft::uct::tcp {

/// Payloads wait in one queue, and each stream's thread takes the next chunk when its socket has
/// room. So a slow stream takes less, and none needs to be chosen.
///
/// Its owner holds the transport's lock for all calls but those that only read a number. That lock
/// comes before a stream's, which comes before the queue's.
class StripeWriter : NonMovable {
public:
    struct Stream : StreamSocket {
        /// Where some of the sequence ends in this stream.
        struct Mark {
            std::uint64_t position; ///< Of its start.
            std::uint64_t end_in_stream;
        };

        using StreamSocket::StreamSocket;

        FairMutex mutex; ///< Held for each step.
        bool is_read = false;
        bool has_failed = false;
        bool is_filling = false; ///< Its marks are not all there. That lasts if memory runs out.
        int low_water = 0;
        BlockPool blocks;
        Outbox outbox{blocks, socket.tls.get()};
        Departures departures;
        std::deque<Mark> marks; ///< For what has not left.
    };
    using Streams = std::array<std::unique_ptr<Stream>, max_streams>;

    /// A thread calls `on_news` when there is room or more has left, and `on_break` when a stream
    /// has failed.
    StripeWriter(TcpDriver& driver, std::function<void()> on_news, std::function<void()> on_break);

    /// Takes the stream, unless this throws.
    void add(unsigned index, std::unique_ptr<Stream>& stream);
    /// Stops all streams, and hands them over for close(). With `only_if_done`, none unless all has
    /// left.
    std::optional<Streams> take_streams(bool only_if_done);
    /// Under no lock of the transport's. What has left is still delivered.
    void close(Streams streams) const;

    /// How many streams may be used at once.
    void set_limit(unsigned limit) { limit_.store(limit, std::memory_order_relaxed); }
    bool is_usable() const { return limit_ >= min_streams && is_ready_; }
    unsigned ready_streams() const;
    bool is_broken() const { return is_broken_; }
    bool has_room() const;

    /// False if the streams have just gone. The payload must stay until it has left.
    [[nodiscard]] bool try_add(Bytes payload) noexcept;
    /// Has the threads begin on what was added.
    void start() noexcept;

    /// Positions in the sequence.
    std::uint64_t queued() const { return queued_; }
    std::uint64_t departed() const { return departed_; }
    /// Brings departed() up to date as far as `position`, which may wait for a write.
    void follow_up_to(std::uint64_t position);
    /// A peer's window can move with no event, so the threads must look now and then.
    void follow_later();

    /// As Link::has_delivered. It waits for nothing.
    bool has_delivered();
    void end_polling_for_delivery();
    /// Whether the peer's host has all that was ever written.
    bool is_delivered_now();

    bool refers_to(Bytes region) const;
    /// Takes a copy of what it still refers to there. If memory is short it writes nothing more,
    /// and returns false.
    [[nodiscard]] bool detach_from(Bytes region) noexcept;

private:
    static constexpr std::uint64_t nothing = UINT64_MAX;

    struct Run {
        Bytes bytes;
        std::shared_ptr<const ByteVector> copy; ///< That holds them, once they are detached.
    };

    /// What the others may know of a stream.
    struct Standing {
        bool is_ready = false;
        bool is_idle = false;
        std::uint64_t oldest = nothing; ///< The position of its first byte that has not left.
        double rate = 0;                ///< In bytes a second. 0 if it is unknown.
        Clock::time_point last_taken;
        std::vector<Run> chunk; ///< While its outbox refers to it.
    };

    bool step(Stream& stream, unsigned index) noexcept;
    bool write_chunk(Stream& stream, unsigned index);
    bool take_chunk(Stream& stream, unsigned index);
    void follow(Stream& stream, unsigned index);
    void await_departure(Stream& stream, unsigned index);
    void listen(Stream& stream, unsigned index);

    void copy_from(Bytes region);

    // Under the queue's lock.
    Chunk cut(Standing& standing, std::size_t share);
    unsigned active_streams() const;
    bool is_slow(const Standing& standing, unsigned active) const;
    std::size_t share_of(unsigned index) const;
    unsigned rouse(bool also_slow);
    void wake(unsigned roused);

    TcpDriver& driver_;
    std::function<void()> on_news_;
    std::function<void()> on_break_;
    std::atomic<unsigned> limit_ = 0;
    std::vector<Run> unstarted_;
    std::atomic<std::uint64_t> queued_ = 0; ///< With those.

    mutable SpinLock mutex_; ///< The queue's. It is held to change what follows.
    Streams streams_;
    std::array<Standing, max_streams> standings_;
    std::deque<Run> queue_;
    std::atomic<bool> is_ready_ = false;
    std::atomic<bool> is_broken_ = false;
    std::uint64_t started_ = 0;
    std::uint64_t told_moves_ = 0; ///< The sum of the next two, as of the last news.
    std::atomic<std::uint64_t> cut_ = 0;
    std::atomic<std::uint64_t> departed_ = 0;
};

} // namespace weft::uct::tcp
