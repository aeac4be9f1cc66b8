/* Operations started by GPU code are not offered. These exist so that NIXL loads. */
#ifndef WEFT_UCP_API_UCP_DEVICE_H
#define WEFT_UCP_API_UCP_DEVICE_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

typedef struct ucp_device_mem_list_params ucp_device_mem_list_params_t;
typedef struct ucp_device_local_mem_list* ucp_device_local_mem_list_h;
typedef struct ucp_device_remote_mem_list* ucp_device_remote_mem_list_h;

/** Returns UCS_ERR_UNSUPPORTED. */
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t* params,
                                              ucp_device_local_mem_list_h* mem_list_h);

/** Returns UCS_ERR_UNSUPPORTED. */
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t* params,
                                               ucp_device_remote_mem_list_h* mem_list_h);

/** Does nothing, since no list can exist. */
void ucp_device_mem_list_release(void* mem_list_h);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
