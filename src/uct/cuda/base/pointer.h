// What the driver knows about an address.
#pragma once

#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// `host_vmm` is VMM memory that the processor can reach. Other memory on the host that only GPUs
/// can reach is `vmm`.
enum class Kind : std::uint8_t { pageable, pinned, host_vmm, plain, managed, pooled, vmm };

/// The allocation around an address or, in virtual memory management (VMM), the one mapped handle.
struct Extent {
    Kind kind = Kind::pageable;
    bool is_located_on_host = false;
    std::uint64_t is_legacy_shareable = 0; ///< The driver writes this and the rest in place.
    std::uint64_t has_sync_memops = 0;
    int ordinal = 0;
    CUcontext context = nullptr;
    CUmemoryPool pool = nullptr;
    std::uint64_t base = 0;
    std::uint64_t length = 0;
    std::uint64_t id = 0;
    std::uint64_t handle_types = 0;

    bool is_host() const { return kind <= Kind::host_vmm; }
    bool is_mapping() const { return kind == Kind::vmm || kind == Kind::host_vmm; }
    std::uint64_t end() const { return base + length; }
    bool covers(std::uint64_t address, std::uint64_t size) const
    {
        return address >= base && address <= end() && size <= end() - address;
    }
};

/// One driver call of about 70 ns, which needs no context.
Extent extent_at(std::uint64_t address);

/// False if the driver says that cuMemSetAccess has not opened the mapping to the GPU.
bool has_access(CUdevice device, const Extent& mapping);

Allocation classify(std::uint64_t address, std::size_t length);

/// Throws unless the allocation's memory is still what it was when it was classified.
void require_unchanged(const Allocation& allocation);

/// What classify() would say of the whole extent, if it were used in `context`.
Allocation allocation_of(const Extent& extent, const GpuContext& context);

} // namespace weft::uct::cuda
