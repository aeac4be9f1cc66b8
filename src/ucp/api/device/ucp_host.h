/* The host's half of the device-side API, by which a CUDA kernel writes a peer's GPU memory.
 *
 * The host describes its own buffers in a local list and its peers' in a remote list. Each list is
 * a table in GPU memory, and its handle is that table's address, which the host cannot read. The
 * kernel gives the handles to the functions of <ucp/api/device/ucp_device_impl.h>.
 *
 * A list is made for the calling thread's current CUDA context, or for the first GPU if it has
 * none, and only that context's kernels may use it. */
#ifndef WEFT_UCP_API_DEVICE_UCP_HOST_H
#define WEFT_UCP_API_DEVICE_UCP_HOST_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucs/memory/memory_type.h>

BEGIN_C_DECLS

enum ucp_device_mem_list_elem_field {
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH = UCS_BIT(0),
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY = UCS_BIT(1),
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR = UCS_BIT(2),
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR = UCS_BIT(3),
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH = UCS_BIT(4),
    UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP = UCS_BIT(5)
};

/**
 * A local list reads the first three members after the mask, and a remote list the last three, so
 * one array can serve both. An element that names no memory for a list is a gap in it: it keeps its
 * index, and a kernel that uses it gets an error.
 */
typedef struct ucp_device_mem_list_elem {
    uint64_t field_mask;
    ucp_mem_h memh;       /**< Optional. It must hold the buffer. */
    void* local_addr;     /**< By default, where @c memh begins. */
    size_t length;        /**< Of the local buffer. Optional, and only checked. */
    uint64_t remote_addr; /**< By default, where the key's region begins. */
    ucp_rkey_h rkey;      /**< A kernel may reach all of its region. */
    ucp_ep_h ep;          /**< The one on which the key was unpacked. */
} ucp_device_mem_list_elem_t;

enum ucp_device_mem_list_params_field {
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS = UCS_BIT(0),
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE = UCS_BIT(1),
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS = UCS_BIT(2),
    UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER = UCS_BIT(3)
};

/** All are required, except that a remote list can take its worker from an endpoint. */
typedef struct ucp_device_mem_list_params {
    uint64_t field_mask;
    size_t element_size; /**< The bytes from one element to the next. */
    size_t num_elements; /**< At least 1. */
    ucp_worker_h worker; /**< Copies the table to the GPU. The list may outlive it. */
    const ucp_device_mem_list_elem_t* elements;
} ucp_device_mem_list_params_t;

/**
 * Makes a list of buffers that kernels put from. They must be CUDA device or managed memory that
 * the current GPU can reach, or else the result is UCS_ERR_UNSUPPORTED.
 */
ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t* params,
                                              ucp_device_local_mem_list_h* mem_list_h);

/**
 * Makes a list of places that kernels put to, at any number of peers, and maps their memory. The
 * peers need not progress. The list may outlive its keys and endpoints.
 *
 * Another process's memory stays mapped until the list is released, so a kernel does not fault if
 * the owner dies. Nothing stops a kernel's puts: ucp_mem_unmap does not wait for them, so agree
 * with the owner when they have ended.
 *
 * @return UCS_ERR_NOT_CONNECTED if an endpoint is still connecting: progress, and call again.
 *         UCS_ERR_UNREACHABLE if CUDA IPC does not reach a peer or its memory.
 *         UCS_ERR_INVALID_ADDR if a key does not allow a write at the address, or is stale.
 *         An endpoint's own error if it has failed.
 */
ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t* params,
                                               ucp_device_remote_mem_list_h* mem_list_h);

/** The number of elements in a list of either kind, gaps included. 0 if it is not a list. */
uint32_t ucp_device_get_mem_list_length(const void* mem_list_h);

/** Ends a list of either kind, once the kernels that use it have finished. Null is ignored. */
void ucp_device_mem_list_release(void* mem_list_h);

enum ucp_device_counter_params_field {
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE = UCS_BIT(0),
    UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH = UCS_BIT(1)
};

/** Either member saves asking the driver where the counter is. */
typedef struct ucp_device_counter_params {
    uint64_t field_mask;
    ucs_memory_type_t mem_type;
    ucp_mem_h memh;
} ucp_device_counter_params_t;

/**
 * Sets a counter to 0, and returns when that is visible to kernels. A counter is 8 bytes at an
 * address that is a multiple of 8, in any type of memory. @p params may be null.
 */
ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t* params,
                                     void* counter_ptr);

/** A counter's value, or UINT64_MAX after an error. It does not wait for running kernels. */
uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t* params,
                                 void* counter_ptr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
