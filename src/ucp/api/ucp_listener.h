/* Listeners, which let clients connect by IP address and port. */
#ifndef WEFT_UCP_API_UCP_LISTENER_H
#define WEFT_UCP_API_UCP_LISTENER_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/**
 * Announces a client, from the progress of the listener's worker. The program now owns
 * @p conn_request, and answers here or later: with ucp_ep_create(), on this worker or another,
 * or with ucp_listener_reject().
 */
typedef void (*ucp_listener_conn_callback_t)(ucp_conn_request_h conn_request, void* arg);

typedef struct ucp_listener_conn_handler {
    ucp_listener_conn_callback_t cb;
    void* arg;
} ucp_listener_conn_handler_t;

/**
 * The older way, which accepts every client on the listener's worker. The program now owns @p ep,
 * and can give it an error handler with ucp_ep_modify_nb().
 */
typedef void (*ucp_listener_accept_callback_t)(ucp_ep_h ep, void* arg);

typedef struct ucp_listener_accept_handler {
    ucp_listener_accept_callback_t cb;
    void* arg;
} ucp_listener_accept_handler_t;

/** For ucp_listener_params_t::field_mask. */
enum ucp_listener_params_field {
    UCP_LISTENER_PARAM_FIELD_SOCK_ADDR = UCS_BIT(0),
    UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER = UCS_BIT(1),
    UCP_LISTENER_PARAM_FIELD_CONN_HANDLER = UCS_BIT(2)
};

/** What ucp_listener_create() takes: the address, and exactly one of the handlers. */
typedef struct ucp_listener_params {
    uint64_t field_mask;
    ucs_sock_addr_t sockaddr; /**< With port 0 the system picks one; see ucp_listener_query(). */
    ucp_listener_accept_handler_t accept_handler;
    ucp_listener_conn_handler_t conn_handler;
} ucp_listener_params_t;

/**
 * Starts to listen. Anyone who can reach the address can ask to connect.
 *
 * @return UCS_ERR_BUSY if the port is taken.
 */
ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t* params,
                                 ucp_listener_h* listener_p);

/** Gives up the port. Endpoints that were accepted through it live on. */
void ucp_listener_destroy(ucp_listener_h listener);

/** Frees @p conn_request and fails the client's endpoint with UCS_ERR_REJECTED. */
ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request);

/** For ucp_listener_attr_t::field_mask. */
enum ucp_listener_attr_field { UCP_LISTENER_ATTR_FIELD_SOCKADDR = UCS_BIT(0) };

typedef struct ucp_listener_attr {
    uint64_t field_mask;
    struct sockaddr_storage sockaddr; /**< The address as bound, with the real port. */
} ucp_listener_attr_t;

/** Fills the members of @p attr that its mask names. */
ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t* attr);

/** For ucp_conn_request_attr_t::field_mask. */
enum ucp_conn_request_attr_field {
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR = UCS_BIT(0),
    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID = UCS_BIT(1)
};

typedef struct ucp_conn_request_attr {
    uint64_t field_mask;
    struct sockaddr_storage client_address;
    uint64_t client_id; /**< 0 unless the client used UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID. */
} ucp_conn_request_attr_t;

/** Tells who is asking, for a request that has not been answered yet. */
ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t* attr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
