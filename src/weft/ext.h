/* What Weft offers beyond the UCP interface. */
#ifndef WEFT_EXT_H
#define WEFT_EXT_H

#include <ucp/api/ucp.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The traffic that one protocol carried over one transport. Both names are static strings.
 *
 * Transports are "self", "shm", "rc" and "tcp", and between devices "cuda_ipc", "rocm_ipc" and
 * "ze_ipc".
 * Protocols are:
 *
 * | Name             | What happened                                                      |
 * |------------------|--------------------------------------------------------------------|
 * | `eager`          | The payload travelled with its envelope, in one message.           |
 * | `eager/multi`    | The payload followed its envelope at once, in fragments.           |
 * | `rndv/rkey_ptr`  | The receiver copied from its mapping of the sender's memory.       |
 * | `rndv/get/zcopy` | The receiver read the sender's buffer.                             |
 * | `rndv/put/zcopy` | The sender wrote the receiver's buffer.                            |
 * | `rndv/am`        | The payload followed as messages, once the receiver asked for it.  |
 * | `rndv/send/ppln` | The same, staged in pinned host fragments to or from a device.     |
 * | `put/mapped`, `get/mapped`, `atomic/mapped` | Loads and stores on mapped memory.      |
 * | `put/zcopy`, `get/zcopy`                    | A copy that needs nothing of the target. |
 * | `put/am`, `get/am`, `atomic/am`             | The target's worker did the access.    |
 * | `atomic/offload`                            | The target's adapter did it.           |
 * | `put/ppln`, `get/ppln`                      | The same, staged to or from a device.  |
 * | `put/peer`, `get/peer`                      | The target's GPU did the one copy.     |
 * | `rndv/frag`, `put/frag`, `get/frag`         | Both GPUs copied, through fragments.   |
 *
 * Over NVLink between hosts, `get/zcopy` needs the target's worker to confirm what was read.
 */
typedef struct weft_counter { /* NOLINT(modernize-use-using) */
    const char* transport;
    const char* protocol;
    uint64_t operations;          /**< Sends, puts, gets and atomics that this side started. */
    uint64_t bytes;               /**< Their payload. */
    uint64_t incoming_operations; /**< Those that a peer started and this side's worker handled. */
    uint64_t incoming_bytes;      /**< Their payload. */
} weft_counter_t;

/**
 * Reads the counters of @p worker that are not zero, under the worker's threading rules.
 *
 * @return How many there are. At most @p capacity of them are written to @p counters.
 */
size_t weft_worker_counters(ucp_worker_h worker, weft_counter_t* counters, size_t capacity);

/**
 * Like weft_worker_counters(), summed over all workers of this process, destroyed ones included.
 * Any thread may call it. UCX_REPORT=y prints the same figures when the process exits.
 */
size_t weft_process_counters(weft_counter_t* counters, size_t capacity);

typedef enum weft_operation {                  /* NOLINT(modernize-use-using) */
                              WEFT_OP_SEND,    /**< Of a tagged, active or stream message. */
                              WEFT_OP_RECEIVE, /**< Of the same. */
                              WEFT_OP_PUT,
                              WEFT_OP_GET,
                              WEFT_OP_ATOMIC
} weft_operation_t;

enum weft_question_flags {
    WEFT_QUESTION_SCATTERED = 1, /**< The data is not contiguous. */
    WEFT_QUESTION_ALLOCATED = 2  /**< Host memory is from ucp_mem_map with UCP_MEM_MAP_ALLOCATE. */
};

/** A transfer to be explained. All zeros is a send from host memory to host memory. */
typedef struct weft_question { /* NOLINT(modernize-use-using) */
    weft_operation_t operation;
    ucs_memory_type_t local_memory;
    ucs_memory_type_t remote_memory;
    unsigned flags; /**< Of weft_question_flags. */
} weft_question_t;

/**
 * Prints the path that such a transfer takes at each size and, for each faster transport or
 * protocol, why it is not taken and what would enable it. It ends with what has kept real buffers
 * off a faster path so far. The text is for people, and may change.
 *
 * It follows the worker's threading rules, sends nothing, and waits up to 2 s for an endpoint that
 * is still connecting. What the peer decides is told as if its settings were this side's.
 *
 * @return UCS_ERR_NOT_CONNECTED if the endpoint has never had a connection, UCS_ERR_UNSUPPORTED if
 *         the context cannot use the local type of memory, or UCS_ERR_INVALID_PARAM.
 */
ucs_status_t weft_ep_explain(ucp_ep_h ep, const weft_question_t* question, FILE* stream);

/** Static strings, as in weft_counter_t. The protocol is "none" if the transfer is impossible. */
typedef struct weft_path { /* NOLINT(modernize-use-using) */
    const char* transport;
    const char* protocol;
} weft_path_t;

/**
 * The path for one size, for a program to read. Otherwise it is like weft_ep_explain(). Over "shm",
 * a tagged message for which it says "eager/multi" may go by rendezvous, as the traffic suggests.
 */
ucs_status_t weft_ep_path(ucp_ep_h ep, const weft_question_t* question, size_t size,
                          weft_path_t* path);

