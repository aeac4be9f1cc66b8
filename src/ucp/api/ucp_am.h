/* Active messages, which run a handler at the receiver. They need UCP_FEATURE_AM. */
#ifndef WEFT_UCP_API_UCP_AM_H
#define WEFT_UCP_API_UCP_AM_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/** For ucp_am_recv_param_t::recv_attr. DATA and RNDV never come together. */
typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = UCS_BIT(0), /**< `reply_ep` is set. */
    UCP_AM_RECV_ATTR_FLAG_DATA = UCS_BIT(16),     /**< The handler may keep the payload. */
    UCP_AM_RECV_ATTR_FLAG_RNDV = UCS_BIT(17)      /**< The payload is still with the sender. */
} ucp_am_recv_attr_t;

/** What a handler learns about a message, for the length of its call. */
typedef struct ucp_am_recv_param {
    uint64_t recv_attr; /**< Bits of ucp_am_recv_attr_t. */
    /**
     * The pair of the endpoint that sent the message (see ucp_ep_create()). If the program has not
     * created it, the library lends it until 1024 later peers have gone: see docs/reliability.md.
     */
    ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

/**
 * Handles one whole message, from the worker's progress and under the rules of any callback.
 * Messages from one endpoint are handled in the order sent, across ids and sizes. @p header lasts
 * until the handler returns. @p length is that of the payload, and the flags tell what @p data is:
 *
 * - Neither: the payload, until the handler returns. Return UCS_OK.
 * - DATA: the payload. Return UCS_OK to be done with it, or UCS_INPROGRESS to keep it until
 *   ucp_am_data_release() or ucp_am_recv_data_nbx().
 * - RNDV: a descriptor, never for an empty payload. Pass it to ucp_am_recv_data_nbx() here, or
 *   return UCS_INPROGRESS and do so later. Otherwise the payload is dropped, and the send
 *   completes with the status that the handler returns.
 */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void* arg, const void* header, size_t header_length,
                                               void* data, size_t length,
                                               const ucp_am_recv_param_t* param);

/** For ucp_am_handler_param_t::flags. */
enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG = UCS_BIT(0),      /**< No effect: messages always come whole. */
    UCP_AM_FLAG_PERSISTENT_DATA = UCS_BIT(1) /**< Every message without RNDV is to have DATA. */
};

/** For ucp_am_handler_param_t::field_mask. */
enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = UCS_BIT(0),
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = UCS_BIT(1),
    UCP_AM_HANDLER_PARAM_FIELD_CB = UCS_BIT(2),
    UCP_AM_HANDLER_PARAM_FIELD_ARG = UCS_BIT(3)
};

/** What ucp_worker_set_am_recv_handler() takes. `id` and `cb` are required. */
typedef struct ucp_am_handler_param {
    uint64_t field_mask;
    unsigned id;               /**< Below 65536. */
    uint32_t flags;            /**< Bits of ucp_am_cb_flags. Default: 0. */
    ucp_am_recv_callback_t cb; /**< NULL leaves the id without a handler. */
    void* arg;                 /**< For the handler. Default: NULL. */
} ucp_am_handler_param_t;

/** Sets or replaces the handler of one id. A message whose id has none is dropped. */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t* param);

/** For ucp_request_param_t::flags in ucp_am_send_nbx(). Without EAGER or RNDV, size decides. */
enum ucp_send_am_flags {
    UCP_AM_SEND_FLAG_REPLY = UCS_BIT(0),       /**< Give the handler a `reply_ep`. */
    UCP_AM_SEND_FLAG_EAGER = UCS_BIT(1),       /**< The handler gets the payload itself. */
    UCP_AM_SEND_FLAG_RNDV = UCS_BIT(2),        /**< The handler gets a descriptor. */
    UCP_AM_SEND_FLAG_COPY_HEADER = UCS_BIT(3), /**< The header is needed only during the call. */
    UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY /**< An older name. */
};

/**
 * Sends a header and a payload of @p count elements to handler @p id of the peer's worker. Either
 * may be empty. The header is in host memory, and no longer than ucp_worker_attr_t::max_am_header.
 * Completes, through `cb.send`, when both may be changed.
 */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length,
                                 const void* buffer, size_t count,
                                 const ucp_request_param_t* param);

/**
 * Moves a payload into @p buffer, which must have room for all of it. @p data_desc is the `data`
 * of a handler that saw RNDV or DATA, and the call uses it up even on failure.
 *
 * Completes through `cb.recv_am`, in a later progress call. Only with
 * UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL can it return NULL, with the length in `recv_info.length` where
 * that was given, or UCS_ERR_NO_RESOURCE, which leaves the descriptor usable.
 */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer,
                                      size_t count, const ucp_request_param_t* param);

/** Gives back the `data` that a handler kept. For a rendezvous, the send completes with UCS_OK. */
void ucp_am_data_release(ucp_worker_h worker, void* data);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
