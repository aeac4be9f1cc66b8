/* Registered memory, and the keys that let peers access it. */
#ifndef WEFT_UCP_API_UCP_MEMORY_H
#define WEFT_UCP_API_UCP_MEMORY_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucp/api/ucp_def.h>

#include <stdio.h>

BEGIN_C_DECLS

/** For ucp_mem_map_params_t::flags. */
enum {
    UCP_MEM_MAP_NONBLOCK = UCS_BIT(0),       /**< Pages may be left to fault in on first use. */
    UCP_MEM_MAP_ALLOCATE = UCS_BIT(1),       /**< The library provides the memory. */
    UCP_MEM_MAP_FIXED = UCS_BIT(2),          /**< It does so at `address` or not at all. */
    UCP_MEM_MAP_SYMMETRIC_RKEY = UCS_BIT(3), /**< Hint: keys that compare equal would help. */
    UCP_MEM_MAP_LOCK = UCS_BIT(4)            /**< Fault the pages in now. Excludes NONBLOCK. */
};

/** For ucp_mem_map_params_t::prot. The remote rights travel in the region's keys. */
enum {
    UCP_MEM_MAP_PROT_LOCAL_READ = UCS_BIT(0),
    UCP_MEM_MAP_PROT_LOCAL_WRITE = UCS_BIT(1),
    UCP_MEM_MAP_PROT_REMOTE_READ = UCS_BIT(8),
    UCP_MEM_MAP_PROT_REMOTE_WRITE = UCS_BIT(9)
};

/** For ucp_mem_map_params_t::field_mask. */
enum ucp_mem_map_params_field {
    UCP_MEM_MAP_PARAM_FIELD_ADDRESS = UCS_BIT(0),
    UCP_MEM_MAP_PARAM_FIELD_LENGTH = UCS_BIT(1),
    UCP_MEM_MAP_PARAM_FIELD_FLAGS = UCS_BIT(2),
    UCP_MEM_MAP_PARAM_FIELD_PROT = UCS_BIT(3),
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = UCS_BIT(4),
    UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER = UCS_BIT(5)
};

/** What ucp_mem_map() takes. Only `length` is required. */
typedef struct ucp_mem_map_params {
    uint64_t field_mask;
    void* address;  /**< Default: NULL. */
    size_t length;  /**< In bytes. */
    unsigned flags; /**< Default: 0. */
    unsigned prot;  /**< Default: all four rights. */
    /** Default: host memory for an allocation; for a registration the library finds out. */
    ucs_memory_type_t memory_type;
    const void* exported_memh_buffer; /**< Not offered: UCS_ERR_UNSUPPORTED. */
} ucp_mem_map_params_t;

/**
 * Registers a region, for peers to access and for ucp_request_param_t::memh.
 *
 * | Flags           | `address`                                                            |
 * |-----------------|----------------------------------------------------------------------|
 * | neither         | The program's own memory, which must stay mapped until the unmap.    |
 * | ALLOCATE        | Ignored.                                                             |
 * | ALLOCATE, FIXED | Where it must be: the start of a page, not NULL. Only host memory.   |
 *
 * FIXED alone is an error. ucp_mem_query() tells where an allocation is. Peers on the same host
 * map allocated memory, which makes it the fastest kind to access. A length of 0 needs no address,
 * and gives a handle that every call accepts.
 */
ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p);

/**
 * Ends the registration, and frees the memory if the library allocated it. This side's operations
 * on the region must have completed. From now on, a peer's access with one of its keys fails.
 * It waits for accesses that are under way, except another process's copy already on the GPU.
 */
ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh);

/** For ucp_mem_attr_t::field_mask. */
enum ucp_mem_attr_field {
    UCP_MEM_ATTR_FIELD_ADDRESS = UCS_BIT(0),
    UCP_MEM_ATTR_FIELD_LENGTH = UCS_BIT(1),
    UCP_MEM_ATTR_FIELD_MEM_TYPE = UCS_BIT(2)
};

