// The calls on listeners and connection requests.
#include "ucp/wireup/listener.h"

#include "ucp/core/worker.h"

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
    self.wireup.manager.listener_secret =
        secret != nullptr ? secret_of(secret) : self.context().settings.listener_secret;
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t* params,
                                 ucp_listener_h* listener_p)
{
    return locked(worker,
                  [&](Worker& self) { *listener_p = new Listener(self.wireup.manager, *params); });
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    auto* self = static_cast<Listener*>(listener);
    const Worker::Lock held(self->manager.worker);
    if (!Worker::from(&self->manager.worker).is_inherited()) {
        delete self;
    }
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t* attr)
{
    fill(*attr, UCP_LISTENER_ATTR_FIELD_SOCKADDR, attr->sockaddr,
         static_cast<Listener*>(listener)->address.storage());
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
    fill(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR, attr->client_address,
         request.addresses().remote.storage());
    fill(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID, attr->client_id, request.intent().client_id);
    return UCS_OK;
}
