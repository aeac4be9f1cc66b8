// One engine of progress: its transports, its endpoints, and what waits on them.
#pragma once

#include "ucp/am/handlers.h"
#include "ucp/core/context.h"
#include "ucp/core/endpoint.h"
#include "ucp/core/wakeup.h"
#include "ucp/tag/matcher.h"
#include "ucp/wireup/wireup.h"
#include "ucs/containers/id_table.h"
#include "ucs/os/spin.h"

#include <deque>

namespace weft::ucp {

class Worker : public ucp_worker, NonMovable {
public:
    /// Held by every API call. It costs one branch unless threads share the worker.
    class Lock : NonMovable {
    public:
        explicit Lock(Worker& worker) : lock_(worker.is_shared_ ? &worker.lock_ : nullptr)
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

    Worker(std::shared_ptr<Context> context, const ucp_worker_params_t& params);
    ~Worker();

    static Worker& from(ucp_worker_h handle) { return static_cast<Worker&>(*handle); }

    /// Runs `body` under the lock. For hot paths: a worker with one thread pays only a branch, and
    /// not for keeping the lock's state around the body.
    template <class Body>
    [[gnu::always_inline]] auto locked(Body body)
    {
        return is_shared_ ? run_locked(body) : body();
    }

    /// Whether its calls need the lock.
    bool is_shared() const { return is_shared_; }

    Context& context() const { return *context_; }
    ucs_thread_mode_t thread_mode() const { return thread_mode_; }
    std::span<const uct::OpenTransport> transports() const { return transports_; }
    /// Null if it is not in use.
    const uct::OpenTransport* find_transport(std::string_view name) const;
    /// Null unless a transport has some.
    uct::Bootstrap* bootstrap() const;
    ByteVector address() const { return uct::Address::pack(identity, transports_); }

    /// It does nothing when called from a callback, or while other threads keep the lock.
    unsigned progress();
    /// Whether a callback of progress is running, so that waiting for anything would never end.
    bool is_progressing() const { return progressing_; }
    /// In a forked child, where releasing anything of it would disturb the parent.
    bool is_inherited() const { return context_->birthplace.is_inherited(); }
    /// While the worker is being destroyed, none of the application's callbacks runs.
    bool is_closing() const { return closing_; }

    /// UCS_OK or UCS_ERR_BUSY.
    Status arm();
    /// Throws unless the context has UCP_FEATURE_WAKEUP.
    Wakeup& wakeup();
    /// For new work that no transport would signal.
    void wake_sleeper()
    {
        if (armed_) [[unlikely]] {
            armed_ = false;
            wakeup_->bell().ring();
        }
    }

    /// The end of the next progress call will look after it.
    void call_attention_to(Endpoint& endpoint);
    /// Makes a change that may run callbacks, and then looks after the endpoint: at once, unless a
    /// progress call is under way and about to.
    void attend_after(Endpoint& endpoint, const std::function<void()>& change);
    /// The next progress call will report a request that has already finished.
    void report_later(Request& request);
    /// For the service thread: the wire-up has news.
    void interrupt();

    void begin_polling(std::string_view transport);
    Profile& profile_for(const LaneInfo& lanes);

private:
    template <class Body>
    [[gnu::noinline]] auto run_locked(Body body)
    {
        const Lock held(*this);
        return body();
    }

    unsigned progress_shared();
    unsigned progress_alone();
    unsigned attend();
    void close_endpoints();
    void disown();
    void ask_for_attention();
    void take_back(Bytes memory);
    bool is_written_by_peer(uct::RegionName region) const;

    bool is_shared_;
    bool progressing_ = false;
    bool armed_ = false;
    bool closing_ = false;
    std::atomic<bool> needs_attention_ = false;
    RecursiveSpinLock lock_;
    std::vector<uct::Transport*> polled_; ///< Those that have had a link.

    std::shared_ptr<Context> context_;
    ucs_thread_mode_t thread_mode_;
    bool ignores_leaks_;
    std::unique_ptr<Wakeup> wakeup_;
    List<Endpoint, Attention> attention_;
    List<Request, Queued> unreported_;
    std::deque<Profile> profiles_;

public:
    // What the protocols work on, in the order in which it must be built.
    const uct::Identity identity;
    const std::uint64_t client_id;
    Name name;
    RequestPool requests;
    IdTable<Request> request_ids;
    IdTable<Endpoint> endpoint_ids;
    List<Endpoint> endpoints;
    List<Endpoint, Readable> readable;
    List<Endpoint, Unfenced> unfenced;
    Counters counters;
    BlockPool blocks;
    Devices devices;
    Budget budget;
    List<Listener> listeners;
    List<Parcel> lent; ///< Parcels whose handles the application holds.
    PostedReceives receives;
    UnexpectedMessages unexpected;
    AmHandlers am_handlers;

private:
    std::vector<uct::OpenTransport> transports_;
    uct::MemoryDomain::Subscription subscription_;

public:
    Wireup wireup;

private:
    InForkedChild in_child_{[this] { disown(); }};
};

} // namespace weft::ucp
