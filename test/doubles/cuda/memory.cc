// The calls that allocate, map, share, pin, fill and describe memory.
#include "driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <vector>

namespace weft::cuda_double {
namespace {

struct Handles {
    std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> all;
    CUmemGenericAllocationHandle last = 0;
};

CUmemGenericAllocationHandle new_handle(std::shared_ptr<Physical> physical)
{
    auto& handles = the<Handles>();
    handles.all[++handles.last] = std::move(physical);
    return handles.last;
}

std::shared_ptr<Physical> behind(CUmemGenericAllocationHandle handle)
{
    insist(the<Handles>().all.contains(handle), "a memory handle that is released or made up");
    return the<Handles>().all[handle];
}

/// The mappings that make up exactly these bytes.
std::vector<Range*> mappings(std::uint64_t base, std::size_t size)
{
    std::vector<Range*> found;
    for (std::uint64_t next = base; next < base + size; next = found.back()->end())
        found.push_back(&range_at(next, Kind::mapped));
    require(!found.empty() && found.back()->end() == base + size);
    return found;
}

int device_of(const Range& range)
{
    if (range.context != nullptr)
        return range.context->device;
    return range.physical ? range.physical->device : CU_DEVICE_INVALID;
}

unsigned memory_type(const Range& range)
{
    if (range.size == 0)
        return 0;
    return is_on_host(range) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

void answer(const Range& range, std::uint64_t address, CUpointer_attribute attribute, void* where)
{
    const bool known = range.size != 0;
    const auto whole = range.kind == Kind::mapped ? space().reservation(range.base)
                                                  : std::pair(range.base, range.size);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return store(where, memory_type(range));
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return store<unsigned>(where, range.kind == Kind::managed);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return store(where, static_cast<CUcontext>(range.context));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return store(where, device_of(range));
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return store(where, range.id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return store(where, whole.first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return store(where, whole.second);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return store(where, range.base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return store(where, round_up(range.size, page));
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return store<unsigned>(where, known && range.kind == Kind::plain);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return store<std::uint64_t>(where, range.physical ? range.physical->handle_types : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return store(where, pool_of(range));
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return store(where, range.kind == Kind::pinned || range.kind == Kind::managed ||
                                    range.is_open_to_host
                                ? address
                                : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return store<unsigned>(where, known && has_sync_memops(range));
    default:
        insist(false, "a pointer attribute that the double lacks", CUDA_ERROR_NOT_SUPPORTED);
    }
}

void open_to_host(Range& range)
{
    require(is_on_host(range));
    const int descriptor = range.physical->share();
    range.is_open_to_host = mmap(pointer_to(range.base), range.size, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_FIXED, descriptor, 0) != MAP_FAILED;
    close(descriptor);
    require(range.is_open_to_host, CUDA_ERROR_OUT_OF_MEMORY);
}

void unmap(const Range& range)
{
    if (range.is_open_to_host)
        require(mmap(pointer_to(range.base), range.size, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    space().remove(range.base);
}

struct Memops {
    std::set<std::uint64_t> synchronous; ///< The ranges that have SYNC_MEMOPS, by their IDs.
    std::map<std::uint64_t, std::shared_ptr<bool>> last_memop; ///< Whether each range's has ended.
};

/// Pool memory heeds its attribute for a fill, but not for a copy within the device.
void finish_memop(std::initializer_list<std::uint64_t> addresses)
{
    const std::shared_ptr<bool> end = end_of(legacy_stream());
    bool waits = (current_context()->flags & CU_CTX_SYNC_MEMOPS) != 0;
    for (const std::uint64_t address : addresses) {
        const Range& range = range_around(address);
        the<Memops>().last_memop[range.id] = end;
        waits = waits || is_on_host(range) ||
                (has_sync_memops(range) && (range.kind != Kind::pooled || addresses.size() == 1));
    }
    sleep_until([&] { return *end || !waits; });
}

} // namespace

bool is_on_host(const Range& range)
{
    return range.kind == Kind::pinned || (range.physical && range.physical->is_on_host);
}

void destroy_memory(CUcontext context)
{
    auto& ranges = space().ranges;
    for (auto next = ranges.begin(); next != ranges.end();)
        if (const Range& range = (next++)->second; range.context == context)
            space().remove(range.base);
}

bool has_sync_memops(const Range& range)
{
    return range.kind == Kind::managed || the<Memops>().synchronous.contains(range.id);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

// NOLINTNEXTLINE(readability-non-const-parameter)
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes,
                                void** data, CUdeviceptr ptr)
{
    return call([&] {
        const Range unknown{Kind::plain, 0, 0};
        const Range* range = space().find(ptr);
        for (unsigned i = 0; i < numAttributes; ++i)
            answer(range != nullptr ? *range : unknown, ptr, attributes[i], data[i]);
    });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return call([&] {
        insist(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
               "a pointer attribute that the double lacks", CUDA_ERROR_NOT_SUPPORTED);
        require(reaches(current_context(), Engine::kernel, ptr, 1));
        store(data, ptr);
    });
}

CUresult cuMemGetInfo(size_t* free, size_t* total)
{
    return call([&] {
        *free = device_capacity - used_memory(current_context()->device);
        *total = device_capacity;
    });
}

// Allocations

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize)
{
    return call([&] {
        refuse_in_global_capture();
        *dptr = allocate_plain(current_context(), bytesize);
    });
}

CUresult cuMemAllocManaged(CUdeviceptr* dptr, size_t bytesize, unsigned flags)
{
    return call([&] {
        refuse_in_global_capture();
        require(flags == CU_MEM_ATTACH_GLOBAL);
        *dptr = allocate_managed(current_context(), bytesize);
    });
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return call([&] {
        refuse_in_global_capture();
        const Context* context = current_context();
        if (const Range* range = space().find(dptr);
            range != nullptr && range->kind == Kind::pooled)
            return space().remove(range_at(dptr, Kind::pooled).base);
        stall_for_kernels(context);
        free_allocation(dptr);
    });
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytesize, CUstream hStream)
{
    return call([&] {
        enqueue(hStream, [] {});
        const int device = current_context()->device;
        *dptr =
            place(Kind::pooled, bytesize, nullptr, unshared_memory(device, bytesize), 1U << device);
    });
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    return call([&] {
        enqueue(hStream, [base = range_at(dptr, Kind::pooled).base] { space().remove(base); });
    });
}

// Pinned host memory

CUresult cuMemHostRegister(void* p, size_t bytesize, unsigned Flags)
{
    return call([&] {
        refuse_in_global_capture();
        pin(current_context(), p, bytesize, (Flags & CU_MEMHOSTREGISTER_PORTABLE) != 0,
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    });
}

CUresult cuMemHostUnregister(void* p)
{
    return call([&] {
        refuse_in_global_capture();
        if (const Range* range = space().find(address_of(p));
            range != nullptr && range->kind == Kind::pinned)
            stall_for_kernels(range->context);
        unpin(p, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    });
}

// Virtual memory management

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* prop,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    return call([&] {
        check_device(prop->location.id);
        *granularity = weft::gpu_double::granularity;
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* prop, unsigned long long flags)
{
    return call([&] {
        const bool on_host = prop->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
        require(size > 0 && size % granularity == 0 && flags == 0 &&
                prop->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                (on_host || prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE));
        check_device(prop->location.id);
        check_fabric(prop->requestedHandleTypes);
        *handle = new_handle(
            std::make_shared<Physical>(prop->location.id, size, prop->requestedHandleTypes));
        behind(*handle)->is_on_host = on_host;
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return call([&] {
        behind(handle);
        the<Handles>().all.erase(handle);
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* addr)
{
    return call([&] {
        const Range& range = range_around(reinterpret_cast<std::uint64_t>(addr));
        require(range.kind == Kind::mapped);
        *handle = new_handle(range.physical);
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    return call([&] {
        require(size > 0 && size % granularity == 0 && flags == 0);
        *ptr = space().reserve(size, std::max(alignment, granularity), addr);
    });
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    return call([&] {
        const auto [base, reserved] = space().reservation(ptr);
        insist(base == ptr && reserved == size && space().is_vacant(ptr, size),
               "freeing addresses that are not one whole, empty reservation",
               CUDA_ERROR_INVALID_VALUE);
        space().unreserve(ptr);
    });
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    return call([&] {
        const auto [base, reserved] = space().reservation(ptr);
        require(ptr % granularity == 0 && ptr + size <= base + reserved && flags == 0 &&
                space().is_vacant(ptr, size));
        require(offset == 0 && size == behind(handle)->bytes.size(), CUDA_ERROR_NOT_SUPPORTED);
        space().add({Kind::mapped, ptr, size, nullptr, behind(handle)});
    });
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    return call([&] {
        for (const Range* range : mappings(ptr, size))
            unmap(*range);
    });
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc* desc, size_t count)
{
    return call([&] {
        for (const CUmemAccessDesc& access : std::span(desc, count)) {
            check_device(access.location.id);
            require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED);
            for (Range* range : mappings(ptr, size)) {
                if (access.location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
                    open_to_host(*range);
                    continue;
                }
                require(is_on_host(*range) ||
                            can_access_peer(access.location.id, range->physical->gpu),
                        CUDA_ERROR_INVALID_DEVICE);
                range->devices |= 1U << access.location.id;
            }
        }
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr ptr)
{
    return call([&] {
        const Range& range = range_around(ptr);
        require(range.kind == Kind::mapped && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
        check_device(location->id);
        *flags = (range.devices >> location->id & 1) != 0 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                          : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    });
}

// Sharing

CUresult cuMemExportToShareableHandle(void* shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    return call([&] {
        const auto physical = behind(handle);
        require(flags == 0 && (physical->handle_types & handleType) != 0);
        export_physical(*physical, handleType, shareableHandle);
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    return call([&] { *handle = new_handle(import_physical(osHandle, shHandleType)); });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* pHandle, CUdeviceptr dptr)
{
    return call([&] {
        const Range& range = range_around(dptr);
        require(range.kind == Kind::plain);
        require(range.context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
        *pHandle = {};
        store(pHandle, IpcHandle{range.physical->name(), range.base, range.size});
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags)
{
    return call([&] {
        CUcontext context = current_context();
        require(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        *pdptr = open_import(context, &handle, CUDA_ERROR_INVALID_CONTEXT,
                             CUDA_ERROR_ALREADY_MAPPED, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return call([&] {
        stall_for_kernels(current_context());
        close_import(current_context(), dptr, CUDA_ERROR_INVALID_CONTEXT);
    });
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags)
{
    return call([&] {
        current_context();
        const Range& range = range_around(dptr);
        require(handleType == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0 && size > 0 &&
                dptr % page == 0 && size % page == 0 && range.physical != nullptr);
        require(dptr + size <= round_up(range.end(), page), CUDA_ERROR_NOT_SUPPORTED);
        count_dmabuf();
        const int descriptor = range.physical->share();
        lseek(descriptor, static_cast<off_t>(dptr - range.base), SEEK_SET);
        store(handle, descriptor);
    });
}

// Synchronous copies and fills, which may return early

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    return call([&] {
        enqueue(legacy_stream(), [=, context = current_context()] {
            check_reach(context, Engine::kernel, dstDevice, N);
            for (std::size_t done = 0; done < N;) {
                const auto rest = bytes_behind(dstDevice + done);
                const std::size_t count = std::min(rest.size(), N - done);
                std::memset(rest.data(), uc, count);
                done += count;
            }
        });
        finish_memop({dstDevice});
    });
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    return call([&] {
        enqueue_copy(legacy_stream(), {dst, src, ByteCount});
        finish_memop({dst, src});
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return call([&] {
        refuse_in_global_capture();
        const Range& range = range_around(ptr);
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
                *static_cast<const unsigned*>(value) == 1);
        require(range.kind != Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
        the<Memops>().synchronous.insert(range.id);
        const std::shared_ptr<bool> end = the<Memops>().last_memop[range.id];
        if (end && range.kind == Kind::plain)
            sleep_until([&] { return *end; });
    });
}
