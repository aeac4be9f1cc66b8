#include "ucp/proto/reply.h"

#include "ucp/core/posting.h"

namespace weft::ucp {
namespace {

bool send_queued_reply(Request& request)
{
    const Request::Replying& queued = request.replying;
    if (!try_send(*request.endpoint, queued.message, Bytes(queued.bytes).first(queued.length))) {
        return false;
    }
    request.finish(UCS_OK);
    return true;
}

Request& keep_reply(Endpoint& endpoint, Message message, Bytes bytes)
{
    Request& request = make_incidental(endpoint);
    request.replying = {{}, static_cast<std::uint8_t>(bytes.size()), message};
    copy_bytes(request.replying.bytes.data(), bytes);
    request.tie.step = send_queued_reply;
    endpoint.worker.wake_sleeper();
    return request;
}

} // namespace

bool try_send(Endpoint& endpoint, Message message, Bytes bytes, uct::Hint hint)
{
    std::byte* room = endpoint.link->reserve(bytes.size());
    if (room == nullptr) {
        return false;
    }
    copy_bytes(room, bytes);
    static_cast<void>(endpoint.link->commit(id_of(message), bytes.size(), hint)); // It will leave.
    return true;
}

void reply(Endpoint& endpoint, Message message, Bytes bytes)
{
    if (endpoint.status == UCS_OK &&
        !(endpoint.replies.empty() && try_send(endpoint, message, bytes))) {
        endpoint.replies.push_back(keep_reply(endpoint, message, bytes));
    }
}

void reply_first(Endpoint& endpoint, Message message, Bytes bytes)
{
    if (endpoint.status == UCS_OK && !try_send(endpoint, message, bytes)) {
        endpoint.replies.push_front(keep_reply(endpoint, message, bytes));
    }
}

Request& make_incidental(Endpoint& endpoint)
{
    Request& request = make_internal(endpoint.worker);
    request.set(Request::incidental);
    endpoint.attach(request);
    return request;
}

} // namespace weft::ucp
