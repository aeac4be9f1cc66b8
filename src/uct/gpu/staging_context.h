// What one worker needs in order to move the memory of one GPU context: a stream each way between
// device and host, with pinned fragments for both, and a stream between devices.
#pragma once

#include "uct/base/memory_domain.h"
#include "uct/gpu/copy_stream.h"

#include <optional>

namespace weft::uct::gpu {

/// What a worker's links do about memory that they may still refer to.
struct Referrers {
    // As the functions of a Transport.
    std::function<bool(Bytes)> is_sending_from;
    std::function<void(Bytes)> revoke;
};

/// What a StagingContext needs from its worker.
struct StagingHooks {
    MemoryDomain& memory;
    Releaser& releaser;
    std::function<void()> on_work;
    Referrers links;
};

/// Lets a device copy to and from host memory, for as long as this lives.
class Pinning : NonMovable {
public:
    Pinning(Device& device, const GpuContext& context, MutableBytes bytes);
    ~Pinning() { device_.unpin_host(context_, bytes_); }

    MutableBytes bytes() const { return bytes_; }

private:
    Device& device_;
    GpuContext context_;
    MutableBytes bytes_;
};

/// A pinned staging buffer, which is made when it is first needed.
struct Fragment : Pinning {
    using Pinning::Pinning;

    std::size_t used = 0;
    std::uint64_t mark = 0; ///< The mark of the last copy that touches it.

    std::size_t readers = 0; ///< Its slices that have not been released.

    // Only for downloads.
    std::uint64_t generation = 0; ///< Changes when it is reused, which evicts its slices.
    bool is_referenced = false;   ///< A link may still refer to it.
    std::size_t remote_refs = 0;  ///< Its slices that peers are reading in place.
};

/// Part of a fragment that holds, or will hold, a copy of device memory.
struct Slice {
    Fragment* fragment;
    std::uint64_t generation;
    MutableBytes bytes;
    std::uint64_t mark;

    bool is_evicted() const { return fragment->generation != generation; }
};

class StagingContext : NonMovable {
public:
    StagingContext(Device& device, const GpuContext& context, std::size_t fragment_size,
                   const StagingHooks& hooks);
    ~StagingContext();

    const GpuContext& gpu_context() const { return context_; }
    std::array<CopyStream*, 3> streams() { return {&h2d, &d2h, &d2d}; }

    /// Pins its fragments now, and nothing later. While one of the application's streams waits for
    /// a transfer, a pin may wait for that stream.
    void prepare_for_gates();

    /// Room for up to `length` bytes on their way to `address`. Only commit_upload uses room up, so
    /// a stalled sender holds none. If every fragment is in flight, this waits for the device.
    MutableBytes reserve_upload(std::uint64_t address, std::size_t length);
    /// Adds the copy of the first `length` bytes of that room to `h2d`, and returns its mark.
    /// `continues`: the byte before `address` is in the same allocation.
    std::uint64_t commit_upload(std::uint64_t address, std::size_t length, bool continues);

    /// The same for bytes that other threads will write. The room lasts until it is released, and
    /// so has fragments of its own. Nothing while all of those are held.
    std::optional<Slice> reserve_landing(std::uint64_t address, std::size_t length);
    std::uint64_t commit_landing(const Slice& slice, std::uint64_t address);

    /// Room for `length` bytes, or for a whole fragment of them, to be filled through `d2h`.
    /// If none is free, `may_evict` takes a fragment whose readers have been told of their bytes.
    std::optional<Slice> reserve_download(std::size_t length, bool may_evict);
    void download(Slice& slice, std::size_t offset, Bytes from);
    static void release(const Slice& slice);

    /// The memory of all download fragments, which local peers can map.
    const Key& download_area();
    /// Whether a peer may read the slice in place. That prevents eviction, so it is allowed for at
    /// most half of the fragments, and a stalled peer cannot stop the sends to others.
    bool can_share(const Slice& slice) const;
    /// Pins a peer's download area, which `owner` keeps mapped. False if it cannot.
    bool pin_peer_area(MutableBytes area, const std::shared_ptr<const void>& owner);

private:
    static constexpr std::size_t max_uploads = 4;
    static constexpr std::size_t max_landings = 16;
    static constexpr std::size_t max_downloads = 12;
    static constexpr std::size_t max_peer_areas = 64;

    struct PeerArea {
        std::shared_ptr<const void> owner;
        std::optional<Pinning> pinning; ///< Empty if the driver refused.
    };

    void add_upload_fragment();
    void add_download_fragment();
    Fragment* next_for_landing();
    Fragment* next_for_download(bool may_evict);

    Device& device_;
    GpuContext context_;
    std::size_t fragment_size_;
    const StagingHooks& hooks_;
    Mapping upload_area_;
    Mapping landing_area_;
    std::unique_ptr<Region> download_area_;
    std::list<std::shared_ptr<PeerArea>> peer_areas_;
    std::deque<Fragment> uploads_;
    std::deque<Fragment> landings_;
    std::deque<Fragment> downloads_;
    std::size_t upload_index_ = 0;
    std::size_t landing_index_ = 0;
    std::size_t download_index_ = 0;
    bool may_pin_ = true;

public:
    CopyStream h2d;
    CopyStream d2h;
    CopyStream d2d;
};

} // namespace weft::uct::gpu
