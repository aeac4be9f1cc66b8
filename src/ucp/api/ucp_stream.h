/* Byte streams between paired endpoints. They need UCP_FEATURE_STREAM. */
#ifndef WEFT_UCP_API_UCP_STREAM_H
#define WEFT_UCP_API_UCP_STREAM_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_request.h>

#include <sys/types.h>

BEGIN_C_DECLS

/*
 * What is sent on an endpoint can be read, in order, on its pair (see ucp_ep_create()). As in TCP,
 * the boundaries between sends are lost.
 */

/** Appends @p count elements. Completes, through `cb.send`, when @p buffer may be changed. */
ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void* buffer, size_t count,
                                     const ucp_request_param_t* param);

/** For ucp_request_param_t::flags in ucp_stream_recv_nbx(). */
typedef enum {
    UCP_STREAM_RECV_FLAG_WAITALL = UCS_BIT(0) /**< Complete only when the buffer is full. */
} ucp_stream_recv_flags_t;

/**
 * Reads up to @p count elements. Receives are served in the order posted. Without WAITALL, one
 * completes as soon as it has something: a whole number of elements of a contiguous datatype, or
 * any number of bytes of another.
 *
 * Completes through `cb.recv_stream`. If the call returns NULL, the number of bytes is in
 * @p length; `recv_info` is not used.
 */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void* buffer, size_t count, size_t* length,
                                     const ucp_request_param_t* param);

/** ucp_request_check_status() for a stream receive. On UCS_OK, also gives the number of bytes. */
ucs_status_t ucp_stream_recv_request_test(void* request, size_t* length_p);

/**
 * Reads the next bytes where they already are, in a buffer of the library's. Makes no progress.
 *
 * @return Not a request, but the address of @p length bytes, which the caller passes to
 *         ucp_stream_data_release(). NULL if nothing is waiting, or an error.
 */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t* length);

/** Gives back what ucp_stream_recv_data_nb() returned, before @p ep is closed. */
void ucp_stream_data_release(ucp_ep_h ep, void* data);

/** An endpoint that has bytes to read. */
typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    void* user_data;      /**< Its ucp_ep_params_t::user_data. */
    unsigned flags;       /**< Unused. */
    uint8_t reserved[16]; /**< Unused. */
} ucp_stream_poll_ep_t;

/**
 * Lists up to @p max_eps endpoints on which bytes have arrived that no receive has taken. Read
 * all that a listed endpoint has, since it need not be listed again until more comes. Makes no
 * progress. @p flags is 0.
 *
 * @return How many were written to @p poll_eps, or a negative ucs_status_t.
 */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t* poll_eps, size_t max_eps,
                               unsigned flags);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
