#include "am.h"

namespace weft::test {
namespace {

constexpr uint32_t persistent = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;

ucs_status_t dispatch(void* body, const void* header, size_t header_length, void* data,
                      size_t length, const ucp_am_recv_param_t* param)
{
    const auto* first = static_cast<const uint8_t*>(header);
    const bool has_reply_ep = (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0;
    return (*static_cast<AmHandler::Body*>(body))({{first, first + header_length},
                                                   data,
                                                   length,
                                                   param->recv_attr,
                                                   has_reply_ep ? param->reply_ep : nullptr});
}

template <typename T>
T take_first(std::deque<T>& queue, Caller caller)
{
    wait_until([&] { return !queue.empty(); }, caller);
    T first = std::move(queue.front());
    queue.pop_front();
    return first;
}

Exchange receive_inside_handler(Pair& pair, Data from, Data to)
{
    Exchange both;
    bool handled = false;
    const auto receive = [&](const AmCall& call) {
        both.receive = am_recv_data(pair.b, call.data, to);
        handled = true;
        return UCS_INPROGRESS;
    };
    const AmHandler handler(pair.b, am_id, receive, persistent);
    both.send = am_send(pair.ab, am_id, {}, from);
    wait_until([&] { return handled; });
    return both;
}

Exchange receive_after_handler(Pair& pair, Data from, Data to)
{
    Keeper keeper(pair.b);
    Request send = am_send(pair.ab, am_id, {}, from);
    return {std::move(send), am_recv_data(pair.b, keeper.take().data, to)};
}

} // namespace

AmHandler::AmHandler(const Node& node, unsigned id, Body body, uint32_t flags)
    : worker_(node.worker()), id_(id), body_(std::move(body))
{
    must(install(dispatch, flags));
}

AmHandler::~AmHandler()
{
    EXPECT_OK(install(nullptr, 0));
}

ucs_status_t AmHandler::install(ucp_am_recv_callback_t callback, uint32_t flags)
{
    const ucp_am_handler_param_t param{
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        id_, flags, callback, &body_};
    return ucp_worker_set_am_recv_handler(worker_, &param);
}

Inbox::Inbox(const Node& node, unsigned id, uint32_t flags)
    : handler_(
          node, id, [this, &node](const AmCall& call) { return accept(node, call); }, flags)
{}

ucs_status_t Inbox::accept(const Node& node, const AmCall& call)
{
    Message& message = messages_.emplace_back(Message{call, Buffer(call.length), Request()});
    if (call.is_rendezvous())
        message.request = am_recv_data(node, call.data, message.payload);
    else if (call.length > 0)
        memcpy(message.payload.data(), call.data, call.length);
    return UCS_OK;
}

Inbox::Message Inbox::take(Caller caller)
{
    Message message = take_first(messages_, caller);
    must(message.request.wait(caller), caller);
    return message;
}

Keeper::Keeper(const Node& node)
    : handler_(
          node, am_id,
          [this](const AmCall& call) {
              calls_.push_back(call);
              return UCS_INPROGRESS;
          },
          persistent)
{}

AmCall Keeper::take(Caller caller)
{
    return take_first(calls_, caller);
}

Exchange exchange_by_am(Pair& pair, Data from, Data to, Arrival arrival)
{
    Exchange both = arrival == Arrival::expected ? receive_inside_handler(pair, from, to)
                                                 : receive_after_handler(pair, from, to);
    both.receive.wait();
    both.send.wait();
    return both;
}

} // namespace weft::test
