#include "request.h"

#include <utility>

namespace weft::test {
namespace {

using Call = std::function<ucs_status_ptr_t(const ucp_request_param_t*)>;

void on_sent(void*, ucs_status_t status, void* user_data)
{
    auto& outcome = *static_cast<Outcome*>(user_data);
    outcome.status = status;
    outcome.callback_thread = std::this_thread::get_id();
    ++outcome.callbacks;
}

void on_bytes(void* request, ucs_status_t status, size_t length, void* user_data)
{
    static_cast<Outcome*>(user_data)->length = length;
    on_sent(request, status, user_data);
}

void on_tagged(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info, void* user_data)
{
    static_cast<Outcome*>(user_data)->tag = info->sender_tag;
    on_bytes(request, status, info->length, user_data);
}

Params& typed(Params& params, const Data& data)
{
    return data.datatype ? params.datatype(*data.datatype) : params;
}

/// `call` is given the Outcome after `params` has been pointed at it.
Request start(Params& params, const std::function<ucs_status_ptr_t(Outcome&)>& call)
{
    const auto with_outcome = [&](Outcome& outcome) {
        params.attr(UCP_OP_ATTR_FIELD_CALLBACK).user_data(&outcome);
        return call(outcome);
    };
    return {with_outcome, (params.raw.op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST) == 0};
}

Request start_send(Params& params, const Call& call)
{
    params.raw.cb.send = on_sent;
    return start(params, [&](Outcome&) { return call(&params.raw); });
}

Request start_tag_receive(Params& params, const Call& call)
{
    return start(params, [&](Outcome& outcome) {
        ucp_tag_recv_info_t info{};
        params.attr(UCP_OP_ATTR_FIELD_RECV_INFO).raw.recv_info.tag_info = &info;
        params.raw.cb.recv = on_tagged;
        ucs_status_ptr_t result = call(&params.raw);
        if (!UCS_PTR_IS_PTR(result)) {
            outcome.tag = info.sender_tag;
            outcome.length = info.length;
        }
        return result;
    });
}

Probe probe(const Node& node, ucp_tag_t tag, ucp_tag_t mask, int remove)
{
    Probe found;
    found.message = ucp_tag_probe_nb(node.worker(), tag, mask, remove, &found.info);
    return found;
}

testing::AssertionResult succeeded(const Request& request, const char* what, Caller caller)
{
    const ucs_status_t status = request.wait(caller);
    return testing::AssertionResult(status == UCS_OK)
           << what << " ended with " << testing::PrintToString(status);
}

Exchange exchange(Arrival arrival, const std::function<Request()>& send,
                  const std::function<void()>& await, const std::function<Request()>& receive)
{
    Exchange both;
    if (arrival == Arrival::expected)
        both.receive = receive();
    both.send = send();
    if (arrival == Arrival::unexpected) {
        await();
        both.receive = receive();
    }
    both.receive.wait();
    both.send.wait();
    return both;
}

} // namespace

Params& Params::attr(uint32_t bits)
{
    raw.op_attr_mask |= bits;
    return *this;
}

Params& Params::flags(uint32_t value)
{
    raw.flags = value;
    return attr(UCP_OP_ATTR_FIELD_FLAGS);
}

Params& Params::datatype(ucp_datatype_t value)
{
    raw.datatype = value;
    return attr(UCP_OP_ATTR_FIELD_DATATYPE);
}

Params& Params::reply(void* buffer)
{
    raw.reply_buffer = buffer;
    return attr(UCP_OP_ATTR_FIELD_REPLY_BUFFER);
}

Params& Params::memh(ucp_mem_h value)
{
    raw.memh = value;
    return attr(UCP_OP_ATTR_FIELD_MEMH);
}

Params& Params::request(void* end_of_block)
{
    raw.request = end_of_block;
    return attr(UCP_OP_ATTR_FIELD_REQUEST);
}

Params& Params::user_data(void* value)
{
    raw.user_data = value;
    return attr(UCP_OP_ATTR_FIELD_USER_DATA);
}

Request::Request(ucs_status_ptr_t result) : polled_(true)
{
    adopt(result, true);
}

Request::Request(const std::function<ucs_status_ptr_t(Outcome&)>& call, bool owns_handle)
{
    adopt(call(*outcome_), owns_handle);
    outcome_->callbacks_inside_call = outcome_->callbacks;
}

Request::~Request()
{
    if (outcome_ && outcome_->callbacks > (handle_ != nullptr ? 1 : 0))
        ADD_FAILURE() << outcome_->callbacks << " callbacks for a call that returned " << handle_;
}

void Request::adopt(ucs_status_ptr_t result, bool owns_handle)
{
    if (!UCS_PTR_IS_PTR(result)) {
        outcome_->status = UCS_PTR_STATUS(result);
        return;
    }
    handle_ = result;
    if (owns_handle)
        owner_.reset(result);
}

ucs_status_t Request::status() const
{
    if (handle_ != nullptr && polled_)
        return ucp_request_check_status(handle_);
    return handle_ != nullptr && outcome_->callbacks == 0 ? UCS_INPROGRESS : outcome_->status;
}

ucs_status_t Request::wait(Caller caller) const
{
    wait_until([this] { return done(); }, caller);
    return status();
}

void* Request::disown()
{
    return owner_.release();
}

Request tag_send(ucp_ep_h ep, Data data, ucp_tag_t tag, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_tag_send_nbx(ep, data.buffer, data.count, tag, raw);
    });
}

