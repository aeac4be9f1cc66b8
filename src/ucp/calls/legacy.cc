// The deprecated calls, each in terms of its successor.
#include "ucp/calls/rma.h"
#include "ucp/core/worker.h"
#include "ucs/os/log.h"

using namespace weft;
using namespace weft::ucp;

namespace {

/// Builds the parameters of a call. An old-style callback travels as the user data.
struct Params : ucp_request_param_t {
    Params() : ucp_request_param_t{} {}

    Params& with(std::uint32_t fields)
    {
        op_attr_mask |= fields;
        return *this;
    }

    Params& with_type(ucp_datatype_t type)
    {
        datatype = type;
        return with(UCP_OP_ATTR_FIELD_DATATYPE);
    }

    Params& with_flags(std::uint32_t value)
    {
        flags = value;
        return with(UCP_OP_ATTR_FIELD_FLAGS);
    }

    Params& with_request(void* memory)
    {
        request = memory;
        return with(UCP_OP_ATTR_FIELD_REQUEST);
    }

    Params& with_reply(void* result)
    {
        reply_buffer = result;
        return with(result != nullptr ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
    }

    Params& calling(ucp_send_callback_t function)
    {
        cb.send = [](void* handle, Status status, void* old) {
            reinterpret_cast<ucp_send_callback_t>(old)(handle, status);
        };
        return carrying(reinterpret_cast<void*>(function));
    }

    Params& calling(ucp_tag_recv_callback_t function)
    {
        cb.recv = [](void* handle, Status status, const ucp_tag_recv_info_t* info, void* old) {
            ucp_tag_recv_info_t copy = *info;
            reinterpret_cast<ucp_tag_recv_callback_t>(old)(handle, status, &copy);
        };
        return carrying(reinterpret_cast<void*>(function)).with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    }

    Params& calling(ucp_stream_recv_callback_t function)
    {
        cb.recv_stream = [](void* handle, Status status, std::size_t length, void* old) {
            reinterpret_cast<ucp_stream_recv_callback_t>(old)(handle, status, length);
        };
        return carrying(reinterpret_cast<void*>(function));
    }

    const ucp_request_param_t* get() const { return this; }

private:
    Params& carrying(void* function)
    {
        user_data = function;
        return with(function != nullptr ? UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA
                                        : 0);
    }
};

Status status_of(ucs_status_ptr_t result)
{
    return UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_STATUS(result);
}

/// Lets an operation go on with nobody waiting for it.
Status detach(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        ucp_request_free(result);
    }
    return status_of(result);
}

bool is_in_callback(Worker& worker)
{
    const Worker::Lock held(worker);
    return worker.is_progressing();
}

/// Within a callback nothing can progress, so there this detaches and returns UCS_INPROGRESS.
Status wait(ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result) || is_in_callback(Worker::of(Request::from(result)))) {
        return detach(result);
    }
    Request& request = Request::from(result);
    for (Backoff backoff; !request.is_done();) {
        if (Worker::of(request).progress() == 0) {
            backoff.pause();
        }
    }
    const Status status = request.status;
    ucp_request_free(result);
    return status;
}

/// For a call whose result is worthless unless it waited. It must not begin what it cannot finish.
template <class Start>
Status run_blocking(Worker& worker, Start start)
{
    if (is_in_callback(worker)) {
        log::error("a blocking UCP call cannot be made from a callback; use its _nbx form");
        return UCS_ERR_BUSY;
    }
    return wait(start());
}

ucs_status_ptr_t start_atomic(const Target& target, ucp_atomic_op_t opcode, std::uint64_t value,
                              std::size_t size, Params params, uct::Hint hint)
{
    const auto narrow = static_cast<std::uint32_t>(value);
    return atomic(target, opcode,
                  size == sizeof narrow ? static_cast<const void*>(&narrow) : &value, 1,
                  params.with_type(ucp_dt_make_contig(size)), hint);
}

Status post_atomic(const Target& target, ucp_atomic_op_t opcode, std::uint64_t value,
                   std::size_t size)
{
    const Status status = wait(start_atomic(target, opcode, value, size, {}, uct::Hint::now));
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

template <class Word>
Status fetch_atomic(const Target& target, ucp_atomic_op_t opcode, Word value, Word* result)
{
    return run_blocking(Endpoint::from(target.ep).worker(), [&] {
        return start_atomic(target, opcode, value, sizeof value, Params().with_reply(result),
                            uct::Hint::now);
    });
}

template <std::size_t count>
ucp_atomic_op_t translate(const std::array<ucp_atomic_op_t, count>& opcodes, unsigned old)
{
    return old < count ? opcodes[old] : UCP_ATOMIC_OP_LAST;
}

} // namespace

