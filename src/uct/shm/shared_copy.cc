#include "uct/shm/shared_copy.h"

#include "ucs/sys/socket.h"
#include "ucs/sys/spin.h"

#include <algorithm>
#include <bitset>

namespace weft::uct::shm {
namespace {

/// Below this, a system call costs more than a second core saves.
constexpr std::size_t min_chunk = 32 * kib;
constexpr std::size_t max_chunk = 256 * kib;

std::size_t length_of(std::span<const Segment> segments)
{
    std::size_t length = 0;
    for (const Segment& segment : segments) {
        length += segment.length;
    }
    return length;
}

/// Takes the number of the next chunk, if one is posted.
std::optional<std::uint64_t> claim(CopySignals& signals, std::uint64_t posted)
{
    std::uint64_t next = signals.claimed.load();
    while (next < posted) {
        if (signals.claimed.compare_exchange_weak(next, next + 1)) {
            return next;
        }
    }
    return {};
}

} // namespace

/// Transfers on their way from `waiting` through `cut` to `finished`. Chunks are kept here as well
/// as on the board, since a peer with no rights on this process could still write to the board.
struct SharedCopy::Backlog {
    List<Transfer, Completion> waiting;
    List<Transfer, Completion> cut;
    List<Transfer, Completion> finished; ///< Each is marked with its negated status.
    std::size_t waiting_bytes = 0;
    std::size_t next_segment = 0; ///< How far the first waiting transfer is cut.
    std::size_t next_offset = 0;
    std::uint64_t posted = 0;
    std::uint64_t retired = 0;
    Status failure = UCS_OK; ///< Of the oldest unfinished transfer, so far.
    /// For each chunk, the segments that are the last of their transfer.
    std::array<std::bitset<max_segments>, board_size> ends{};
    Board chunks; // NOLINT: filled as it is used

