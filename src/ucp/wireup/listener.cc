#include "ucp/wireup/listener.h"

#include "ucp/core/worker.h"
#include "ucs/os/log.h"

#include <weft/ext.h>

namespace weft::ucp {
namespace {

std::unique_ptr<uct::Bootstrap::Listener>
open_bootstrap_listener(const Worker& worker, std::vector<Binding> bindings, std::uint16_t port)
{
    for (Binding& binding : bindings) {
        binding.address = binding.address.with_port(port);
    }
    try {
        uct::Bootstrap* bootstrap = worker.bootstrap();
        return bootstrap != nullptr ? bootstrap->listen(bindings) : nullptr;
    } catch (const Error& error) {
        log::diag("a listener takes only sockets: %s", error.what());
        return nullptr;
    }
}

} // namespace

Listener::Listener(Worker& owner, const ucp_listener_params_t& params)
    : worker(owner),
      on_accept(value_or(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER, params.accept_handler)),
      on_request(value_or(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, params.conn_handler))
{
    worker.context().birthplace.require_own();
    require(has(params, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR), "a listener needs a socket address");
    require((on_accept.cb == nullptr) != (on_request.cb == nullptr),
            "a listener needs either an accept handler or a connection handler");
    address = {params.sockaddr.addr, params.sockaddr.addrlen};
    const auto devices = worker.context().catalog.listener_devices();
    const auto bindings = devices ? devices->bindings_for(address) : std::vector{Binding{address}};
    sockets = listen_on_each(bindings);
    address = address.with_port(SocketAddress::local_of(sockets.front().get()).port());
    std::vector<int> listeners = descriptors_of(sockets);
    bootstrap_listener =
        address.is_loopback() ? nullptr : open_bootstrap_listener(worker, bindings, address.port());
    if (bootstrap_listener) {
        listeners.push_back(bootstrap_listener->socket());
    }
    Service& service = worker.context().service;
    const Service::Lock held = service.lock();
    std::list<uct::Acceptor> opened;
    for (const int listener : listeners) {
        opened.emplace_back(service, listener, worker.identity.uid, worker.wireup.listener_secret,
                            [this](uct::ConnRequest request) {
                                worker.wireup.add_request(*this, std::move(request));
                            });
    }
    acceptors.swap(opened);
    worker.listeners.push_back(*this);
}

Listener::~Listener()
{
    unlink();
    const Service::Lock held = worker.context().service.lock();
    acceptors.clear();
    worker.wireup.forget(*this);
}

void Listener::report(ConnectionRequest& request)
{
    if (on_request.cb != nullptr) {
        return on_request.cb(&request, on_request.arg);
    }
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = &request;
    if (ucp_ep_h endpoint = nullptr; ucp_ep_create(&worker, &params, &endpoint) == UCS_OK) {
        on_accept.cb(endpoint, on_accept.arg);
    }
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

int weft_context_has_listener_secret(ucp_context_h context)
{
    return Context::from(context).settings.has_listener_secret ? 1 : 0;
}

void weft_worker_set_listener_secret(ucp_worker_h worker, const char* secret)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    self.wireup.listener_secret =
        secret != nullptr ? secret_of(secret) : self.context().settings.listener_secret;
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t* params,
                                 ucp_listener_h* listener_p)
{
    const Worker::Lock held(Worker::from(worker));
    return guarded([&] { *listener_p = new Listener(Worker::from(worker), *params); });
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    auto* self = static_cast<Listener*>(listener);
    const Worker::Lock held(self->worker);
    if (!self->worker.is_inherited()) {
        delete self;
    }
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t* attr)
{
    if (has(*attr, UCP_LISTENER_ATTR_FIELD_SOCKADDR)) {
        attr->sockaddr = static_cast<Listener*>(listener)->address.storage();
    }
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h /*listener*/, ucp_conn_request_h conn_request)
{
    static_cast<ConnectionRequest*>(conn_request)->take().refuse(uct::Answer::rejected);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t* attr)
{
    const uct::ConnRequest& request = static_cast<ConnectionRequest*>(conn_request)->request;
    if (has(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR)) {
        attr->client_address = request.addresses().remote.storage();
    }
    if (has(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID)) {
        attr->client_id = request.intent().client_id;
    }
    return UCS_OK;
}
