// What ucp_mem_map gives the application.
#pragma once

#include "ucp/base/boundary.h"
#include "ucs/os/fork.h"
#include "uct/gpu/back_ends.h"

namespace weft::ucp {

struct Memory : ucp_mem {
    /// Ends the registration, and waits for peers' writes to it and for this process's copies.
    ~Memory();

    static Memory& from(ucp_mem_h handle)
    {
        require(handle != nullptr, "the memory handle is null");
        return static_cast<Memory&>(*handle);
    }

    const Birthplace birthplace;
    uct::gpu::Location location;
    std::uint64_t gpu = 0; ///< For its packed key, like the next.
    std::uint64_t fabric = 0;
    std::shared_ptr<uct::MemoryDomain> domain;
    std::shared_ptr<uct::gpu::Importers> importers; ///< Null if no peer can import it.
    std::unique_ptr<uct::gpu::OwnedAllocation> device_memory;
    std::unique_ptr<uct::Region> region;
    std::optional<MemtypeCache::Registration> known_host;
};

} // namespace weft::ucp
