#include "ucp/copy/write_grant.h"

#include "ucp/session/worker_base.h"

namespace weft::ucp {

WriteGrant::WriteGrant(Session& session)
    : session_(session), region_(session.worker.context().memory->expose(nullptr, 0, 0)),
      ticker_(session.worker.context().service, [this] { return watch_writes(); })
{}

uct::gpu::Importers& WriteGrant::importers() const
{
    return *session_.worker.context().gpus.exporter.importers;
}

uct::RegionName WriteGrant::cover(Copy& copy)
{
    covered_.include(copy);
    return region_->key().name;
}

void WriteGrant::withdraw(Status result)
{
    region_->withdraw();
    if (is_draining() || covered_.empty() || !importers().may_write(*region_)) {
        return;
    }
    for (Copy& copy : covered_) {
        List<SessionOp, Active>::erase(copy.op);
    }
    result_ = result;
    ticker_.start();
}

/// It runs on the service thread, so that the worker may sleep meanwhile.
bool WriteGrant::watch_writes()
{
    if (!has_drained_ && !importers().may_write(*region_)) {
        has_drained_ = true;
        session_.worker.interrupt();
    }
    return !has_drained_;
}

Status WriteGrant::drain()
{
    if (session_.worker.is_closing()) {
        importers().await_writes(*region_);
    } else if (!has_drained_) {
        session_.worker.park(session_);
        return UCS_INPROGRESS;
    }
    while (!covered_.empty()) {
        covered_.front().op.abort(result_);
    }
    return std::exchange(result_, UCS_OK);
}

} // namespace weft::ucp
