// The calls on remote keys.
#include "ucp/core/worker.h"

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void* rkey_buffer, ucp_rkey_h* rkey_p)
{
    const Session& session = Endpoint::from(ep).session;
    return guarded(
        [&] { *rkey_p = new RemoteKey(rkey_buffer, &session.worker, session.local_id); });
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    RemoteKey::from(rkey).release();
}

/// A mapping outlives its session's failure, since the application may still be using it.
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void** addr_p)
{
    RemoteKey& self = RemoteKey::from(rkey);
    return locked(self.worker, [&](Worker& worker) {
        if (const Session* session = worker.sessions.find(self.session_id)) {
            worker.wireup.await(Endpoint::of(*session));
            if (session->state() == Session::State::up) {
                self.open(session->mover(), session->stamp());
            }
        }
        if (self.mapping.base == nullptr) {
            return UCS_ERR_UNREACHABLE;
        }
        if (!self.key.covers(raddr, 1)) {
            return UCS_ERR_INVALID_ADDR;
        }
        *addr_p = self.mapped(raddr);
        return UCS_OK;
    });
}

/// Generations are random, so keys are equal only if they are of the same registration.
ucs_status_t ucp_rkey_compare(ucp_worker_h /*worker*/, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t* params, int* result)
{
    return guarded([&] {
        require(result != nullptr && (params == nullptr || params->field_mask == 0),
                "ucp_rkey_compare needs a result, and takes no parameter fields");
        *result =
            std::memcmp(&RemoteKey::from(rkey1).key, &RemoteKey::from(rkey2).key, sizeof(uct::Key));
    });
}
