// The HSA runtime beneath HIP, from which OpenMP offload takes its memory directly. Its headers are
// not needed, since its interface is stable. For all its calls 0 is success.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <optional>
#include <string>

namespace weft::uct::rocm {

struct HsaAllocation {
    std::uint64_t base;
    std::uint64_t length;
    std::string bus_address; ///< Its GPU's, as HIP prints it.
};

class Hsa {
public:
    Hsa() = default;
    explicit Hsa(const kit::Library& library);

    /// Every HIP call starts the runtime, after which a forked child cannot use it. This does not.
    bool is_running() const;

    /// Nothing for memory that is not on a GPU.
    std::optional<HsaAllocation> gpu_memory_at(std::uint64_t address) const;

    /// Null in older releases.
    int (*export_dmabuf)(const void* address, std::size_t length, int* descriptor,
                         std::uint64_t* offset) = nullptr;

private:
    struct PointerInfo;

    std::uint32_t attribute_of(std::uint64_t agent, int attribute) const;

    int (*system_get_info_)(int attribute, void* value) = nullptr;
    int (*agent_get_info_)(std::uint64_t agent, int attribute, void* value) = nullptr;
    int (*pointer_info_)(const void* address, PointerInfo* info, void* allocator, void* count,
                         void* agents) = nullptr;
};

} // namespace weft::uct::rocm
