#include "ucp/proto/write_grant.h"

#include "ucp/core/posting.h"
#include "ucp/stream/stream.h"

namespace weft::ucp {
namespace {

bool awaits_peers_copy(const Request& request)
{
    return request.protocol == Protocol::rndv_put && request.tie.is_across &&
           (request.expects & Request::data) != 0;
}

} // namespace

WriteGrant::WriteGrant(Endpoint& endpoint)
    : endpoint_(endpoint), region_(endpoint.worker.context().memory->expose(nullptr, 0, 0)),
      ticker_(endpoint.worker.context().service, [this] { return watch_writes(); })
{}

WriteGrant& WriteGrant::of(Endpoint& endpoint)
{
    if (!endpoint.write_grant) {
        endpoint.write_grant = std::make_unique<WriteGrant>(endpoint);
    }
    return *endpoint.write_grant;
}

uct::gpu::Importers& WriteGrant::importers() const
{
    return *endpoint_.worker.context().gpus.exporter.importers;
}

void WriteGrant::withdraw(Status result)
{
    region_->withdraw();
    if (is_draining() || !importers().may_write(*region_)) {
        return;
    }
    for (auto next = endpoint_.active.begin(); next != endpoint_.active.end();) {
        Request::Tie& tie = *next;
        ++next;
        if (awaits_peers_copy(*tie.request)) {
            tie.Hook<Active>::unlink();
            receives_.push_back(tie);
        }
    }
    if (!receives_.empty()) {
        result_ = result;
        endpoint_.worker.devices.draining.push_back(*this);
        ticker_.start();
    }
}

/// It runs on the service thread, so that the worker may sleep meanwhile.
bool WriteGrant::watch_writes()
{
    if (!has_drained_ && !importers().may_write(*region_)) {
        has_drained_ = true;
        endpoint_.worker.interrupt();
    }
    return !has_drained_;
}

bool WriteGrant::try_finish_receives()
{
    if (!is_draining()) {
        return true;
    }
    if (endpoint_.worker.is_closing()) {
        importers().await_writes(*region_);
    } else if (!has_drained_) {
        return false;
    }
    while (!receives_.empty()) {
        receives_.front().request->finish(result_);
    }
    unlink();
    end_stream_receives(endpoint_, result_);
    return true;
}

void WriteGrant::attend_to_drained(Worker& worker)
{
    for (WriteGrant& grant : worker.devices.draining) {
        if (grant.has_drained_) {
            worker.call_attention_to(grant.endpoint_);
        }
    }
}

} // namespace weft::ucp
