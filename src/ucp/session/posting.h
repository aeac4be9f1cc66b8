// The life of a request, from the call that makes it to its callback. It is on every hot path.
#pragma once

#include "ucp/session/worker_base.h"

namespace weft::ucp {

[[gnu::always_inline]] inline void Request::finish(Status outcome)
{
    if (buffer.is_on_device() && !settle_device_copies(outcome)) [[unlikely]] {
        return;
    }
    if (is<SessionOp*>()) {
        result = outcome;
        end_op();
    }
    buffer.finish();
    if (has(posting)) {
        status.store(outcome, std::memory_order_relaxed);
    } else {
        report(outcome);
    }
}

[[gnu::always_inline]] inline void Request::report(Status outcome)
{
    if (callback.send != nullptr && (has(internal) || !worker.is_closing())) {
        return call_back(outcome);
    }
    if (has(released)) {
        worker.requests.put(*this);
    }
    status.store(outcome, std::memory_order_release);
}

inline void Request::release()
{
    if (!has(pooled)) {
        return;
    }
    if (is_done() && !has(reporting)) {
        worker.requests.put(*this);
    } else if (callback.send == nullptr && is<BurstMember>()) {
        unlink(); // Its copy goes on without it.
        worker.requests.put(*this);
    } else {
        set(released);
    }
}

/// A request that the library makes for itself, which returns to the pool when it is done.
inline Request& make_internal(WorkerBase& worker, ucp_send_nbx_callback_t on_done = nullptr,
                              void* argument = nullptr)
{
    constexpr auto flags = Request::pooled | Request::internal | Request::released;
    Request& request = *new (worker.requests.take()) Request(worker, flags);
    request.callback.send = on_done;
    request.user_data = argument;
    return request;
}

/// The same, for work that the peer has asked for.
inline Request& make_for_peer(WorkerBase& worker, ucp_send_nbx_callback_t on_done = nullptr,
                              void* argument = nullptr)
{
    Request& request = make_internal(worker, on_done, argument);
    request.set(Request::for_peer);
    return request;
}

/// The request of an API call, in the caller's memory or from the pool.
[[gnu::always_inline]] inline Request& make_request(WorkerBase& worker,
                                                    const ucp_request_param_t& params,
                                                    Request::Kind kind = Request::Kind::plain)
{
    Request& request =
        has(params, UCP_OP_ATTR_FIELD_REQUEST)
            ? *new (&Request::from(params.request)) Request(worker, Request::posting)
            : *new (worker.requests.take()) Request(worker, Request::posting | Request::pooled);
    request.kind = kind;
    if (has(params, UCP_OP_ATTR_FIELD_CALLBACK)) {
        request.callback = params.cb;
        request.user_data = value_or(params, UCP_OP_ATTR_FIELD_USER_DATA, params.user_data);
    }
    if (has(params, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) [[unlikely]] {
        request.set(Request::immediate);
    }
    return request;
}

inline void open_buffer(Request& request, const void* data, std::size_t count,
                        const ucp_request_param_t& params, Buffer::Use use)
{
    request.buffer.open(request.worker.devices, data, count, params, use);
}

/// Ends a request that would have to wait, if its caller forbade that.
inline bool refuse_if_immediate(Request& request)
{
    if (request.has(Request::immediate)) [[unlikely]] {
        request.finish(UCS_ERR_NO_RESOURCE);
        return true;
    }
    return false;
}

/// Runs `start`. If that throws, which it does only for bad arguments or a shortage, the request
/// is finished with the cause, since a caller may look only at a request of its own.
template <class Start>
[[gnu::always_inline]] inline void begin(Request& request, Start&& start)
{
    try {
        start();
    } catch (const std::exception&) {
        request.finish(report_exception());
        request.callback = {};
        request.set(Request::refused);
    }
}

/// What the API call returns: the request, or the result if it is there and may be given so.
inline ucs_status_ptr_t conclude(Request& request, const ucp_request_param_t& params)
{
    request.reset(Request::posting);
    const Status status = request.status.load(std::memory_order_relaxed);
    void* const handle = request.handle();
    if (status == UCS_INPROGRESS) {
        if (request.is<SessionOp*>()) {
            request.worker.wake_sleeper();
        }
        return handle;
    }
    if (has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL) && !request.has(Request::refused) &&
        status != UCS_ERR_NO_RESOURCE) {
        request.report(status);
        return handle;
    }
    request.release();
    return as_pointer(status);
}

/// The whole of a typical API call, under the worker's lock.
template <class Start>
[[gnu::always_inline]] inline ucs_status_ptr_t
post(WorkerBase& worker, const ucp_request_param_t& params, Start&& start)
{
    return guarded([&] {
        Request& request = make_request(worker, params);
        begin(request, [&] { start(request); });
        return conclude(request, params);
    });
}

} // namespace weft::ucp
