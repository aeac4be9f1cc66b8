// Nothing tells whether the application's kernels have taken every SM, and a block may run for
// 200 ms. So after a pause, work for the SMs gets a ticket, and if it does not start it is recalled
// and done another way. A ticket has a small cost, which a queue that has just had the SMs saves.
#include "uct/cuda/cuda_copy/queue.h"

#include "ucs/os/spin.h"
#include "uct/cuda/cuda_copy/copies.h"
#include "uct/cuda/cuda_copy/gates.h"
#include "uct/cuda/cuda_copy/stream.h"

#include <algorithm>
#include <deque>

namespace weft::uct::cuda {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

constexpr auto time_to_cool = 500us;

// How long a launch with the host may wait for SMs: about what the copy engines would take beside
// such kernels.
constexpr auto patience_before_engines = 3ms;
constexpr auto patience_for_each_copy = 3us;

// In the gap between two launches of one stream, the application's next kernel takes the SMs. So
// long lists go to two streams by turns, and once one has the SMs, all that is queued follows it.
// The second stream gives no tickets, so it is used only while the SMs come round often.
constexpr std::size_t min_overlapped_copies = 2048;
constexpr auto longest_overlapped_wait = 20ms;

class Queue final : public DeviceQueue, NonMovable {
public:
    explicit Queue(const GpuContext& context) : context_(context) { stream_for(false); }

    Result submit(std::span<const Copy> copies) override { return add(copies, {}); }
    Result submit_recallable(std::span<const Copy> copies,
                             std::chrono::microseconds patience) override
    {
        return add(copies, patience);
    }
    bool can_recall() override { return is_cold() && has_kernels(); }
    bool was_recalled(std::uint64_t submission) const override
    {
        return std::ranges::find(recalled_, submission) != recalled_.end();
    }

    /// A submission that was given back unlaunched has shown nothing, so an empty launch does now.
    bool is_stalled() override
    {
        if (std::exchange(has_declined_blindly_, false) && !has_stuck_launch()) {
            report_later(guarded([this] { probe_sms(); }));
        }
        return has_stuck_launch();
    }

    Result poll(std::uint64_t& finished) override
    {
        is_worker_asleep_ = false;
        return poll_and_report(finished, true);
    }
    Result poll_unattended(std::uint64_t& finished) override
    {
        return poll_and_report(finished, is_worker_asleep_);
    }

    Result signal_when_idle(int eventfd) override
    {
        const auto direct = hold_off_gates();
        if (!may_call_driver(direct) || std::ranges::any_of(pending_, &Pending::is_served)) {
            return {UCS_ERR_BUSY}; // Nothing but a poll tells what weft_serve has done.
        }
        sleeper_ = eventfd;
        is_worker_asleep_ = true;
        if (const Result result =
                is_awaited(more_sms_) ? more_sms_.stream->signal_when_idle(eventfd) : Result{};
            result.status != UCS_OK) {
            return result;
        }
        const bool awaits_both = is_awaited(sms_) && is_awaited(engines_);
        if (const Result result = awaits_both ? sms_.stream->signal_when_idle(eventfd) : Result{};
            result.status != UCS_OK) {
            return result;
        }
        return (is_awaited(sms_) && !awaits_both ? sms_ : engines_)
            .stream->signal_when_idle(eventfd);
    }

    void destroy() override
    {
        await_gates();
        delete this;
    }

private:
    /// Work for the SMs and work for the copy engines have a stream each, so that one kind does not
    /// wait behind the other.
    struct Track {
        Result poll() { return stream ? stream->poll(finished) : Result{}; }

        std::unique_ptr<Stream, Stream::Destroy> stream;
        std::uint64_t finished = 0;
    };

    /// A submission. It is on a track, with a gate, or with neither once it has been recalled.
    struct Pending {
        Track* track = nullptr;
        std::uint64_t number = 0; ///< In the track's stream.
        std::shared_ptr<const ServedBatch> batch;

        // Only for one that could bounce.
        std::optional<Time::time_point> timed_from;
        Time::duration unfinished_for{};

        // Only while it has a ticket.
        std::uint64_t ticket = 0;
        Time::duration patience{}; ///< The caller's, for one within the GPU.
        std::vector<Copy> copies;
        bool is_within_gpu = false; ///< Then the caller takes it back.
        bool is_doubtful = false;   ///< It started during a recall, and may have copied or not.
        std::optional<Time::time_point> reached_at;

        bool is_served() const { return batch != nullptr; }
        bool is_over() const
        {
            return batch ? batch->status != UCS_INPROGRESS
                         : track == nullptr || track->finished >= number;
        }
    };

    ~Queue() = default;

    bool is_cold() const { return Time::now() - had_sms_at_ > time_to_cool; }
    bool has_kernels() { return kernels_ || (kernels_ = kernels_in(context_)); }

    void report_later(const Result& result)
    {
        unreported_ = result.status != UCS_OK ? result.status : unreported_;
    }

