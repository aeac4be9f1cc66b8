#include "uct/tcp/stripe_writer.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <bit>

namespace weft::uct::tcp {
namespace {

/// Chunks shrink as the work runs out, so that all streams finish together.
constexpr std::size_t min_chunk = max_unsplit;
constexpr std::size_t max_chunk = 256 * kib;
constexpr std::size_t max_runs = 256;

/// Beyond this, senders wait. It leaves a GPU's staging most of its fragments.
constexpr std::size_t max_waiting = 4 * mib;

/// A stream takes no more while the kernel holds so much that it has not sent.
constexpr int max_unsent = 256 * kib;

/// The kernel's figures for streams that are in truth alike differ severalfold, and one that is
/// faster than this holds no message up for long.
constexpr double slow_factor = 4;
constexpr double never_slow = 500e6;

/// A slow stream is given a little now and then, in case it has recovered.
constexpr std::chrono::milliseconds trial_period{200};

void set_low_water(StripeWriter::Stream& stream, int bytes)
{
    if (std::exchange(stream.low_water, bytes) != bytes) {
        set_option(stream.socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, bytes);
    }
}

[[noreturn]] void throw_broken()
{
    throw Error(UCS_ERR_CONNECTION_RESET, "a stream has ended");
}

} // namespace

StripeWriter::StripeWriter(TcpDriver& driver, std::function<void()> on_news,
                           std::function<void()> on_break)
    : driver_(driver), on_news_(std::move(on_news)), on_break_(std::move(on_break))
{}

void StripeWriter::add(unsigned index, std::unique_ptr<Stream>& stream)
{
    const std::lock_guard held(mutex_);
    standings_[index].chunk.reserve(max_runs);
    stream->serve(driver_, index, [this, &one = *stream, index] { return step(one, index); });
    streams_[index] = std::move(stream);
}

std::optional<StripeWriter::Streams> StripeWriter::take_streams(bool only_if_done)
{
    std::unique_lock held(mutex_);
    if (only_if_done && departed_ != queued_) {
        return {};
    }
    for (Standing& standing : standings_) {
        standing.is_ready = standing.is_idle = false;
        standing.rate = 0;
    }
    is_ready_ = is_broken_ = false;
    Streams taken = std::exchange(streams_, {});
    held.unlock();
    for (const std::unique_ptr<Stream>& stream : taken) {
        if (stream) {
            stream->task.reset();
        }
    }
    return taken;
}

void StripeWriter::close(Streams streams) const
{
    for (std::unique_ptr<Stream>& stream : streams) {
        if (stream) {
            stream->socket.retire(driver_, stream->outbox.sent() - stream->departures.position());
        }
    }
}

unsigned StripeWriter::ready_streams() const
{
    const std::lock_guard held(mutex_);
    return static_cast<unsigned>(std::ranges::count(standings_, true, &Standing::is_ready));
}

bool StripeWriter::has_room() const
{
    const std::uint64_t cut = cut_;
    return queued_ - cut < max_waiting;
}

bool StripeWriter::try_add(Bytes payload) noexcept
{
    try {
        if (is_ready_) {
            unstarted_.push_back({payload, {}});
            queued_.store(queued_ + payload.size(), std::memory_order_relaxed);
            return true;
        }
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the link will take it
    }
    return false;
}

void StripeWriter::start() noexcept
{
    std::unique_lock held(mutex_);
    try {
        if (!is_broken_) {
            queue_.insert(queue_.end(), unstarted_.begin(), unstarted_.end());
            started_ = queued_;
        }
    } catch (const std::bad_alloc&) {
        is_ready_ = false;
        is_broken_ = true;
        on_break_();
    }
    const unsigned roused = rouse(true);
    held.unlock();
    unstarted_.clear();
    wake(roused);
}

/// A bit for each of the first that are ready, up to the limit. What is queued needs at least one.
unsigned StripeWriter::active_streams() const
{
    const auto limit = static_cast<int>(std::max(limit_.load(std::memory_order_relaxed), 1U));
    unsigned active = 0;
    for (unsigned i = 0; i < max_streams && std::popcount(active) < limit; ++i) {
        active |= standings_[i].is_ready ? 1U << i : 0;
    }
    return active;
}

bool StripeWriter::is_slow(const Standing& standing, unsigned active) const
{
    if (standing.rate == 0 || standing.rate >= never_slow) {
        return false;
    }
    for (unsigned i = 0; i < max_streams; ++i) {
        if ((active >> i & 1) != 0 && standings_[i].rate > slow_factor * standing.rate) {
            return true;
        }
    }
    return false;
}

/// Payloads land in order, so what a slow stream takes holds up all that follows. It takes only as
/// much as it can carry while the others carry the rest.
std::size_t StripeWriter::share_of(unsigned index) const
{
    const unsigned active = active_streams();
    const std::size_t waiting = started_ - cut_;
    const Standing& own = standings_[index];
    if (waiting == 0 || (active >> index & 1) == 0) {
        return 0;
    }
    if (!is_slow(own, active)) {
        return std::clamp(waiting / static_cast<unsigned>(std::popcount(active)), min_chunk,
                          max_chunk);
    }
    double total_rate = 0;
    for (unsigned i = 0; i < max_streams; ++i) {
        total_rate += (active >> i & 1) != 0 ? standings_[i].rate : 0;
    }
    const Clock::duration since = Clock::now() - own.last_taken;
    const bool has_drained = own.rate * std::chrono::duration<double>(since).count() >= min_chunk;
    const bool is_worth_it = static_cast<double>(waiting) * own.rate / total_rate >= min_chunk;
    return has_drained && (is_worth_it || since > trial_period) ? min_chunk : 0;
}

/// Returns a bit for each idle stream that is now to be woken.
unsigned StripeWriter::rouse(bool also_slow)
{
    unsigned roused = 0;
    const unsigned active = active_streams();
    std::size_t wanted = (started_ - cut_ + min_chunk - 1) / min_chunk;
    for (unsigned i = 0; i < max_streams && wanted != 0; ++i) {
        Standing& standing = standings_[i];
        if ((active >> i & 1) == 0 || !standing.is_idle) {
            continue;
        }
        const bool is_fast = !is_slow(standing, active);
        if (is_fast || (also_slow && share_of(i) != 0)) {
            standing.is_idle = false;
            roused |= 1U << i;
            wanted -= is_fast ? 1 : 0;
        }
    }
    return roused;
}

/// Either lock keeps the streams there.
void StripeWriter::wake(unsigned roused)
{
    for (; roused != 0; roused &= roused - 1) {
        streams_[static_cast<unsigned>(std::countr_zero(roused))]->task->wake();
    }
}

/// No chunk ends within the last max_unsplit bytes of a payload.
Chunk StripeWriter::cut(Standing& standing, std::size_t share)
{
    Chunk chunk{cut_, 0};
    while (chunk.length < share && !queue_.empty() && standing.chunk.size() < max_runs) {
        Run& run = queue_.front();
        const std::size_t room = share - chunk.length;
        const std::size_t length = run.bytes.size() < room + max_unsplit ? run.bytes.size() : room;
        standing.chunk.push_back({run.bytes.first(length), run.copy});
        chunk.length += length;
        run.bytes = run.bytes.subspan(length);
        if (run.bytes.empty()) {
            queue_.pop_front();
        }
    }
    standing.oldest = std::min(standing.oldest, chunk.position);
    standing.last_taken = Clock::now();
    cut_ = chunk.position + chunk.length;
    return chunk;
}

bool StripeWriter::take_chunk(Stream& stream, unsigned index)
{
    Standing& standing = standings_[index];
    std::unique_lock held(mutex_);
    const std::size_t share = streams_[index].get() == &stream ? share_of(index) : 0;
    standing.is_idle = share == 0 && standing.is_ready;
    if (share == 0) {
        wake(rouse(false)); // For what this one has declined.
        return false;
    }
    const Chunk chunk = cut(standing, share);
    held.unlock();

    stream.is_filling = true;
    Outbox& outbox = stream.outbox;
    store(outbox.reserve(sizeof chunk), chunk);
    outbox.commit(sizeof chunk);
    std::uint64_t position = chunk.position;
    for (const Run& run : standing.chunk) {
        outbox.refer_to(run.bytes);
        stream.marks.push_back({position, outbox.queued()});
        position += run.bytes.size();
    }
    stream.is_filling = false;
    return true;
}

void StripeWriter::follow(Stream& stream, unsigned index)
{
    stream.departures.follow(stream.socket.get(), stream.outbox.sent());
    const std::uint64_t left = stream.outbox.readable_within(stream.departures.position());
    while (!stream.marks.empty() && stream.marks.front().end_in_stream <= left) {
        stream.marks.pop_front();
    }
    const double rate = stream.socket.is_local() ? 0 : delivery_rate(stream.socket.get());
    std::unique_lock held(mutex_);
    Standing& standing = standings_[index];
    standing.oldest = stream.marks.empty() ? nothing : stream.marks.front().position;
    standing.rate = standing.is_ready ? rate : 0;
    if (stream.outbox.unsent_bytes() == 0) {
        standing.chunk.clear();
    }
    departed_ =
        std::min(cut_.load(), std::ranges::min_element(standings_, {}, &Standing::oldest)->oldest);
    if (const std::uint64_t moves = cut_ + departed_; std::exchange(told_moves_, moves) != moves) {
        held.unlock();
        on_news_();
    }
}

/// The reader says one byte when it is ready. Anything after that is its end.
void StripeWriter::listen(Stream& stream, unsigned index)
{
    std::byte word{};
    const ssize_t length = stream.socket.receive(MutableBytes(&word, 1));
    if (length < 0 && would_block()) {
        return;
    }
    if (length <= 0 || std::exchange(stream.is_read, true)) {
        throw_broken();
    }
    const std::lock_guard held(mutex_);
    if (streams_[index].get() == &stream) {
        standings_[index].is_ready = true;
        is_ready_ = !is_broken_;
    }
}

/// The socket next seems writable when the kernel has sent all. Asking is what arms that event.
void StripeWriter::await_departure(Stream& stream, unsigned index)
{
    set_low_water(stream, 1);
    wait_for(stream.socket.get(), POLLOUT, 0);
    follow(stream, index);
}

bool StripeWriter::write_chunk(Stream& stream, unsigned index)
{
    if (stream.outbox.unsent_bytes() == 0 && !take_chunk(stream, index)) {
        if (!stream.marks.empty()) {
            await_departure(stream, index);
        }
        return false;
    }
    set_low_water(stream, max_unsent);
    const WriteResult result = stream.outbox.send(stream.socket.get());
    if (result == WriteResult::broken) {
        throw_broken();
    }
    stream.outbox.release_blocks();
    follow(stream, index);
    return result == WriteResult::drained;
}

bool StripeWriter::step(Stream& stream, unsigned index) noexcept
{
    const std::lock_guard stepping(stream.mutex);
    if (stream.has_failed) {
        return false;
    }
    try {
        const bool was_read = stream.is_read;
        if (was_read && write_chunk(stream, index)) {
            return true;
        }
        listen(stream, index);
        return stream.is_read != was_read;
    } catch (const std::exception&) {
        stream.has_failed = true;
    }
    if (const std::lock_guard held(mutex_); streams_[index].get() == &stream && stream.is_read) {
        is_ready_ = false;
        is_broken_ = true;
    }
    on_break_();
    return false;
}

void StripeWriter::follow_up_to(std::uint64_t position)
{
    for (unsigned i = 0; i < max_streams && departed_ < position; ++i) {
        std::unique_lock held(mutex_);
        if (Stream* stream = streams_[i].get(); stream && standings_[i].oldest < position) {
            held.unlock();
            if (const std::lock_guard between_steps(stream->mutex); !stream->is_filling) {
                follow(*stream, i);
            }
        }
    }
}

void StripeWriter::follow_later()
{
    const std::lock_guard held(mutex_);
    for (unsigned i = 0; i < max_streams; ++i) {
        if (streams_[i] && standings_[i].oldest != nothing) {
            streams_[i]->task->wake();
        }
    }
}

bool StripeWriter::has_delivered()
{
    bool is_done = true;
    for (const std::unique_ptr<Stream>& stream : streams_) {
        if (stream && !stream->socket.has_timed_out()) {
            is_done =
                stream->departures.has_delivered(stream->socket.get(), stream->socket.is_local()) &&
                is_done;
        }
    }
    return is_done;
}

void StripeWriter::end_polling_for_delivery()
{
    for (const std::unique_ptr<Stream>& stream : streams_) {
        if (stream) {
            stream->departures.end_polling();
        }
    }
}

bool StripeWriter::is_delivered_now()
{
    return std::ranges::all_of(streams_, [](const std::unique_ptr<Stream>& stream) {
        return !stream || undelivered_bytes(stream->socket.get(), stream->socket.is_local()) == 0;
    });
}

bool StripeWriter::refers_to(Bytes region) const
{
    const auto is_there = [&](const Run& run) { return lies_in(run.bytes.data(), region); };
    const std::lock_guard held(mutex_);
    return std::ranges::any_of(unstarted_, is_there) || std::ranges::any_of(queue_, is_there) ||
           std::ranges::any_of(standings_, [&](const Standing& standing) {
               return std::ranges::any_of(standing.chunk, is_there);
           });
}

bool StripeWriter::detach_from(Bytes region) noexcept
{
    try {
        copy_from(region);
        return true;
    } catch (const std::bad_alloc&) {
        for (const std::unique_ptr<Stream>& stream : streams_) {
            if (stream) {
                const std::lock_guard between_steps(stream->mutex);
                stream->has_failed = true;
            }
        }
        return false;
    }
}

void StripeWriter::copy_from(Bytes region)
{
    const auto is_there = [&](const Run& run) { return lies_in(run.bytes.data(), region); };
    const auto detach = [&](Run& run) {
        if (is_there(run)) {
            run.copy = std::make_shared<ByteVector>(run.bytes.begin(), run.bytes.end());
            run.bytes = *run.copy;
        }
    };
    std::ranges::for_each(unstarted_, detach);
    std::unique_lock held(mutex_);
    std::ranges::for_each(queue_, detach);
    for (unsigned i = 0; i < max_streams; ++i) {
        if (streams_[i] && std::ranges::any_of(standings_[i].chunk, is_there)) {
            held.unlock();
            {
                const std::lock_guard between_steps(streams_[i]->mutex);
                streams_[i]->outbox.detach_from(region);
            }
            held.lock();
        }
    }
}

} // namespace weft::uct::tcp
