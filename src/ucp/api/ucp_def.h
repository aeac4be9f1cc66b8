/* The handles, and the few other types that several parts of the interface share. */
#ifndef WEFT_UCP_API_UCP_DEF_H
#define WEFT_UCP_API_UCP_DEF_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stddef.h>
#include <stdint.h>

/** Settings, from ucp_config_read() until ucp_config_release(). */
typedef struct ucp_config ucp_config_t;

/** An instance of the library, from ucp_init() until ucp_cleanup(). */
typedef struct ucp_context* ucp_context_h;

/** A channel with its own progress, from ucp_worker_create() until ucp_worker_destroy(). */
typedef struct ucp_worker* ucp_worker_h;

/** Bytes that tell how to reach a worker, from ucp_worker_query(). */
typedef struct ucp_address ucp_address_t;

/** A connection to one worker, from ucp_ep_create() until ucp_ep_close_nbx(). */
typedef struct ucp_ep* ucp_ep_h;

/** A listening socket address, from ucp_listener_create() until ucp_listener_destroy(). */
typedef struct ucp_listener* ucp_listener_h;

/** A client that waits for an answer, until ucp_ep_create() or ucp_listener_reject(). */
typedef struct ucp_conn_request* ucp_conn_request_h;

/** A registered region of this process, from ucp_mem_map() until ucp_mem_unmap(). */
typedef struct ucp_mem* ucp_mem_h;

/** The right to access a peer's region, from ucp_ep_rkey_unpack() until ucp_rkey_destroy(). */
typedef struct ucp_rkey* ucp_rkey_h;

/** Tables in GPU memory of the buffers that kernels put from, and of those that they put to. */
typedef struct ucp_device_local_mem_list* ucp_device_local_mem_list_h;
typedef struct ucp_device_remote_mem_list* ucp_device_remote_mem_list_h;

/** A message that ucp_tag_probe_nb() has set aside, until ucp_tag_msg_recv_nbx(). */
typedef struct ucp_recv_desc* ucp_tag_message_h;

/** How to read a buffer and a count. See ucp_datatype.h. */
typedef uint64_t ucp_datatype_t;

/** The label that a message is matched by. All 64 bits are the program's. */
typedef uint64_t ucp_tag_t;

/** The envelope of a tagged message. */
typedef struct ucp_tag_recv_info {
    ucp_tag_t sender_tag; /**< The whole tag as sent, bits outside the receive's mask included. */
    size_t length;        /**< In bytes. */
} ucp_tag_recv_info_t;

/** Room for the name of a context, worker or endpoint, with its NUL. Longer names are cut. */
#define UCP_ENTITY_NAME_MAX 32

/* NOLINTEND(modernize-*) */
#endif
