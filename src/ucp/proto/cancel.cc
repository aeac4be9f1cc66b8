#include "ucp/proto/cancel.h"

#include "ucp/proto/data.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/reply.h"
#include "ucp/proto/send.h"

#include <weft/ext.h>

namespace weft::ucp {
namespace {

bool is_unanswered_offer(const Request& request)
{
    return request.tie.step == send_data && (request.expects & Request::finished) != 0 &&
           request.sending.channel == Channel::tag;
}

Status cancel(Request& request)
{
    Endpoint* endpoint = request.endpoint;
    if (endpoint == nullptr || endpoint->status != UCS_OK) {
        return UCS_ERR_BUSY;
    }
    if (is_unstarted_send(request)) {
        request.worker.call_attention_to(*endpoint); // It may have been holding up the queue.
        request.finish(UCS_ERR_CANCELED);
        return UCS_OK;
    }
    if (!is_unanswered_offer(request)) {
        return UCS_ERR_BUSY;
    }
    reply(*endpoint, Message::withdraw, Withdraw{request.tie.id});
    return UCS_INPROGRESS;
}

} // namespace

bool on_withdraw(Endpoint& endpoint, const Withdraw& withdraw)
{
    UnexpectedMessages& unexpected = endpoint.worker.unexpected;
    for (Parcel& parcel : unexpected.in_order()) {
        if (parcel.state == Parcel::State::offered && parcel.offer.sender == withdraw.sender &&
            parcel.source_id == endpoint.id) {
            reply(endpoint, Message::finished, finished(withdraw.sender, UCS_ERR_CANCELED));
            unexpected.remove(parcel);
            parcel.destroy();
            break;
        }
    }
    return true;
}

} // namespace weft::ucp

using namespace weft::ucp;

ucs_status_t weft_send_cancel(ucp_worker_h worker, void* request)
{
    const Worker::Lock held(Worker::from(worker));
    return guarded([&] {
        require(UCS_PTR_IS_PTR(request), "weft_send_cancel needs the request that a send returned");
        return cancel(Request::from(request));
    });
}
