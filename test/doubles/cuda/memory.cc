// The calls that allocate, map, share, pin and describe memory.
#include "address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <vector>

namespace weft::cuda_double {
namespace {

constexpr unsigned all_devices = (1U << device_count) - 1;

struct Handles {
    std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> all;
    CUmemGenericAllocationHandle last = 0;
};

struct LegacyHandle {
    Physical::Name name;
    std::uint64_t base;
    std::size_t size;
};

AddressSpace& space()
{
    return the<AddressSpace>();
}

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

Range& range_around(std::uint64_t address)
{
    Range* range = space().find(address);
    require(range != nullptr);
    return *range;
}

Range& range_at(std::uint64_t base, Kind kind)
{
    Range* range = space().find(base);
    insist(range != nullptr && range->base == base && range->kind == kind,
           "an address that does not begin memory of the kind that the call takes",
           CUDA_ERROR_INVALID_VALUE);
    return *range;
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

CUdeviceptr place(Kind kind, std::size_t size, CUcontext context,
                  std::shared_ptr<Physical> physical, unsigned devices = 0)
{
    const std::uint64_t base = space().reserve(size, page);
    space().add({kind, base, size, context, std::move(physical), devices});
    return base;
}

std::shared_ptr<Physical> unshared_memory(std::size_t size)
{
    require(size > 0);
    return std::make_shared<Physical>(current_context()->device, round_up(size, page), 0);
}

void check_fabric(unsigned handle_types)
{
    require((handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0 || the<Driver>().fabric_allowed,
            CUDA_ERROR_NOT_PERMITTED);
}

Range* earlier_import(const LegacyHandle& handle, CUcontext context)
{
    for (auto& [base, range] : space().ranges)
        if (range.kind == Kind::imported && range.context == context &&
            range.origin == std::pair(handle.name.pid, handle.base))
            return &range;
    return nullptr;
}

template <class Value>
void store(void* where, Value value)
{
    std::memcpy(where, &value, sizeof(Value)); // NOLINT(bugprone-sizeof-expression)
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
    return range.kind == Kind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

void answer(const Range& range, CUpointer_attribute attribute, void* where)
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
        return store(where, range.context);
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
        return store<void*>(where, range.kind == Kind::pooled ? &space() : nullptr);
    default:
        insist(false, "a pointer attribute that the double lacks", CUDA_ERROR_NOT_SUPPORTED);
    }
}

} // namespace

void destroy_memory(CUcontext context)
{
    auto& ranges = space().ranges;
    for (auto next = ranges.begin(); next != ranges.end();)
        if (const Range& range = (next++)->second; range.context == context)
            space().remove(range.base);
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
            answer(range != nullptr ? *range : unknown, attributes[i], data[i]);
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
        auto physical = unshared_memory(bytesize);
        *dptr = place(Kind::plain, bytesize, current_context(), std::move(physical));
    });
}

