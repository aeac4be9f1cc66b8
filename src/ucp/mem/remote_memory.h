// A peer's memory, and what this process can see of it.
#pragma once

#include "ucp/mem/context.h"
#include "ucp/mem/descriptor.h"
#include "ucs/os/spin.h"

namespace weft::ucp {

class RemoteMemory : NonMovable {
public:
    /// A registered region, which may be used until its generation ends.
    explicit RemoteMemory(const uct::Key& of_region)
        : key(of_region), guard(of_region.name), is_promised(false)
    {}
    /// The buffer of a rendezvous, which the peer has promised for as long as its link is open.
    RemoteMemory(const Descriptor& descriptor, std::uint32_t type)
        : key(descriptor.key), guard(descriptor.grant), is_promised(true)
    {
        key.memory_type = type;
    }

    ucs_memory_type_t memory_type() const
    {
        return static_cast<ucs_memory_type_t>(key.memory_type);
    }
    bool is_on_device() const { return memory_type() != UCS_MEMORY_TYPE_HOST; }
    /// Whether a device here might reach it over such a lane without staging.
    bool may_be_direct(const LaneInfo& lane) const
    {
        return key.adapters.adapters != 0 || (key.allocation.fd_server != 0 && lane.ipc_types != 0);
    }
    /// Whether it is mapped, or on a device and exported.
    bool is_shared() const { return mapping.base != nullptr || key.allocation.fd_server != 0; }

    /// Maps it through a session's mover, which may be null, unless that was done at this stamp.
    void open(uct::Mover* mover, std::uint64_t stamp);
    bool is_open_at(std::uint64_t stamp) const { return stamp == stamp_; }

    /// Makes import() the peer's device memory as `gpu` sees it. False if it cannot be imported.
    bool import_into(Context& context, const uct::GpuContext& gpu)
    {
        return is_imported_into(gpu) || import_anew(context, gpu);
    }
    bool is_imported_into(const uct::GpuContext& gpu) const
    {
        return gpu == imported_into_ && import_ && !import_->is_closed();
    }
    const std::shared_ptr<const uct::gpu::Import>& import() const { return import_; }

    /// False if the mapping shows that the region has been unmapped.
    bool may_be_current() const
    {
        return mapping.generation == nullptr ||
               mapping.generation->load(std::memory_order_relaxed) == key.name.generation;
    }

    /// Where loads and stores reach `address`. Only for a mapping with a base.
    std::byte* mapped(std::uint64_t address) const
    {
        return mapping.base + (address - key.address);
    }

    /// Shows `access` that place, after may_be_current(). False if an unmap has overtaken an access
    /// that `reads`, which may then have got zeros. A write that loses the race goes to pages that
    /// nothing will use again, as if it had come just before.
    template <class Access>
    [[gnu::always_inline]] bool reach(std::uint64_t address, bool reads, Access access) const
    {
        if (mapping.pins != nullptr) [[unlikely]] {
            return reach_pinned(address, access);
        }
        access(mapped(address));
        load_fence();
        if (may_be_current()) [[likely]] {
            return true;
        }
        free_stray_pages();
        return !reads;
    }

    uct::Key key;
    uct::RemoteMapping mapping;
    const uct::RegionName guard; ///< Copies need this region to be registered, unless it is zeros.
    const bool is_promised;

private:
    template <class Access>
    bool reach_pinned(std::uint64_t address, Access access) const
    {
        ++*mapping.pins;
        const bool is_current = *mapping.generation == key.name.generation;
        if (is_current) {
            access(mapped(address));
        }
        mapping.pins->fetch_sub(1, std::memory_order_release);
        return is_current;
    }

    void free_stray_pages() const;
    bool import_anew(Context& context, const uct::GpuContext& gpu);

    std::uint64_t stamp_ = 0;
    uct::GpuContext imported_into_{};
    std::shared_ptr<const uct::gpu::Import> import_;
};

/// What ucp_ep_rkey_unpack makes. Operations share it with the application, which may destroy its
/// handle while they run.
class RemoteKey : public ucp_rkey, public RemoteMemory {
public:
    /// Throws if the bytes are damaged.
    RemoteKey(const void* packed, ucp_worker_h of_worker, std::uint64_t session)
        : RemoteMemory(unpack_key(packed)), worker(of_worker), session_id(session)
    {}

    static RemoteKey& from(ucp_rkey_h handle) { return static_cast<RemoteKey&>(*handle); }
    /// The same, but it throws the reason unless there is a key, and it allows the access.
    static RemoteKey& checked(ucp_rkey_h handle, std::uint64_t address, std::size_t length,
                              std::uint32_t rights)
    {
        require(handle != nullptr, "a one-sided operation needs a remote key");
        if (!from(handle).allows(address, length, rights)) [[unlikely]] {
            from(handle).refuse_access(address, length, rights);
        }
        return from(handle);
    }

    void hold() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release()
    {
        if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            delete this;
        }
    }

    bool allows(std::uint64_t address, std::size_t length, std::uint32_t rights) const
    {
        return key.covers(address, length) && (key.rights & rights) == rights;
    }

    ucp_worker* const worker;
    const std::uint64_t session_id; ///< The local one of the endpoint that it was unpacked on.

private:
    [[noreturn]] void refuse_access(std::uint64_t address, std::size_t length,
                                    std::uint32_t rights) const;

    std::atomic<std::size_t> references_ = 1;
};

} // namespace weft::ucp
