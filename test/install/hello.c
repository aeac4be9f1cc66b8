/* The least that a client does: one call into each of libucp and libucs. */
#include <ucp/api/ucp.h>
#include <weft/ext.h>

#include <stdio.h>

int main(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context = NULL;
    ucs_status_t status = ucp_init(&params, NULL, &context);
    printf("Weft %s: %s\n", weft_version(), ucs_status_string(status));
    if (status != UCS_OK)
        return 1;
    ucp_cleanup(context);
    return 0;
}
