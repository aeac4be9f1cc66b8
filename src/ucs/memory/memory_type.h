/* The kinds of memory that a buffer can be in. */
#ifndef WEFT_UCS_MEMORY_MEMORY_TYPE_H
#define WEFT_UCS_MEMORY_MEMORY_TYPE_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucs/sys/compiler_def.h>

/** ucp_context_query() tells which of these a context can use. */
typedef enum ucs_memory_type {
    UCS_MEMORY_TYPE_HOST = 0,         /**< Ordinary process memory. */
    UCS_MEMORY_TYPE_CUDA = 1,         /**< On an NVIDIA GPU. */
    UCS_MEMORY_TYPE_CUDA_MANAGED = 2, /**< Moved between host and GPU by the CUDA driver. */
    UCS_MEMORY_TYPE_ROCM = 3,         /**< On an AMD GPU. */
    UCS_MEMORY_TYPE_ROCM_MANAGED = 4, /**< Moved between host and GPU by the ROCm driver. */
    UCS_MEMORY_TYPE_RDMA = 5,         /**< On a network adapter. */
    UCS_MEMORY_TYPE_ZE_HOST = 6,      /**< On the host, allocated by Level Zero. */
    UCS_MEMORY_TYPE_ZE_DEVICE = 7,    /**< On an Intel GPU. */
    UCS_MEMORY_TYPE_ZE_MANAGED = 8,   /**< Moved between host and GPU by Level Zero. */
    UCS_MEMORY_TYPE_GAUDI = 9,        /**< On an Intel Gaudi accelerator. */
    UCS_MEMORY_TYPE_LAST = 10,        /**< The number of types. */
    UCS_MEMORY_TYPE_UNKNOWN = 10      /**< As an argument: the library is to find out. */
} ucs_memory_type_t;

/** Properties of a range of memory. */
typedef enum ucs_mem_flags {
    UCS_MEM_FLAG_REGISTRABLE = UCS_BIT(0) /**< A device can be given direct access to it. */
} ucs_mem_flags_t;

/* NOLINTEND(modernize-*) */
#endif
