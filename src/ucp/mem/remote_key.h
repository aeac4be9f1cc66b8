// A peer's key, and what this process can see of its region.
#pragma once

#include "ucp/core/boundary.h"
#include "ucs/os/spin.h"
#include "uct/gpu/imports.h"

namespace weft::ucp {

struct Endpoint;
class Worker;

/// Queued operations share it with the application, so it may be destroyed while they wait.
struct RemoteKey : ucp_rkey, NonMovable {
    /// Throws if the bytes are damaged.
    RemoteKey(const void* packed, Endpoint& endpoint);

    static RemoteKey& from(ucp_rkey_h handle) { return static_cast<RemoteKey&>(*handle); }

    RemoteKey* share()
    {
        references_.fetch_add(1, std::memory_order_relaxed);
        return this;
    }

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

    /// Throws the reason unless allows().
    void check(std::uint64_t address, std::size_t length, std::uint32_t rights) const;

    /// Opens the window through a connected endpoint, unless that has been done.
    void open(Endpoint& through);

    /// The peer's device memory as seen from `place`. Null if it cannot be imported there.
    const std::shared_ptr<const uct::gpu::Import>& import_into(const uct::GpuContext& place)
    {
        return is_imported_into(place) ? import_ : import_anew(place);
    }

    bool is_imported_into(const uct::GpuContext& place) const
    {
        return place == imported_into_ && import_ && !import_->is_closed();
    }

    /// What import_into() last gave.
    const std::shared_ptr<const uct::gpu::Import>& import() const { return import_; }

    ucs_memory_type_t memory_type() const
    {
        return static_cast<ucs_memory_type_t>(key.memory_type);
    }

    /// False if the window shows that the region has been unmapped.
    bool may_be_current() const
    {
        return window.generation == nullptr ||
               window.generation->load(std::memory_order_relaxed) == key.name.generation;
    }

    /// Where loads and stores reach `address`. Only for a window with a base.
    std::byte* mapped(std::uint64_t address) const { return window.base + (address - key.address); }

    /// Shows `access` that place, after may_be_current(). False if an unmap has overtaken an access
    /// that `reads`, which may then have got zeros. A write that loses the race goes to pages that
    /// nothing will use again, as if it had come just before.
    template <class Access>
    [[gnu::always_inline]] bool reach(std::uint64_t address, bool reads, Access access) const
    {
        if (window.pins != nullptr) [[unlikely]] {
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

    const uct::Key key;
    uct::RemoteMapping window;
    const Endpoint* opened_by = nullptr; ///< Only compared.
    Worker& worker;
    const std::uint64_t endpoint_id;

private:
    template <class Access>
    bool reach_pinned(std::uint64_t address, Access access) const
    {
        ++*window.pins;
        const bool is_current = *window.generation == key.name.generation;
        if (is_current) {
            access(mapped(address));
        }
        window.pins->fetch_sub(1, std::memory_order_release);
        return is_current;
    }

    void free_stray_pages() const;
    const std::shared_ptr<const uct::gpu::Import>& import_anew(const uct::GpuContext& place);

    uct::GpuContext imported_into_{};
    std::shared_ptr<const uct::gpu::Import> import_;
    std::atomic<std::size_t> references_ = 1;
};

} // namespace weft::ucp
