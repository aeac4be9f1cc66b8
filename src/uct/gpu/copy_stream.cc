#include "uct/gpu/copy_stream.h"

#include "ucs/os/log.h"
#include "uct/gpu/vendor.h"

namespace weft::uct::gpu {
namespace {

/// Enough to hide a submission's cost, and few enough for the device to start while more come.
constexpr std::size_t max_batch = 1024;
/// Behind unfinished submissions the device is in no hurry, and a busy one makes each launch wait.
/// So with each of them, up to this many, a batch of copies with peers is twice as long.
constexpr std::uint64_t max_doublings = 3;

bool continues(const Copy& first, const Copy& second)
{
    return first.to + first.length == second.to && first.from + first.length == second.from;
}

} // namespace

CopyStream::CopyStream(Device& device, const GpuContext& context,
                       const std::function<void()>& on_work)
    : on_work_(on_work)
{
    DeviceQueue* queue = nullptr;
    check(device.open_queue(context, queue));
    queue_.reset(queue);
    held_.reserve(max_batch);
}

std::uint64_t CopyStream::add(const Copy& copy, bool may_join)
{
    std::unique_lock held(mutex_);
    const bool is_first = held_.empty();
    last_allocation_ = 0;
    is_recallable_.store(false, std::memory_order_relaxed);
    if (may_join && !is_first && continues(held_.back(), copy)) {
        held_.back().length += copy.length;
    } else {
        held_.push_back(copy);
    }
    return end_adding(held, is_first, max_batch);
}

std::uint64_t CopyStream::add(std::span<const Copy> copies, const PeerAccess& access,
                              std::uint64_t allocation, std::chrono::microseconds patience)
{
    std::unique_lock held(mutex_);
    const bool is_first = held_.empty();
    if (!hold(copies, access, allocation)) {
        return 0;
    }
    const bool may_recall = patience.count() != 0;
    last_optional_ = may_recall && access.is_granted ? submitted_ + 1 : last_optional_;
    patience_ = is_first ? patience : std::max(patience_, patience);
    is_recallable_.store(may_recall && (is_first ? queue_->can_recall() : is_holding_recallable()),
                         std::memory_order_relaxed);
    return end_adding(held, is_first, batch_with_peers());
}

bool CopyStream::extend(std::uint64_t mark, std::span<const Copy> copies, const PeerAccess& access,
                        std::uint64_t allocation)
{
    std::unique_lock held(mutex_);
    return is_holding(mark) && hold(copies, access, allocation) &&
           end_adding(held, false, batch_with_peers()) != 0;
}

bool CopyStream::hold(std::span<const Copy> copies, const PeerAccess& access,
                      std::uint64_t allocation)
{
    if (held_.size() + copies.size() > held_.capacity()) {
        // This comes first, since a use whose copies could not be added would never be ended.
        held_.reserve(2 * held_.size() + copies.size());
    }
    if (uses_.empty() || uses_.back().first <= submitted_ || !uses_.back().second.serves(access)) {
        ImportUse use(access);
        if (!use) {
            return false;
        }
        uses_.emplace_back(submitted_ + 1, std::move(use));
        last_allocation_ = 0;
    }
    bool may_join = std::exchange(last_allocation_, allocation) == allocation && allocation != 0;
    for (const Copy& copy : copies) {
        if (std::exchange(may_join, allocation != 0) && try_join(copy, access)) {
            continue;
        }
        held_.push_back(copy);
    }
    return true;
}

/// Two parts may happen to lie side by side, and a driver need not take a copy that spans them.
inline bool CopyStream::try_join(const Copy& copy, const PeerAccess& access)
{
    Copy& last = held_.back();
    if (!continues(last, copy) ||
        access.import->begins_part(access.is_write ? copy.to : copy.from)) {
        return false;
    }
    last.length += copy.length;
    return true;
}

std::size_t CopyStream::batch_with_peers() const
{
    const std::uint64_t unfinished =
        submitted_.load(std::memory_order_relaxed) - finished_.load(std::memory_order_relaxed);
    return max_batch << std::min(unfinished, max_doublings);
}

std::uint64_t CopyStream::end_adding(std::unique_lock<SpinLock>& held, bool is_first,
                                     std::size_t batch)
{
    const std::uint64_t mark = submitted_ + 1;
    if (held_.size() >= batch) {
        submit_locked();
    }
    held.unlock();
    last_mark_ = mark;
    if (is_first) {
        on_work_();
    }
    return mark;
}

void CopyStream::submit()
{
    const std::lock_guard held(mutex_);
    submit_locked();
}

void CopyStream::submit_locked()
{
    if (!held_.empty()) {
        note(is_holding_recallable() ? queue_->submit_recallable(held_, patience_)
                                     : queue_->submit(held_));
        is_recallable_.store(false, std::memory_order_relaxed);
        held_.clear();
        ++submitted_;
    }
}

void CopyStream::poll_locked(bool is_attended)
{
    std::uint64_t finished = finished_.load(std::memory_order_relaxed);
    if (finished != submitted_) {
        std::uint64_t mark = finished;
        note(is_attended || finished < last_optional_ ? queue_->poll(finished)
                                                      : queue_->poll_unattended(finished));
        while (++mark <= finished) {
            if (queue_->was_recalled(mark)) {
                recalled_.push_back(mark);
                has_recalled_ = may_be_stalled_ = true;
            }
        }
        while (!uses_.empty() && uses_.front().first <= finished) {
            uses_.pop_front();
        }
        finished_.store(finished, std::memory_order_release);
    }
}

void CopyStream::note(const Result& result)
{
    if (result.status != UCS_OK) {
        log::error("%s", result.reason);
        last_failure_ = result.status;
        ++failures_;
    }
}

bool CopyStream::is_stalled()
{
    if (may_be_stalled_.load(std::memory_order_relaxed)) [[unlikely]] {
        const std::lock_guard held(mutex_);
        return may_be_stalled_ = queue_->is_stalled();
    }
    return false;
}

std::vector<std::uint64_t> CopyStream::take_recalled(std::uint64_t finished)
{
    if (!has_recalled_.load(std::memory_order_relaxed)) [[likely]] {
        return {};
    }
    const std::lock_guard held(mutex_);
    const auto end = std::ranges::upper_bound(recalled_, finished);
    std::vector<std::uint64_t> taken(recalled_.begin(), end);
    recalled_.erase(recalled_.begin(), end);
    has_recalled_ = !recalled_.empty();
    return taken;
}

void CopyStream::wait_for(std::uint64_t mark)
{
    const std::lock_guard held(mutex_);
    if (mark > submitted_) {
        submit_locked();
    }
    for (Backoff backoff; !has_finished(std::min(mark, submitted_.load())); backoff.pause()) {
        poll_locked(false);
    }
}

void CopyStream::notify(Completion& completion, std::uint64_t mark)
{
    completion.unlink();
    completion.mark = std::min(mark, last_mark_);
    is_urgent_ = is_urgent_ || completion.mark == last_mark_; // Earlier marks are submitted.
    const bool was_idle = waiting_.empty();
    waiting_.insert_sorted(completion, [](const Completion& one) { return one.mark; });
    if (was_idle) {
        on_work_();
    }
}

bool CopyStream::work_unattended()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (held) {
        submit_locked();
        poll_locked(false);
    }
    return !held || !has_finished(submitted_);
}

