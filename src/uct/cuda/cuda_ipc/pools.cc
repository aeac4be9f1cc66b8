#include "uct/cuda/cuda_ipc/pools.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

namespace weft::uct::cuda {
namespace {

/// The mutex is held across the driver's calls, none of which waits for kernels. Otherwise a close
/// could end what another thread has just been given again.
struct PoolImports {
    struct Pointer {
        CUmemoryPool pool;
        std::size_t uses = 0;
    };

    void release(CUmemoryPool pool)
    {
        if (--pool_uses[pool] == 0) {
            pool_uses.erase(pool);
            warn_on_failure(driver.cuMemPoolDestroy(pool), "close a peer's CUDA memory pool");
        }
    }

    /// It also ends that use of the pool.
    void release(std::uint64_t base)
    {
        CUmemoryPool pool = pointers[base].pool;
        if (--pointers[base].uses == 0) {
            pointers.erase(base);
            warn_on_failure(driver.cuMemFree_v2(base), "close a peer's stream-ordered CUDA memory");
        }
        release(pool);
    }

    std::mutex mutex;
    std::map<CUmemoryPool, std::size_t> pool_uses;
    std::map<std::uint64_t, Pointer> pointers;
};

/// An imported pool begins with access only for the GPU on which it lies.
void open_pool_to(CUmemoryPool pool, CUdevice device)
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    check(driver.cuMemPoolSetAccess(pool, &access, 1),
          "give a GPU access to a peer's CUDA memory pool");
}

} // namespace

std::uint64_t import_pooled(PoolExport given, std::size_t length, bool is_on_other_gpu)
{
    auto& imports = kit::singleton<PoolImports>();
    const std::lock_guard held(imports.mutex);
    CUmemoryPool pool = nullptr;
    check(driver.cuMemPoolImportFromShareableHandle(&pool, given.pool, given.type, 0),
          "import a peer's CUDA memory pool");
    ++imports.pool_uses[pool];
    CUdeviceptr base = 0;
    try {
        if (is_on_other_gpu) {
            open_pool_to(pool, current_device());
        }
        check(driver.cuMemPoolImportPointer(&base, pool, &given.pointer),
              "import a peer's stream-ordered CUDA memory");
    } catch (const Error&) {
        imports.release(pool);
        throw;
    }
    ++imports.pointers.try_emplace(base, PoolImports::Pointer{pool}).first->second.uses;
    try {
        if (!extent_at(base).covers(base, length)) {
            kit::refuse_import(
                "it is shorter than the peer says, or an older import is still open");
        }
    } catch (const Error&) {
        imports.release(base);
        throw;
    }
    return base;
}

bool close_pooled(const GpuContext& context, std::uint64_t base)
{
    auto& imports = kit::singleton<PoolImports>();
    const std::lock_guard held(imports.mutex);
    if (!imports.pointers.contains(base)) {
        return false;
    }
    // Such memory outlives its context, but freeing it takes one.
    const ContextScope scope(is_alive(context) ? context
                                               : primary_context(extent_at(base).ordinal));
    imports.release(base);
    return true;
}

} // namespace weft::uct::cuda
