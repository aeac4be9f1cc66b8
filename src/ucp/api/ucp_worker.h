/* Workers: their addresses, their progress, and sleeping until they have work. */
#ifndef WEFT_UCP_API_UCP_WORKER_H
#define WEFT_UCP_API_UCP_WORKER_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

/** What a program wants to be woken for. A worker may also wake it for anything else. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA = UCS_BIT(0),      /**< A put or a get can complete. */
    UCP_WAKEUP_AMO = UCS_BIT(1),      /**< An atomic can complete. */
    UCP_WAKEUP_TAG_SEND = UCS_BIT(2), /**< A tagged send can complete. */
    UCP_WAKEUP_TAG_RECV = UCS_BIT(3), /**< A tagged receive can complete. */
    UCP_WAKEUP_TX = UCS_BIT(10),      /**< Anything outgoing can advance. */
    UCP_WAKEUP_RX = UCS_BIT(11),      /**< Anything has come in. */
    UCP_WAKEUP_EDGE = UCS_BIT(16)     /**< Only new events need be reported, not standing ones. */
} ucp_wakeup_event_t;

/** For ucp_worker_params_t::flags. */
typedef enum {
    /** Requests that are still held when the worker is destroyed deserve no note in the log. */
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = UCS_BIT(0)
} ucp_worker_flags_t;

/** For ucp_worker_params_t::field_mask. */
enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_PARAM_FIELD_CPU_MASK = UCS_BIT(1),
    UCP_WORKER_PARAM_FIELD_EVENTS = UCS_BIT(2),
    UCP_WORKER_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_WORKER_PARAM_FIELD_EVENT_FD = UCS_BIT(4),
    UCP_WORKER_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_WORKER_PARAM_FIELD_NAME = UCS_BIT(6),
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = UCS_BIT(7),
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = UCS_BIT(8)
};

/** What ucp_worker_create() takes. Every member is optional. */
typedef struct ucp_worker_params {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode; /**< Default: UCS_THREAD_MODE_SINGLE. */
    ucs_cpu_set_t cpu_mask;        /**< Hint: the CPUs that will use the worker. */
    unsigned events;               /**< Bits of ucp_wakeup_event_t. Default: every event. */
    void* user_data;               /**< Identifies the worker in `event_fd`. Default: NULL. */
    /**
     * An epoll descriptor that the program owns and keeps open. The worker adds itself to it,
     * with `user_data` as the event's `data.ptr`, and has no descriptor for ucp_worker_get_efd().
     */
    int event_fd;
    uint64_t flags;      /**< Bits of ucp_worker_flags_t. Default: 0. */
    const char* name;    /**< A label for diagnostics, copied. Default: a unique one. */
    size_t am_alignment; /**< Active-message handlers get data aligned to this power of two. */
    uint64_t client_id;  /**< See UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID. Default: 0. */
} ucp_worker_params_t;

/** Makes a worker. Each has its own queues and lock, so one for each thread scales best. */
ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params,
                               ucp_worker_h* worker_p);

/**
 * Frees @p worker, and with it the endpoints, listeners and requests that it still has. Operations
 * that are unfinished are abandoned, and sends that have completed still arrive. Not to be called
 * from one of the worker's callbacks.
 */
void ucp_worker_destroy(ucp_worker_h worker);

/**
 * Takes in what has arrived, sends what was waiting, and runs the callbacks of what completes.
 * It never sleeps. Not to be called from one of the worker's callbacks.
 *
 * @return 0 if there was nothing to do, so a loop that runs until 0 ends on an idle worker. In
 *         UCS_THREAD_MODE_MULTI, also 0 if it gave way to another thread's call.
 */
unsigned ucp_worker_progress(ucp_worker_h worker);

/** For ucp_worker_attr_t::address_flags. */
typedef enum {
    /** The address is meant for other hosts, but Weft gives the same one for all. */
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = UCS_BIT(0)
} ucp_worker_address_flags_t;

/** For ucp_worker_attr_t::field_mask. */
enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_ATTR_FIELD_ADDRESS = UCS_BIT(1), /**< `address` and `address_length`. */
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = UCS_BIT(2),
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = UCS_BIT(3),
    UCP_WORKER_ATTR_FIELD_NAME = UCS_BIT(4),
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = UCS_BIT(5) /**< `max_debug_string`. */
};

typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    uint32_t address_flags; /**< Set by the caller: bits of ucp_worker_address_flags_t. */
    /**
     * A new copy for each query, which the caller passes to ucp_worker_release_address(). Carry
     * its bytes to peers by any means; they need no alignment. Whoever has them can connect.
     */
    ucp_address_t* address;
    size_t address_length; /**< At most 4096. */
    size_t max_am_header;  /**< The longest header that ucp_am_send_nbx() takes. */
    char name[UCP_ENTITY_NAME_MAX];
    size_t max_debug_string; /**< Room enough for any ucp_request_attr_t::debug_string. */
} ucp_worker_attr_t;

/** Fills the members of @p attr that its mask names. */
ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t* attr);

/** Frees an address that @p worker handed out. Copies of its bytes stay good. */
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t* address);

/** For ucp_worker_address_attr_t::field_mask. */
enum ucp_worker_address_attr_field { UCP_WORKER_ADDRESS_ATTR_FIELD_UID = UCS_BIT(0) };

typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    uint64_t worker_uid; /**< The same in all addresses of one worker, and in no other's. */
} ucp_worker_address_attr_t;

/** Reads the address of any worker, of this process or another. Fails if it is damaged. */
ucs_status_t ucp_worker_address_query(ucp_address_t* address, ucp_worker_address_attr_t* attr);

/** Describes the worker for a person to read. */
void ucp_worker_print_info(ucp_worker_h worker, FILE* stream);

/*
 * Sleeping. These calls need UCP_FEATURE_WAKEUP. A loop that loses no event looks like this:
 *
 *     while (!done) {
 *         if (ucp_worker_progress(worker) == 0 && ucp_worker_arm(worker) == UCS_OK)
 *             poll(&(struct pollfd){.fd = efd, .events = POLLIN}, 1, -1);
 *     }
 */

/**
 * Gives the descriptor that becomes readable when an armed worker has work. It is the worker's:
 * wait on it with poll, select or epoll, and neither read nor close it.
 *
 * @return UCS_ERR_UNSUPPORTED if the worker was given an `event_fd`.
 */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* fd);

/**
 * Clears the event descriptor and asks for the next event to be reported on it. This holds for
 * one wake-up, so call it before every sleep.
 *
 * @return UCS_OK if it is safe to sleep. UCS_ERR_BUSY if work or a signal was waiting: make
 *         progress and try again.
 */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/**
 * Arms the worker and sleeps until it has work or is signalled. It makes no progress itself, and
 * may return when nothing has completed.
 */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/**
 * A pause for a loop that watches @p address for a peer's put. It may return before any write, so
 * check the memory again and keep making progress. It needs no feature.
 */
void ucp_worker_wait_mem(ucp_worker_h worker, void* address);

/**
 * Ends the worker's present sleep, or else its next one. Any thread may call it, whatever the
 * worker's thread mode.
 */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
