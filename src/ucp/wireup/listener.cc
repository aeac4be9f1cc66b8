#include "ucp/wireup/listener.h"

#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

std::unique_ptr<uct::Bootstrap::Listener> open_bootstrap_listener(const ConnManager& manager,
                                                                  std::vector<Binding> bindings,
                                                                  std::uint16_t port)
{
    for (Binding& binding : bindings) {
        binding.address = binding.address.with_port(port);
    }
    try {
        uct::Bootstrap* bootstrap = manager.bootstrap();
        return bootstrap != nullptr ? bootstrap->listen(bindings) : nullptr;
    } catch (const Error& error) {
        log::diag("a listener takes only sockets: %s", error.what());
        return nullptr;
    }
}

} // namespace

Listener::Listener(ConnManager& owner, const ucp_listener_params_t& params)
    : manager(owner),
      on_accept(value_or(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER, params.accept_handler)),
      on_request(value_or(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, params.conn_handler))
{
    manager.worker.context().birthplace.require_own();
    require(has(params, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR), "a listener needs a socket address");
    require((on_accept.cb == nullptr) != (on_request.cb == nullptr),
            "a listener needs either an accept handler or a connection handler");
    const uct::Acceptor::Options options{manager.encrypts_clients(), false};
    address = {params.sockaddr.addr, params.sockaddr.addrlen};
    const auto devices = manager.worker.context().catalog.listener_devices();
    const auto bindings = devices ? devices->bindings_for(address) : std::vector{Binding{address}};
    sockets = listen_on_each(bindings);
    address = address.with_port(SocketAddress::local_of(sockets.front().get()).port());
    std::vector<int> listeners = descriptors_of(sockets);
    bootstrap_listener = address.is_loopback()
                             ? nullptr
                             : open_bootstrap_listener(manager, bindings, address.port());
    if (bootstrap_listener) {
        listeners.push_back(bootstrap_listener->socket());
    }
    Service& service = manager.worker.context().service;
    const Service::Lock held = service.lock();
    std::list<uct::Acceptor> opened;
    for (const int listener : listeners) {
        opened.emplace_back(
            service, listener, manager.identity.uid, manager.listener_secret,
            [this](uct::ConnRequest request) { manager.add_client(*this, std::move(request)); },
            options);
    }
    acceptors.swap(opened);
    manager.listeners.push_back(*this);
}

Listener::~Listener()
{
    unlink();
    const Service::Lock held = manager.worker.context().service.lock();
    acceptors.clear();
    manager.forget(*this);
}

void Listener::report(ConnectionRequest& request)
{
    if (on_request.cb != nullptr) {
        return on_request.cb(&request, on_request.arg);
    }
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = &request;
    if (ucp_ep_h endpoint = nullptr; ucp_ep_create(&manager.worker, &params, &endpoint) == UCS_OK) {
        on_accept.cb(endpoint, on_accept.arg);
    }
}

} // namespace weft::ucp
