/* The tables that the host writes into GPU memory and kernels read. Programs need not look inside.
 *
 * Kernels have these layouts compiled in, whichever library's headers they were built with, so the
 * layouts are part of the binary interface. */
#ifndef WEFT_UCP_API_DEVICE_UCP_DEVICE_TYPES_H
#define WEFT_UCP_API_DEVICE_UCP_DEVICE_TYPES_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

/** What a table's @c version holds. */
#define UCP_DEVICE_MEM_LIST_VERSION_V1 2

/** How a kernel reaches some memory. The numbers that are left out are for network adapters. */
typedef enum {
    UCT_DEVICE_TL_CUDA_IPC = 1, /**< By its own loads and stores. */
    UCT_DEVICE_TL_LAST = 3      /**< Not at all. */
} uct_device_tl_id_t;

typedef struct uct_device_ep {
    uint8_t uct_tl_id; /**< A uct_device_tl_id_t. */
} uct_device_ep_t;

typedef union uct_device_mem_elem {
    struct {
        ptrdiff_t mapped_offset; /**< Turns an address of the owner's into one of this process. */
    } cuda_ipc_md_mem_element;
} uct_device_mem_elem_t;

typedef struct uct_device_remote_tl_elem {
    uct_device_ep_t* ep; /**< In GPU memory too. */
    uct_device_mem_elem_t uct;
} uct_device_remote_tl_elem_t;

/* A table is a header and then `length` elements, each of which ends in `num_lanes` entries of
 * `tl`. So `mem_elements` cannot be indexed as an array. Weft's tables have one lane. */

typedef struct uct_device_local_mem_elem {
    void* addr;
    __extension__ uct_device_mem_elem_t tl[0];
} uct_device_local_mem_elem_t;

typedef struct uct_device_remote_mem_elem {
    uint64_t addr; /**< As the owner knows it. */
    __extension__ uct_device_remote_tl_elem_t tl[0];
} uct_device_remote_mem_elem_t;

typedef struct ucp_device_local_mem_list {
    uint16_t version;
    uint16_t num_lanes;
    uint32_t length;
    __extension__ uct_device_local_mem_elem_t mem_elements[0];
} ucp_device_local_mem_list_t;

typedef struct ucp_device_remote_mem_list {
    uint16_t version;
    uint16_t num_lanes;
    uint32_t length;
    __extension__ uct_device_remote_mem_elem_t mem_elements[0];
} ucp_device_remote_mem_list_t;

/* NOLINTEND(modernize-*) */
#endif
