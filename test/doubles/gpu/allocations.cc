#include "doubles/gpu/allocations.h"

#include <sys/mman.h>
#include <unistd.h>

namespace weft::gpu_double {
namespace {

Range* earlier_import(const IpcHandle& handle, const Context* context)
{
    for (auto& [base, range] : space().ranges)
        if (range.kind == Kind::imported && range.context == context &&
            range.origin == std::pair(handle.name.pid, handle.base))
            return &range;
    return nullptr;
}

} // namespace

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
           vendor.invalid_value);
    return *range;
}

std::shared_ptr<Physical> unshared_memory(int device, std::size_t size)
{
    require(size > 0);
    return std::make_shared<Physical>(device, round_up(size, page), 0);
}

std::uint64_t place(Kind kind, std::size_t size, Context* context,
                    std::shared_ptr<Physical> physical, unsigned devices)
{
    const std::uint64_t base = space().reserve(size, page);
    space().add({kind, base, size, context, std::move(physical), devices});
    return base;
}

std::uint64_t allocate_plain(Context* context, std::size_t size)
{
    return place(Kind::plain, size, context, unshared_memory(context->device, size));
}

std::uint64_t allocate_managed(Context* context, std::size_t size)
{
    require(size > 0);
    require(size <= device_capacity, vendor.out_of_memory);
    const std::uint64_t base = place(Kind::managed, size, context, nullptr, all_devices);
    mprotect(pointer_to(base), size, PROT_READ | PROT_WRITE);
    return base;
}

void free_allocation(std::uint64_t base)
{
    const Range* range = space().find(base);
    const bool managed = range != nullptr && range->kind == Kind::managed;
    space().remove(range_at(base, managed ? Kind::managed : Kind::plain).base);
}

void pin(Context* context, void* start, std::size_t size, bool is_portable, int already_pinned)
{
    const std::uint64_t base = address_of(start);
    require(size > 0 && base % page == 0 && msync(start, size, MS_ASYNC) == 0);
    require(space().is_vacant(base, size), already_pinned);
    space().add({Kind::pinned, base, size, context, nullptr, is_portable ? all_devices : 0});
}

void unpin(void* start, int not_pinned)
{
    const std::uint64_t base = address_of(start);
    require(space().find(base) != nullptr, not_pinned);
    if (msync(start, range_at(base, Kind::pinned).size, MS_ASYNC) != 0)
        offend("host memory was unmapped while it was pinned");
    space().remove(base);
}

std::uint64_t open_import(Context* context, const void* handle, int own_memory, int stale_import,
                          int no_peer_access)
{
    IpcHandle opened{};
    std::memcpy(&opened, handle, sizeof(opened));
    require(opened.name.pid != getpid(), own_memory);
    if (Range* earlier = earlier_import(opened, context)) {
        // The exporter may have reused the address since.
        require(earlier->physical->name().inode == opened.name.inode, stale_import);
        ++earlier->openings;
        return earlier->base;
    }
    auto physical = std::make_shared<Physical>(opened.name);
    require(opened.size > 0 && opened.size <= physical->bytes.size());
    require(can_access_peer(context->device, physical->gpu), no_peer_access);
    const std::uint64_t base = place(Kind::imported, opened.size, context, std::move(physical));
    range_around(base).origin = {opened.name.pid, opened.base};
    return base;
}

void close_import(const Context* context, std::uint64_t base, int other_context)
{
    Range& range = range_at(base, Kind::imported);
    require(range.context == context, other_context);
    if (--range.openings == 0)
        space().remove(base);
}

} // namespace weft::gpu_double
