// What the runtime knows about an address.
#pragma once

#include "uct/gpu/kit/mappings.h"
#include "uct/rocm/runtime.h"

namespace weft::uct::rocm {

/// The ID of all memory that came straight from HSA, which has no IDs. HIP's have 32 bits.
constexpr std::uint64_t no_id = std::uint64_t{1} << 32;

Allocation classify(std::uint64_t address, std::size_t length);

/// The one allocation or mapping around an address. HIP must be running.
Allocation allocation_at(std::uint64_t address);
kit::AddressRange range_at(std::uint64_t address);

} // namespace weft::uct::rocm