    bool is_copied() const { return waiting.empty() && retired == posted; }
    void cut_chunk(std::size_t room);
    std::size_t cut_from(Transfer& transfer, Chunk& chunk, std::size_t room);
    void retire_segment(std::size_t index, Status status);
};

void SharedCopy::Backlog::cut_chunk(std::size_t room)
{
    Chunk& chunk = chunks[posted % board_size];
    chunk.region = waiting.front().region;
    chunk.is_put = waiting.front().is_put ? 1 : 0;
    chunk.count = 0;
    ends[posted % board_size].reset();
    while (room != 0 && chunk.count < max_segments && !waiting.empty() &&
           waiting.front().region == chunk.region &&
           waiting.front().is_put == (chunk.is_put != 0)) {
        room -= cut_from(waiting.front(), chunk, room);
    }
    ++posted;
}

std::size_t SharedCopy::Backlog::cut_from(Transfer& transfer, Chunk& chunk, std::size_t room)
{
    const Segment& whole = transfer.segments[next_segment];
    const std::size_t length = std::min(room, whole.length - next_offset);
    chunk.segments[chunk.count++] = {whole.local + next_offset, whole.remote + next_offset, length};
    waiting_bytes -= length;
    next_offset += length;
    if (next_offset == whole.length) {
        next_offset = 0;
        ++next_segment;
    }
    if (next_segment == transfer.segments.size()) {
        next_segment = 0;
        ends[posted % board_size][chunk.count - 1] = true;
        cut.push_back(*waiting.pop_front());
    }
    return length;
}

void SharedCopy::Backlog::retire_segment(std::size_t index, Status status)
{
    failure = failure != UCS_OK ? failure : status;
    if (ends[retired % board_size][index]) {
        cut.front().mark = static_cast<std::uint64_t>(-std::exchange(failure, UCS_OK));
        finished.push_back(*cut.pop_front());
    }
}

SharedCopy::SharedCopy(Side ours, Side theirs, const Process& peer, const Imports& imports,
                       const MemoryDomain& memory, int socket)
    : ours_(ours), theirs_(theirs), peer_(peer), imports_(imports), memory_(memory), socket_(socket)
{
    ours_.signals.proof = peer.can_write() ? peer.proof() : 0;
}

SharedCopy::~SharedCopy() = default;

/// Only a peer that could do a copy itself may ask this side to do it.
bool SharedCopy::is_peer_trusted() const
{
    return is_proof_of_access(theirs_.signals.proof) && peer_.can_read() && peer_.can_write();
}

Status SharedCopy::post(Transfer& transfer, Hint hint)
{
    const std::size_t length = length_of(transfer.segments);
    const bool is_alone = hint == Hint::now || (hint == Hint::more && !in_burst_ && !is_busy());
    active_ = in_burst_ = true;
    const std::lock_guard held(mutex_);
    if (length == 0 ||
        (is_alone && length <= min_chunk && transfer.segments.size() <= max_segments)) {
        return length == 0 ? UCS_OK : copy_own(transfer.segments, transfer.is_put, transfer.region);
    }
    if (!backlog_) {
        backlog_ = std::make_unique_for_overwrite<Backlog>(); // Zeroing would touch it all.
    }
    backlog_->waiting.push_back(transfer);
    backlog_->waiting_bytes += length;
    ++unfinished_;
    post_chunks(hint == Hint::now ? 0 : max_chunk);
    return UCS_INPROGRESS;
}

Status SharedCopy::copy(std::span<const Segment> segments, bool is_put,
                        const std::atomic<std::uint64_t>* generation, RegionName region)
{
    std::atomic<std::uint64_t>& gate = ours_.signals.gate;
    const std::uint64_t entered = ++gate;
    Status status = UCS_ERR_INVALID_ADDR;
    if (theirs_.signals.closed || ours_.signals.closed) {
        status = UCS_ERR_CONNECTION_RESET;
    } else if (region == RegionName{} || (generation && *generation == region.generation)) {
        status = peer_.copy(segments, is_put);
    }
    gate.store(entered + 1, std::memory_order_release);
    return status;
}

Status SharedCopy::copy_own(std::span<const Segment> segments, bool is_put, RegionName region)
{
    return copy(segments, is_put,
                region.generation != 0 ? imports_.generation(region.index) : nullptr, region);
}

Status SharedCopy::copy_own(const Chunk& chunk)
{
    return copy_own({chunk.segments.data(), chunk.count}, chunk.is_put != 0, chunk.region);
}

/// Chunks shrink as the work runs out, so that both sides finish together.
void SharedCopy::post_chunks(std::size_t least_bytes)
{
    Backlog& backlog = *backlog_;
    while (!backlog.waiting.empty() && backlog.waiting_bytes >= least_bytes &&
           backlog.posted - backlog.retired < board_size) {
        const std::size_t at = backlog.posted % board_size;
        const bool is_shared = is_peer_trusted();
        const std::size_t half = round_up(backlog.waiting_bytes / 2, 4 * kib);
        backlog.cut_chunk(is_shared && least_bytes < max_chunk
                              ? std::clamp(half, min_chunk, max_chunk)
                              : max_chunk);
        ours_.signals.results[at].store(UCS_INPROGRESS, std::memory_order_relaxed);
        const Chunk& chunk = backlog.chunks[at];
        std::memcpy(&ours_.board[at], &chunk,
                    offsetof(Chunk, segments) + chunk.count * sizeof(Segment));
        ours_.signals.posted.store(backlog.posted, std::memory_order_release);
    }
}

/// Copies one chunk of this side's own, if one is left to claim.
bool SharedCopy::work()
{
    post_chunks(0);
    const std::optional<std::uint64_t> number = claim(ours_.signals, backlog_->posted);
    if (number && *number >= backlog_->retired) {
        const std::size_t at = *number % board_size;
        ours_.signals.results[at].store(copy_own(backlog_->chunks[at]), std::memory_order_relaxed);
    }
    retire();
    return number.has_value();
}

void SharedCopy::retire()
{
    while (backlog_->retired != backlog_->posted) {
        const std::size_t at = backlog_->retired % board_size;
        const std::int8_t result = ours_.signals.results[at].load(std::memory_order_acquire);
        if (result == UCS_INPROGRESS) {
            return;
        }
        // A failure is tried again segment by segment: the peer may have failed where this side
        // would not, and one bad transfer must not fail the others in its chunk.
        const Chunk& chunk = backlog_->chunks[at];
        for (std::size_t i = 0; i < chunk.count; ++i) {
            backlog_->retire_segment(
                i, result == UCS_OK
                       ? UCS_OK
                       : copy_own({&chunk.segments[i], 1}, chunk.is_put != 0, chunk.region));
        }
        ++backlog_->retired;
    }
}

bool SharedCopy::help_peer()
{
    const std::uint64_t posted = theirs_.signals.posted.load(std::memory_order_acquire);
    const auto number = is_peer_trusted() ? claim(theirs_.signals, posted) : std::nullopt;
    if (!number) {
        seen_posted_ = posted;
        return false;
    }
    const Chunk& chunk = theirs_.board[*number % board_size];
    const RegionName region = chunk.region;
    const std::size_t count = std::min<std::size_t>(chunk.count, max_segments);
    std::array<Segment, max_segments> mirrored; // NOLINT: filled as it is used
    std::transform(chunk.segments.begin(), chunk.segments.begin() + count, mirrored.begin(),
                   [](const Segment& one) {
                       return Segment{one.remote, one.local, one.length};
                   });
    const Status status = copy({mirrored.data(), count}, chunk.is_put == 0,
                               MemoryDomain::generation_in(memory_.table(), region.index), region);
    theirs_.signals.results[*number % board_size].store(status, std::memory_order_release);
    return true;
}

unsigned SharedCopy::progress()
{
    bool worked = false;
    {
        const std::lock_guard held(mutex_);
        attended_ = true;
        if (is_busy()) {
            worked = work();
            while (Transfer* transfer = backlog_->finished.pop_front()) {
                reporting_.push_back(*transfer);
            }
        }
        worked = worked || (has_peer_posted() && help_peer());
    }
    const unsigned count = report_finished() + (worked ? 1 : 0);
    active_ = is_busy();
    in_burst_ = false;
    return count;
}

unsigned SharedCopy::report_finished()
{
    unsigned count = 0;
    for (; Transfer* transfer = reporting_.pop_front(); ++count) {
        --unfinished_;
        transfer->done(*transfer, static_cast<Status>(-static_cast<int>(transfer->mark)));
    }
    return count;
}

bool SharedCopy::work_unattended(const Bell* bell)
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return true;
    }
    if (!backlog_ || backlog_->is_copied()) {
        return false;
    }
    if (!std::exchange(attended_, false)) {
        const Clock::time_point limit = Clock::now() + std::chrono::milliseconds(2);
        while (work() && Clock::now() < limit) {
        }
        if (bell != nullptr && !backlog_->finished.empty()) {
            bell->ring();
        }
    }
    return !backlog_->is_copied();
}

void SharedCopy::wait_for_copies()
{
    const std::lock_guard held(mutex_);
    const std::uint64_t seen = theirs_.signals.gate;
    for (Backoff backoff; seen % 2 == 1 && theirs_.signals.gate == seen; backoff.pause()) {
        if (backoff.is_long() && has_hung_up(socket_)) {
            return;
        }
    }
}

void SharedCopy::close()
{
    ours_.signals.closed = true;
    wait_for_copies();
    const std::lock_guard held(mutex_);
    const auto forget = [](Transfer& /*transfer*/) {};
    reporting_.drain(forget);
    if (backlog_) {
        backlog_->waiting.drain(forget);
        backlog_->cut.drain(forget);
        backlog_->finished.drain(forget);
        backlog_.reset();
    }
    unfinished_ = 0;
}

} // namespace weft::uct::shm
