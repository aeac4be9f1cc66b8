// The GPU back ends as the settings of one UCP context allow them.
#pragma once

#include "uct/api/transport.h"
#include "uct/gpu/exporter.h"
#include "uct/gpu/imports.h"

namespace weft::uct::gpu {

/// Device memory that the library allocated.
class OwnedAllocation : NonMovable {
public:
    OwnedAllocation(const Vendor& vendor, ucs_memory_type_t type, std::size_t length,
                    const AllocOptions& options);
    ~OwnedAllocation() { location_.vendor->loaded()->release(location_.allocation); }

    const Location& location() const { return location_; }

private:
    Location location_;
};

/// A range of GPU memory in the form in which a network adapter can reach it.
struct DmaBuf {
    Fd fd{};                        ///< Empty if the range must be staged.
    std::uint64_t offset = 0;       ///< Where the range begins in it.
    std::optional<Error> refusal{}; ///< Why there is no descriptor, and how to change that.
};

/// Making it loads no driver. Any thread may call it.
class BackEnds : NonMovable {
public:
    explicit BackEnds(const Environment& environment);

    /// The back ends that UCX_TLS allows and whose GPUs the machine seems to have.
    std::vector<Resource> resources() const;
    /// A bit for each type that those offer, and for host memory.
    std::uint64_t memory_types() const;

    /// A bit for each type of memory in which this context reaches other processes.
    std::uint32_t ipc_types() const { return ipc_types_; }
    /// The same for those of them that fragments may be in.
    std::uint32_t fragment_types() const { return ipc_types_ & fragment_types_; }
    std::size_t fragment_size(ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST) const
    {
        return gpu::fragment_size(config_, type);
    }
    /// The same for those in which it may reach other hosts, by fabric handles.
    std::uint32_t fabric_types() const { return fabric_types_; }
    /// Whether the settings say that those should work.
    bool expects_fabric() const { return expects_fabric_; }
    /// What Key::fabric is for memory in that place.
    std::uint64_t fabric_for_peers(const Location& location) const;
    /// What Key::gpu is for memory in that place.
    std::uint64_t gpu_for_peers(const Location& location) const;

    /// Throws, naming the back end, if UCX_TLS leaves it out.
    void require(ucs_memory_type_t type) const
    {
        if (type >= UCS_MEMORY_TYPE_LAST || (copy_types_ >> type & 1) == 0) [[unlikely]] {
            refuse(type);
        }
    }

    std::unique_ptr<OwnedAllocation> allocate(ucs_memory_type_t type, std::size_t length) const;
    /// The same for memory that no peer will use.
    std::unique_ptr<OwnedAllocation> allocate_private(ucs_memory_type_t type,
                                                      std::size_t length) const;

    /// A bit for each type of memory that the settings allow to be exported. It loads no driver.
    std::uint32_t dmabuf_types() const { return dmabuf_types_; }
    /// Gives a descriptor only if it is sure to hold the range's bytes. A refusal is not thrown.
    DmaBuf export_dmabuf(const Location& location, Bytes range) const;
    /// Throws if the settings require DMA-BUF, and a GPU is known to lack it. Only such a setting
    /// makes it load a driver.
    void check_dmabuf_support() const;
    void check_dmabuf_support(const Vendor& vendor) const;
    /// Throws if the settings require a descriptor for this memory, and there is none.
    void check_dmabuf(const Location& location, Bytes range) const;

    /// Calls Device::prepare for each GPU context that is current on this thread.
    void prepare_current_contexts() const;

    /// Why a peer cannot import the allocation, or null.
    const char* why_unshareable(const Allocation& allocation) const;

    Releaser releaser;
    Exporter exporter;
    ImportCache imports;

private:
    [[noreturn]] static void refuse(ucs_memory_type_t type);
    bool is_usable(const Vendor& vendor) const;
    bool requires_dmabuf(const Vendor& vendor, ucs_memory_type_t type) const;

    const Config& config_;
    std::uint32_t copy_types_ = 0;
    std::uint32_t ipc_types_ = 0;
    std::uint32_t dmabuf_types_ = 0;
    std::uint32_t fragment_types_;
    std::uint32_t fabric_types_ = 0;
    bool expects_fabric_ = false;
};

} // namespace weft::uct::gpu
