/* One process sends a tagged message. The other learns its length by probing, and receives it. */
#include "common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char greeting[] = "Hello, world";
static const ucp_tag_t greeting_tag = 42;
static const ucp_tag_t whole_tag = UINT64_MAX; /* A mask that makes every bit count. */
static const ucp_request_param_t defaults = {0};

static void sender(const struct process* self)
{
    ucp_ep_h ep = connect_to_peer(self);
    complete(self, ucp_tag_send_nbx(ep, greeting, sizeof(greeting), greeting_tag, &defaults),
             "sending the greeting");
    disconnect(self, ep);
}

static void receiver(const struct process* self)
{
    ucp_ep_h ep = connect_to_peer(self);

    /* Messages arrive at the worker, whichever endpoint they come from. */
    const int set_aside = 1;
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    while (!(message = ucp_tag_probe_nb(self->worker, greeting_tag, whole_tag, set_aside, &info)))
        progress(self);

    char* text = malloc(info.length);
    require(text != NULL, "allocating a buffer");
    complete(self, ucp_tag_msg_recv_nbx(self->worker, text, info.length, message, &defaults),
             "receiving the greeting");

    require(info.length == sizeof(greeting) && memcmp(text, greeting, info.length) == 0,
            "checking the greeting");
    printf("received \"%s\"\n", text);
    free(text);
    disconnect(self, ep);
}

int main(void)
{
    return run_pair(UCP_FEATURE_TAG, sender, receiver);
}