Request tag_send_sync(ucp_ep_h ep, Data data, ucp_tag_t tag, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_tag_send_sync_nbx(ep, data.buffer, data.count, tag, raw);
    });
}

Request tag_recv(const Node& node, Data data, ucp_tag_t tag, ucp_tag_t mask, Params params)
{
    return start_tag_receive(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_tag_recv_nbx(node.worker(), data.buffer, data.count, tag, mask, raw);
    });
}

Request tag_msg_recv(const Node& node, Data data, ucp_tag_message_h message, Params params)
{
    return start_tag_receive(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_tag_msg_recv_nbx(node.worker(), data.buffer, data.count, message, raw);
    });
}

Request am_send(ucp_ep_h ep, unsigned id, ConstBytes header, Data data, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_am_send_nbx(ep, id, header.data(), header.size(), data.buffer, data.count, raw);
    });
}

Request am_recv_data(const Node& node, void* descriptor, Data data, Params params)
{
    return start(typed(params, data), [&](Outcome& outcome) {
        params.attr(UCP_OP_ATTR_FIELD_RECV_INFO).raw.recv_info.length = &outcome.length;
        params.raw.cb.recv_am = on_bytes;
        return ucp_am_recv_data_nbx(node.worker(), descriptor, data.buffer, data.count,
                                    &params.raw);
    });
}

Request stream_send(ucp_ep_h ep, Data data, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_stream_send_nbx(ep, data.buffer, data.count, raw);
    });
}

Request stream_recv(ucp_ep_h ep, Data data, Params params)
{
    return start(typed(params, data), [&](Outcome& outcome) {
        params.raw.cb.recv_stream = on_bytes;
        return ucp_stream_recv_nbx(ep, data.buffer, data.count, &outcome.length, &params.raw);
    });
}

Request stream_recv_all(ucp_ep_h ep, Data data)
{
    return stream_recv(ep, data, Params().flags(UCP_STREAM_RECV_FLAG_WAITALL));
}

Request put(ucp_ep_h ep, Data data, Remote remote, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_put_nbx(ep, data.buffer, data.count, remote.address, remote.key, raw);
    });
}

Request get(ucp_ep_h ep, Data data, Remote remote, Params params)
{
    return start_send(typed(params, data), [&](const ucp_request_param_t* raw) {
        return ucp_get_nbx(ep, data.buffer, data.count, remote.address, remote.key, raw);
    });
}

Request atomic(ucp_ep_h ep, ucp_atomic_op_t op, ConstBytes operand, Remote remote, Params params)
{
    params.datatype(ucp_dt_make_contig(operand.size()));
    return start_send(params, [&](const ucp_request_param_t* raw) {
        return ucp_atomic_op_nbx(ep, op, operand.data(), 1, remote.address, remote.key, raw);
    });
}

