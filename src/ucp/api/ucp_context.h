/* Settings, and the context that is made from them. */
#ifndef WEFT_UCP_API_UCP_CONTEXT_H
#define WEFT_UCP_API_UCP_CONTEXT_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

/**
 * Collects the settings from their defaults, configuration files and the environment.
 * `ucx_info -f` lists them.
 *
 * @param env_prefix With "MPI", `MPI_UCX_TLS` is read as well as `UCX_TLS`, and wins. May be NULL.
 * @param filename   A file of `UCX_NAME=value` lines, which need not exist. May be NULL.
 * @param config_p   Receives an object that the caller passes to ucp_config_release().
 * @return UCS_ERR_INVALID_PARAM if a value is malformed.
 */
ucs_status_t ucp_config_read(const char* env_prefix, const char* filename, ucp_config_t** config_p);

/** Frees @p config. Contexts that were made from it keep their own copies. */
void ucp_config_release(ucp_config_t* config);

/**
 * Sets one value, for the contexts that are made from @p config afterwards. @p name is given
 * without `UCX_`. A setting of OpenUCX that Weft has no use for is accepted and does nothing.
 *
 * @return UCS_ERR_INVALID_PARAM if @p name is unknown or @p value is malformed.
 */
ucs_status_t ucp_config_modify(ucp_config_t* config, const char* name, const char* value);

/** Writes @p config. With UCS_CONFIG_PRINT_CONFIG alone, every line is `UCX_NAME=value`. */
void ucp_config_print(const ucp_config_t* config, FILE* stream, const char* title,
                      ucs_config_print_flags_t print_flags);

/** The families of calls that a program declares it will use. Weft enforces only WAKEUP. */
enum ucp_feature {
    UCP_FEATURE_TAG = UCS_BIT(0),           /**< Tagged messages. */
    UCP_FEATURE_RMA = UCS_BIT(1),           /**< Put and get. */
    UCP_FEATURE_AMO32 = UCS_BIT(2),         /**< Atomics on 4 bytes. */
    UCP_FEATURE_AMO64 = UCS_BIT(3),         /**< Atomics on 8 bytes. */
    UCP_FEATURE_WAKEUP = UCS_BIT(4),        /**< Sleeping until a worker has work. */
    UCP_FEATURE_STREAM = UCS_BIT(5),        /**< Byte streams. */
    UCP_FEATURE_AM = UCS_BIT(6),            /**< Active messages. */
    UCP_FEATURE_EXPORTED_MEMH = UCS_BIT(7), /**< See UCP_MEMH_PACK_FLAG_EXPORT. */
    UCP_FEATURE_DEVICE = UCS_BIT(8)         /**< Puts by kernels. Weft allows them without it. */
};

/**
 * Prepares the program's area of a request. It runs once for each slot of a worker's pool and
 * not on reuse: the area keeps whatever the program last wrote there.
 */
typedef void (*ucp_request_init_callback_t)(void* request);

/** Undoes the above, once for each slot, when the worker is destroyed. */
typedef void (*ucp_request_cleanup_callback_t)(void* request);

/** For ucp_params_t::field_mask. */
enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = UCS_BIT(0),
    UCP_PARAM_FIELD_REQUEST_SIZE = UCS_BIT(1),
    UCP_PARAM_FIELD_REQUEST_INIT = UCS_BIT(2),
    UCP_PARAM_FIELD_REQUEST_CLEANUP = UCS_BIT(3),
    UCP_PARAM_FIELD_TAG_SENDER_MASK = UCS_BIT(4),
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = UCS_BIT(5),
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = UCS_BIT(6),
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = UCS_BIT(7),
    UCP_PARAM_FIELD_NAME = UCS_BIT(8),
    UCP_PARAM_FIELD_NODE_LOCAL_ID = UCS_BIT(9)
};

/** What ucp_init() takes. Every member is optional. No hint changes what a call does. */
typedef struct ucp_params {
    uint64_t field_mask;
    uint64_t features;   /**< Bits of ucp_feature. */
    size_t request_size; /**< Bytes for the program at each request pointer. Default: 0. */
    ucp_request_init_callback_t request_init;       /**< Default: none. */
    ucp_request_cleanup_callback_t request_cleanup; /**< Default: none. */
    uint64_t tag_sender_mask; /**< Hint: the bits of a tag that tell senders apart. */
    int mt_workers_shared;    /**< Not 0 if several threads will use the context at once. */
    size_t estimated_num_eps; /**< Hint: the number of peers. */
    size_t estimated_num_ppn; /**< Hint: the number of the job's processes on this host. */
    const char* name;         /**< A label for diagnostics, copied. Default: a unique one. */
    size_t node_local_id;     /**< Hint: this process's index on its host. */
} ucp_params_t;

/** ucp_init() for a program that was built against the given version of the interface. */
ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t* params, const ucp_config_t* config,
                              ucp_context_h* context_p);

/**
 * Finds the usable transports and devices, and makes a context. A process may have several, which
 * share only the log and the GPU modules. A NULL @p config stands for what ucp_config_read() gives
 * with no prefix or file.
 *
 * @return UCS_ERR_NO_DEVICE if the settings leave no transport; the log says why for each.
 */
static inline ucs_status_t ucp_init(const ucp_params_t* params, const ucp_config_t* config,
                                    ucp_context_h* context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/** Frees @p context. Destroy its workers and unmap its memory first. */
void ucp_cleanup(ucp_context_h context);

/** For ucp_context_attr_t::field_mask. */
enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = UCS_BIT(0),
    UCP_ATTR_FIELD_THREAD_MODE = UCS_BIT(1),
    UCP_ATTR_FIELD_MEMORY_TYPES = UCS_BIT(2),
    UCP_ATTR_FIELD_NAME = UCS_BIT(3),
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = UCS_BIT(4)
};

typedef struct ucp_context_attr {
    uint64_t field_mask;
    size_t request_size; /**< Room needed before ucp_request_param_t::request; a multiple of 16. */
    ucs_thread_mode_t thread_mode; /**< How threads may share the context. */
    uint64_t memory_types;         /**< `UCS_BIT(type)` for each usable ucs_memory_type_t. */
    char name[UCP_ENTITY_NAME_MAX];
    size_t device_counter_size; /**< The bytes of a counter that kernels increment. */
} ucp_context_attr_t;

/** Fills the members of @p attr that its mask names. */
ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t* attr);

/**
 * Describes the context in lines that begin with `#`. Each transport and device gets one line of
 * this form, which Open MPI and UCXX parse:
 *
 *     #      resource 1  :  md 0  dev 1  flags -- tcp/eth0
 */
void ucp_context_print_info(ucp_context_h context, FILE* stream);

/** For ucp_lib_attr_t::field_mask. */
enum ucp_lib_attr_field { UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = UCS_BIT(0) };

typedef struct ucp_lib_attr {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level; /**< Always UCS_THREAD_MODE_MULTI. */
} ucp_lib_attr_t;

/** Fills the members of @p attr that its mask names. Needs no context. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t* attr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
