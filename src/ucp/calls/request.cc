// The calls on requests.
#include "ucp/core/worker.h"
#include "ucp/session/posting.h"
#include "ucs/memory/type_names.h"

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_request_check_status(void* request)
{
    return Request::from(request).status.load(std::memory_order_acquire);
}

ucs_status_t ucp_tag_recv_request_test(void* request, ucp_tag_recv_info_t* info)
{
    const Request& self = Request::from(request);
    const Status status = self.status.load(std::memory_order_acquire);
    if (status != UCS_INPROGRESS && info != nullptr && self.kind == Request::Kind::tag_receive) {
        *info = self.info;
    }
    return status;
}

ucs_status_t ucp_stream_recv_request_test(void* request, size_t* length_p)
{
    const Status status = ucp_request_check_status(request);
    if (status != UCS_INPROGRESS && length_p != nullptr) {
        *length_p = Request::from(request).info.length;
    }
    return status;
}

void ucp_request_free(void* request)
{
    Request& self = Request::from(request);
    self.worker.locked([&self] {
        self.callback = {};
        self.release();
    });
}

void ucp_request_release(void* request)
{
    Request& self = Request::from(request);
    self.worker.locked([&self] { self.release(); });
}

void ucp_request_cancel(ucp_worker_h worker, void* request)
{
    const Worker::Lock held(Worker::from(worker));
    Request& self = Request::from(request);
    if (self.is<Request::PostedRecv>()) {
        Worker::of(self).receives.withdraw(self);
        self.finish(UCS_ERR_CANCELED);
    } else if (self.is<Request::Enqueued>()) {
        self.as<Request::Enqueued>().is_canceled = true;
    }
}

ucs_status_t ucp_request_query(void* request, ucp_request_attr_t* attr)
{
    return guarded([&] {
        const Request& self = Request::from(request);
        const Worker::Lock held(self.worker);
        if (has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING)) {
            require(has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE),
                    "ucp_request_query needs the size of the string");
            std::snprintf(attr->debug_string, attr->debug_string_size,
                          "%zu bytes of %s memory, protocol %s", self.buffer.length(),
                          weft::name_of(self.buffer.memory_type()),
                          self.protocol != Protocol::none ? name_of(self.protocol) : "not chosen");
        }
        fill(*attr, UCP_REQUEST_ATTR_FIELD_STATUS, attr->status, self.status);
        fill(*attr, UCP_REQUEST_ATTR_FIELD_MEM_TYPE, attr->mem_type, self.buffer.memory_type());
    });
}

ucs_status_t weft_send_cancel(ucp_worker_h worker, void* request)
{
    return locked(worker, [&](Worker& /*worker*/) {
        require(UCS_PTR_IS_PTR(request), "weft_send_cancel needs the request that a send returned");
        Request& self = Request::from(request);
        SessionOp* op = self.is<SessionOp*>() ? self.as<SessionOp*>() : nullptr;
        return op != nullptr && op->session.status() == UCS_OK ? op->cancel() : UCS_ERR_BUSY;
    });
}
