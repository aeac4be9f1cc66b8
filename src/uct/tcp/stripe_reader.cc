#include "uct/tcp/stripe_reader.h"

#include "uct/base/memory_domain.h"
#include "uct/tcp/inbox.h"

#include <algorithm>

namespace weft::uct::tcp {

StripeReader::StripeReader(TcpDriver& driver, std::function<void()> on_news)
    : driver_(driver), on_news_(std::move(on_news))
{}

void StripeReader::add(unsigned index, Socket socket)
{
    auto stream = std::make_unique<Stream>(driver_, std::move(socket));
    const std::lock_guard held(mutex_);
    stream->serve(driver_, index, [this, &one = *stream, index] { return step(one, index); });
    streams_[index] = std::move(stream);
    standings_[index].is_open = true;
    last_end_ = UCS_OK;
}

bool StripeReader::close_ended()
{
    bool is_any_left = false;
    for (unsigned i = 0; i < max_streams; ++i) {
        std::unique_ptr<Stream> ended;
        {
            const std::lock_guard none_wakes(closing_mutex_);
            const std::lock_guard held(mutex_);
            is_any_left = is_any_left || standings_[i].is_open;
            ended = standings_[i].is_open ? nullptr : std::move(streams_[i]);
        }
        if (ended) {
            ended->task.reset();
        }
    }
    return is_any_left;
}

void StripeReader::close()
{
    {
        const std::lock_guard held(mutex_);
        for (Standing& standing : standings_) {
            standing.is_open = false;
        }
    }
    close_ended();
}

void StripeReader::start()
{
    if (unstarted_.empty()) {
        return;
    }
    const std::lock_guard none_closes(closing_mutex_);
    std::unique_lock held(mutex_);
    for (const Placement& placement : unstarted_) {
        landings_.push_back({expected_, placement});
        expected_ += placement.bytes.size();
    }
    unstarted_.clear();
    std::array<ThreadPool::Task*, max_streams> waiting{};
    for (unsigned i = 0; i < max_streams; ++i) {
        Standing& standing = standings_[i];
        if (standing.is_open && standing.awaits_place && standing.position < expected_) {
            standing.awaits_place = false;
            waiting[i] = streams_[i]->task.get();
        }
    }
    held.unlock();
    for (ThreadPool::Task* task : waiting) {
        if (task != nullptr) {
            task->wake();
        }
    }
}

bool StripeReader::is_whole() const
{
    const std::lock_guard held(mutex_);
    return claimed_.is_just(landed_);
}

/// Each stream brings its chunks in order, so one that is past a gap will never fill it.
Status StripeReader::why_lost(std::uint64_t position) const
{
    const std::lock_guard held(mutex_);
    const bool can_come =
        landed_ >= position || std::ranges::any_of(standings_, [&](const Standing& one) {
            return one.is_open && (one.position == nothing || one.position == landed_);
        });
    return can_come ? UCS_OK : last_end_ != UCS_OK ? last_end_ : UCS_ERR_IO_ERROR;
}

void StripeReader::gather(const Chunk& rest, unsigned index, Runs& runs)
{
    const std::lock_guard held(mutex_);
    standings_[index].awaits_place = rest.position >= expected_;
    if (standings_[index].awaits_place) {
        return;
    }
    auto landing = std::ranges::upper_bound(landings_, rest.position, {}, &Landing::position) - 1;
    runs.region = landing->place.region;
    for (; landing != landings_.end() && landing->place.region == runs.region &&
           runs.length != rest.length && runs.count != max_runs;
         ++landing) {
        const MutableBytes bytes =
            landing->place.bytes.subspan(rest.position + runs.length - landing->position);
        const std::size_t length = std::min(bytes.size(), rest.length - runs.length);
        runs.list[runs.count++] = {bytes.data(), length};
        runs.length += length;
    }
}

/// The next header is read with the last bytes of a chunk.
Status StripeReader::read(Stream& stream, unsigned index)
{
    Runs runs; // NOLINT: filled as it is used
    if (stream.rest.length != 0) {
        gather(stream.rest, index, runs);
        if (runs.length == 0) {
            return UCS_ERR_NO_PROGRESS;
        }
    }
    const MemoryDomain::Pin held = driver_.memory().pin(runs.region);
    std::array<std::byte, 16 * kib> scratch; // NOLINT: it is never read
    if (runs.region != RegionName{} && held.status() != UCS_OK) {
        runs.length = std::min(runs.length, scratch.size());
        runs.list.front() = {scratch.data(), runs.length};
        runs.count = 1;
    }
    if (runs.length == stream.rest.length) {
        runs.list[runs.count++] = {reinterpret_cast<std::byte*>(&stream.next) + stream.next_length,
                                   sizeof stream.next - stream.next_length};
    }
    const ssize_t result = stream.socket.receive(std::span(runs.list).first(runs.count));
    if (result <= 0) {
        return status_of_read(result);
    }
    const std::size_t of_chunk = std::min(static_cast<std::size_t>(result), runs.length);
    stream.rest = {stream.rest.position + of_chunk, stream.rest.length - of_chunk};
    stream.next_length += static_cast<std::size_t>(result) - of_chunk;
    return advance(stream, index);
}

Status StripeReader::advance(Stream& stream, unsigned index)
{
    std::unique_lock held(mutex_);
    Status status = UCS_OK;
    if (stream.next_length == sizeof stream.next) {
        const auto [position, length] = stream.next;
        if (position < position + length && claimed_.lacks(position, position + length)) {
            claimed_.add(position, position + length);
            stream.rest = stream.next;
            stream.next_length = 0;
        } else {
            status = UCS_ERR_IO_ERROR;
        }
    }
    standings_[index].position = stream.rest.length != 0 ? stream.rest.position : nothing;
    std::uint64_t landed = claimed_.in_order();
    for (const Standing& standing : standings_) {
        landed = std::min(landed, standing.position);
    }
    // The worker hears only of whole places, or of what may show that some bytes are lost.
    bool is_news = last_end_ != UCS_OK;
    for (; !landings_.empty() &&
           landings_.front().position + landings_.front().place.bytes.size() <= landed;
         landings_.pop_front()) {
        is_news = true;
    }
    landed_ = landed;
    held.unlock();
    if (is_news) {
        on_news_();
    }
    return status;
}

bool StripeReader::step(Stream& stream, unsigned index) noexcept
{
    Status status = UCS_ERR_CONNECTION_RESET;
    try {
        if (std::exchange(stream.has_greeted, true) ||
            stream.socket.send_whole(bytes_of(std::byte{}))) {
            status = read(stream, index);
        }
    } catch (const std::bad_alloc&) {
        status = UCS_ERR_NO_MEMORY;
    }
    if (status == UCS_OK || status == UCS_ERR_NO_PROGRESS) {
        return status == UCS_OK;
    }
    if (const std::lock_guard held(mutex_); std::exchange(standings_[index].is_open, false)) {
        // A sender that has gone may still have left all that is needed on its other streams.
        last_end_ = stream.socket.has_timed_out() ? UCS_ERR_ENDPOINT_TIMEOUT : status;
        if (last_end_ != UCS_ERR_CONNECTION_RESET && last_end_ != UCS_ERR_ENDPOINT_TIMEOUT) {
            failure_ = last_end_;
        }
    }
    on_news_();
    return false;
}

} // namespace weft::uct::tcp
