#include "ucp/session/worker_base.h"

#include <algorithm>

namespace weft::ucp {

WorkerBase::WorkerBase(std::shared_ptr<Context> context, const ucp_worker_params_t& params,
                       Referrers links)
    : is_shared_(value_or(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, params.thread_mode) ==
                 UCS_THREAD_MODE_MULTI),
      context_(std::move(context)),
      wakeup_((context_->features & UCP_FEATURE_WAKEUP) != 0 ? std::make_unique<Wakeup>(params)
                                                             : nullptr),
      requests(*this, context_->request_area),
      devices(
          *context_, [this] { note_deferred_work(); }, std::move(links)),
      budget(context_->settings.unexpected_budget)
{}

void WorkerBase::note_deferred_work()
{
    has_deferred_work_.store(true, std::memory_order_relaxed);
    wake_sleeper();
}

void WorkerBase::defer(Session& session)
{
    deferred_.include(session);
    note_deferred_work();
}

void WorkerBase::interrupt()
{
    is_interrupted_ = true;
    has_deferred_work_ = true;
    if (wakeup_) {
        wakeup_->event().signal();
    }
}

void WorkerBase::report_later(Request& request)
{
    request.result = request.status.exchange(UCS_INPROGRESS, std::memory_order_relaxed);
    finish_later(request);
}

EpConfig& WorkerBase::config_for(const LaneInfo& lane)
{
    const Settings& settings = context_->settings;
    const auto known = std::find_if(configs_.begin(), configs_.end(),
                                    [&](const EpConfig& one) { return one.lane() == lane; });
    return known != configs_.end() ? *known
                                   : configs_.emplace_back(lane, settings.overrides_for(lane.local),
                                                           settings.prints_tables);
}

} // namespace weft::ucp
