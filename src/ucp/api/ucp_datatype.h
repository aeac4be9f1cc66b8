/* Datatypes, which say what an operation's buffer and count mean. */
#ifndef WEFT_UCP_API_UCP_DATATYPE_H
#define WEFT_UCP_API_UCP_DATATYPE_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/**
 * The low bits of a ucp_datatype_t give its class. Only bytes travel, so a sender and a receiver
 * may use different classes.
 */
enum ucp_dt_type {
    UCP_DATATYPE_CONTIG = 0,
    UCP_DATATYPE_STRIDED = 1, /**< Not offered: UCS_ERR_UNSUPPORTED. */
    UCP_DATATYPE_IOV = 2,
    UCP_DATATYPE_SGL = 4,
    UCP_DATATYPE_GENERIC = 7,

    UCP_DATATYPE_SHIFT = 3, /**< How many bits the class takes. */
    UCP_DATATYPE_CLASS_MASK = 7
};

/** The buffer is `count` adjacent elements of @p element_size bytes, which may be any number. */
#define ucp_dt_make_contig(element_size)                                                           \
    ((ucp_datatype_t)(element_size) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)

/** The buffer is an array of `count` ucp_dt_iov_t, which must last until completion. */
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)

/** One piece of a message. All pieces of it are in one type of memory, on one device. */
typedef struct ucp_dt_iov {
    void* buffer; /**< Can be anything if the piece is empty. */
    size_t length;
} ucp_dt_iov_t;

/**
 * For ucp_put_nbx() only: the buffer is one ucp_dt_local_sgl_t whose arrays have `count` entries,
 * each with its own destination in a ucp_dt_remote_sgl_t. The two structures are needed only
 * during the call, but their arrays must last until completion.
 */
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

/** For ucp_dt_local_sgl_t::field_mask. */
enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = UCS_BIT(0),
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = UCS_BIT(2),
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = UCS_BIT(3),
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = UCS_BIT(4)
};

/** The sources of a list of puts. They may be in different types of memory. */
typedef struct {
    uint64_t field_mask;
    void* const* buffers;   /**< Required. */
    const size_t* lengths;  /**< In bytes. Required. */
    const ucp_mem_h* memhs; /**< The registration that holds each buffer. Weft ignores it. */
    const size_t* counts;   /**< Not offered, like any strided layout: UCS_ERR_UNSUPPORTED. */
    const size_t* strides;  /**< Likewise. */
} ucp_dt_local_sgl_t;

/** For ucp_dt_remote_sgl_t::field_mask. */
enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = UCS_BIT(0),
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = UCS_BIT(2)
};

/** The destinations of a list of puts, one for each source. */
typedef struct {
    uint64_t field_mask;
    const uint64_t* remote_addrs; /**< Required. */
    const size_t* lengths;        /**< The same as those of the sources. */
    const ucp_rkey_h* rkeys;      /**< Required. */
} ucp_dt_remote_sgl_t;

/**
 * A layout that the program itself turns into bytes and back.
 *
 * The call that starts an operation also calls `start_pack` or `start_unpack`, and the result is
 * the `state` of the other functions. Offsets count packed bytes, and pieces come in order.
 */
typedef struct ucp_generic_dt_ops {
    /** Begins a send of the operation's @p buffer and @p count. */
    void* (*start_pack)(void* context, const void* buffer, size_t count);
    /** Begins a receive. */
    void* (*start_unpack)(void* context, void* buffer, size_t count);
    /** The bytes that a send will produce, or that a receive has room for. */
    size_t (*packed_size)(void* state);
    /** Writes up to @p max_length bytes and returns how many. The next call goes on from there. */
    size_t (*pack)(void* state, size_t offset, void* dest, size_t max_length);
    /** Takes all @p length bytes. An error becomes the status of the receive. */
    ucs_status_t (*unpack)(void* state, size_t offset, const void* src, size_t length);
    /**
     * Runs exactly once for each start, also when the operation was empty, cancelled or
     * truncated. It may destroy the datatype.
     */
    void (*finish)(void* state);
} ucp_generic_dt_ops_t;

/**
 * Makes a datatype from a copy of @p ops, whose start functions will get @p context. Any worker
 * can use it, until ucp_dt_destroy().
 */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t* ops, void* context,
                                   ucp_datatype_t* datatype_p);

/** Frees a generic datatype that no operation uses any more. Does nothing to other classes. */
void ucp_dt_destroy(ucp_datatype_t datatype);

/** For ucp_datatype_attr_t::field_mask. */
enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = UCS_BIT(0),
    UCP_DATATYPE_ATTR_FIELD_BUFFER = UCS_BIT(1),
    UCP_DATATYPE_ATTR_FIELD_COUNT = UCS_BIT(2)
};

typedef struct ucp_datatype_attr {
    uint64_t field_mask;
    size_t packed_size; /**< Out: the bytes that a send of `buffer` and `count` would carry. */
    const void* buffer; /**< In: what an IOV or generic datatype is to measure. Default: NULL. */
    size_t count;       /**< In. Default: 1. */
} ucp_datatype_attr_t;

/** Measures a buffer without sending it. */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t* attr);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
