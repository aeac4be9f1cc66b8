/* Access to a peer's memory: put, get and atomics, and the calls that order them. */
#ifndef WEFT_UCP_API_UCP_RMA_H
#define WEFT_UCP_API_UCP_RMA_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/*
 * A remote address is a pointer of the peer's, as an integer. The whole range has to lie in the
 * region of the key, and the key has to carry the right to read or write it. Any other access
 * leaves the memory alone and fails: in the call, in its request, or in the next flush.
 *
 * The target posts nothing, but its worker should keep making progress, because some transports
 * have it carry out the access. Operations may overtake each other unless a fence or a flush lies
 * between them. All of them complete through `cb.send`.
 */

/** For the address and the key of a put that takes them from a list. */
#define UCP_REMOTE_ADDR_INVALID UINT64_MAX
#define UCP_RKEY_INVALID NULL

/**
 * Writes @p count elements of any datatype to one range at @p remote_addr. Completes when
 * @p buffer may be changed; only a flush shows that the bytes have landed. Needs UCP_FEATURE_RMA.
 *
 * To write @p count separate blocks, set both `datatype` and `remote_datatype` to
 * ucp_dt_make_sgl(), point @p buffer to a ucp_dt_local_sgl_t and `remote` to a
 * ucp_dt_remote_sgl_t, set `remote_count` to @p count, and pass the two constants above.
 */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param);

/**
 * Reads from @p remote_addr into @p buffer, of any datatype. Completes when the bytes are there, so
 * it needs no flush. Needs UCP_FEATURE_RMA.
 */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param);

/** What an atomic does to the remote word. `operand` is the value at its `buffer`. */
typedef enum {
    UCP_ATOMIC_OP_ADD = 0,   /**< `word += operand` */
    UCP_ATOMIC_OP_SWAP = 1,  /**< `word = operand` */
    UCP_ATOMIC_OP_CSWAP = 2, /**< `if (word == operand) word = *reply_buffer` */
    UCP_ATOMIC_OP_AND = 3,   /**< `word &= operand` */
    UCP_ATOMIC_OP_OR = 4,    /**< `word |= operand` */
    UCP_ATOMIC_OP_XOR = 5,   /**< `word ^= operand` */
    UCP_ATOMIC_OP_LAST = 6
} ucp_atomic_op_t;

/**
 * Updates one aligned word of registered host memory, atomically with respect to every other UCP
 * atomic on it, whichever peer or transport that comes from. @p count is 1. `datatype` is
 * required: `ucp_dt_make_contig(4)` with UCP_FEATURE_AMO32, or `(8)` with UCP_FEATURE_AMO64.
 * @p buffer is needed only during the call. Any part on a device gives UCS_ERR_UNSUPPORTED.
 *
 * With a `reply_buffer`, which SWAP and CSWAP require, the operation completes when the word's old
 * value is there. Without one it is like a put, and only a flush shows that it has been applied.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void* buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t* param);

/**
 * Completes when the puts, gets and atomics that were started on @p ep before it are finished on
 * both sides, those whose requests were freed included. If any of them failed, so does the flush.
 * It does not wait for a rendezvous send to be matched. Many flushes can be in progress at once.
 */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t* param);

/** ucp_ep_flush_nbx() on every endpoint of @p worker, as one operation. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t* param);

/**
 * On each endpoint of @p worker, makes the puts, gets and atomics started so far take effect
 * before those started later. It says nothing of when, nor of the order between endpoints.
 */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
