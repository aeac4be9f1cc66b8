// The calls that make, change and close endpoints.
#include "ucp/core/worker.h"

using namespace weft;
using namespace weft::ucp;

namespace {

void configure(Endpoint& endpoint, const ucp_ep_params_t& params)
{
    if (has(params, UCP_EP_PARAM_FIELD_ERR_HANDLER)) {
        endpoint.user.on_failure = params.err_handler.cb;
        endpoint.user.data = params.err_handler.arg;
    }
    endpoint.user.data =
        value_or(params, UCP_EP_PARAM_FIELD_USER_DATA, params.user_data, endpoint.user.data);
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

} // namespace

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p)
{
    return locked(worker, [&](Worker& self) {
        Endpoint& endpoint = open_endpoint(self, *params);
        endpoint.user.error_mode =
            value_or(*params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, params->err_mode);
        endpoint.user.name.set(value_or(*params, UCP_EP_PARAM_FIELD_NAME, params->name), &endpoint);
        configure(endpoint, *params);
        endpoint.set_handle(Endpoint::Handle::owned);
        *ep_p = &endpoint;
    });
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t* params)
{
    return as_pointer(locked(ep, [&](Endpoint& endpoint) {
        require(!has(*params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR),
                "an endpoint's peer cannot be changed");
        require(value_or(*params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, params->err_mode,
                         endpoint.user.error_mode) == endpoint.user.error_mode,
                "an endpoint's error-handling mode cannot be changed");
        configure(endpoint, *params);
    }));
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    Worker& worker = endpoint.worker();
    if (worker.is_inherited()) {
        return nullptr;
    }
    const Worker::Lock held(worker);
    return post(worker, *param, [&](Request& request) {
        require(endpoint.handle() != Endpoint::Handle::closed, "the endpoint is already closed");
        const bool by_force = (flags_of(*param) & UCP_EP_CLOSE_FLAG_FORCE) != 0;
        worker.change_and_run_deferred(endpoint, [&] { endpoint.close(request, by_force); });
    });
}
