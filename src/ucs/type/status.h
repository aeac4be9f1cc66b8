/* Status codes, and pointers that can carry one. */
#ifndef WEFT_UCS_TYPE_STATUS_H
#define WEFT_UCS_TYPE_STATUS_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucs/sys/compiler_def.h>

#include <stdint.h>

BEGIN_C_DECLS

/** The outcome of a call or an operation. Errors are negative. The type is one byte wide. */
typedef enum __attribute__((packed)) {
    UCS_OK = 0,         /**< Done. */
    UCS_INPROGRESS = 1, /**< Started, and not done yet. */

    UCS_ERR_NO_MESSAGE = -1,            /**< Nothing has arrived. */
    UCS_ERR_NO_RESOURCE = -2,           /**< Not possible at once; try again after progress. */
    UCS_ERR_IO_ERROR = -3,              /**< The system or a device reported a failure. */
    UCS_ERR_NO_MEMORY = -4,             /**< An allocation failed. */
    UCS_ERR_INVALID_PARAM = -5,         /**< An argument or a setting is wrong or missing. */
    UCS_ERR_UNREACHABLE = -6,           /**< No enabled transport leads to the peer. */
    UCS_ERR_INVALID_ADDR = -7,          /**< A memory or network address cannot be used. */
    UCS_ERR_NOT_IMPLEMENTED = -8,       /**< The function has no implementation. */
    UCS_ERR_MESSAGE_TRUNCATED = -9,     /**< The message was longer than the receive buffer. */
    UCS_ERR_NO_PROGRESS = -10,          /**< Nothing moved. */
    UCS_ERR_BUFFER_TOO_SMALL = -11,     /**< The result does not fit the space given for it. */
    UCS_ERR_NO_ELEM = -12,              /**< Nothing has that name or key. */
    UCS_ERR_SOME_CONNECTS_FAILED = -13, /**< Only part of a set of connections came up. */
    UCS_ERR_NO_DEVICE = -14,            /**< No usable device or transport was found. */
    UCS_ERR_BUSY = -15,                 /**< In use, or has work waiting. */
    UCS_ERR_CANCELED = -16,             /**< This side withdrew the operation. */
    UCS_ERR_SHMEM_SEGMENT = -17,        /**< Shared memory could not be created or mapped. */
    UCS_ERR_ALREADY_EXISTS = -18,       /**< The name or key is taken. */
    UCS_ERR_OUT_OF_RANGE = -19,         /**< An index or a range lies outside its object. */
    UCS_ERR_TIMED_OUT = -20,            /**< A deadline passed. */
    UCS_ERR_EXCEEDS_LIMIT = -21,        /**< A configured or system limit was reached. */
    UCS_ERR_UNSUPPORTED = -22,          /**< The request is valid, and Weft does not offer it. */
    UCS_ERR_REJECTED = -23,             /**< The peer refused. */
    UCS_ERR_NOT_CONNECTED = -24,        /**< There is no connection. */
    UCS_ERR_CONNECTION_RESET = -25,     /**< The peer closed the connection or died. */

    UCS_ERR_FIRST_LINK_FAILURE = -40, /**< From here to the next: a network path failed. */
    UCS_ERR_LAST_LINK_FAILURE = -59,

    UCS_ERR_FIRST_ENDPOINT_FAILURE = -60, /**< From here to the last such: an endpoint failed. */
    UCS_ERR_ENDPOINT_TIMEOUT = -80,       /**< The peer stopped answering. */
    UCS_ERR_LAST_ENDPOINT_FAILURE = -89,

    UCS_ERR_LAST = -100 /**< No code is lower. */
} ucs_status_t;

/** Whether @p status is a failure, which UCS_INPROGRESS is not. */
#define UCS_STATUS_IS_ERR(status) ((status) < UCS_OK)

/** Whether @p status lies in the range of link failures. */
#define UCS_IS_LINK_ERROR(status)                                                                  \
    (UCS_ERR_LAST_LINK_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_LINK_FAILURE)

/** Whether @p status lies in the range of endpoint failures. */
#define UCS_IS_ENDPOINT_ERROR(status)                                                              \
    (UCS_ERR_LAST_ENDPOINT_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_ENDPOINT_FAILURE)

/**
 * One of three things: NULL for success, an error code, or a real pointer (usually to a request).
 * Error codes occupy the highest addresses, where no object can be.
 */
typedef void* ucs_status_ptr_t;

/** Carries @p status, which is UCS_OK or an error, as a ucs_status_ptr_t. */
#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(intptr_t)(status))

/** Whether @p result carries an error. */
#define UCS_PTR_IS_ERR(result) ((uintptr_t)(result) >= (uintptr_t)UCS_ERR_LAST)

/** Whether @p result is a real pointer: neither NULL nor an error. Evaluates it once. */
#define UCS_PTR_IS_PTR(result) ((uintptr_t)(result)-1U < (uintptr_t)(UCS_ERR_LAST - 1))

/** The status in a @p result that is known not to be a real pointer. */
#define UCS_PTR_RAW_STATUS(result) ((ucs_status_t)(intptr_t)(result))

/** The status in any @p result: UCS_INPROGRESS for a real pointer. Evaluates it twice. */
#define UCS_PTR_STATUS(result)                                                                     \
    (UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_RAW_STATUS(result))

/** Describes @p status in a few words. Never NULL, and not to be freed. In libucs. */
const char* ucs_status_string(ucs_status_t status);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
