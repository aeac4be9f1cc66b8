// One engine of progress: its transports, its endpoints, and what waits on them.
#pragma once

#include "ucp/am/am.h"
#include "ucp/core/wireup.h"
#include "ucp/tag/matcher.h"

namespace weft::ucp {

class Worker : public WorkerBase {
public:
    Worker(std::shared_ptr<Context> context, const ucp_worker_params_t& params);
    ~Worker();

    static Worker& from(ucp_worker_h handle) { return static_cast<Worker&>(*handle); }

    static Worker& of(const Request& request) { return static_cast<Worker&>(request.worker); }

    ucs_thread_mode_t thread_mode() const { return thread_mode_; }
    std::span<const uct::OpenTransport> transports() const { return transports_; }
    ByteVector address() const { return uct::Address::pack(identity, transports_); }

    /// It does nothing when called from a callback, or while other threads keep the lock.
    unsigned progress();
    /// Whether a callback of progress is running, so that waiting for anything would never end.
    bool is_progressing() const { return progressing_; }
    /// In a forked child, where releasing anything of it would disturb the parent.
    bool is_inherited() const { return context_->birthplace.is_inherited(); }

    /// UCS_OK or UCS_ERR_BUSY.
    Status arm();
    /// Throws unless the context has UCP_FEATURE_WAKEUP.
    Wakeup& wakeup();

    /// Makes a change that may run callbacks, and then runs the endpoint's deferred work: at once,
    /// unless a progress call is under way and about to.
    void change_and_run_deferred(Endpoint& endpoint, const std::function<void()>& change);
    void begin_polling(std::string_view transport);

    // In the order in which they must be built.
    PostedReceives receives;
    UnexpectedMessages unexpected;
    const uct::Identity identity;
    const std::uint64_t client_id;
    Name name;
    List<Endpoint> endpoints;
    std::deque<std::uint64_t> departed; ///< Failed reply endpoints by local ID, oldest first.
    List<Stream> readable;
    List<RecvDesc> held_descs; ///< The application has their handles.
    AmHandlers am_handlers;

private:
    unsigned progress_shared();
    unsigned progress_alone();
    unsigned run_deferred();
    unsigned finish_requests();
    void disown();
    bool is_sending_from(Bytes memory) const;
    void revoke(Bytes memory);
    bool is_written_by_peer(uct::RegionName region) const;

    ucs_thread_mode_t thread_mode_;
    bool ignores_leaks_;
    std::vector<uct::OpenTransport> transports_;
    uct::MemoryDomain::Subscription subscription_;

public:
    Wireup wireup;

private:
    InForkedChild in_child_{[this] { disown(); }};
};

inline Worker& Endpoint::worker() const
{
    return static_cast<Worker&>(session.worker);
}

/// Runs the body of an API function under the worker's lock, as guarded() does.
template <class Body>
[[gnu::always_inline]] inline auto locked(ucp_worker_h worker, Body body) noexcept
{
    const Worker::Lock held(Worker::from(worker));
    return guarded([&] { return body(Worker::from(worker)); });
}

template <class Body>
[[gnu::always_inline]] inline auto locked(ucp_ep_h ep, Body body) noexcept
{
    Endpoint& endpoint = Endpoint::from(ep);
    return locked(&endpoint.worker(), [&](Worker& /*worker*/) { return body(endpoint); });
}

} // namespace weft::ucp
