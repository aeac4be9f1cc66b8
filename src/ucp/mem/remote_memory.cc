#include "ucp/mem/remote_memory.h"

#include "ucs/base/text.h"

#include <cinttypes>

namespace weft::ucp {

void RemoteMemory::open(uct::Mover* mover, std::uint64_t stamp)
{
    if (!is_open_at(stamp)) {
        mapping = mover != nullptr ? mover->import_key(key) : uct::RemoteMapping{};
        mapping.base = is_on_device() ? nullptr : mapping.base;
        stamp_ = stamp;
        imported_into_ = {};
    }
}

/// An access that came after the owner had freed the pages has brought them back.
void RemoteMemory::free_stray_pages() const
{
    if (*mapping.generation != key.name.ending()) {
        free_shared_pages({mapping.base, round_up(key.length, page_size())});
    }
}

bool RemoteMemory::import_anew(Context& context, const uct::GpuContext& gpu)
{
    import_ = key.allocation.fd_server != 0
                  ? context.gpus.imports.get(key.allocation, memory_type(), gpu)
                  : nullptr;
    imported_into_ = gpu;
    if (import_ && !is_promised) {
        mapping.generation = import_->generation(key.name.index);
        mapping.owner = import_;
    }
    return import_ != nullptr;
}

void RemoteKey::refuse_access(std::uint64_t address, std::size_t length, std::uint32_t rights) const
{
    if (!key.covers(address, length)) {
        throw Error(UCS_ERR_INVALID_ADDR, format("cannot access %zu bytes at 0x%" PRIx64
                                                 ": the key covers %" PRIu64 " bytes at 0x%" PRIx64,
                                                 length, address, key.length, key.address));
    }
    throw Error(UCS_ERR_INVALID_ADDR,
                format("cannot access 0x%" PRIx64 ": its owner mapped it without %s", address,
                       (rights & ~key.rights & uct::may_write) != 0
                           ? "UCP_MEM_MAP_PROT_REMOTE_WRITE"
                           : "UCP_MEM_MAP_PROT_REMOTE_READ"));
}

} // namespace weft::ucp
