/* Usage: foreign_address give|take
 * Writes a worker's address to stdout, or says what ucp_ep_create makes of the one on stdin. */
#include <ucp/api/ucp.h>

#include <stdio.h>
#include <string.h>

static int give(ucp_worker_h worker)
{
    ucp_address_t* address = NULL;
    size_t length = 0;
    if (ucp_worker_get_address(worker, &address, &length) != UCS_OK) {
        return 1;
    }
    const size_t written = fwrite(address, 1, length, stdout);
    ucp_worker_release_address(worker, address);
    return written != length;
}

static int take(ucp_worker_h worker)
{
    static char address[65536];
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (const ucp_address_t*)address};
    ucp_ep_h ep = NULL;
    if (fread(address, 1, sizeof address, stdin) == 0) {
        return 1;
    }
    const ucs_status_t status = ucp_ep_create(worker, &params, &ep);
    return printf("%s: %s\n", status == UCS_OK ? "accepted" : "refused",
                  ucs_status_string(status)) < 0;
}

int main(int argc, char** argv)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    const ucp_worker_params_t defaults = {0};
    ucp_context_h context = NULL;
    ucp_worker_h worker = NULL;
    if (argc != 2 || ucp_init(&params, NULL, &context) != UCS_OK ||
        ucp_worker_create(context, &defaults, &worker) != UCS_OK) {
        return 2;
    }
    const int status = strcmp(argv[1], "give") == 0 ? give(worker) : take(worker);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return status;
}
