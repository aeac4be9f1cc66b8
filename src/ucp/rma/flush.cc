#include "ucp/rma/flush.h"

#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"

namespace weft::ucp {
namespace {

bool is_locally_busy(const Endpoint& endpoint)
{
    return endpoint.is_connecting() || endpoint.access.moves != 0;
}

bool needs_confirmation(const Endpoint& endpoint)
{
    return endpoint.access.has_unconfirmed_writes || endpoint.access.reads != 0;
}

/// The request counts as a read, so that a later flush waits for its answer too.
bool ask_for_confirmation(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    const FlushRequest message{endpoint.expect(request, Request::finished)};
    if (!try_send(endpoint, Message::flush, bytes_of(message), uct::Hint::more)) {
        request.expects = Request::nothing;
        return false;
    }
    endpoint.access.has_unconfirmed_writes = false;
    request.set(Request::reading);
    ++endpoint.access.reads;
    return true;
}

bool start_flush(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    if (is_locally_busy(endpoint)) {
        return false;
    }
    endpoint.access.needs_flush = false;
    if (needs_confirmation(endpoint)) {
        return refuse_if_immediate(request) || ask_for_confirmation(request);
    }
    full_fence();
    request.verdict = std::exchange(endpoint.access.failure, UCS_OK);
    await_departure(request);
    return true;
}

bool hold_the_queue(Request& /*fence*/)
{
    return false;
}

/// Writes that all go by one link need nothing: the target does them in order.
bool is_ordered_already(const Endpoint& endpoint)
{
    return !needs_confirmation(endpoint) ||
           (endpoint.mover == nullptr && endpoint.access.reads == 0 &&
            !endpoint.access.has_touched_devices);
}

bool start_fence(Request& request)
{
    if (is_locally_busy(*request.endpoint)) {
        return false;
    }
    if (is_ordered_already(*request.endpoint)) {
        full_fence();
        request.finish(UCS_OK);
        return true;
    }
    if (ask_for_confirmation(request)) {
        request.tie.step = hold_the_queue;
    }
    return false;
}

void submit(Endpoint& endpoint, Request& request, Step step)
{
    endpoint.attach(request);
    endpoint.submit(endpoint.pending, request, step);
}

/// After a close the peer may hang up at any moment, having done all that it was sent.
bool has_nothing_to_flush(const Endpoint& endpoint)
{
    using Holder = Endpoint::Holder;
    return endpoint.life.holder == Holder::nobody ||
           (endpoint.life.holder == Holder::released && endpoint.life.said_goodbye) ||
           (endpoint.is_connecting() && endpoint.pending.empty());
}

void flush_all(Worker& worker, Request& request)
{
    for (Endpoint& endpoint : worker.endpoints) {
        if (endpoint.status != UCS_OK) {
            const Status lost = std::exchange(endpoint.access.failure, UCS_OK);
            request.verdict = request.verdict == UCS_OK ? lost : request.verdict;
        } else if (!has_nothing_to_flush(endpoint)) {
            Request& child = request.add_child();
            child.flags |= request.flags & Request::immediate;
            submit_flush(endpoint, child);
        }
    }
}

} // namespace

void submit_flush(Endpoint& endpoint, Request& request)
{
    submit(endpoint, request, start_flush);
}

void finish_flush(Request& request, Status refusal)
{
    Endpoint& endpoint = *request.endpoint;
    Status& failure = endpoint.access.failure;
    if (endpoint.access.has_touched_devices && endpoint.access.reads > 1) {
        const Status of_gets =
            endpoint.worker.devices.stager.synchronize_uploads(); // Their last stretch.
        refusal = refusal == UCS_OK ? of_gets : refusal;
    }
    failure = failure == UCS_OK ? refusal : failure;
    if (request.tie.step == hold_the_queue) {
        endpoint.access.needs_flush = endpoint.access.needs_flush || refusal != UCS_OK;
        request.finish(UCS_OK);
        endpoint.resume();
    } else {
        request.finish(std::exchange(failure, UCS_OK));
    }
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return post(endpoint.worker, *param,
                [&](Request& request) { submit_flush(endpoint, request); });
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return post(self, *param,
                [&](Request& request) { request.fan_out([&] { flush_all(self, request); }); });
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    full_fence();
    return guarded([&] {
        while (!self.unfenced.empty()) {
            if (Endpoint& endpoint = self.unfenced.front(); endpoint.status == UCS_OK) {
                submit(endpoint, make_internal(self), start_fence);
            }
            self.unfenced.pop_front();
        }
    });
}
