// The calls that make, progress and wake workers.
#include "ucp/core/worker.h"

#include <poll.h>

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params,
                               ucp_worker_h* worker_p)
{
    return guarded([&] {
        Context::from(context).birthplace.require_own();
        require(value_or(*params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, params->thread_mode) <
                    unsigned{UCS_THREAD_MODE_LAST},
                "the worker's thread mode is unknown");
        *worker_p = new Worker(Context::from(context).application_share, *params);
    });
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    if (!Worker::from(worker).is_inherited()) {
        delete &Worker::from(worker);
    }
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* fd)
{
    return guarded([&] {
        const Wakeup& wakeup = Worker::from(worker).wakeup();
        if (wakeup.is_in_applications_set()) {
            return UCS_ERR_UNSUPPORTED;
        }
        *fd = wakeup.fd();
        return UCS_OK;
    });
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    return locked(worker, [](Worker& self) { return self.arm(); });
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    const Status status = ucp_worker_arm(worker);
    if (status == UCS_OK) {
        wait_for(Worker::from(worker).wakeup().fd(), POLLIN, -1);
    }
    return status == UCS_ERR_BUSY ? UCS_OK : status;
}

/// No portable instruction waits for a store, and the call may return early, so this is a pause.
void ucp_worker_wait_mem(ucp_worker_h /*worker*/, void* /*address*/)
{
    Backoff().pause();
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    return guarded([&] { Worker::from(worker).wakeup().event().signal(); });
}
