// Imports of a peer's stream-ordered memory.
//
// The driver gives the same handle for each import of one pool, and the same pointer for each
// import of one address, even if the owner has allocated it anew. It counts neither, so the first
// close would end them all. They are counted here, for the whole process.
#pragma once

#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// What the owner exported.
struct PoolExport {
    void* pool; ///< A descriptor, or the address of a fabric handle.
    CUmemAllocationHandleType type;
    CUmemPoolPtrExportData pointer;
};

/// Opens the memory to the current context's GPU, and returns its address.
std::uint64_t import_pooled(PoolExport given, std::size_t length, bool is_on_other_gpu);

/// False if import_pooled() did not give that address.
bool close_pooled(const GpuContext& context, std::uint64_t base);

} // namespace weft::uct::cuda
