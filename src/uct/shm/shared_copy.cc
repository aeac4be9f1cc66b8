#include "uct/shm/shared_copy.h"

#include "ucs/os/mapping.h"
#include "ucs/os/socket.h"
#include "uct/shm/skew.h"

#include <algorithm>

namespace weft::uct::shm {
namespace {

/// How long chunks are left to a peer that has been helping, from its last sign of life.
constexpr std::chrono::microseconds patience_for_claim{10};
constexpr std::chrono::microseconds patience_for_copy{200};

/// A private copy of a chunk that the peer has posted, as this side sees it.
Chunk mirror(const Chunk& posted)
{
    Chunk chunk; // NOLINT: filled as it is used
    chunk.region = posted.region;
    chunk.count = std::min<std::uint32_t>(posted.count, max_segments);
    chunk.is_put = posted.is_put == 0 ? 1 : 0;
    chunk.method = posted.method;
    chunk.bounce_offset = posted.bounce_offset;
    std::transform(posted.segments.begin(), posted.segments.begin() + chunk.count,
                   chunk.segments.begin(), [](const Segment& one) {
                       return Segment{one.remote, one.local, one.length};
                   });
    return chunk;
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

SharedCopy::SharedCopy(Side ours, Side theirs, const Process& peer, const Imports& imports,
                       const MemoryDomain& memory, const CopyThreads::Source& threads, int socket)
    : ours_(ours), theirs_(theirs), peer_(peer), imports_(imports), memory_(memory),
      thread_source_(threads), socket_(socket)
{
    ours_.signals.proof = peer.can_write() ? peer.proof() : 0;
}

/// Only a peer that could do a copy itself may ask this side to do it.
bool SharedCopy::is_peer_trusted() const
{
    return is_proof_of_access(theirs_.signals.proof) && peer_.can_read() && peer_.can_write();
}

Status SharedCopy::post(Transfer& transfer, Hint hint)
{
    const std::size_t length = length_of(transfer.segments);
    if (transfer.is_peer_busy && hint != Hint::now && !thread_source_.has_any_for(length)) {
        solo_.add(transfer);
        ++unfinished_;
        active_ = true;
        return UCS_INPROGRESS;
    }
    const bool is_alone = hint == Hint::now || (hint == Hint::more && !in_burst_ && !is_busy());
    active_ = in_burst_ = true;
    const std::lock_guard held(mutex_);
    if (length == 0 ||
        (is_alone && length <= Chunker::min_chunk && transfer.segments.size() <= max_segments)) {
        return length == 0
                   ? UCS_OK
                   : copy_own(transfer.segments, transfer.is_put, transfer.region, ours_.gate);
    }
    if (!chunker_) {
        chunker_ = std::make_unique_for_overwrite<Chunker>(); // Zeroing would touch it all.
    }
    chunker_->add(transfer, length);
    ++unfinished_;
    if (chunker_->has_threads && chunker_->waiting_bytes() >= Chunker::max_chunk) {
        retire(); // They would run dry during a long burst.
    }
    post_chunks(hint == Hint::now ? 0 : Chunker::max_chunk);
    return UCS_INPROGRESS;
}

Status SharedCopy::check(const std::atomic<std::uint64_t>* generation, RegionName region) const
{
    if (theirs_.signals.closed || ours_.signals.closed) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return region == RegionName{} || (generation != nullptr && *generation == region.generation)
               ? UCS_OK
               : UCS_ERR_INVALID_ADDR;
}

/// The peer does not wait for a read, so what was read counts only if it is still allowed after.
Status SharedCopy::copy_own(std::span<const Segment> segments, bool is_put, RegionName region,
                            Gate& gate) const
{
    const auto* generation = region.generation != 0 ? imports_.generation(region.index) : nullptr;
    const auto may_copy = [&] { return check(generation, region); };
    if (is_put) {
        const std::uint64_t target = region.generation != 0 ? region.generation : Gate::promised;
        return gate.copy(peer_, segments, true, target, may_copy);
    }
    Status status = may_copy();
    if (status == UCS_OK) {
        status = region == RegionName{} ? get_promised(peer_, segments) : peer_.get(segments);
    }
    load_fence();
    return status == UCS_OK ? may_copy() : status;
}

void SharedCopy::call_threads()
{
    const std::size_t backlog = chunker_->unretired_bytes();
    if (!thread_source_.is_worth(backlog)) {
        chunker_->has_threads = chunker_->has_threads && chunker_->posted() != chunker_->retired();
        return;
    }
    if (!threads_) {
        threads_.reset(new (std::nothrow) CopyThreads(
            thread_source_, [this](unsigned thread) { return copy_on_thread(thread); }));
    }
    chunker_->has_threads = threads_ && threads_->call(backlog);
}

/// The peer learns of a gate before anything shows in it.
bool SharedCopy::copy_on_thread(unsigned thread)
{
    const auto number = claim(ours_.signals, ours_.signals.posted.load(std::memory_order_acquire));
    if (!number || !chunker_->lend(*number)) {
        return false;
    }
    for (std::uint32_t known = ours_.signals.thread_gates;
         known <= thread && !ours_.signals.thread_gates.compare_exchange_weak(known, thread + 1);) {
    }
    const Chunk& chunk = chunker_->chunk(*number);
    ours_.signals.results[*number % queue_depth] =
        copy_own(chunk.used(), chunk.is_put != 0, chunk.region, ours_.thread_gates[thread]);
    chunker_->give_back(*number);
    return true;
}

void SharedCopy::post_chunks(std::size_t least_bytes)
{
    if (chunker_->waiting_bytes() >= std::max<std::size_t>(least_bytes, 1) &&
        chunker_->has_room()) {
        call_threads();
    }
    while (chunker_->can_cut() && chunker_->waiting_bytes() >= least_bytes) {
        if (chunker_->posted() == chunker_->retired()) {
            expected_claims_ = UINT64_MAX; // Patience begins afresh.
        }
        const std::size_t at = chunker_->posted() % queue_depth;
        const Chunk& chunk = chunker_->cut(least_bytes == 0 && is_peer_trusted());
        if (chunk.is_bounced() && chunk.is_put != 0) {
            ours_.bounce.fill(chunk);
        }
        ours_.signals.results[at].store(UCS_INPROGRESS, std::memory_order_relaxed);
        std::memcpy(&ours_.queue[at], &chunk,
                    offsetof(Chunk, segments) + chunk.used().size_bytes());
        ours_.signals.posted.store(chunker_->posted(), std::memory_order_release);
    }
}

/// Copies one chunk of this side's own, if one is left to claim.
bool SharedCopy::copy_next()
{
    const std::optional<std::uint64_t> number = claim(ours_.signals, chunker_->posted());
    if (number && *number >= chunker_->retired()) {
        const Chunk& chunk = chunker_->chunk(*number);
        chunker_->note_own(*number);
        ++expected_claims_;
        ours_.signals.results[*number % queue_depth].store(
            copy_own(chunk.used(), chunk.is_put != 0, chunk.region, ours_.gate),
            std::memory_order_relaxed);
        retire();
    }
    return number.has_value();
}

/// A helping peer is waited for, since one chunk by the kernel can cost as much as ten bounced.
bool SharedCopy::should_leave_to_peer()
{
    const std::uint64_t claims = ours_.signals.claimed.load(std::memory_order_relaxed);
    if (claims >= chunker_->posted() || !chunker_->chunk(claims).is_bounced()) {
        return false;
    }
    const Clock::time_point now = Clock::now();
    if (std::exchange(expected_claims_, claims) != claims) {
        last_claim_ = now;
    }
    return now - last_claim_ <
           (claims > chunker_->retired() ? patience_for_copy : patience_for_claim);
}

/// Returns true after one copy out of the bounce buffer, so that the caller can post more chunks.
bool SharedCopy::retire()
{
    bool has_copied = false;
    while (chunker_->retired() != chunker_->posted() && !has_copied) {
        const std::int8_t result = ours_.signals.results[chunker_->retired() % queue_depth].load(
            std::memory_order_acquire);
        if (result == UCS_INPROGRESS || !chunker_->withdraw_oldest()) {
            break;
        }
        const Chunk& chunk = chunker_->chunk(chunker_->retired());
        has_copied = result == in_bounce_buffer && chunk.is_bounced() && chunk.is_put == 0;
        if (has_copied) {
            ours_.bounce.empty(chunk);
        }
        // A failure is tried again segment by segment: the peer may have failed where this side
        // would not, and one bad transfer must not fail the others in its chunk.
        chunker_->retire([&](const Segment& segment) {
            return result == UCS_OK || has_copied
                       ? UCS_OK
                       : copy_own({&segment, 1}, chunk.is_put != 0, chunk.region, ours_.gate);
        });
    }
    chunker_->time_retired();
    return has_copied;
}

bool SharedCopy::help_peer()
{
    const std::uint64_t posted = theirs_.signals.posted.load(std::memory_order_acquire);
    const auto number = is_peer_trusted() ? claim(theirs_.signals, posted) : std::nullopt;
    if (!number) {
        seen_posted_ = posted;
        return false;
    }
    const std::int8_t status = copy_for_peer(mirror(theirs_.queue[*number % queue_depth]));
    theirs_.signals.results[*number % queue_depth].store(status, std::memory_order_release);
    return true;
}

/// A buffer with no region is not checked for access: if the kernel's copy failed, the link would
/// touch it anyway. Even a read passes the gate here, since it writes into this side's region.
std::int8_t SharedCopy::copy_for_peer(const Chunk& chunk)
{
    const auto* generation = MemoryDomain::generation_in(memory_.table(), chunk.region.index);
    const auto may_copy = [&] { return check(generation, chunk.region); };
    if (const Status status = may_copy(); status != UCS_OK) {
        return status;
    }
    const bool is_outgoing = chunk.is_put != 0;
    if (!BounceBuffer::holds(chunk) ||
        (chunk.region != RegionName{} && !is_accessible(chunk.used(), !is_outgoing))) {
        return ours_.gate.copy(peer_, chunk.used(), is_outgoing, Gate::promised, may_copy);
    }
    if (is_outgoing) {
        theirs_.bounce.fill(chunk);
        return in_bounce_buffer;
    }
    theirs_.bounce.empty(chunk);
    return UCS_OK;
}

unsigned SharedCopy::progress()
{
    bool worked = false;
    {
        const std::lock_guard held(mutex_);
        has_progressed_ = true;
        const bool is_sharing = chunker_ && is_busy();
        if (is_sharing) {
            worked = retire();
            post_chunks(0);
        }
        if (!solo_.is_empty()) {
            solo_.copy_some(
                [this](auto segments) { return copy_own(segments, false, {}, ours_.gate); },
                reporting_);
            worked = true;
        }
        worked = (has_peer_posted() && help_peer()) || worked;
        if (is_sharing) {
            worked = (!should_leave_to_peer() && copy_next()) || worked;
            while (Transfer* transfer = chunker_->finished.pop_front()) {
                reporting_.push_back(*transfer);
            }
        }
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

bool SharedCopy::work_unattended(const EventFd* wakeup)
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return true;
    }
    if (!chunker_ || chunker_->is_copied()) {
        return false;
    }
    if (!std::exchange(has_progressed_, false)) {
        const Clock::time_point limit = Clock::now() + std::chrono::milliseconds(2);
        do {
            post_chunks(0);
        } while ((retire() || copy_next()) && Clock::now() < limit);
        if (wakeup != nullptr && !chunker_->finished.empty()) {
            wakeup->signal();
        }
    }
    return !chunker_->is_copied();
}

void SharedCopy::trim()
{
    const std::lock_guard held(mutex_);
    if (chunker_ && chunker_->release_unused_bounce_buffer()) {
        free_shared_pages(ours_.bounce.bytes);
    }
}

/// Whether the peer is in a gate for such a target, and may yet move bytes there.
template <class Target>
bool SharedCopy::is_peer_copying(Target is_wanted)
{
    bool is_in_gate = false;
    const auto look_at = [&](Gate& gate) {
        if (is_wanted(gate.target())) {
            gate.trip();
            is_in_gate = true;
        }
    };
    look_at(theirs_.gate);
    const std::size_t used =
        std::min<std::size_t>(theirs_.signals.thread_gates, ThreadPool::max_threads);
    std::ranges::for_each(std::span(theirs_.thread_gates).first(used), look_at);
    return is_in_gate && !has_hung_up(socket_) && !peer_.is_stopped();
}

bool SharedCopy::is_written_by_peer(RegionName region)
{
    return is_peer_copying([&](std::uint64_t target) { return target == region.generation; });
}

void SharedCopy::close()
{
    ours_.signals.closed = true;
    for (Backoff backoff; is_peer_copying([](std::uint64_t target) { return target != 0; });) {
        backoff.pause_or_sleep();
    }
    const std::lock_guard held(mutex_);
    threads_.reset();
    reporting_.drain([](Transfer& /*transfer*/) {});
    solo_.forget_all();
    if (chunker_) {
        chunker_->forget_all();
        chunker_.reset();
    }
    unfinished_ = 0;
}

} // namespace weft::uct::shm