typedef struct ucp_mem_attr {
    uint64_t field_mask;
    void* address;
    size_t length; /**< No less than was asked for. */
    ucs_memory_type_t mem_type;
} ucp_mem_attr_t;

/** Fills the members of @p attr that its mask names. */
ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t* attr);

typedef enum ucp_mem_advice {
    UCP_MADV_NORMAL = 0,  /**< Nothing to say. */
    UCP_MADV_WILLNEED = 1 /**< The pages will be used soon, so fault them in. */
} ucp_mem_advice_t;

/** For ucp_mem_advise_params_t::field_mask. */
enum ucp_mem_advise_params_field {
    UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS = UCS_BIT(0),
    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH = UCS_BIT(1),
    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE = UCS_BIT(2)
};

/** What ucp_mem_advise() takes. Every member is required. */
typedef struct ucp_mem_advise_params {
    uint64_t field_mask;
    void* address;
    size_t length;
    ucp_mem_advice_t advice;
} ucp_mem_advise_params_t;

/** A hint about a range, which has to lie within @p memh. The contents never change. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t* params);

/**
 * Makes a trial allocation, describes it for a person to read, and frees it. @p mem_spec is a
 * size, with a memory type after a comma if it is not host memory: "64k", "2g,cuda".
 */
void ucp_mem_print_info(const char* mem_spec, ucp_context_h context, FILE* stream);

/** For ucp_memh_pack_params_t::flags. */
enum ucp_memh_pack_flags {
    /** Lend the registration itself to another process. Not offered: UCS_ERR_UNSUPPORTED. */
    UCP_MEMH_PACK_FLAG_EXPORT = UCS_BIT(0)
};

/** For ucp_memh_pack_params_t::field_mask. */
enum ucp_memh_pack_params_field { UCP_MEMH_PACK_PARAM_FIELD_FLAGS = UCS_BIT(0) };

typedef struct ucp_memh_pack_params {
    uint64_t field_mask;
    uint64_t flags; /**< Default: 0. */
} ucp_memh_pack_params_t;

/**
 * Writes a key to @p memh into a new buffer, which the caller passes to
 * ucp_memh_buffer_release(). Carry its bytes, 1024 at most, to the peers that may access the
 * region. The key holds the region's bounds and rights.
 */
ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t* params, void** buffer_p,
                           size_t* buffer_size_p);

typedef struct ucp_memh_buffer_release_params {
    uint64_t field_mask; /**< 0. */
} ucp_memh_buffer_release_params_t;

/** Frees a buffer from ucp_memh_pack(). Copies of its bytes stay good. */
void ucp_memh_buffer_release(void* buffer, const ucp_memh_buffer_release_params_t* params);

/**
 * Turns a packed key from the peer of @p ep into a handle that works on that endpoint alone.
 * @p rkey_buffer needs no alignment, and may be freed after the call. Fails if the key is damaged.
 */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void* rkey_buffer, ucp_rkey_h* rkey_p);

/** Frees @p rkey, before its endpoint is closed. Operations already started are not disturbed. */
void ucp_rkey_destroy(ucp_rkey_h rkey);

/**
 * Gives a pointer through which this process can load and store the peer's memory at @p raddr,
 * until @p rkey is destroyed. Nothing checks such accesses.
 *
 * @return UCS_ERR_UNREACHABLE if the region cannot be mapped here. Host memory that a peer on this
 *         host made with UCP_MEM_MAP_ALLOCATE can, where shared memory is enabled.
 *         UCS_ERR_INVALID_ADDR if @p raddr is outside the region.
 */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void** addr_p);

typedef struct ucp_rkey_compare_params {
    uint64_t field_mask; /**< 0. */
} ucp_rkey_compare_params_t;

/**
 * Orders two keys of one worker, setting @p result as memcmp() would. Where it is 0, either key
 * can stand in for the other.
 */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t* params, int* result);

END_C_DECLS

/* NOLINTEND(modernize-*) */
#endif
