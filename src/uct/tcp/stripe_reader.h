// Reads the chunks on a link's streams to where their bytes belong.
#pragma once

#include "ucs/containers/received_ranges.h"
#include "ucs/os/spin.h"
#include "uct/tcp/stream_socket.h"

#include <deque>

namespace weft::uct::tcp {

/// The worker says where the sequence lands, and each stream's thread reads its chunks there. A
/// chunk that comes before its place is known waits in its socket.
class StripeReader : NonMovable {
public:
    /// A thread calls `on_news` when more has landed, or a stream has ended.
    StripeReader(TcpDriver& driver, std::function<void()> on_news);
    ~StripeReader() { close(); }

    // One thread at a time calls these three, under no lock of a transport.
    void add(unsigned index, Socket socket);
    /// Closes the streams that have ended, and returns whether any is left.
    bool close_ended();
    /// Nothing is written after this.
    void close();

    /// Names the place of the sequence's next bytes.
    void expect(const Placement& placement) { unstarted_.push_back(placement); }
    /// Has the threads begin on those places.
    void start();

    /// All before this position is in place.
    std::uint64_t landed() const { return landed_; }
    /// Whether all that any stream has begun to bring has landed.
    bool is_whole() const;
    /// UCS_OK unless a stream has brought what it must not.
    Status failure() const { return failure_; }
    /// Why landed() can no longer reach `position`, or UCS_OK if it may yet.
    Status why_lost(std::uint64_t position) const;

private:
    static constexpr std::uint64_t nothing = UINT64_MAX;
    static constexpr std::size_t max_runs = 256;

    struct Stream : StreamSocket {
        using StreamSocket::StreamSocket;

        bool has_greeted = false;
        Chunk rest{}; ///< Of the chunk that it is reading.
        Chunk next{};
        std::size_t next_length = 0; ///< How much of that header has come.
    };

    struct Standing {
        bool is_open = false;
        bool awaits_place = false;
        std::uint64_t position = nothing; ///< Of its next byte, while it is within a chunk.
    };

    struct Landing {
        std::uint64_t position;
        Placement place;
    };

    /// Places of one region, or of none.
    struct Runs {
        std::array<iovec, max_runs + 1> list;
        std::size_t count = 0;
        std::size_t length = 0;
        RegionName region{};
    };

    bool step(Stream& stream, unsigned index) noexcept;
    Status read(Stream& stream, unsigned index);
    void gather(const Chunk& rest, unsigned index, Runs& runs);
    Status advance(Stream& stream, unsigned index);

    TcpDriver& driver_;
    std::function<void()> on_news_;
    std::vector<Placement> unstarted_;
    std::mutex closing_mutex_; ///< Keeps the streams there while they are woken. It comes first.

    mutable SpinLock mutex_; ///< It is held to change what follows.
    std::array<std::unique_ptr<Stream>, max_streams> streams_;
    std::array<Standing, max_streams> standings_;
    std::deque<Landing> landings_;
    std::uint64_t expected_ = 0;
    ReceivedRanges claimed_; ///< No two threads may write the same bytes.
    Status last_end_ = UCS_OK;
    std::atomic<std::uint64_t> landed_ = 0;
    std::atomic<Status> failure_ = UCS_OK;
};

} // namespace weft::uct::tcp
