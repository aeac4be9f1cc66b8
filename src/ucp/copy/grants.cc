#include "ucp/copy/grants.h"

#include "ucp/session/worker_base.h"

namespace weft::ucp {

Grants::State::State(Session& of_session)
    : session(of_session), importers(*session.worker.context().gpus.exporter.importers),
      regions{session.worker.context().memory->expose(nullptr, 0, 0),
              session.worker.context().memory->expose(nullptr, 0, 0)},
      ticker(session.worker.context().service, [this] {
          if (!has_drained && !is_in_use()) {
              has_drained = true;
              session.worker.interrupt();
          }
          return !has_drained;
      })
{}

uct::RegionName Grants::cover(Copy& copy, Kind kind)
{
    state_ = state_ ? std::move(state_) : std::make_unique<State>(copy.op.session);
    state_->covered.include(copy);
    return state_->regions[kind]->key().name;
}

bool Grants::revoke()
{
    state_->regions[revocable]->withdraw();
    if (is_revocable_in_use()) {
        return false;
    }
    state_->regions[revocable]->renew();
    return true;
}

void Grants::withdraw(Status result)
{
    if (!state_ || is_draining()) {
        return;
    }
    for (const auto& region : state_->regions) {
        region->withdraw();
    }
    if (!state_->covered.empty() && state_->is_in_use()) {
        for (Copy& copy : state_->covered) {
            List<SessionOp, Active>::erase(copy.op);
        }
        state_->result = result;
        state_->ticker.start();
    }
}

Status Grants::drain()
{
    if (WorkerBase& worker = state_->session.worker; worker.is_closing()) {
        for (const auto& region : state_->regions) {
            state_->importers.await_writes(*region);
        }
    } else if (!state_->has_drained) {
        worker.park(state_->session);
        return UCS_INPROGRESS;
    }
    while (!state_->covered.empty()) {
        state_->covered.front().op.abort(state_->result);
    }
    return std::exchange(state_->result, UCS_OK);
}

} // namespace weft::ucp
