#include "ucp/wireup/lifecycle.h"

#include "ucp/core/posting.h"
#include "ucp/proto/reply.h"
#include "ucp/proto/write_grant.h"
#include "ucp/rma/flush.h"
#include "ucp/stream/stream.h"
#include "ucs/base/status.h"
#include "ucs/os/log.h"

#include <cinttypes>

namespace weft::ucp {
namespace {

using Holder = Endpoint::Holder;

constexpr std::size_t max_departed = 1024;

bool has_applications_work(Endpoint& endpoint)
{
    for (const Request::Tie& tie : endpoint.active) {
        if (!tie.request->has(Request::incidental)) {
            return true;
        }
    }
    return false;
}

/// Puts and atomics that were reported complete, and may not be at the target.
bool has_unflushed_writes(const Endpoint& endpoint)
{
    return endpoint.access.has_unconfirmed_writes || endpoint.access.needs_flush;
}

/// A peer that leaves when nothing is under way is normal, and a handler speaks for itself.
void log_failure(Endpoint& endpoint)
{
    const std::string& reason = endpoint.life.failure_reason;
    const bool is_news = endpoint.on_failure == nullptr && !endpoint.worker.is_closing() &&
                         endpoint.status != UCS_ERR_CANCELED &&
                         (has_applications_work(endpoint) ||
                          (!reason.empty() && endpoint.life.holder != Holder::released));
    (is_news ? log::error : log::diag)(
        "endpoint %s to worker %016" PRIx64 " has ended: %s%s%s", endpoint.name.text(),
        endpoint.peer, status_text(endpoint.status), reason.empty() ? "" : ": ", reason.c_str());
}

void finish_closing(Endpoint& endpoint)
{
    if (Request* closing = std::exchange(endpoint.life.closing, nullptr)) {
        closing->finish(closing->verdict);
    }
}

/// With a handler, the application has taken it on and will close it.
bool is_only_lent(const Endpoint& endpoint)
{
    return endpoint.life.holder == Holder::borrower && endpoint.on_failure == nullptr;
}

/// The application may still hold a departed peer's reply endpoint, and is never told to drop it.
/// So the handle stays good, if only for failing, until many more peers have departed.
void keep_for_a_while(Endpoint& endpoint)
{
    std::deque<std::uint64_t>& departed = endpoint.worker.wireup.departed;
    departed.push_back(endpoint.id);
    if (departed.size() <= max_departed) {
        return;
    }
    Endpoint* oldest = endpoint.worker.endpoint_ids.find(departed.front());
    departed.pop_front();
    if (oldest != nullptr && is_only_lent(*oldest)) {
        oldest->life.holder = Holder::nobody;
        endpoint.worker.call_attention_to(*oldest);
    }
}

void settle_failure(Endpoint& endpoint)
{
    if (endpoint.profile == nullptr) {
        feed_stream(endpoint); // With what Wireup::give_up has found for it.
    }
    if (!endpoint.life.is_settled) {
        if (endpoint.life.closing != nullptr && has_unflushed_writes(endpoint)) {
            endpoint.life.closing->verdict = endpoint.status;
        }
        log_failure(endpoint);
        endpoint.finish_all(endpoint.status);
        guarded([&] { endpoint.shed_link(); });
        if (endpoint.on_failure != nullptr && endpoint.life.holder != Holder::released) {
            endpoint.on_failure(endpoint.user_data, &endpoint, endpoint.status);
        }
        if (is_only_lent(endpoint)) {
            guarded([&] { keep_for_a_while(endpoint); });
        }
    }
    finish_closing(endpoint);
    const bool is_offered = endpoint.worker.wireup.note_end(endpoint);
    if (endpoint.write_grant && !endpoint.write_grant->try_finish_receives()) {
        return;
    }
    if (endpoint.life.holder == Holder::released ||
        (endpoint.life.holder == Holder::nobody && !is_offered)) {
        delete &endpoint;
    }
}

/// The close reports what the flush does.
void flush_before_closing(Endpoint& endpoint)
{
    const auto on_flushed = [](void* /*flush*/, Status status, void* closing) {
        static_cast<Request*>(closing)->verdict = status;
    };
    submit_flush(endpoint, make_internal(endpoint.worker, on_flushed, endpoint.life.closing));
}

/// The close ends once the application's operations have here, its writes are at the target, and
/// the peer's host has its messages. Only the writes need a call by the peer.
void continue_closing(Endpoint& endpoint)
{
    if (has_applications_work(endpoint)) {
        return;
    }
    if (endpoint.life.closing != nullptr && has_unflushed_writes(endpoint)) {
        return flush_before_closing(endpoint);
    }
    if (endpoint.life.closing != nullptr && !endpoint.link->has_delivered()) {
        return endpoint.worker.wireup.look_again_soon(endpoint);
    }
    end_stream_receives(endpoint, UCS_ERR_CANCELED);
    if (endpoint.life.is_exclusive) {
        hang_up(endpoint);
    } else if (!endpoint.is_connecting() && !std::exchange(endpoint.life.said_goodbye, true)) {
        guarded([&] { reply(endpoint, Message::goodbye, Goodbye{}); });
    }
    finish_closing(endpoint);
}

/// Unread stream data is kept for an endpoint that the application may yet create.
bool is_unwanted(const Endpoint& endpoint)
{
    return endpoint.life.heard_goodbye && endpoint.life.holder != Holder::application &&
           endpoint.life.closing == nullptr && endpoint.active.empty() &&
           endpoint.stream.parcels.empty();
}

void configure(Endpoint& endpoint, const ucp_ep_params_t& params)
{
    if (has(params, UCP_EP_PARAM_FIELD_ERR_HANDLER)) {
        endpoint.on_failure = params.err_handler.cb;
        endpoint.user_data = params.err_handler.arg;
    }
    endpoint.user_data =
        value_or(params, UCP_EP_PARAM_FIELD_USER_DATA, params.user_data, endpoint.user_data);
}

void check_error_mode(const ucp_ep_params_t& params)
{
    const auto mode = value_or(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, params.err_mode);
    if (mode == UCP_ERR_HANDLING_MODE_FAILOVER) {
        refuse(UCS_ERR_UNSUPPORTED,
               "Weft does not offer lane failover; use UCP_ERR_HANDLING_MODE_PEER");
    }
    require(mode == UCP_ERR_HANDLING_MODE_NONE || mode == UCP_ERR_HANDLING_MODE_PEER,
            "the endpoint's error-handling mode is unknown");
}

Endpoint& open_endpoint(Worker& worker, const ucp_ep_params_t& params)
{
    worker.context().birthplace.require_own();
    if (has(params, UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        require(params.conn_request != nullptr, "the connection request is null");
        uct::ConnRequest knock = static_cast<ConnectionRequest*>(params.conn_request)->take();
        check_error_mode(params);
        return worker.wireup.accept_client(std::move(knock));
    }
    check_error_mode(params);
    const unsigned flags = value_or(params, UCP_EP_PARAM_FIELD_FLAGS, params.flags);
    if ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) == 0) {
        require(has(params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS),
                "an endpoint needs a worker address, a connection request, or a socket address "
                "with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
        return worker.wireup.connect_to_worker(uct::Address(params.address),
                                               (flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK) == 0);
    }
    require(has(params, UCP_EP_PARAM_FIELD_SOCK_ADDR),
            "a client's endpoint needs a socket address");
    const ucs_sock_addr_t source =
        value_or(params, UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR, params.local_sockaddr);
    return worker.wireup.connect_to_listener(
        {params.sockaddr.addr, params.sockaddr.addrlen},
        source.addr != nullptr ? SocketAddress(source.addr, source.addrlen) : SocketAddress(),
        (flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) != 0 ? worker.client_id : 0);
}

void close(Endpoint& endpoint, Request& request, bool by_force)
{
    endpoint.life.holder = Holder::released;
    endpoint.on_failure = nullptr;
    endpoint.worker.wireup.withdraw(endpoint);
    drop_stream_data(endpoint);
    if (by_force) {
        endpoint.fail(UCS_ERR_CANCELED);
    }
    if (endpoint.status != UCS_OK) {
        endpoint.finish_all(by_force ? UCS_ERR_CANCELED : endpoint.status);
        request.finish(UCS_OK);
    } else {
        endpoint.life.closing = &request;
    }
}

} // namespace

void look_after(Endpoint& endpoint)
{
    endpoint.resume();
    if (endpoint.status == UCS_OK && endpoint.life.holder == Holder::released) {
        if (const Status status = guarded([&] { continue_closing(endpoint); })) {
            endpoint.fail(status);
        }
    }
    if (endpoint.status == UCS_OK && is_unwanted(endpoint)) {
        endpoint.fail(UCS_ERR_CONNECTION_RESET);
    }
    if (endpoint.status != UCS_OK) {
        settle_failure(endpoint);
    }
}

void hang_up(Endpoint& endpoint)
{
    static_cast<void>(try_send(endpoint, Message::goodbye, bytes_of(Goodbye{}), uct::Hint::now));
    endpoint.fail(UCS_ERR_CANCELED);
}

bool on_goodbye(Endpoint& endpoint, const Goodbye& /*goodbye*/)
{
    endpoint.life.heard_goodbye = true;
    endpoint.worker.call_attention_to(endpoint);
    return true;
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p)
{
    const Worker::Lock held(Worker::from(worker));
    return guarded([&] {
        Endpoint& endpoint = open_endpoint(Worker::from(worker), *params);
        endpoint.life.holder = Holder::application;
        endpoint.error_mode =
            value_or(*params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, params->err_mode);
        endpoint.name.set(value_or(*params, UCP_EP_PARAM_FIELD_NAME, params->name), &endpoint);
        configure(endpoint, *params);
        note_if_readable(endpoint);
        *ep_p = &endpoint;
    });
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t* params)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return as_pointer(guarded([&] {
        require(!has(*params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR),
                "an endpoint's peer cannot be changed");
        require(value_or(*params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, params->err_mode,
                         endpoint.error_mode) == endpoint.error_mode,
                "an endpoint's error-handling mode cannot be changed");
        configure(endpoint, *params);
    }));
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    Worker& worker = endpoint.worker;
    if (worker.is_inherited()) {
        return nullptr;
    }
    const Worker::Lock held(worker);
    return post(worker, *param, [&](Request& request) {
        require(endpoint.life.holder != Holder::released, "the endpoint is already closed");
        const bool by_force = (flags_of(*param) & UCP_EP_CLOSE_FLAG_FORCE) != 0;
        worker.attend_after(endpoint, [&] { close(endpoint, request, by_force); });
    });
}
