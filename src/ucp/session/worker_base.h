// What the requests and sessions of one worker share. The Worker adds its transports, its
// endpoints, and the state of each family of calls.
#pragma once

#include "ucp/session/idling.h"
#include "ucp/session/session.h"
#include "ucp/session/wakeup.h"
#include "ucs/containers/block_pool.h"
#include "ucs/containers/id_table.h"
#include "ucs/os/spin.h"

#include <deque>

namespace weft::ucp {

/// Notices when a worker's rendezvous sends overlap its receives, as in most collectives. It then
/// has no time to help its receivers, and would only take their lines away if it did.
class Overlap {
public:
    void note_receive() { ++receives_; }
    /// What a send notes as it begins, and shows as it ends.
    std::uint16_t mark() const { return receives_; }
    void end_send(std::uint16_t mark)
    {
        constexpr int memory = 8;
        recent_ = mark != receives_ ? memory : std::max(recent_ - 1, 0);
    }
    bool is_recent() const { return recent_ != 0; }

private:
    std::uint16_t receives_ = 0;
    int recent_ = 0;
};

class WorkerBase : public ucp_worker, NonMovable {
public:
    /// Held by every API call. It costs one branch unless threads share the worker.
    class Lock : NonMovable {
    public:
        explicit Lock(WorkerBase& worker) : lock_(worker.is_shared_ ? &worker.lock_ : nullptr)
        {
            if (lock_ != nullptr) {
                lock_->lock();
            }
        }

        ~Lock()
        {
            if (lock_ != nullptr) {
                lock_->unlock();
            }
        }

    private:
        RecursiveSpinLock* lock_;
    };

    /// Runs `body` under the lock. For hot paths: a worker with one thread pays only a branch, and
    /// not for keeping the lock's state around the body.
    template <class Body>
    [[gnu::always_inline]] auto locked(Body body)
    {
        return is_shared_ ? run_locked(body) : body();
    }

    /// Whether its calls need the lock.
    bool is_shared() const { return is_shared_; }
    bool may_sleep() const { return wakeup_ != nullptr; }
    /// While the worker is being destroyed, none of the application's callbacks runs.
    bool is_closing() const { return closing_; }
    /// Whether a peer has lately had to take turns with it on one core.
    bool shares_core() const { return idle_.shares_core(); }
    Context& context() const { return *context_; }
    const std::shared_ptr<Context>& shared_context() const { return context_; }

    /// For new work that no transport would signal.
    void wake_sleeper()
    {
        if (armed_) [[unlikely]] {
            armed_ = false;
            wakeup_->event().signal();
        }
    }

    /// The end of the next progress call will take whatever step is due for the session.
    void defer(Session& session);
    /// The same after the next interrupt().
    void park(Session& session) { parked_.include(session); }
    /// For any other thread: there is deferred work.
    void interrupt();
    /// The next progress call will finish a request with its `result`.
    void finish_later(Request& request)
    {
        unfinished_.push_back(request);
        wake_sleeper();
    }
    /// The same for one that has finished within its call, and must not be reported there.
    void report_later(Request& request);

    EpConfig& config_for(const LaneInfo& lane);

protected:
    WorkerBase(std::shared_ptr<Context> context, const ucp_worker_params_t& params,
               Referrers links);
    ~WorkerBase() = default;

    void note_deferred_work();

    bool is_shared_;
    bool progressing_ = false;
    bool armed_ = false;
    bool closing_ = false;
    Idling idle_;
    std::atomic<bool> has_deferred_work_ = false;
    std::atomic<bool> is_interrupted_ = false;
    RecursiveSpinLock lock_;
    List<Request, Queued> unfinished_;
    std::vector<uct::Transport*> polled_; ///< Those that have had a link.

    std::shared_ptr<Context> context_;
    std::unique_ptr<Wakeup> wakeup_; ///< Null unless the context has UCP_FEATURE_WAKEUP.
    List<Session, Deferred> deferred_;
    List<Session, Parked> parked_;
    std::deque<EpConfig> configs_;

public:
    RequestPool requests;
    IdTable<SessionOp> op_ids;
    IdTable<Session> sessions;
    List<Session, Unfenced> unfenced;
    Counters counters;
    BlockPool blocks;
    Devices devices;
    UnexpectedBudget budget;
    Overlap overlap;

private:
    template <class Body>
    [[gnu::noinline]] auto run_locked(Body body)
    {
        const Lock held(*this);
        return body();
    }
};

} // namespace weft::ucp
