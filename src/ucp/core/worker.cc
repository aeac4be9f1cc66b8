#include "ucp/core/worker.h"

#include "ucp/core/posting.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/write_grant.h"
#include "ucp/wireup/lifecycle.h"
#include "ucp/wireup/listener.h"
#include "ucs/base/text.h"
#include "ucs/os/log.h"

#include <unistd.h>

#include <algorithm>

namespace weft::ucp {
namespace {

ucs_thread_mode_t thread_mode_of(const ucp_worker_params_t& params)
{
    const auto mode = value_or(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, params.thread_mode);
    require(static_cast<unsigned>(mode) < UCS_THREAD_MODE_LAST,
            "the worker's thread mode is unknown");
    return mode;
}

} // namespace

Worker::Worker(std::shared_ptr<Context> context, const ucp_worker_params_t& params)
    : is_shared_(thread_mode_of(params) == UCS_THREAD_MODE_MULTI), context_(std::move(context)),
      thread_mode_(thread_mode_of(params)),
      ignores_leaks_((value_or(params, UCP_WORKER_PARAM_FIELD_FLAGS, params.flags) &
                      UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK) != 0),
      wakeup_((context_->features & UCP_FEATURE_WAKEUP) != 0 ? std::make_unique<Wakeup>(params)
                                                             : nullptr),
      identity(uct::Identity::create()),
      client_id(value_or(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, params.client_id)),
      requests(*this, context_->request_area),
      devices(context_->gpus, context_->service,
              {*context_->memory, context_->gpus.releaser, [this] { ask_for_attention(); },
               [this](Bytes memory) { take_back(memory); }}),
      budget(context_->settings.unexpected_budget),
      am_handlers(value_or(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, params.am_alignment, 1)),
      transports_(context_->catalog.open({identity.uid, wakeup_ ? &wakeup_->bell() : nullptr})),
      subscription_(*context_->memory,
                    {[this](Bytes region) { take_back(region); },
                     [this](uct::RegionName region) { return is_written_by_peer(region); }}),
      wireup(*this)
{
    name.set(value_or(params, UCP_WORKER_PARAM_FIELD_NAME, params.name), this);
    polled_.reserve(transports_.size());
}

Worker::~Worker()
{
    closing_ = progressing_ = true;
    while (!listeners.empty()) {
        delete &listeners.front();
    }
    guarded([this] { wireup.shut_down(); });
    close_endpoints();
    devices.stager.synchronize();
    devices.stager.progress();
    unexpected.clear();
    while (!lent.empty()) {
        lent.front().destroy();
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

void Worker::close_endpoints()
{
    for (Endpoint& endpoint : endpoints) {
        hang_up(endpoint);
        endpoint.life.holder = Endpoint::Holder::released;
    }
    while (!endpoints.empty()) {
        look_after(endpoints.front());
    }
}

/// With these flags progress does nothing and every operation fails, at no cost to the fast paths.
void Worker::disown()
{
    is_shared_ = armed_ = false;
    progressing_ = true;
    for (Endpoint& endpoint : endpoints) {
        endpoint.status = UCS_ERR_NOT_CONNECTED;
        endpoint.eager_limit = 0;
        endpoint.life.is_settled = true;
    }
}

const uct::OpenTransport* Worker::find_transport(std::string_view transport_name) const
{
    const auto found = std::find_if(transports_.begin(), transports_.end(), [&](const auto& open) {
        return open.component->name == transport_name;
    });
    return found != transports_.end() ? &*found : nullptr;
}

uct::Bootstrap* Worker::bootstrap() const
{
    for (const uct::OpenTransport& open : transports_) {
        if (uct::Bootstrap* found = open.connector->bootstrap()) {
            return found;
        }
    }
    return nullptr;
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
    unsigned count = 0;
    // NOLINTNEXTLINE(modernize-loop-convert): it may grow
    for (std::size_t i = 0; i < polled_.size(); ++i) {
        count += polled_[i]->progress();
    }
    if (needs_attention_.load(std::memory_order_relaxed)) [[unlikely]] {
        count += attend();
    }
    progressing_ = false;
    return count;
}

[[gnu::noinline]] unsigned Worker::attend()
{
    needs_attention_ = false;
    unsigned count = 0;
    guarded([&] { count = wireup.progress(); });
    count += devices.stager.progress();
    WriteGrant::attend_to_drained(*this);
    unreported_.drain([&](Request& request) {
        request.report(request.verdict);
        ++count;
    });
    attention_.drain([&](Endpoint& endpoint) {
        look_after(endpoint);
        ++count;
    });
    if (wireup.is_connecting() || devices.stager.is_busy()) {
        needs_attention_ = true;
    }
    return count;
}

void Worker::ask_for_attention()
{
    needs_attention_.store(true, std::memory_order_relaxed);
    wake_sleeper();
}

void Worker::take_back(Bytes memory)
{
    for (const uct::OpenTransport& open : transports_) {
        open.transport->revoke(memory);
    }
}

bool Worker::is_written_by_peer(uct::RegionName region) const
{
    return std::any_of(transports_.begin(), transports_.end(), [&](const auto& open) {
        return open.transport->is_written_by_peer(region);
    });
}

void Worker::call_attention_to(Endpoint& endpoint)
{
    attention_.include(endpoint);
    ask_for_attention();
}

void Worker::attend_after(Endpoint& endpoint, const std::function<void()>& change)
{
    const bool was_progressing = std::exchange(progressing_, true);
    guarded(change);
    if (was_progressing || !endpoint.active.empty()) {
        call_attention_to(endpoint);
    } else {
        look_after(endpoint);
    }
    progressing_ = was_progressing;
}

void Worker::report_later(Request& request)
{
    request.verdict = request.status.exchange(UCS_INPROGRESS, std::memory_order_relaxed);
    unreported_.push_back(request);
    ask_for_attention();
}

void Worker::interrupt()
{
    needs_attention_ = true;
    if (wakeup_) {
        wakeup_->bell().ring();
    }
}

Wakeup& Worker::wakeup()
{
    context_->birthplace.require_own();
    require(wakeup_ != nullptr, "a worker can sleep only if ucp_init was given UCP_FEATURE_WAKEUP");
    return *wakeup_;
}

Status Worker::arm()
{
    bool is_idle = !wakeup().bell().silence();
    for (uct::Transport* transport : polled_) {
        is_idle = transport->arm() && is_idle;
    }
    is_idle = devices.stager.arm(wakeup_->bell().fd()) && is_idle;
    is_idle = is_idle && attention_.empty() && unreported_.empty() && !wireup.has_news();
    armed_ = armed_ || is_idle;
    return is_idle ? UCS_OK : UCS_ERR_BUSY;
}

void Worker::begin_polling(std::string_view transport_name)
{
    uct::Transport* transport = find_transport(transport_name)->transport.get();
    if (std::find(polled_.begin(), polled_.end(), transport) == polled_.end()) {
        if (wakeup_) {
            wakeup_->add(transport->event_fd());
        }
        polled_.push_back(transport);
    }
}

Profile& Worker::profile_for(const LaneInfo& lanes)
{
    const Settings& settings = context_->settings;
    const auto known =
        std::find_if(profiles_.begin(), profiles_.end(),
                     [&](const Profile& profile) { return profile.lanes() == lanes; });
    return known != profiles_.end()
               ? *known
               : profiles_.emplace_back(lanes, settings.overrides_for(lanes.local),
                                        settings.prints_tables);
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params,
                               ucp_worker_h* worker_p)
{
    return guarded([&] {
        Context::from(context).birthplace.require_own();
        *worker_p = new Worker(Context::from(context).application_share, *params);
    });
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    if (!Worker::from(worker).is_inherited()) {
        delete &Worker::from(worker);
    }
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    return Worker::from(worker).progress();
}
