// One peer's copy engines. Where none can be used, the bytes go by the link: see streamed.h.
#pragma once

#include "ucp/copy/delegated.h"
#include "ucp/copy/fabric.h"
#include "ucp/copy/handovers.h"
#include "ucp/copy/mapped_copy.h"
#include "ucp/copy/shared_fragments.h"

namespace weft::ucp {

/// Loads and stores on a peer's memory that is mapped here.
class MappedEngine final : public CopyEngine {
public:
    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;

    std::uint64_t chunks_by_threads() const
    {
        return threaded_ ? threaded_->threads().chunks_copied() : 0;
    }

private:
    Status copy_runs(const Copy& copy, const RemoteMemory& remote);

    std::unique_ptr<ThreadedMappedCopy> threaded_; ///< Once a copy has been long enough.
};

/// The lane's mover: the kernel's copy between processes, or a network adapter's.
class RmaEngine final : public CopyEngine {
public:
    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;

    /// As start(), for an add or a compare-and-swap on a region whose mapping takes atomics.
    static Status start_atomic(Copy& copy, RemoteMemory& remote, const AtomicOperation& atomic);
};

/// A GPU's copy to or from device memory of another process on this host.
class GpuIpcEngine final : public CopyEngine {
public:
    explicit GpuIpcEngine(Grants& grants) : handovers(*this, grants), grants_(grants) {}

    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;
    bool extend(Copy& copy, RemoteMemory& remote, const Buffer& local,
                std::span<const uct::Segment> more) override;
    Traffic& traffic(const Copy& copy) const override;

    /// Starts a recalled copy again, for good, and destroys the record. It may run callbacks.
    static void redo(Recallable& record);

    Handovers handovers;

private:
    Grants& grants_;
    uct::AllocationName named_{}; ///< The last, since making a name takes a keyed hash.
};

class CopyEngines : NonMovable {
public:
    /// Any but Engine::streamed.
    CopyEngine*& operator[](Engine engine) { return by_kind_[static_cast<std::size_t>(engine)]; }

    Grants grants;
    MappedEngine mapped;
    GpuIpcEngine gpu_ipc{grants};
    DelegatedEngine delegated{grants, gpu_ipc};
    FabricEngine fabric{gpu_ipc};
    SharedFragments fragments;

private:
    RmaEngine rma_;
    std::array<CopyEngine*, 6> by_kind_{&mapped, &rma_, &gpu_ipc, nullptr, &delegated, &fabric};
};

} // namespace weft::ucp
