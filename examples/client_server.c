/* A client connects to a listener by address and port. The server answers its text in capitals. */
#include "common.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

/* A stream has no message boundaries, so the two sides agree on a length. */
enum { text_length = 32 };

static void send_text(const struct process* self, ucp_ep_h ep, const char* text)
{
    const ucp_request_param_t defaults = {0};
    complete(self, ucp_stream_send_nbx(ep, text, text_length, &defaults), "sending text");
}

static void receive_text(const struct process* self, ucp_ep_h ep, char* text)
{
    const ucp_request_param_t all_of_it = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = UCP_STREAM_RECV_FLAG_WAITALL,
    };
    size_t length;
    complete(self, ucp_stream_recv_nbx(ep, text, text_length, &length, &all_of_it),
             "receiving text");
}

static void on_client(ucp_conn_request_h conn_request, void* arg)
{
    *(ucp_conn_request_h*)arg = conn_request;
}

static void on_failure(void* arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    *(ucs_status_t*)arg = status;
}

/* Listens on a free port of the loopback device, and tells the client which. */
static ucp_listener_h start_listening(const struct process* self, ucp_conn_request_h* arrival)
{
    const struct sockaddr_in any_port = {
        .sin_family = AF_INET,
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    const ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {(const struct sockaddr*)&any_port, sizeof(any_port)},
        .conn_handler = {on_client, arrival},
    };
    ucp_listener_h listener;
    check(ucp_listener_create(self->worker, &params, &listener), "creating a listener");

    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check(ucp_listener_query(listener, &bound), "getting the listener's port");
    tell(self, &bound.sockaddr, sizeof(struct sockaddr_in));
    return listener;
}

static void serve(const struct process* self, ucp_conn_request_h conn_request)
{
    ucs_status_t connection = UCS_OK;
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .conn_request = conn_request,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_failure, &connection},
    };
    ucp_ep_h ep;
    check(ucp_ep_create(self->worker, &params, &ep), "accepting a client");

    char text[text_length];
    receive_text(self, ep, text);
    for (int i = 0; i < text_length; ++i)
        text[i] = (char)toupper((unsigned char)text[i]);
    send_text(self, ep, text);

    /* The client's close shows here as a failure. A failed endpoint still has to be closed. */
    while (connection == UCS_OK)
        progress(self);
    require(connection == UCS_ERR_CONNECTION_RESET, "waiting for the client to leave");
    const ucp_request_param_t at_once = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = UCP_EP_CLOSE_FLAG_FORCE,
    };
    complete(self, ucp_ep_close_nbx(ep, &at_once), "closing the client's endpoint");
}

static void server(const struct process* self)
{
    ucp_conn_request_h arrival = NULL;
    ucp_listener_h listener = start_listening(self, &arrival);
    while (arrival == NULL)
        progress(self);
    serve(self, arrival);
    ucp_listener_destroy(listener);
}

static void client(const struct process* self)
{
    struct sockaddr_in address;
    hear(self, &address, sizeof(address));
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .sockaddr = {(const struct sockaddr*)&address, sizeof(address)},
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
    };
    ucp_ep_h ep;
    check(ucp_ep_create(self->worker, &params, &ep), "connecting to the server");

    /* There is no need to wait for the connection: the send does that. */
    char text[text_length] = "warp and weft";
    send_text(self, ep, text);
    receive_text(self, ep, text);

    require(strncmp(text, "WARP AND WEFT", text_length) == 0, "checking the answer");
    printf("port %d answered \"%s\"\n", ntohs(address.sin_port), text);
    disconnect(self, ep);
}

int main(void)
{
    return run_pair(UCP_FEATURE_STREAM, server, client);
}