unsigned CopyStream::progress()
{
    if (is_busy()) {
        const std::lock_guard held(mutex_);
        if (std::exchange(is_urgent_, false)) {
            submit_locked();
        }
        poll_locked(true);
    }
    // A completion may call notify() again. That waits for the next call, so that this one ends.
    const std::uint64_t finished = finished_;
    List<Completion> due;
    while (!waiting_.empty() && waiting_.front().mark <= finished) {
        due.push_back(*waiting_.pop_front());
    }
    const std::vector<std::uint64_t> taken_back = take_recalled(finished);
    unsigned count = 0;
    for (; Completion* completion = due.pop_front(); ++count) {
        const bool is_recalled = std::ranges::binary_search(taken_back, completion->mark);
        completion->done(*completion, is_recalled ? recalled : UCS_OK);
    }
    reported_ = finished;
    if (std::exchange(is_urgent_, false)) {
        submit();
    }
    return count;
}

bool CopyStream::arm(int eventfd)
{
    const std::lock_guard held(mutex_);
    submit_locked();
    poll_locked(true);
    if (waiting_.empty()) {
        return true;
    }
    return !has_finished(waiting_.front().mark) &&
           queue_->signal_when_idle(eventfd).status == UCS_OK;
}

} // namespace weft::uct::gpu
