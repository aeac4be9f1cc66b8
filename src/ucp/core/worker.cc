#include "ucp/core/worker.h"

#include "ucp/session/posting.h"
#include "ucs/base/text.h"
#include "ucs/os/log.h"

#include <unistd.h>

#include <algorithm>

namespace weft::ucp {
Worker::Worker(std::shared_ptr<Context> context, const ucp_worker_params_t& params)
    : WorkerBase(std::move(context), params,
                 {[this](Bytes memory) { return is_sending_from(memory); },
                  [this](Bytes memory) { revoke(memory); }}),
      identity(uct::Identity::create()),
      client_id(value_or(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, params.client_id)),
      am_handlers(value_or(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, params.am_alignment, 1),
                  held_descs),
      thread_mode_(value_or(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, params.thread_mode)),
      ignores_leaks_((value_or(params, UCP_WORKER_PARAM_FIELD_FLAGS, params.flags) &
                      UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK) != 0),
      transports_(context_->catalog.open({identity.uid, wakeup_ ? &wakeup_->event() : nullptr})),
      subscription_(*context_->memory,
                    {[this](Bytes region) { revoke(region); },
                     [this](uct::RegionName region) { return is_written_by_peer(region); }}),
      wireup(*this)
{
    name.set(value_or(params, UCP_WORKER_PARAM_FIELD_NAME, params.name), this);
    polled_.reserve(transports_.size());
}

Worker::~Worker()
{
    locked([this] { closing_ = true; });
    devices.stop_tasks();
    progressing_ = true;
    guarded([this] { wireup.manager.shut_down(); });
    for (Endpoint& endpoint : endpoints) {
        endpoint.disconnect();
        endpoint.set_handle(Endpoint::Handle::closed);
    }
    while (!endpoints.empty()) {
        endpoints.front().run_deferred();
    }
    devices.synchronize();
    devices.progress();
    devices.end_tasks();
    unexpected.clear();
    while (!held_descs.empty()) {
        held_descs.front().destroy();
    }
    if (requests.in_use() != 0 && !ignores_leaks_) {
        log::diag("worker %s is destroyed with %zu requests not freed", name.text(),
                  requests.in_use());
    }
    if (context_->settings.prints_use) {
        guarded([this] {
            Counters::print(counters.read(), stdout,
                            format("weft: pid %d worker %s used ", getpid(), name.text()).c_str());
        });
    }
}

/// With these flags progress does nothing and every operation fails, at no cost to the fast paths.
void Worker::disown()
{
    is_shared_ = armed_ = false;
    progressing_ = true;
    for (Endpoint& endpoint : endpoints) {
        endpoint.session.disown();
    }
}

unsigned Worker::progress()
{
    return is_shared_ ? progress_shared() : progress_alone();
}

[[gnu::noinline]] unsigned Worker::progress_shared()
{
    if (!lock_.try_lock_to_poll()) {
        return 0;
    }
    const std::lock_guard held(lock_, std::adopt_lock);
    return progress_alone();
}

[[gnu::always_inline]] inline unsigned Worker::progress_alone()
{
    if (progressing_) [[unlikely]] {
        return 0;
    }
    progressing_ = true;
    armed_ = armed_ && is_shared_; // With one thread, whoever slept is awake.
    unsigned count = unfinished_.empty() ? 0 : finish_requests();
    // NOLINTNEXTLINE(modernize-loop-convert): it may grow
    for (std::size_t i = 0; i < polled_.size(); ++i) {
        count += polled_[i]->progress();
    }
    if (has_deferred_work_.load(std::memory_order_relaxed)) [[unlikely]] {
        count += run_deferred();
    }
    progressing_ = false;
    if (count != 0) {
        idle_.note_work();
    } else if (idle_.is_look_due()) [[unlikely]] {
        idle_.look(polled_, blocks);
    }
    return count;
}

[[gnu::noinline]] unsigned Worker::finish_requests()
{
    unsigned count = 0;
    unfinished_.drain([&](Request& request) {
        request.finish(request.result);
        ++count;
    });
    return count;
}

[[gnu::noinline]] unsigned Worker::run_deferred()
{
    has_deferred_work_ = false;
    if (is_interrupted_.load(std::memory_order_relaxed) && is_interrupted_.exchange(false)) {
        parked_.drain([&](Session& session) { deferred_.include(session); });
    }
    unsigned count = 0;
    guarded([&] { count = wireup.progress(); });
    count += devices.progress();
    deferred_.drain([&](const Session& session) {
        Endpoint::of(session).run_deferred();
        ++count;
    });
    if (wireup.is_connecting() || devices.is_busy()) {
        has_deferred_work_ = true;
    }
    return count;
}

bool Worker::is_sending_from(Bytes memory) const
{
    return std::ranges::any_of(
        polled_, [&](uct::Transport* transport) { return transport->is_sending_from(memory); });
}

void Worker::revoke(Bytes memory)
{
    for (const uct::OpenTransport& open : transports_) {
        open.transport->revoke(memory);
    }
}

bool Worker::is_written_by_peer(uct::RegionName region) const
{
    return std::ranges::any_of(
        transports_, [&](const auto& open) { return open.transport->is_written_by_peer(region); });
}

void Worker::change_and_run_deferred(Endpoint& endpoint, const std::function<void()>& change)
{
    const bool was_progressing = std::exchange(progressing_, true);
    guarded(change);
    if (was_progressing || !endpoint.session.active.empty()) {
        defer(endpoint.session);
    } else {
        endpoint.run_deferred();
    }
    progressing_ = was_progressing;
}

Wakeup& Worker::wakeup()
{
    context_->birthplace.require_own();
    require(wakeup_ != nullptr, "a worker can sleep only if ucp_init was given UCP_FEATURE_WAKEUP");
    return *wakeup_;
}

Status Worker::arm()
{
    bool is_idle = !wakeup().event().reset();
    for (uct::Transport* transport : polled_) {
        is_idle = transport->arm() && is_idle;
    }
    is_idle = devices.arm(wakeup_->event().fd()) && is_idle;
    is_idle = is_idle && deferred_.empty() && unfinished_.empty() && !wireup.manager.has_events() &&
              (!is_interrupted_ || parked_.empty());
    armed_ = armed_ || is_idle;
    return is_idle ? UCS_OK : UCS_ERR_BUSY;
}

void Worker::begin_polling(std::string_view transport_name)
{
    uct::Transport* transport = wireup.manager.find_transport(transport_name)->transport.get();
    if (std::find(polled_.begin(), polled_.end(), transport) == polled_.end()) {
        if (wakeup_ && transport->event_fd() >= 0) {
            wakeup_->add(transport->event_fd());
        }
        polled_.push_back(transport);
    }
}

} // namespace weft::ucp

/// It is here so that the whole of progress is one function.
unsigned ucp_worker_progress(ucp_worker_h worker)
{
    return weft::ucp::Worker::from(worker).progress();
}
