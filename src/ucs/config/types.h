/* The types of settings, and the socket address that UCP takes. */
#ifndef WEFT_UCS_CONFIG_TYPES_H
#define WEFT_UCS_CONFIG_TYPES_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucs/sys/compiler_def.h>

#include <sys/socket.h>

/** An IPv4 or IPv6 address with its port. A call that takes one copies it. */
typedef struct ucs_sock_addr {
    const struct sockaddr* addr;
    socklen_t addrlen; /**< The size of what `addr` points to. */
} ucs_sock_addr_t;

/** What ucp_config_print() writes. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG = UCS_BIT(0),         /**< A `UCX_NAME=value` line for each setting. */
    UCS_CONFIG_PRINT_HEADER = UCS_BIT(1),         /**< The title, as a comment. */
    UCS_CONFIG_PRINT_DOC = UCS_BIT(2),            /**< Each setting's help, as a comment. */
    UCS_CONFIG_PRINT_HIDDEN = UCS_BIT(3),         /**< Also any setting that is usually left out. */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = UCS_BIT(4) /**< A `#` before each unchanged setting. */
} ucs_config_print_flags_t;

/** The values of UCX_LOG_LEVEL. Each shows all that those before it do. */
typedef enum {
    UCS_LOG_LEVEL_FATAL = 0, /**< The process cannot go on. */
    UCS_LOG_LEVEL_ERROR = 1, /**< Why a call failed. */
    UCS_LOG_LEVEL_WARN = 2,  /**< A likely mistake that did not fail a call. */
    UCS_LOG_LEVEL_DIAG = 3,  /**< Why something was passed over or is slower than it could be. */
    UCS_LOG_LEVEL_INFO = 4,  /**< What was chosen. */
    UCS_LOG_LEVEL_DEBUG = 5, /**< The life of objects and connections. */
    UCS_LOG_LEVEL_TRACE = 6, /**< This and the five after it: ever finer detail. */
    UCS_LOG_LEVEL_TRACE_REQ = 7,
    UCS_LOG_LEVEL_TRACE_DATA = 8,
    UCS_LOG_LEVEL_TRACE_ASYNC = 9,
    UCS_LOG_LEVEL_TRACE_FUNC = 10,
    UCS_LOG_LEVEL_TRACE_POLL = 11,
    UCS_LOG_LEVEL_LAST = 12, /**< The number of levels. */
    UCS_LOG_LEVEL_PRINT = 13 /**< For a message that is shown whatever the level. */
} ucs_log_level_t;

/** Names a client that logs through libucs, and holds its level. The client owns it. */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level;
    char name[16];
    const char* file_filter; /**< A glob pattern for the source files that may log. */
} ucs_log_component_config_t;

/*
 * No UCP function takes the types below. They are for clients that use them in settings of their
 * own.
 */

/** A switch where "try" means: use the feature if it is there, and carry on if not. */
typedef enum ucs_ternary_auto_value {
    UCS_NO = 0,
    UCS_YES = 1,
    UCS_TRY = 2,
    UCS_AUTO = 3,
    UCS_TERNARY_LAST = 4
} ucs_ternary_auto_value_t;

/** A switch that can be left to the library. */
typedef enum ucs_on_off_auto_value {
    UCS_CONFIG_OFF = 0,
    UCS_CONFIG_ON = 1,
    UCS_CONFIG_AUTO = 2,
    UCS_CONFIG_ON_OFF_LAST = 3
} ucs_on_off_auto_value_t;

/** Ways to run background work. Weft always uses a thread. */
typedef enum {
    UCS_ASYNC_MODE_SIGNAL = 0,
    UCS_ASYNC_MODE_THREAD = 1,
    UCS_ASYNC_MODE_THREAD_SPINLOCK = 1,
    UCS_ASYNC_MODE_THREAD_MUTEX = 2,
    UCS_ASYNC_MODE_POLL = 3,
    UCS_ASYNC_MODE_LAST = 4
} ucs_async_mode_t;

/** Ways to react to a crash. Weft installs no signal handler, so it takes none of them. */
typedef enum {
    UCS_HANDLE_ERROR_BACKTRACE = 0,
    UCS_HANDLE_ERROR_FREEZE = 1,
    UCS_HANDLE_ERROR_DEBUG = 2,
    UCS_HANDLE_ERROR_NONE = 3,
    UCS_HANDLE_ERROR_LAST = 4
} ucs_handle_error_t;

/** A comma-separated list, once split. */
typedef struct {
    char** names;
    unsigned count;
    unsigned truncated; /**< Not 0 if names were dropped from the end. */
} ucs_config_names_array_t;

/** How a list of names selects. */
typedef enum {
    UCS_CONFIG_ALLOW_LIST_ALLOW_ALL = 0, /**< `all` */
    UCS_CONFIG_ALLOW_LIST_ALLOW = 1,     /**< `a,b`: these only. */
    UCS_CONFIG_ALLOW_LIST_NEGATE = 2     /**< `^a,b`: all but these. */
} ucs_config_allow_list_mode_t;

/** A selection by name, in the syntax of UCX_TLS. */
typedef struct {
    ucs_config_names_array_t array;
    ucs_config_allow_list_mode_t mode;
} ucs_config_allow_list_t;

/* NOLINTEND(modernize-*) */
#endif
