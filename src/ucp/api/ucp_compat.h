/* Older forms of the calls, which MPI libraries still use. */
#ifndef WEFT_UCP_API_UCP_COMPAT_H
#define WEFT_UCP_API_UCP_COMPAT_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_endpoint.h>

BEGIN_C_DECLS

/*
 * Each is described by how it differs from its successor, whose rules hold otherwise.
 *
 * - A call named *_nb takes the datatype, the callback and the flags as arguments. Its callback
 *   gets no user data.
 * - A call named *_nbr takes the caller's storage for the request, as ucp_request_param_t::request
 *   does, and has no callback.
 * - A call named *_nbi gives no request. UCS_INPROGRESS means that the buffer is in use until a
 *   flush has completed.
 * - A blocking call makes progress on its own worker until it is done, so callbacks may run in it.
 */

/* Requests */

/** ucp_send_nbx_callback_t without the user data. */
typedef void (*ucp_send_callback_t)(void* request, ucs_status_t status);

/** ucp_tag_recv_nbx_callback_t without the user data. */
typedef void (*ucp_tag_recv_callback_t)(void* request, ucs_status_t status,
                                        ucp_tag_recv_info_t* info);

/** ucp_stream_recv_nbx_callback_t without the user data. */
typedef void (*ucp_stream_recv_callback_t)(void* request, ucs_status_t status, size_t length);

/** Not 0 once ucp_request_check_status() gives anything but UCS_INPROGRESS. */
int ucp_request_is_completed(void* request);

/** ucp_tag_recv_request_test() that takes any request. Only a tagged receive touches @p info. */
ucs_status_t ucp_request_test(void* request, ucp_tag_recv_info_t* info);

/** Unlike with ucp_request_free(), the callback of an unfinished request will still run. */
void ucp_request_release(void* request);

/** Returns NULL, as the interface specifies. See ucp_request_param_t::request instead. */
void* ucp_request_alloc(ucp_worker_h worker);

/* Workers and endpoints */

/** ucp_worker_query() for the address alone. */
ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t** address_p,
                                    size_t* address_length_p);

/**
 * Changes the error handler or the user data of @p ep, which is how one from an accept handler
 * gets them. The peer and the error-handling mode cannot be changed.
 *
 * @return NULL, or an error that leaves the endpoint as it was.
 */
ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t* params);

/** For ucp_ep_close_nb(). Note that 0 forces here, and does not in ucp_ep_close_nbx(). */
enum ucp_ep_close_mode { UCP_EP_CLOSE_MODE_FORCE = 0, UCP_EP_CLOSE_MODE_FLUSH = 1 };

/** ucp_ep_close_nbx() with no callback. */
ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode);

/** ucp_ep_close_nb() with UCP_EP_CLOSE_MODE_FLUSH. */
ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep);

/** A blocking ucp_disconnect_nb(). It does not wait for a peer that has gone. */
void ucp_ep_destroy(ucp_ep_h ep);

/* Tagged messages */

/** See ucp_tag_send_nbx(). */
ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb);

/** See ucp_tag_send_nbx(). Only after UCS_INPROGRESS is there anything to check in @p req. */
ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void* buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void* req);

/** See ucp_tag_send_sync_nbx(). */
ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb);

/** ucp_tag_recv_nbx() with UCP_OP_ATTR_FLAG_NO_IMM_CMPL, so @p cb may run inside the call. */
ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void* buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb);

/** See ucp_tag_recv_nbx(). Unless the call fails, ask ucp_tag_recv_request_test() about @p req. */
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void* buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                              void* req);

/** ucp_tag_msg_recv_nbx() with UCP_OP_ATTR_FLAG_NO_IMM_CMPL, so @p cb may run inside the call. */
ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void* buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb);

/* Active messages */

/** For the `flags` of a ucp_am_callback_t. */
enum ucp_cb_param_flags {
    /** The handler may return UCS_INPROGRESS, and keep the data until ucp_am_data_release(). */
    UCP_CB_PARAM_FLAG_DATA = UCS_BIT(0)
};