    bool has_stuck_launch()
    {
        report_later(sms_.poll());
        return sms_.finished < last_recalled_;
    }

    std::shared_lock<std::shared_mutex> hold_off_gates()
    {
        gates_ = gates_ != nullptr ? gates_ : Gates::in(context_);
        return gates_ != nullptr ? gates_->hold_off() : std::shared_lock<std::shared_mutex>();
    }
    bool may_call_driver(const std::shared_lock<std::shared_mutex>& direct) const
    {
        return gates_ == nullptr || direct.owns_lock();
    }

    bool is_awaited(const Track& track) const
    {
        return std::ranges::any_of(
            pending_, [&](const Pending& one) { return one.track == &track && !one.is_over(); });
    }

    Track& stream_for(bool needs_sms) { return made(needs_sms ? sms_ : engines_); }

    Track& made(Track& track)
    {
        if (!track.stream) {
            track.stream.reset(new Stream(context_, kernels_));
        }
        return track;
    }

    Result add(std::span<const Copy> copies, std::chrono::microseconds patience)
    {
        const bool may_return = patience.count() != 0;
        ++submitted_;
        return end_all_on_failure(guarded([&] {
            const bool was_empty = pending_.empty();
            Pending& added = pending_.emplace_back();
            added.patience = patience;
            const auto direct = hold_off_gates();
            if (may_call_driver(direct) || !kernel_reaches(context_, copies)) {
                Route route = route_for(copies, {was_empty, engines_.stream->unfinished_copies()});
                if (route.bounces) {
                    added.timed_from = Time::now();
                    route.bounces = !may_return || !tuner_.prefers_direct() || has_stuck_launch();
                }
                if (may_call_driver(direct) && should_overlap(route, copies)) {
                    start(added, made(more_sms_), route, copies);
                } else {
                    start(added, adjusted(route, copies, may_return), copies);
                }
            } else {
                added.batch = gates_->take(copies);
            }
        }));
    }

    /// For the submission that is last in `pending_`.
    bool should_overlap(const Route& route, std::span<const Copy> copies)
    {
        return copies.size() >= min_overlapped_copies && route.is_within_gpu &&
               route.max_gathered != 0 && pending_.size() > 1 &&
               pending_[pending_.size() - 2].track == &sms_ &&
               Time::now() - had_sms_at_ < longest_overlapped_wait &&
               sms_.finished >= last_recalled_ && has_kernels();
    }

    Route adjusted(Route route, std::span<const Copy> copies, bool may_return)
    {
        if ((route.max_gathered != 0 || may_return) && !has_kernels()) {
            route.max_gathered = 0;
            return route;
        }
        if (!route.is_within_gpu && sms_.finished < last_recalled_ && has_stuck_launch()) {
            return {.is_batch = true};
        }
        const bool has_other_way = route.is_within_gpu ? may_return && !route.is_managed : true;
        route.has_ticket = route.needs_sms() && has_other_way && is_cold() &&
                           kernel_reaches(context_, copies) &&
                           stream_for(true).stream->can_give_tickets();
        route.max_gathered = route.has_ticket ? SIZE_MAX : route.max_gathered;
        return route;
    }

    void start(Pending& pending, const Route& route, std::span<const Copy> copies)
    {
        if (route.has_ticket && route.is_within_gpu && pending.patience == no_patience) {
            has_declined_blindly_ = true;
            return;
        }
        if (route.has_ticket && route.is_within_gpu && has_stuck_launch()) {
            return; // It counts as recalled at once, and no dead launches pile up.
        }
        start(pending, stream_for(route.needs_sms()), route, copies);
    }

    static void start(Pending& pending, Track& track, const Route& route,
                      std::span<const Copy> copies)
    {
        if (route.has_ticket) {
            pending.copies.assign(copies.begin(), copies.end());
            pending.is_within_gpu = route.is_within_gpu;
        }
        pending.track = &track;
        pending.number = track.stream->submitted() + 1;
        rethrow(track.stream->submit_by(route, copies));
        pending.ticket = track.stream->latest_ticket();
    }

    void probe_sms()
    {
        if (const auto direct = hold_off_gates(); may_call_driver(direct)) {
            rethrow(sms_.stream->submit_by({.max_gathered = SIZE_MAX}, std::array{Copy{}}));
            last_recalled_ = sms_.stream->submitted();
        }
    }

    static void rethrow(const Result& result)
    {
        if (result.status != UCS_OK) {
            throw Error(result.status, result.cause(), result.remedy());
        }
    }

    static void check_gpu(Status status)
    {
        if (status != UCS_OK) {
            throw Error(status, "cannot finish a CUDA copy: the GPU has failed");
        }
    }

    Result poll_and_report(std::uint64_t& finished, bool may_give_back)
    {
        recalled_.clear();
        const Result result = end_all_on_failure(advance(may_give_back));
        finished = std::max(finished, finished_);
        return result;
    }