CUresult cuMemAllocManaged(CUdeviceptr* dptr, size_t bytesize, unsigned flags)
{
    return call([&] {
        require(bytesize > 0 && flags == CU_MEM_ATTACH_GLOBAL);
        require(bytesize <= device_capacity, CUDA_ERROR_OUT_OF_MEMORY);
        *dptr = place(Kind::managed, bytesize, current_context(), nullptr, all_devices);
        mprotect(reinterpret_cast<void*>(*dptr), bytesize, PROT_READ | PROT_WRITE);
    });
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return call([&] {
        current_context();
        const Range* range = space().find(dptr);
        const bool managed = range != nullptr && range->kind == Kind::managed;
        space().remove(range_at(dptr, managed ? Kind::managed : Kind::plain).base);
    });
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytesize, CUstream hStream)
{
    return call([&] {
        enqueue(hStream, [] {});
        const unsigned device_bit = 1U << current_context()->device;
        *dptr = place(Kind::pooled, bytesize, nullptr, unshared_memory(bytesize), device_bit);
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
        CUcontext context = current_context();
        const auto base = reinterpret_cast<std::uint64_t>(p);
        require(bytesize > 0 && base % page == 0 && msync(p, bytesize, MS_ASYNC) == 0);
        require(space().is_vacant(base, bytesize), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        const unsigned devices = (Flags & CU_MEMHOSTREGISTER_PORTABLE) != 0 ? all_devices : 0;
        space().add({Kind::pinned, base, bytesize, context, nullptr, devices});
    });
}

CUresult cuMemHostUnregister(void* p)
{
    return call([&] {
        const auto base = reinterpret_cast<std::uint64_t>(p);
        require(space().find(base) != nullptr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        if (msync(p, range_at(base, Kind::pinned).size, MS_ASYNC) != 0)
            offend("host memory was unmapped while it was pinned");
        space().remove(base);
    });
}

// Virtual memory management

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* prop,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    return call([&] {
        check_device(prop->location.id);
        *granularity = weft::cuda_double::granularity;
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* prop, unsigned long long flags)
{
    return call([&] {
        require(size > 0 && size % granularity == 0 && flags == 0 &&
                prop->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
        check_device(prop->location.id);
        check_fabric(prop->requestedHandleTypes);
        *handle = new_handle(
            std::make_shared<Physical>(prop->location.id, size, prop->requestedHandleTypes));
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
            space().remove(range->base);
    });
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc* desc, size_t count)
{
    return call([&] {
        for (const CUmemAccessDesc& access : std::span(desc, count)) {
            check_device(access.location.id);
            require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED);
            for (Range* range : mappings(ptr, size))
                range->devices |= 1U << access.location.id;
        }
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
        if (handleType != CU_MEM_HANDLE_TYPE_FABRIC)
            return store(shareableHandle, physical->share());
        store(shareableHandle, CUmemFabricHandle{});
        store(shareableHandle, physical->name());
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    return call([&] {
        check_fabric(shHandleType);
        if (shHandleType == CU_MEM_HANDLE_TYPE_FABRIC) {
            Physical::Name name{};
            std::memcpy(&name, osHandle, sizeof(name));
            *handle = new_handle(std::make_shared<Physical>(name));
        } else {
            require(shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
            const auto descriptor = static_cast<int>(reinterpret_cast<std::intptr_t>(osHandle));
            *handle = new_handle(std::make_shared<Physical>(descriptor));
        }
    });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* pHandle, CUdeviceptr dptr)
{
    return call([&] {
        const Range& range = range_around(dptr);
        require(range.kind == Kind::plain);
        require(range.context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
        *pHandle = {};
        store(pHandle, LegacyHandle{range.physical->name(), range.base, range.size});
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags)
{
    return call([&] {
        CUcontext context = current_context();
        LegacyHandle legacy{};
        std::memcpy(&legacy, &handle, sizeof(legacy));
        require(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        require(legacy.name.pid != getpid(), CUDA_ERROR_INVALID_CONTEXT);
        if (Range* earlier = earlier_import(legacy, context)) {
            // The exporter may have reused the address since.
            require(earlier->physical->name().inode == legacy.name.inode,
                    CUDA_ERROR_ALREADY_MAPPED);
            ++earlier->openings;
            *pdptr = earlier->base;
            return;
        }
        auto physical = std::make_shared<Physical>(legacy.name);
        require(legacy.size > 0 && legacy.size <= physical->bytes.size());
        *pdptr = place(Kind::imported, legacy.size, context, std::move(physical));
        range_around(*pdptr).origin = {legacy.name.pid, legacy.base};
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return call([&] {
        Range& range = range_at(dptr, Kind::imported);
        require(range.context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
        if (--range.openings == 0)
            space().remove(dptr);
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
        const int descriptor = range.physical->share();
        lseek(descriptor, static_cast<off_t>(dptr - range.base), SEEK_SET);
        store(handle, descriptor);
    });
}