/** One run of bytes in a list: where it is here, where it is in the peer's region, and how long. */
typedef struct weft_segment { /* NOLINT(modernize-use-using) */
    void* local;
    uint64_t remote;
    size_t length;
} weft_segment_t;

/**
 * Puts every segment, in no particular order, and otherwise as ucp_put_nbx() does: one request
 * stands for them all. They are moved in batches, so many small ones cost little more than one of
 * their total length. The list itself may be reused as soon as the call returns. If any segment is
 * outside the key's region, nothing is moved.
 */
ucs_status_ptr_t weft_put_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param);

/** Like weft_put_list(), as ucp_get_nbx() is like ucp_put_nbx(). */
ucs_status_ptr_t weft_get_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param);

/**
 * Takes back a send of which nothing has left, or a tagged send that waits at this side for a
 * receive: a synchronous one, or a rendezvous. Either the request completes with UCS_ERR_CANCELED
 * and no receive ever gets the message, or it completes as it would have. Free it as usual.
 *
 * @return UCS_OK if the request has been completed as cancelled. UCS_INPROGRESS if the peer has
 * been asked: it answers when it next progresses, and a receive or a removing probe that matched
 *         first wins. UCS_ERR_BUSY if it is too late, or the request is no such send.
 */
ucs_status_t weft_send_cancel(ucp_worker_h worker, void* request);

/** An operation for weft_enqueue(). What it does not use should be zero. */
typedef struct weft_enqueued_op { /* NOLINT(modernize-use-using) */
    weft_operation_t operation;   /**< Any but an atomic. Sends and receives are tagged. */
    /** A receive takes any peer's message all the same, but fails if this one does. It may be NULL.
     */
    ucp_ep_h ep;
    void* buffer;
    size_t length;

    ucp_tag_t tag;
    ucp_tag_t ignored_bits;    /**< Of the tag, for a receive. */
    ucp_tag_recv_info_t* info; /**< Unless NULL, a receive fills it before the stream goes on. */

    ucp_rkey_h rkey;
    uint64_t remote;
    /** Unless NULL, a put or a get moves these, in place of `buffer`, `length` and `remote`. */
    const weft_segment_t* segments;
    size_t count;
} weft_enqueued_op_t;

/**
 * Puts operations in the order of a CUDA stream (a CUstream or cudaStream_t). They begin together
 * when the stream's earlier work has finished, and its later work waits until they have all ended,
 * however they end. A put has ended when its bytes are at the target. Two peers that send to each
 * other must each have the send and the receive in one call.
 *
 * The worker needs UCS_THREAD_MODE_MULTI. A thread of Weft's progresses it while a stream waits,
 * and so may run any of its callbacks. @p ops, their lists and their keys may go once the call has
 * returned. Of @p param it uses what concerns the request.
 *
 * The request completes with the first failure, if any. After ucp_request_cancel(), what has not
 * begun is skipped, and sends and receives that nothing has matched are taken back.
 *
 * While the stream is being captured, the operations go into the graph, and run at each launch.
 * The request then completes when a launch fails, or else when the graph has been destroyed.
 */
ucs_status_ptr_t weft_enqueue(ucp_worker_h worker, const weft_enqueued_op_t* ops, size_t count,
                              void* stream, const ucp_request_param_t* param);

/** Work of the application's own for weft_enqueue_task(). A thread of Weft's calls the functions.
 */
typedef struct weft_task { /* NOLINT(modernize-use-using) */
    /** Each time that the stream has come to it. */
    void (*start)(void* argument);
    /** Then again and again, until it returns nonzero and the stream goes on. It must not block. */
    int (*poll)(void* argument);
    /**
     * Once, and last: with UCS_OK after its one run or when its graph has been destroyed, with
     * UCS_ERR_CANCELED from within ucp_worker_destroy(), or with the GPU's or the driver's failure.
     */
    void (*end)(void* argument, ucs_status_t status);
    void* argument;
} weft_task_t;

/**
 * Readies @p worker for tasks on the GPU of @p stream, under the worker's threading rules. The
 * first call for a GPU pins memory, and may wait for its kernels. weft_enqueue() calls it too.
 */
ucs_status_t weft_worker_prepare_stream(ucp_worker_h worker, void* stream);

/**
 * What weft_enqueue() is made from, for a library that does its own locking and progress. Any
 * thread may call it, but not under a lock that the task needs: like a kernel's launch, it waits
 * while the stream's queue is full. Unless @p is_captured is NULL, it is told whether the task goes
 * into a graph. After an error, none of the task's functions is called.
 */
ucs_status_t weft_enqueue_task(ucp_worker_h worker, const weft_task_t* task, void* stream,
                               int* is_captured);

/** Whether UCX_LISTENER_SECRET, from any source, gives @p context a secret. */
int weft_context_has_listener_secret(ucp_context_h context);

/**
 * Sets the secret of the listeners, and of the endpoints to listeners, that @p worker makes from
 * now on. An empty one means no secret, and NULL goes back to UCX_LISTENER_SECRET. It follows the
 * worker's threading rules.
 */
void weft_worker_set_listener_secret(ucp_worker_h worker, const char* secret);

/** Weft's own release, such as "0.1.0". ucp_get_version() gives that of the UCP interface. */
const char* weft_version(void);

#ifdef __cplusplus
}
#endif

#endif
