// One peer's copy engines. Where none can be used, the bytes go by the link: see streamed.h.
#pragma once

#include "ucp/copy/engine.h"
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
///
/// A sender may put into this side's receives only under a grant, since nothing can recall a copy
/// that another process has on its GPU. When the session fails, the grant is withdrawn, and those
/// receives stay in progress until the sender's copies have finished or it has died. Nothing else
/// waits: not the close, and not the worker.
class GpuIpcEngine final : public CopyEngine {
public:
    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;
    bool extend(Copy& copy, RemoteMemory& remote, const Buffer& local,
                std::span<const uct::Segment> more) override;
    Traffic& traffic(const Copy& copy) const override;

    /// For a session that has failed. The receives that the peer's GPU may still be writing leave
    /// its active operations, to be ended with `result` by drain().
    void withdraw_grant(Status result);
    bool is_draining() const { return grant_ && grant_->result != UCS_OK; }
    /// UCS_INPROGRESS while the peer's GPU may be writing. Otherwise it ends those receives, which
    /// runs callbacks, and returns their result.
    Status drain();

private:
    struct WriteGrant {
        explicit WriteGrant(Session& of_session);

        Session& session;
        uct::gpu::Importers& importers;
        std::unique_ptr<uct::Region> region; ///< It has no bytes: peers check only its generation.
        List<Copy, uct::Completion> covered;
        Status result = UCS_OK;
        std::atomic<bool> has_drained = false;
        Ticker ticker; ///< Watches the peer's writes, so that the worker may sleep meanwhile.
    };

    uct::AllocationName named_{};       ///< The last, since making a name takes a keyed hash.
    std::unique_ptr<WriteGrant> grant_; ///< Once the peer has been asked to write a device.
};

class CopyEngines : NonMovable {
public:
    /// Any but Engine::streamed.
    CopyEngine*& operator[](Engine engine) { return by_kind_[static_cast<std::size_t>(engine)]; }

    MappedEngine mapped;
    GpuIpcEngine gpu_ipc;
    SharedFragments fragments;

private:
    RmaEngine rma_;
    std::array<CopyEngine*, 3> by_kind_{&mapped, &rma_, &gpu_ipc};
};

} // namespace weft::ucp