    Result advance(bool may_give_back)
    {
        return guarded([&] {
            check_gpu(unreported_);
            const std::uint64_t before = sms_.finished;
            const Time::time_point now = Time::now();
            rethrow(sms_.poll());
            rethrow(more_sms_.poll());
            rethrow(engines_.poll());
            had_sms_at_ = sms_.finished != before ? now : had_sms_at_;
            if (!pending_.empty()) {
                if (Pending& first = pending_.front(); first.timed_from && !first.is_over()) {
                    first.unfinished_for = now - *first.timed_from;
                }
            }
            if (gates_ != nullptr && gates_->are_ahead()) {
                gates_->advance();
            }
            if (sms_.stream && sms_.finished != sms_.stream->submitted()) {
                recall_if_stuck(may_give_back);
            }
            while (!pending_.empty() && pending_.front().is_over()) {
                end_first();
            }
        });
    }

    void end_first()
    {
        Pending& first = pending_.front();
        if (first.is_doubtful) {
            return redo(first);
        }
        if (first.batch) {
            check_gpu(first.batch->status);
        } else if (first.track == nullptr) {
            recalled_.push_back(finished_ + 1);
        } else if (first.timed_from) {
            tuner_.note(first.track == &engines_, first.unfinished_for);
        }
        ++finished_;
        pending_.pop_front();
    }

    /// Its wait counts from when it is first seen to be the oldest.
    bool is_stuck(Pending& oldest, bool may_give_back)
    {
        const Time::time_point now = Time::now();
        if (!oldest.reached_at) {
            oldest.reached_at = now;
        }
        Time::duration patience = oldest.is_within_gpu ? oldest.patience : patience_before_engines;
        if (now - *oldest.reached_at < patience) {
            return false;
        }
        for (const Pending& one : pending_) {
            if (one.ticket != 0 && one.is_within_gpu && !may_give_back) {
                return false;
            }
            patience += static_cast<std::int64_t>(one.copies.size()) * patience_for_each_copy;
        }
        return now - *oldest.reached_at >= patience;
    }

    /// Launches start in order, so if the oldest has not, none has.
    void recall_if_stuck(bool may_give_back)
    {
        const auto is_launch = [this](const Pending& one) {
            return one.track == &sms_ && !one.is_over();
        };
        const auto oldest = std::ranges::find_if(pending_, is_launch);
        if (oldest == pending_.end() || oldest->ticket == 0 ||
            sms_.stream->has_started(oldest->ticket) || !is_stuck(*oldest, may_give_back)) {
            return;
        }
        bool is_doubtful = false;
        if (const auto direct = hold_off_gates(); may_call_driver(direct)) {
            is_doubtful = !sms_.stream->recall(oldest->ticket, *engines_.stream);
        } else {
            return;
        }
        for (Pending& one : pending_) {
            if (is_launch(one) && std::exchange(one.ticket, 0) != 0) {
                last_recalled_ = one.number;
                one.is_doubtful = true;
                if (!is_doubtful) {
                    redo(one);
                }
            }
        }
    }

    void redo(Pending& pending)
    {
        const std::vector<Copy> copies = std::move(pending.copies);
        pending.is_doubtful = false;
        pending.track = nullptr;
        pending.reached_at.reset();
        if (!pending.is_within_gpu) {
            if (const auto direct = hold_off_gates(); may_call_driver(direct)) {
                start(pending, {.is_batch = true}, copies);
            } else {
                pending.batch = gates_->take(copies);
            }
        }
        if (sleeper_ >= 0) { // It is waiting for the stream that is stuck.
            eventfd_write(std::exchange(sleeper_, -1), 1);
        }
    }

    void await_gates()
    {
        for (const Pending& one : pending_) {
            for (Backoff backoff; one.batch && !one.is_over(); backoff.pause()) {
                gates_->advance();
            }
        }
    }

    Result end_all_on_failure(const Result& result)
    {
        if (result.status != UCS_OK) {
            await_gates();
            for (Track* track : {&sms_, &more_sms_, &engines_}) {
                if (track->stream) {
                    track->stream->drain();
                }
            }
            pending_.clear();
            finished_ = submitted_;
            unreported_ = UCS_OK;
        }
        return result;
    }

    const GpuContext context_;
    Kernels kernels_;
    Gates* gates_ = nullptr;
    BounceTuner tuner_;
    Track sms_;
    Track more_sms_;
    Track engines_;
    std::deque<Pending> pending_;
    std::uint64_t submitted_ = 0;
    std::uint64_t finished_ = 0;
    std::vector<std::uint64_t> recalled_; ///< Of those that the last poll finished.
    std::uint64_t last_recalled_ = 0; ///< By its number on `sms_`, where it stays until it runs.
    Status unreported_ = UCS_OK;      ///< A failure of `sms_`, which then counts all as finished.
    Time::time_point had_sms_at_;
    bool has_declined_blindly_ = false;
    int sleeper_ = -1;
    bool is_worker_asleep_ = false;
};

} // namespace

DeviceQueue* open_queue(const GpuContext& context)
{
    return new Queue(context);
}

} // namespace weft::uct::cuda
