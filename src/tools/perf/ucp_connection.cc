#include "tools/perf/ucp_connection.h"

#include "ucs/base/text.h"

#include <weft/ext.h>

#include <poll.h>

namespace weft::perf {

MappedBuffer::MappedBuffer(ucp_context_h context, Buffer& buffer, const Params& params, bool needed)
    : buffer_(buffer), handle_(nullptr, {context}), count_(buffer.geometry().size)
{
    if (!needed)
        return;
    allocate(params.map_nonblock);
    if (buffer.geometry().kind.layout == Layout::iov) {
        describe_pieces();
    } else if (params.pass_memh) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        param.memh = handle_.get();
    }
}

void MappedBuffer::allocate(bool nonblock)
{
    ucp_mem_map_params_t request{};
    request.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                         UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    request.length = buffer_.geometry().total();
    request.flags = UCP_MEM_MAP_ALLOCATE | (nonblock ? UCP_MEM_MAP_NONBLOCK : 0);
    request.memory_type = buffer_.geometry().kind.memory;
    ucp_mem_h handle = nullptr;
    if (const ucs_status_t status = ucp_mem_map(handle_.get_deleter().context, &request, &handle))
        fail_action(status, format("allocate %s of %s memory", size_text(request.length).c_str(),
                                   name_of(request.memory_type)));
    handle_.reset(handle);

    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    require_ok(ucp_mem_query(handle, &attributes), "query a buffer");
    buffer_.attach(attributes.address);
}

void MappedBuffer::describe_pieces()
{
    const Geometry& geometry = buffer_.geometry();
    for (Seq slot = 0; slot < geometry.slots; ++slot)
        for (const auto& [offset, length] : geometry.pieces)
            iovs_.push_back({buffer_.address(slot) + offset, length});
    count_ = geometry.pieces.size();
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = ucp_dt_make_iov();
}

std::string MappedBuffer::packed_key() const
{
    if (!handle_)
        return "";
    void* key = nullptr;
    std::size_t length = 0;
    require_ok(ucp_rkey_pack(handle_.get_deleter().context, handle_.get(), &key, &length),
               "pack a remote key");
    std::string copy = text_of(bytes_at(key, length));
    ucp_rkey_buffer_release(key);
    return copy;
}

UcpConnection::UcpConnection(ucp_context_h context, Lane& lane)
    : Driver(lane),
      source_(context, lane.source, lane.params, lane.sends() && !lane.params.test->atomic()),
      target_(context, lane.target, lane.params, lane.receives()), sends_(lane.window)
{
    if (lane.window > 1)
        source_.param.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
    create_worker(context);
    create_endpoint();
    if (lane.params.test->one_sided())
        import_target();
}

void UcpConnection::create_worker(ucp_context_h context)
{
    ucp_worker_params_t request{};
    request.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    request.thread_mode = lane_.params.thread_mode;
    ucp_worker_h worker = nullptr;
    require_ok(ucp_worker_create(context, &request, &worker), "create a worker");
    worker_.reset(worker);
}

void UcpConnection::create_endpoint()
{
    ucp_worker_attr_t own{};
    own.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    require_ok(ucp_worker_query(worker(), &own), "get the worker's address");
    const std::string peer = exchange(text_of(bytes_at(own.address, own.address_length)));
    ucp_worker_release_address(worker(), own.address);

    ucp_ep_params_t request{};
    request.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    request.address = reinterpret_cast<const ucp_address_t*>(peer.data());
    if (lane_.params.error_handling) {
        request.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        request.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        request.err_handler = {on_error, this};
    }
    require_ok(ucp_ep_create(worker(), &request, &ep_), "connect to the peer's worker");
}

void UcpConnection::import_target()
{
    remote_ = std::stoull(exchange(std::to_string(address_of(lane_.target.address(0)))));
    const std::string key = exchange(target_.packed_key());
    ucp_rkey_h rkey = nullptr;
    if (lane_.sends())
        require_ok(ucp_ep_rkey_unpack(ep_, key.data(), &rkey), "unpack the peer's remote key");
    rkey_.reset(rkey);
}

void UcpConnection::on_error(void* self, ucp_ep_h /*ep*/, ucs_status_t status)
{
    if (!static_cast<UcpConnection*>(self)->closing_)
        fail_connection(status);
}

ucs_status_t UcpConnection::outcome(void* request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status = UCS_INPROGRESS;
    wait_until([&] { return (status = ucp_request_check_status(request)) != UCS_INPROGRESS; });
    ucp_request_free(request);
    return status;
}

void UcpConnection::drain()
{
    for (void*& request : sends_.all())
        complete(request, send_action);
}

void UcpConnection::flush()
{
    drain();
    const ucp_request_param_t defaults{};
    require_ok(outcome(ucp_ep_flush_nbx(ep_, &defaults)), "flush the endpoint");
}

void UcpConnection::nap()
{
    if (!lane_.params.sleep)
        return;
    pollfd event{-1, POLLIN, 0};
    require_ok(ucp_worker_get_efd(worker(), &event.fd), "get the worker's event descriptor");
    if (ucp_worker_arm(worker()) == UCS_OK)
        poll(&event, 1, 1);
}

void UcpConnection::close()
{
    closing_ = true;
    meet();
    rkey_.reset();
    const ucp_request_param_t defaults{};
    const ucs_status_t status = outcome(ucp_ep_close_nbx(std::exchange(ep_, nullptr), &defaults));
    // The peer is closing too, and may get there first.
    if (status != UCS_ERR_CONNECTION_RESET && status != UCS_ERR_NOT_CONNECTED)
        require_ok(status, "close the endpoint");
    meet();
}

std::string UcpConnection::paths() const
{
    std::vector<weft_counter_t> counters(weft_worker_counters(worker(), nullptr, 0));
    weft_worker_counters(worker(), counters.data(), counters.size());
    std::vector<std::string> paths;
    for (const weft_counter_t& counter : counters)
        if (counter.operations != 0)
            paths.push_back(format("%s over %s", counter.protocol, counter.transport));
    return join(paths, " + ");
}

} // namespace weft::perf