/**
 * ucp_am_recv_callback_t with no header and no rendezvous. @p reply_ep is NULL unless the sender
 * used UCP_AM_SEND_FLAG_REPLY.
 */
typedef ucs_status_t (*ucp_am_callback_t)(void* arg, void* data, size_t length, ucp_ep_h reply_ep,
                                          unsigned flags);

/**
 * ucp_worker_set_am_recv_handler() for messages from ucp_am_send_nb(). One worker can have
 * handlers of both kinds, under different ids.
 */
ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void* arg, uint32_t flags);

/** ucp_am_send_nbx() with no header, and always with UCP_AM_SEND_FLAG_EAGER. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void* buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags);

/* Streams */

/** See ucp_stream_send_nbx(). @p flags is 0. */
ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void* buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb,
                                    unsigned flags);

/** See ucp_stream_recv_nbx(). */
ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void* buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t* length, unsigned flags);

/* Keys */

/**
 * ucp_memh_pack(), for a buffer that goes to ucp_rkey_buffer_release(). A program that is to run
 * on OpenUCX too must use this form: there, ucp_memh_pack() cannot make a remote key.
 */
ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void** rkey_buffer_p,
                           size_t* size_p);

/** See ucp_memh_buffer_release(). */
void ucp_rkey_buffer_release(void* rkey_buffer);

/* Put and get */

/** ucp_put_nbx() of bytes: blocking, without a request, and with one. All three need a flush. */
ucs_status_t ucp_put(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey);
ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey);
ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void* buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);

/** ucp_get_nbx() of bytes: blocking, without a request, and with one. */
ucs_status_t ucp_get(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey);
ucs_status_t ucp_get_nbi(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey);
ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void* buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb);

/** ucp_ep_flush_nbx(): blocking, and with a request. @p flags is 0. */
ucs_status_t ucp_ep_flush(ucp_ep_h ep);
ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb);

/** ucp_worker_flush_nbx(): blocking, and with a request. @p flags is 0. */
ucs_status_t ucp_worker_flush(ucp_worker_h worker);
ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb);

/* Atomics */

/** For ucp_atomic_post(). The numbers are not those of ucp_atomic_op_t. */
typedef enum {
    UCP_ATOMIC_POST_OP_ADD = 0,
    UCP_ATOMIC_POST_OP_AND = 1,
    UCP_ATOMIC_POST_OP_OR = 2,
    UCP_ATOMIC_POST_OP_XOR = 3,
    UCP_ATOMIC_POST_OP_LAST = 4
} ucp_atomic_post_op_t;

/**
 * ucp_atomic_op_nbx() with no reply, on a word of @p op_size bytes.
 *
 * @return UCS_OK once the operation is on its way, or an error. Never UCS_INPROGRESS.
 */
ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey);

/** For ucp_atomic_fetch_nb(). */
typedef enum {
    UCP_ATOMIC_FETCH_OP_FADD = 0,
    UCP_ATOMIC_FETCH_OP_SWAP = 1,
    UCP_ATOMIC_FETCH_OP_CSWAP = 2,
    UCP_ATOMIC_FETCH_OP_FAND = 3,
    UCP_ATOMIC_FETCH_OP_FOR = 4,
    UCP_ATOMIC_FETCH_OP_FXOR = 5,
    UCP_ATOMIC_FETCH_OP_LAST = 6
} ucp_atomic_fetch_op_t;

/**
 * ucp_atomic_op_nbx() with @p value as the operand and @p result as the reply buffer. So CSWAP
 * compares with @p value, and takes the word to store from @p result.
 */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void* result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb);

/** ucp_atomic_post() with UCP_ATOMIC_POST_OP_ADD. */
ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey);
ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey);

/** Adds, and blocks until the old value is in @p result. */
ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t* result);
ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t* result);

/** Stores @p swap, and blocks until the old value is in @p result. */
ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t* result);
ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t* result);

/** Stores @p swap if the word equals @p compare, and blocks until the old value is in @p result. */
ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t* result);
ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t* result);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