Request flush(ucp_ep_h ep, Params params)
{
    return start_send(params, [&](const auto* raw) { return ucp_ep_flush_nbx(ep, raw); });
}

Request flush(const Node& node, Params params)
{
    return start_send(params,
                      [&](const auto* raw) { return ucp_worker_flush_nbx(node.worker(), raw); });
}

Request close_endpoint(ucp_ep_h& ep, uint32_t flags)
{
    return start_send(Params().flags(flags), [&](const ucp_request_param_t* raw) {
        return ucp_ep_close_nbx(std::exchange(ep, nullptr), raw);
    });
}

void ignore_completion(void*, ucs_status_t) {}

Probe peek(const Node& node, ucp_tag_t tag, ucp_tag_t mask)
{
    return probe(node, tag, mask, 0);
}

Probe claim(const Node& node, ucp_tag_t tag, ucp_tag_t mask)
{
    return probe(node, tag, mask, 1);
}

void await_arrival(const Node& node, ucp_tag_t tag, Caller caller)
{
    wait_until([&] { return static_cast<bool>(peek(node, tag)); }, caller);
}

ucp_stream_poll_ep_t await_stream(const Node& node, Caller caller)
{
    ucp_stream_poll_ep_t ready{};
    wait_until([&] { return ucp_stream_worker_poll(node.worker(), &ready, 1, 0) == 1; }, caller);
    return ready;
}

testing::AssertionResult Transfer::brings(size_t size, uint64_t seed, Caller caller) const
{
    if (auto result = succeeded(request, "the receive", caller); !result)
        return result;
    if (request->length != size)
        return testing::AssertionFailure() << request->length << " bytes came, not " << size;
    const ConstBytes bytes = buffer;
    const auto result = holds(bytes.first(size), seed);
    return result ? is_blank(bytes.subspan(size)) : result;
}

Transfer sending(ucp_ep_h ep, size_t size, ucp_tag_t tag, uint64_t seed, Params params)
{
    Buffer buffer(size, seed);
    Request request = tag_send(ep, buffer, tag, params);
    return {std::move(buffer), std::move(request)};
}

Transfer receiving(const Node& node, size_t size, ucp_tag_t tag, ucp_tag_t mask)
{
    Buffer buffer(size);
    Request request = tag_recv(node, buffer, tag, mask);
    return {std::move(buffer), std::move(request)};
}

testing::AssertionResult all_succeed(const std::vector<Transfer>& transfers, Caller caller)
{
    for (const Transfer& transfer : transfers)
        if (auto result = succeeded(transfer.request, "a transfer", caller); !result)
            return result;
    return testing::AssertionSuccess();
}

testing::AssertionResult delivers(ucp_ep_h ep, const Node& node, size_t size, ucp_tag_t tag,
                                  Caller caller)
{
    const Transfer in = receiving(node, size, tag);
    const auto result = succeeded(sending(ep, size, tag, tag + size).request, "the send", caller);
    return result ? in.brings(size, tag + size, caller) : result;
}

testing::AssertionResult streams(ucp_ep_h from, ucp_ep_h to, size_t size, Caller caller)
{
    Transfer in{Buffer(size), Request()};
    in.request = stream_recv_all(to, in.buffer);
    const uint64_t seed = address_of(from) + size;
    const auto result = succeeded(stream_send(from, Buffer(size, seed)), "the send", caller);
    return result ? in.brings(size, seed, caller) : result;
}

Exchange exchange_by_tag(Pair& pair, Data from, Data to, Arrival arrival)
{
    return exchange(
        arrival, [&] { return tag_send(pair.ab, from, exchange_tag); },
        [&] { await_arrival(pair.b, exchange_tag); },
        [&] { return tag_recv(pair.b, to, exchange_tag); });
}

Exchange exchange_by_stream(Pair& pair, Data from, Data to, Arrival arrival)
{
    return exchange(
        arrival, [&] { return stream_send(pair.ab, from); }, [&] { await_stream(pair.b); },
        [&] { return stream_recv_all(pair.ba, to); });
}

std::string describe(size_t size, Arrival arrival)
{
    return std::to_string(size) + " bytes, " +
           (arrival == Arrival::expected ? "expected" : "unexpected");
}

} // namespace weft::test
