/* Tagged messages, matched as in MPI. They need UCP_FEATURE_TAG. */
#ifndef WEFT_UCP_API_UCP_TAG_H
#define WEFT_UCP_API_UCP_TAG_H

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/*
 * A receive is posted on a worker and takes a message from any peer. The two match if their tags
 * agree in every bit that is set in the receive's mask. A message goes to the oldest receive that
 * matches it, and otherwise waits. Messages sent on one endpoint are matched in the order in which
 * they were sent, whatever their sizes, though they may complete in another.
 */

/**
 * Sends @p count elements. Completes, through `cb.send`, when @p buffer may be changed. For a
 * large message that is only after the peer has posted a matching receive.
 */
ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t* param);

/**
 * A send that, at any size, also waits to be matched by a receive. It never returns NULL, and
 * works in every error-handling mode.
 */
ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t* param);

/**
 * Receives one message of at most @p count elements. Completes through `cb.recv`. If the call
 * returns NULL, the envelope is in `recv_info.tag_info` where that was given.
 *
 * A longer message is used up and gives UCS_ERR_MESSAGE_TRUNCATED, with the envelope filled in and
 * the contents of @p buffer unspecified. Its sender completes as usual.
 */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t* param);

/**
 * Looks for the waiting message that a receive with this tag and mask would get, and copies its
 * envelope to @p info. Makes no progress.
 *
 * @param remove If not 0, the message is set aside where no other receive or probe can find it,
 *               and the result must go to ucp_tag_msg_recv_nbx(). If 0, the result is good only
 *               for comparing with NULL.
 * @return NULL if there is none.
 */
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t* info);

/** ucp_tag_recv_nbx() for a message that a probe set aside. The call uses @p message up. */
ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void* buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t* param);

/** ucp_request_check_status() for a tagged receive. Once it is complete, also fills @p info. */
ucs_status_t ucp_tag_recv_request_test(void* request, ucp_tag_recv_info_t* info);

END_C_DECLS

#endif
