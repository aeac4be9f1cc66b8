// The tables in GPU memory through which the application's kernels reach their peers.
#pragma once

#include "ucp/api/device/ucp_host.h"
#include "ucp/mem/devices.h"
#include "ucp/mem/remote_memory.h"

#include <map>

namespace weft::ucp {

/// One list of the device-side API, for the GPU that is current when it is made. It is filled with
/// elements of one kind, and then published. It keeps its context, whose thread releases it.
class KernelList : public Hook<KernelList>, NonMovable {
public:
    enum class Kind : std::uint8_t { local, remote };

    KernelList(std::shared_ptr<Context> context, Kind kind, std::uint32_t length);
    ~KernelList();

    // These throw the reason if the GPU cannot reach the memory.
    void add_local(const void* address, std::size_t length);
    void add_remote(const RemoteKey& remote, std::uint64_t address);
    void add_gap();

    /// Copies the table to the GPU, and returns its address, which from then on owns the list.
    static void* publish(std::unique_ptr<KernelList> list, Devices& devices);
    // Any thread may call these two. They throw unless publish() gave the handle.
    static std::uint32_t length_of(const void* handle);
    static void release(const void* handle);

private:
    static KernelList& find(const void* handle);

    const uct::Allocation& table() const { return table_->location().allocation; }
    void require_access(std::uint64_t address, std::size_t length) const;
    std::uint64_t map(const RemoteKey& remote);
    void add_route(std::uint64_t address, std::uint64_t mapped, bool is_gap);

    std::shared_ptr<Context> context_;
    Kind kind_;
    std::uint32_t length_;
    std::shared_ptr<uct::gpu::OwnedAllocation> table_;
    ByteVector contents_;
    std::map<const uct::gpu::Import*, uct::gpu::ImportUse> imports_;
};

} // namespace weft::ucp
