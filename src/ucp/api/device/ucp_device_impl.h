/* The kernel's half of the device-side API. <ucp/api/device/ucp_host.h> makes the lists.
 *
 * The functions need CUDA C++ and compute capability 7.0. Other compilers see only the types.
 *
 * A function's level says which threads call it together, with the same arguments. They share the
 * work, and each gets the result. The grid level needs a cooperative launch. Without one it gives
 * UCS_ERR_UNSUPPORTED, or may hang if there has been one before, since CUDA then cannot tell.
 *
 * An index that is not in its list, or is that of a gap, gives UCS_ERR_INVALID_PARAM. Offsets and
 * lengths are not checked, and must stay within the local buffer and the remote key's region.
 * Every operation has finished when it returns, so no channel differs from another. */
#ifndef WEFT_UCP_API_DEVICE_UCP_DEVICE_IMPL_H
#define WEFT_UCP_API_DEVICE_UCP_DEVICE_IMPL_H

#include <ucp/api/device/ucp_device_group.h>
#include <ucp/api/device/ucp_device_types.h>

/** Where an operation leaves its result for ucp_device_progress_req. */
typedef struct ucp_device_request {
    ucs_status_t status;
} ucp_device_request_t;

typedef enum {
    /** A put's bytes are visible to every GPU and processor before it returns. */
    UCP_DEVICE_FLAG_NODELAY = UCS_BIT(0)
} ucp_device_flags_t;

#ifdef __CUDACC__

namespace weft_device {

/// Null if the list has no such element.
template <class List>
UCS_F_DEVICE auto element_of(const List* list, unsigned index) -> decltype(&list->mem_elements[0])
{
    if (list->version != UCP_DEVICE_MEM_LIST_VERSION_V1 || index >= list->length) {
        return nullptr;
    }
    const auto* first = list->mem_elements;
    const size_t stride = sizeof *first + list->num_lanes * sizeof first->tl[0];
    return reinterpret_cast<decltype(first)>(reinterpret_cast<const char*>(first) + index * stride);
}

/// These two give where the kernel reaches an element, or null.
UCS_F_DEVICE const char* address_in(const ucp_device_local_mem_list_t* list, unsigned index)
{
    const uct_device_local_mem_elem_t* element = element_of(list, index);
    return element != nullptr ? static_cast<const char*>(element->addr) : nullptr;
}

UCS_F_DEVICE char* address_in(const ucp_device_remote_mem_list_t* list, unsigned index)
{
    const uct_device_remote_mem_elem_t* element = element_of(list, index);
    if (element == nullptr || element->tl->ep->uct_tl_id != UCT_DEVICE_TL_CUDA_IPC) {
        return nullptr;
    }
    return reinterpret_cast<char*>(element->addr +
                                   element->tl->uct.cuda_ipc_md_mem_element.mapped_offset);
}

/// The group meets before `work`, so that it follows what any of the threads did earlier, and after
/// it, so that it has all been done when any of them returns.
template <ucs_device_level_t level, class Work>
UCS_F_DEVICE ucs_status_t together(bool is_valid, ucp_device_request_t* request, Work work)
{
    const Group<level> group;
    const ucs_status_t status = !is_valid           ? UCS_ERR_INVALID_PARAM
                                : !group.can_meet() ? UCS_ERR_UNSUPPORTED
                                                    : UCS_OK;
    if (status == UCS_OK) {
        group.meet();
        work(group);
        group.meet();
    }
    if (request != nullptr) {
        request->status = status;
    }
    return status;
}

} // namespace weft_device

/**
 * Copies @p length bytes from an element of a local list to one of a remote list. The source may be
 * reused once it returns. To tell the peer, follow it with ucp_device_counter_inc.
 * @param req  May be null.
 */
template <ucs_device_level_t level = UCS_DEVICE_LEVEL_THREAD>
UCS_F_DEVICE ucs_status_t ucp_device_put(ucp_device_local_mem_list_h src_mem_list_h,
                                         unsigned src_mem_list_index, size_t src_offset,
                                         ucp_device_remote_mem_list_h dst_mem_list_h,
                                         unsigned dst_mem_list_index, size_t dst_offset,
                                         size_t length, unsigned /*channel_id*/, uint64_t flags,
                                         ucp_device_request_t* req)
{
    const char* from = weft_device::address_in(src_mem_list_h, src_mem_list_index);
    char* to = weft_device::address_in(dst_mem_list_h, dst_mem_list_index);
    const auto copy = [=](const weft_device::Group<level>& group) {
        group.copy(to + dst_offset, from + src_offset, length);
        if ((flags & UCP_DEVICE_FLAG_NODELAY) != 0) {
            __threadfence_system();
        }
    };
    return weft_device::together<level>(from != nullptr && to != nullptr, req, copy);
}

/**
 * Adds @p inc_value to a peer's counter atomically, once for the whole group. Whoever reads the new
 * value also sees what the group's threads had put before. An address that is not a multiple of 8
 * gives UCS_ERR_INVALID_PARAM.
 * @param req  May be null.
 */
template <ucs_device_level_t level = UCS_DEVICE_LEVEL_THREAD>
UCS_F_DEVICE ucs_status_t ucp_device_counter_inc(uint64_t inc_value,
                                                 ucp_device_remote_mem_list_h mem_list_h,
                                                 unsigned mem_list_index, size_t offset,
                                                 unsigned /*channel_id*/, uint64_t /*flags*/,
                                                 ucp_device_request_t* req)
{
    char* base = weft_device::address_in(mem_list_h, mem_list_index);
    const uintptr_t counter = reinterpret_cast<uintptr_t>(base) + offset;
    const auto add = [=](const weft_device::Group<level>& group) {
        if (group.rank == 0) {
            asm volatile("red.release.sys.add.u64 [%0], %1;" ::"l"(counter), "l"(inc_value)
                         : "memory");
        }
    };
    return weft_device::together<level>(base != nullptr && counter % sizeof inc_value == 0, req,
                                        add);
}

/** Gives the address at which the kernel's own loads and stores reach an element. */
UCS_F_DEVICE ucs_status_t ucp_device_get_ptr(ucp_device_remote_mem_list_h mem_list_h,
                                             unsigned mem_list_index, void** addr_p)
{
    char* address = weft_device::address_in(mem_list_h, mem_list_index);
    if (address == nullptr) {
        return UCS_ERR_INVALID_PARAM;
    }
    *addr_p = address;
    return UCS_OK;
}

/** Reads one of this process's counters. At any level, each thread that calls reads for itself. */
template <ucs_device_level_t level = UCS_DEVICE_LEVEL_THREAD>
UCS_F_DEVICE uint64_t ucp_device_counter_read(const void* counter_ptr)
{
    return ucs_device_atomic64_read(static_cast<const uint64_t*>(counter_ptr));
}

/** Sets one of this process's counters. At any level, each thread that calls writes. */
template <ucs_device_level_t level = UCS_DEVICE_LEVEL_THREAD>
UCS_F_DEVICE void ucp_device_counter_write(void* counter_ptr, uint64_t value)
{
    ucs_device_atomic64_write(static_cast<uint64_t*>(counter_ptr), value);
}

/** The result of the operation that was last given @p req. On Weft it is never UCS_INPROGRESS. */
template <ucs_device_level_t level = UCS_DEVICE_LEVEL_THREAD>
UCS_F_DEVICE ucs_status_t ucp_device_progress_req(ucp_device_request_t* req)
{
    return req->status;
}

#endif
#endif