int ucp_request_is_completed(void* request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS ? 1 : 0;
}

ucs_status_t ucp_request_test(void* request, ucp_tag_recv_info_t* info)
{
    return ucp_tag_recv_request_test(request, info);
}

/// The interface defines it to have no request to give.
void* ucp_request_alloc(ucp_worker_h /*worker*/)
{
    return nullptr;
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t** address_p,
                                    size_t* address_length_p)
{
    ucp_worker_attr_t attr{};
    attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    const Status status = ucp_worker_query(worker, &attr);
    *address_p = attr.address;
    *address_length_p = attr.address_length;
    return status;
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    return ucp_ep_close_nbx(
        ep,
        Params().with_flags(mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0).get());
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    wait(ucp_disconnect_nb(ep));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned /*flags*/, ucp_send_callback_t cb)
{
    return ucp_ep_flush_nbx(ep, Params().calling(cb).get());
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned /*flags*/,
                                     ucp_send_callback_t cb)
{
    return ucp_worker_flush_nbx(worker, Params().calling(cb).get());
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return run_blocking(Endpoint::from(ep).worker(),
                        [&] { return ucp_ep_flush_nbx(ep, Params().get()); });
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return run_blocking(Worker::from(worker),
                        [&] { return ucp_worker_flush_nbx(worker, Params().get()); });
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    return ucp_tag_send_nbx(ep, buffer, count, tag, Params().with_type(datatype).calling(cb).get());
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void* buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void* req)
{
    return status_of(ucp_tag_send_nbx(
        ep, buffer, count, tag,
        Params().with_type(datatype).with_request(req).with(UCP_OP_ATTR_FLAG_FAST_CMPL).get()));
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag,
                                 Params().with_type(datatype).calling(cb).get());
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void* buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask,
                            Params().with_type(datatype).calling(cb).get());
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void* buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void* req)
{
    ucs_status_ptr_t result = ucp_tag_recv_nbx(
        worker, buffer, count, tag, tag_mask,
        Params().with_type(datatype).with_request(req).with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).get());
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void* buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message,
                                Params().with_type(datatype).calling(cb).get());
}

ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void* buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    return ucp_am_send_nbx(
        ep, id, nullptr, 0, buffer, count,
        Params().with_type(datatype).with_flags(flags | UCP_AM_SEND_FLAG_EAGER).calling(cb).get());
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb,
                                    unsigned /*flags*/)
{
    return ucp_stream_send_nbx(ep, buffer, count, Params().with_type(datatype).calling(cb).get());
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void* buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t* length, unsigned flags)
{
    return ucp_stream_recv_nbx(ep, buffer, count, length,
                               Params().with_type(datatype).with_flags(flags).calling(cb).get());
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, Params().calling(cb).get());
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, Params().calling(cb).get());
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach(put({ep, remote_addr, rkey}, buffer, length, Params(), uct::Hint::now));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach(get({ep, remote_addr, rkey}, buffer, length, Params(), uct::Hint::now));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return run_blocking(Endpoint::from(ep).worker(), [&] {
        return put({ep, remote_addr, rkey}, buffer, length, Params(), uct::Hint::now);
    });
}

ucs_status_t ucp_get(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return run_blocking(Endpoint::from(ep).worker(), [&] {
        return get({ep, remote_addr, rkey}, buffer, length, Params(), uct::Hint::now);
    });
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    constexpr std::array opcodes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                 UCP_ATOMIC_OP_XOR};
    return post_atomic({ep, remote_addr, rkey}, translate(opcodes, opcode), value, op_size);
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void* result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    constexpr std::array opcodes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP,
                                 UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,   UCP_ATOMIC_OP_XOR};
    return start_atomic({ep, remote_addr, rkey}, translate(opcodes, opcode), value, op_size,
                        Params().with_reply(result).calling(cb), uct::Hint::more);
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return post_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_ADD, add, sizeof add);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return post_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_ADD, add, sizeof add);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t* result)
{
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_ADD, add, result);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t* result)
{
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_ADD, add, result);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t* result)
{
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_SWAP, swap, result);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t* result)
{
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_SWAP, swap, result);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t* result)
{
    *result = swap;
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_CSWAP, compare, result);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t* result)
{
    *result = swap;
    return fetch_atomic({ep, remote_addr, rkey}, UCP_ATOMIC_OP_CSWAP, compare, result);
}
