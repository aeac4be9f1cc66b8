/* Requests: the options of an operation, and how its completion is reported. */
#ifndef WEFT_UCP_API_UCP_REQUEST_H
#define WEFT_UCP_API_UCP_REQUEST_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/*
 * A call that takes a ucp_request_param_t returns one of three things:
 *
 * | Result           | Meaning                   | Callback               | To free            |
 * |------------------|---------------------------|------------------------|--------------------|
 * | NULL             | The operation is complete | Does not run           | Nothing            |
 * | UCS_PTR_IS_ERR() | It failed                 | Does not run           | Nothing            |
 * | UCS_PTR_IS_PTR() | It goes on, as a request  | Runs once, at the end  | ucp_request_free() |
 *
 * Until an operation is complete its buffer belongs to the library. A send that is complete will
 * arrive without any further call by the sender, but has not necessarily arrived yet.
 *
 * A request pointer is the start of ucp_params_t::request_size bytes that the library leaves to
 * the program. Unless UCP_OP_ATTR_FLAG_NO_IMM_CMPL is set, the callback does not run inside the
 * call that starts the operation, so the caller can fill those bytes in afterwards.
 *
 * When a callback runs, its request already has its final status. It may free that request and
 * start other operations, but must not call ucp_worker_progress() or anything that blocks.
 */

/** Ends a send, put, get, atomic, flush or close. */
typedef void (*ucp_send_nbx_callback_t)(void* request, ucs_status_t status, void* user_data);

/**
 * Ends a tagged receive. @p tag_info is never NULL. It describes the message if @p status is UCS_OK
 * or UCS_ERR_MESSAGE_TRUNCATED.
 */
typedef void (*ucp_tag_recv_nbx_callback_t)(void* request, ucs_status_t status,
                                            const ucp_tag_recv_info_t* tag_info, void* user_data);

/** Ends a stream receive, which on success has stored @p length bytes. */
typedef void (*ucp_stream_recv_nbx_callback_t)(void* request, ucs_status_t status, size_t length,
                                               void* user_data);

/** Ends ucp_am_recv_data_nbx(), which on success has stored @p length bytes. */
typedef void (*ucp_am_recv_data_nbx_callback_t)(void* request, ucs_status_t status, size_t length,
                                                void* user_data);

/** For ucp_request_param_t::op_attr_mask: the members that are set, and options. */
typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = UCS_BIT(0),
    UCP_OP_ATTR_FIELD_CALLBACK = UCS_BIT(1),
    UCP_OP_ATTR_FIELD_USER_DATA = UCS_BIT(2),
    UCP_OP_ATTR_FIELD_DATATYPE = UCS_BIT(3),
    UCP_OP_ATTR_FIELD_FLAGS = UCS_BIT(4),
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = UCS_BIT(5),
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = UCS_BIT(6),
    UCP_OP_ATTR_FIELD_RECV_INFO = UCS_BIT(7),
    UCP_OP_ATTR_FIELD_MEMH = UCS_BIT(8),
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = UCS_BIT(9),
    UCP_OP_ATTR_FIELD_REMOTE = UCS_BIT(10),
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = UCS_BIT(11),

    /**
     * Return a request in place of NULL, so that every success goes through the callback. That
     * may then run, and even free the request, before the call returns.
     */
    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = UCS_BIT(16),
    /**
     * Getting the buffer back soon matters more than early delivery. Over shared memory, a tagged
     * send of under 256 KiB is then eager whatever the traffic, while its receiver has room.
     */
    UCP_OP_ATTR_FLAG_FAST_CMPL = UCS_BIT(17),
    /** Rather than return a request, do nothing and fail with UCS_ERR_NO_RESOURCE. */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = UCS_BIT(18),
    /** Hint that more operations follow. Weft batches bursts with or without it. */
    UCP_OP_ATTR_FLAG_MULTI_SEND = UCS_BIT(19)
} ucp_op_attr_t;

/** The options of one operation. With a mask of 0 it moves bytes and has no callback. */
typedef struct {
    uint32_t op_attr_mask; /**< Bits of ucp_op_attr_t. */
    uint32_t flags;        /**< Each call names the ones it takes. Default: 0. */
    /**
     * The caller's own storage for the request: the END of a block, aligned as by malloc(), of
     * ucp_context_attr_t::request_size bytes. The block needs no initial value, gets no
     * `request_init`, and is not passed to ucp_request_free(). It is the caller's again once the
     * operation is complete. That of a tagged receive holds the status and the envelope even if
     * the call returned NULL or an error.
     */
    void* request;
    union {
        ucp_send_nbx_callback_t send;
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream;
        ucp_am_recv_data_nbx_callback_t recv_am;
    } cb;
    ucp_datatype_t datatype;       /**< Default: `ucp_dt_make_contig(1)`. */
    void* user_data;               /**< For the callback. Default: NULL. */
    void* reply_buffer;            /**< See ucp_atomic_op_nbx(). */
    ucs_memory_type_t memory_type; /**< The buffer's, to spare a search. HOST is not checked. */
    /** Where a receive that returns NULL reports what it got. */
    union {
        size_t* length;                /**< For ucp_am_recv_data_nbx(). */
        ucp_tag_recv_info_t* tag_info; /**< For tagged receives. */
    } recv_info;
    ucp_mem_h memh;                 /**< A registration that holds the whole buffer. */
    ucp_datatype_t remote_datatype; /**< This and the next two: see ucp_put_nbx(). */
    const void* remote;
    size_t remote_count;
} ucp_request_param_t;

/** UCS_INPROGRESS, or the final status of any kind of request. Makes no progress. */
ucs_status_t ucp_request_check_status(void* request);

/**
 * Withdraws a tagged receive that no message has matched yet: it completes with UCS_ERR_CANCELED,
 * callback included, before this call returns. Any other request is left to take its course.
 * Either way the request still has to be freed.
 */
void ucp_request_cancel(ucp_worker_h worker, void* request);

/**
 * Gives a request back. If it is unfinished, the operation goes on and still needs its buffer,
 * but its callback will not run. Compare ucp_request_release().
 */
void ucp_request_free(void* request);

/** For ucp_request_attr_t::field_mask. */
typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = UCS_BIT(0),      /**< `debug_string`. Needs the next. */
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = UCS_BIT(1), /**< `debug_string_size`. */
    UCP_REQUEST_ATTR_FIELD_STATUS = UCS_BIT(2),
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = UCS_BIT(3)
} ucp_req_attr_field;

typedef struct {
    uint64_t field_mask;
    char* debug_string;         /**< The caller's buffer, for a description of the operation. */
    size_t debug_string_size;   /**< Its size. Text that does not fit is cut. */
    ucs_status_t status;        /**< As from ucp_request_check_status(). */
    ucs_memory_type_t mem_type; /**< That of the operation's buffer. */
} ucp_request_attr_t;

/** Fills the members of @p attr that its mask names. */
ucs_status_t ucp_request_query(void* request, ucp_request_attr_t* attr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
