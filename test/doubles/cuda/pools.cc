// The pools of stream-ordered memory that processes can share, and the handles that VMM has too.
#include "driver.h"

#include <unistd.h>

#include <cstring>
#include <list>

/// Its page of memory serves only to name it to other processes.
struct CUmemPoolHandle_st {
    std::shared_ptr<weft::gpu_double::Physical> token;
    unsigned handle_types;
    unsigned devices; ///< A bit for each that has access.
    bool is_imported;
};

namespace weft::cuda_double {
namespace {

struct SharedPools {
    std::list<CUmemPoolHandle_st> all;
    std::map<std::uint64_t, CUmemoryPool> by_range; ///< By the range's ID.
};

struct FabricHandle {
    Physical::Name name;
    bool is_in_other_domain;
};
static_assert(sizeof(FabricHandle) <= sizeof(CUmemFabricHandle));

struct PointerExport {
    IpcHandle memory;
    std::uint64_t pool_inode;
};
static_assert(sizeof(PointerExport) <= sizeof(CUmemPoolPtrExportData));

CUmemPoolHandle_st& living(CUmemoryPool pool)
{
    insist(std::ranges::any_of(the<SharedPools>().all, [&](auto& each) { return &each == pool; }),
           "a memory pool that is destroyed or made up", CUDA_ERROR_INVALID_VALUE);
    return *pool;
}

std::uint64_t place_in(CUmemoryPool pool, std::size_t size, std::shared_ptr<Physical> physical)
{
    physical->handle_types = pool->handle_types;
    const std::uint64_t base =
        place(Kind::pooled, size, nullptr, std::move(physical), pool->devices);
    the<SharedPools>().by_range[range_around(base).id] = pool;
    return base;
}

std::vector<Range*> ranges_of(CUmemoryPool pool)
{
    std::vector<Range*> found;
    for (auto& [base, range] : space().ranges)
        if (pool_of(range) == pool)
            found.push_back(&range);
    return found;
}

} // namespace

void check_fabric(unsigned handle_types)
{
    require((handle_types & CU_MEM_HANDLE_TYPE_FABRIC) == 0 || has_trait("fabric"),
            CUDA_ERROR_NOT_PERMITTED);
}

void export_physical(const Physical& physical, CUmemAllocationHandleType type, void* where)
{
    if (type != CU_MEM_HANDLE_TYPE_FABRIC)
        return store(where, physical.share());
    store(where, CUmemFabricHandle{});
    store(where, FabricHandle{physical.name(), has_trait("other_domain")});
}

std::shared_ptr<Physical> import_physical(void* handle, CUmemAllocationHandleType type)
{
    check_fabric(type);
    if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
        FabricHandle given{};
        std::memcpy(&given, handle, sizeof(given));
        require(given.is_in_other_domain == has_trait("other_domain"), CUDA_ERROR_INVALID_HANDLE);
        return std::make_shared<Physical>(given.name);
    }
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    return std::make_shared<Physical>(static_cast<int>(address_of(handle)));
}

CUmemoryPool pool_of(const Range& range)
{
    static CUmemPoolHandle_st default_pool{};
    const auto found = the<SharedPools>().by_range.find(range.id);
    if (found != the<SharedPools>().by_range.end())
        return found->second;
    return range.kind == Kind::pooled ? &default_pool : nullptr;
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* poolProps)
{
    return call([&] {
        const int device = poolProps->location.id;
        require(poolProps->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                poolProps->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
        check_device(device);
        check_fabric(poolProps->handleTypes);
        *pool = &the<SharedPools>().all.emplace_back(CUmemPoolHandle_st{
            unshared_memory(device, page), poolProps->handleTypes, 1U << device, false});
    });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return call([&] {
        living(pool);
        insist(ranges_of(pool).empty(), "a memory pool was destroyed before its memory was freed");
        the<SharedPools>().all.remove_if([&](auto& each) { return &each == pool; });
    });
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* map, size_t count)
{
    return call([&] {
        for (const CUmemAccessDesc& access : std::span(map, count)) {
            check_device(access.location.id);
            require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED);
            require(can_access_peer(access.location.id, living(pool).token->gpu),
                    CUDA_ERROR_INVALID_DEVICE);
            pool->devices |= 1U << access.location.id;
        }
        for (Range* range : ranges_of(pool))
            range->devices = pool->devices;
    });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    return call([&] {
        require(!living(pool).is_imported);
        enqueue(hStream, [] {});
        *dptr = place_in(pool, bytesize, unshared_memory(pool->token->device, bytesize));
    });
}

CUresult cuMemPoolExportToShareableHandle(void* handle_out, CUmemoryPool pool,
                                          CUmemAllocationHandleType handleType,
                                          unsigned long long flags)
{
    return call([&] {
        require(flags == 0 && (pool->handle_types & handleType) != 0 && !living(pool).is_imported);
        export_physical(*pool->token, handleType, handle_out);
    });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* pool_out, void* handle,
                                            CUmemAllocationHandleType handleType,
                                            unsigned long long flags)
{
    return call([&] {
        require(flags == 0);
        const std::shared_ptr<Physical> token = import_physical(handle, handleType);
        auto& all = the<SharedPools>().all;
        const auto known = std::ranges::find_if(all, [&](const CUmemPoolHandle_st& pool) {
            return pool.is_imported && pool.token->name().inode == token->name().inode;
        });
        const unsigned home = token->device >= 0 ? 1U << token->device : 0;
        *pool_out = known != all.end()
                        ? &*known
                        : &all.emplace_back(CUmemPoolHandle_st{token, handleType, home, true});
    });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* shareData_out, CUdeviceptr ptr)
{
    return call([&] {
        const Range& range = range_at(ptr, Kind::pooled);
        const CUmemPoolHandle_st& pool = *pool_of(range);
        require(pool.handle_types != 0 && !pool.is_imported);
        *shareData_out = {};
        store(shareData_out, PointerExport{{range.physical->name(), range.base, range.size},
                                           pool.token->name().inode});
    });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* ptr_out, CUmemoryPool pool,
                                CUmemPoolPtrExportData* shareData)
{
    return call([&] {
        PointerExport given{};
        std::memcpy(&given, shareData, sizeof(given));
        require(living(pool).is_imported && pool->token->name().inode == given.pool_inode);
        auto physical = std::make_shared<Physical>(given.memory.name);
        const std::pair origin(given.memory.name.pid, given.memory.base);
        for (Range* earlier : ranges_of(pool)) {
            if (earlier->origin == origin) {
                earlier->size = std::min(earlier->size, given.memory.size);
                earlier->physical = physical;
                *ptr_out = earlier->base;
                return;
            }
        }
        *ptr_out = place_in(pool, given.memory.size, std::move(physical));
        range_around(*ptr_out).origin = origin;
    });
}
