/* Endpoints: connecting, failure and closing. */
#ifndef WEFT_UCP_API_UCP_ENDPOINT_H
#define WEFT_UCP_API_UCP_ENDPOINT_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_request.h>

#include <stdio.h>

BEGIN_C_DECLS

/** Weft always detects the failure of a peer, so the first two modes behave alike. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE = 0,
    UCP_ERR_HANDLING_MODE_PEER = 1,
    UCP_ERR_HANDLING_MODE_FAILOVER = 2 /**< Not offered: UCS_ERR_UNSUPPORTED. */
} ucp_err_handling_mode_t;

/**
 * Reports, at most once, that @p ep has failed. Its unfinished operations complete with
 * @p status, and later ones fail with it. The program still has to close the endpoint, and may do
 * so here.
 */
typedef void (*ucp_err_handler_cb_t)(void* arg, ucp_ep_h ep, ucs_status_t status);

typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb; /**< May be NULL. */
    void* arg;               /**< Replaced by ucp_ep_params_t::user_data where that is given. */
} ucp_err_handler_t;

/** For ucp_ep_params_t::flags. */
enum ucp_ep_params_flags_field {
    /** Connect to the listener at `sockaddr`. */
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = UCS_BIT(0),
    /**
     * An endpoint to its own worker is normally its own pair, and so reads the stream that it
     * writes. Two in a row that have this flag are paired with each other instead.
     */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = UCS_BIT(1),
    /** Let the listener see this worker's `client_id`, through ucp_conn_request_query(). */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = UCS_BIT(2)
};

/** For ucp_ep_params_t::field_mask. */
enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = UCS_BIT(0),    /**< `address`. */
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = UCS_BIT(1), /**< `err_mode`. */
    UCP_EP_PARAM_FIELD_ERR_HANDLER = UCS_BIT(2),
    UCP_EP_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_EP_PARAM_FIELD_SOCK_ADDR = UCS_BIT(4),
    UCP_EP_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_EP_PARAM_FIELD_CONN_REQUEST = UCS_BIT(6),
    UCP_EP_PARAM_FIELD_NAME = UCS_BIT(7),
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = UCS_BIT(8)
};

/** What ucp_ep_create() takes. One of `address`, `sockaddr` and `conn_request` names the peer. */
typedef struct ucp_ep_params {
    uint64_t field_mask;
    const ucp_address_t* address;     /**< A worker's address. It may be freed after the call. */
    ucp_err_handling_mode_t err_mode; /**< Default: UCP_ERR_HANDLING_MODE_NONE. */
    ucp_err_handler_t err_handler;    /**< Runs in any mode. Default: none. */
    void* user_data;          /**< Comes back from ucp_ep_query() and ucp_stream_worker_poll(). */
    unsigned flags;           /**< Bits of ucp_ep_params_flags_field. Default: 0. */
    ucs_sock_addr_t sockaddr; /**< A listener. Needs UCP_EP_PARAMS_FLAGS_CLIENT_SERVER. */
    ucp_conn_request_h conn_request; /**< A client to accept. The call uses the handle up. */
    const char* name;                /**< A label for diagnostics, copied. Default: a unique one. */
    ucs_sock_addr_t local_sockaddr;  /**< Where a client connects from. Default: any address. */
} ucp_ep_params_t;

/**
 * Makes an endpoint without waiting for the peer. It can be used at once: operations wait their
 * turn until the connection is up. If that never happens, the endpoint fails. A small first send
 * waits for that within its call, unless the peer is silent or is a listener.
 *
 * Tagged messages, active messages and remote access need no endpoint on the other side. Streams
 * and replies use pairs. A client's endpoint is paired with the one that accepts it. Between
 * worker addresses, the n-th endpoint that one worker creates to another is paired with the n-th
 * that the other creates to it.
 *
 * @return UCS_ERR_UNREACHABLE if the two workers have no transport in common.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p);

/** For ucp_request_param_t::flags in ucp_ep_close_nbx(). */
typedef enum {
    /** Do not let operations finish: they complete with UCS_ERR_CANCELED. */
    UCP_EP_CLOSE_FLAG_FORCE = UCS_BIT(0)
} ucp_ep_close_flags_t;

/**
 * Closes @p ep, whose remote keys must be destroyed already. The handle is gone whatever the
 * result, an error included. Completes through `cb.send`.
 *
 * A normal close completes once this side's sends have, and also when the peer has gone. It first
 * flushes any puts and atomics that no flush has covered, and then gives that flush's result.
 *
 * After a normal close of an endpoint that was made from a worker address, the peer's endpoint
 * stays usable. A forced close, and any close of a client-server endpoint, fails the peer's with
 * UCS_ERR_CONNECTION_RESET. No close loses a send that has completed.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param);

/** One way in which an endpoint reaches its peer. The library owns the strings until the close. */
typedef struct {
    const char* transport_name;
    const char* device_name;
} ucp_transport_entry_t;

/** An array that the caller provides and ucp_ep_query() fills. */
typedef struct {
    ucp_transport_entry_t* entries;
    unsigned num_entries; /**< In: how many fit. Out: how many were written. */
    size_t entry_size;    /**< In: `sizeof(ucp_transport_entry_t)`, as the caller was built. */
} ucp_transports_t;

/** For ucp_ep_attr_t::field_mask. */
enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = UCS_BIT(0),
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = UCS_BIT(1),
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = UCS_BIT(2),
    UCP_EP_ATTR_FIELD_TRANSPORTS = UCS_BIT(3),
    UCP_EP_ATTR_FIELD_USER_DATA = UCS_BIT(4)
};

typedef struct ucp_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr;  /**< This end of a client-server connection. */
    struct sockaddr_storage remote_sockaddr; /**< The other end. */
    ucp_transports_t transports;
    void* user_data;
} ucp_ep_attr_t;

/**
 * Fills the members of @p attr that its mask names. For `transports` it waits up to 2 s for the
 * connection, and gives no entry if there is none.
 *
 * @return UCS_ERR_NOT_CONNECTED if a socket address is asked of an endpoint that was made from a
 *         worker address.
 */
ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t* attr);

/** Describes the endpoint's transport and protocols. It waits up to 2 s for the connection. */
void ucp_ep_print_info(ucp_ep_h ep, FILE* stream);

/** For ucp_ep_evaluate_perf_param_t::field_mask. */
typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = UCS_BIT(0)
} ucp_ep_perf_param_field_t;

typedef struct {
    uint64_t field_mask;
    size_t message_size; /**< In bytes. Default: 0. */
} ucp_ep_evaluate_perf_param_t;

/** For ucp_ep_evaluate_perf_attr_t::field_mask. */
typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = UCS_BIT(0)
} ucp_ep_perf_attr_field_t;

typedef struct {
    uint64_t field_mask;
    double estimated_time; /**< In seconds. */
} ucp_ep_evaluate_perf_attr_t;

/** Predicts how long one message would take, from a model of the transport. Sends nothing. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t* param,
                                  ucp_ep_evaluate_perf_attr_t* attr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
