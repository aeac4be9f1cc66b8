// The ways of allocating, pinning and sharing memory that drivers have in common. An `int`
// parameter is the driver's result for the case that it names.
#pragma once

#include "doubles/gpu/address_space.h"

namespace weft::gpu_double {

inline AddressSpace& space()
{
    return the<AddressSpace>();
}

/// Each ends the call if there is none.
Range& range_around(std::uint64_t address);
Range& range_at(std::uint64_t base, Kind kind);

std::shared_ptr<Physical> unshared_memory(int device, std::size_t size);
/// Gives memory its addresses, and returns the first.
std::uint64_t place(Kind kind, std::size_t size, Context* context,
                    std::shared_ptr<Physical> physical, unsigned devices = 0);

std::uint64_t allocate_plain(Context* context, std::size_t size);
std::uint64_t allocate_managed(Context* context, std::size_t size);
/// Takes either.
void free_allocation(std::uint64_t base);

void pin(Context* context, void* start, std::size_t size, bool is_portable, int already_pinned);
void unpin(void* start, int not_pinned);

/// What is in a driver's opaque handle.
struct IpcHandle {
    Physical::Name name;
    std::uint64_t base;
    std::size_t size;
};

std::uint64_t open_import(Context* context, const void* handle, int own_memory, int stale_import,
                          int no_peer_access);
void close_import(const Context* context, std::uint64_t base, int other_context);

} // namespace weft::gpu_double
