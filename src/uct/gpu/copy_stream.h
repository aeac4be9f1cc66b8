// Device copies in one direction, gathered into few submissions.
#pragma once

#include "ucs/os/service.h"
#include "ucs/os/spin.h"
#include "uct/api/device.h"
#include "uct/api/link.h"
#include "uct/gpu/imports.h"

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

namespace weft::uct::gpu {

/// What a completion gets if its submission was taken back, and may have copied nothing.
constexpr Status recalled = UCS_ERR_NO_PROGRESS;

/// Submissions are numbered from 1, and a copy's mark is the number of its submission.
/// Only the worker's thread calls it, except as noted.
class CopyStream : NonMovable {
public:
    /// `on_work` is called when there is something new for progress() to do.
    CopyStream(Device& device, const GpuContext& context, const std::function<void()>& on_work);

    /// Holds the copy for the next submission, and returns its mark.
    /// `may_join`: if it continues the previous copy, both lie in the same allocations.
    std::uint64_t add(const Copy& copy, bool may_join = false);
    /// The same for a list of copies with a peer, all of which goes in one submission.
    /// It returns 0, and adds nothing, if the peer no longer allows them.
    /// `allocation` is the base of the one that holds all their ends on this side. Neighbours that
    /// share both it and a part of an import become one copy.
    /// With a `patience`, as DeviceQueue::submit_recallable's, they may be recalled.
    std::uint64_t add(std::span<const Copy> copies, const PeerAccess& access,
                      std::uint64_t allocation, std::chrono::microseconds patience = {});
    /// The same, but only as part of the submission `mark`, whose fate the copies then share.
    bool extend(std::uint64_t mark, std::span<const Copy> copies, const PeerAccess& access,
                std::uint64_t allocation);

    /// The next progress call submits what is held. Otherwise it may wait for a millisecond.
    void submit_soon() { is_urgent_ = true; }
    /// Any thread may call these two.
    void submit();
    void wait_for(std::uint64_t mark = UINT64_MAX);

    bool has_finished(std::uint64_t mark) const
    {
        return mark <= finished_.load(std::memory_order_acquire);
    }
    /// Whether a copy added now would most likely get this mark.
    bool is_holding(std::uint64_t mark) const
    {
        return mark > submitted_.load(std::memory_order_relaxed);
    }
    /// Whether the submission that is being gathered will be taken back if it cannot get the SMs.
    /// That takes a stream that has not had them lately, and a patience for all its copies.
    bool is_holding_recallable() const { return is_recallable_.load(std::memory_order_relaxed); }
    /// Whether the application's kernels have kept the SMs ever since one was.
    bool is_stalled();
    /// Whether the completions that waited for this mark have all been called.
    bool has_reported(std::uint64_t mark) const { return mark <= reported_; }

    /// progress() will call `completion`, with UCS_OK or `recalled`, once the submission `mark` has
    /// finished, or by default all that has been added so far. Its owner may unlink it before that.
    void notify(Completion& completion, std::uint64_t mark = UINT64_MAX);

    /// Changes with each failure, which may have hit any copy that had not finished.
    std::uint32_t failures() const { return failures_; }
    Status last_failure() const { return last_failure_; }

    /// For the chore thread: submits what is held, and polls. True while copies are unfinished.
    bool work_unattended();

    unsigned progress();
    bool is_busy() const { return !waiting_.empty() || !has_finished(last_mark_); }
    /// False if there is work to progress first.
    bool arm(int eventfd);

private:
    struct Destroy {
        void operator()(DeviceQueue* queue) const { queue->destroy(); }
    };

    std::uint64_t end_adding(std::unique_lock<SpinLock>& held, bool is_first, std::size_t batch);
    std::size_t batch_with_peers() const;
    bool hold(std::span<const Copy> copies, const PeerAccess& access, std::uint64_t allocation);
    bool try_join(const Copy& copy, const PeerAccess& access);
    void submit_locked();
    void poll_locked(bool is_attended);
    void note(const Result& result);
    std::vector<std::uint64_t> take_recalled(std::uint64_t finished);

    const std::function<void()>& on_work_;
    List<Completion> waiting_; ///< In order of their marks.
    std::uint64_t last_mark_ = 0;
    std::uint64_t reported_ = 0;
    bool is_urgent_ = false;
    std::atomic<std::uint64_t> finished_ = 0;
    std::atomic<std::uint32_t> failures_ = 0;
    std::atomic<Status> last_failure_ = UCS_OK;

    SpinLock mutex_; ///< Guards what follows.
    std::vector<Copy> held_;
    std::uint64_t last_allocation_ = 0; ///< Of the last that is held, if that is with a peer.
    /// The mark of the last copy that a peer could do too. The peer sees its recall without this
    /// worker's help, and can do nothing until then.
    std::uint64_t last_optional_ = 0;
    std::atomic<bool> is_recallable_ = false;
    std::chrono::microseconds patience_{}; ///< The longest of those that are held.
    std::vector<std::uint64_t> recalled_;  ///< The marks that progress() has yet to report.
    std::atomic<bool> has_recalled_ = false;
    std::atomic<bool> may_be_stalled_ = false;
    std::atomic<std::uint64_t> submitted_ = 0;
    /// The imports that copies are using, each with its mark. Whichever thread polls ends these
    /// uses, so a peer whose unmap waits for one does not depend on this process calling progress.
    std::deque<std::pair<std::uint64_t, ImportUse>> uses_;
    std::unique_ptr<DeviceQueue, Destroy> queue_;
};

} // namespace weft::uct::gpu
