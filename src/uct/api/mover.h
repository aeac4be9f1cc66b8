// One-sided access to a peer's memory.
#pragma once

#include "uct/api/link.h"
#include "uct/api/registry.h"

#include <ucs/memory/memory_type.h>

#include <atomic>
#include <memory>

namespace weft::uct {

/// Names a device allocation that a peer on the same host may import. All zeros if there is none.
struct AllocationName {
    std::uint64_t fd_server; ///< The name of the owner's FdServer.
    std::uint64_t ticket;    ///< Proves to the owner that it gave out this name.
    std::uint64_t process;
    std::uint64_t base;
    std::uint64_t length;
    std::uint64_t id;

    bool operator==(const AllocationName&) const = default;
};

/// All that a peer needs to reach a registered region.
struct Key {
    /// What a peer on another host can do over NVLink.
    enum Fabric : std::uint64_t { has_fabric_handle = 1, takes_fabric_puts = 2 };

    RegionName name;
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t file_offset; ///< Where it lies in a shared file of its owner's, or 0.
    std::uint32_t rights;
    std::uint32_t memory_type;
    AllocationName allocation = {};
    AdapterKeys adapters = {};
    /// Which GPU it is on, if its owner copies it for local peers that ask. Otherwise 0.
    std::uint64_t gpu = 0;
    std::uint64_t fabric = 0;

    bool covers(std::uint64_t start, std::uint64_t size) const
    {
        return start - address <= length && size <= length - (start - address);
    }
};

/// What this process can see of a peer's region. It may outlive the mover that made it.
struct RemoteMapping {
    /// Holds the region's generation for as long as it is registered. Null if that is unknown.
    const std::atomic<std::uint64_t>* generation = nullptr;
    /// The region's first byte, where loads, stores and atomic instructions reach it; or null.
    std::byte* base = nullptr;
    std::shared_ptr<const void> owner = {};
    /// Set if `base` is the owner's own mapping, which goes with the region. An access counts
    /// itself here before it checks the generation, and the owner waits for it.
    std::atomic<std::uint64_t>* pins = nullptr;
    bool is_registered = false; ///< With the peer's adapter, which then does the checking.
    bool takes_atomics = false; ///< For Mover::atomic.

    bool is_reachable() const { return generation != nullptr || is_registered; }
};

struct Segment {
    std::uint64_t local;
    std::uint64_t remote;
    std::uint64_t length;
};

/// A list of segments to move. The list must stay unchanged until the transfer completes.
struct Transfer : Completion {
    std::span<const Segment> segments;
    /// Checked before each copy, and after each get. It must have been imported, unless it is all
    /// zeros: then the peer has promised its memory for as long as its end of the link is open.
    RegionName region;
    bool is_put; ///< For the mover's use.
    /// For a get of one promised segment: its owner has copying of its own to do.
    bool is_peer_busy = false;

    // Only for a mover that works through an adapter.
    const AdapterKeys* keys = nullptr; ///< Of the remote memory. They are read during the call.
    MemRegRef mem_reg = {};            ///< Of the local memory. Host memory may do without.
};

/// Ends a transfer that the system has stopped permitting since the probe. The link still works.
constexpr Status permission_lost = UCS_ERR_REJECTED;

/// On a word of 8 bytes. Its old value goes to the transfer's local address, unless that is 0.
struct Atomic {
    bool swaps; ///< It compares with `operand` and swaps, rather than adding it.
    std::uint64_t operand;
    std::uint64_t swap;
};

struct AdapterInfo {
    bool is_used = false; ///< Then only registered memory can be reached.
    bool caches = false;  ///< Registering a buffer again usually costs nothing.
    bool takes_dmabuf = false;
    bool has_atomics = false; ///< It has atomics that agree with the processor's.
};

/// What a mover can do. It is found by probing, since rights between processes depend on much that
/// cannot be asked.
struct MoverInfo {
    const char* name;
    bool can_get;
    bool can_put;
    bool maps_all;      ///< Every region has a RemoteMapping::base,
    bool maps_shared;   ///< or at least those in a shared file.
    RejectReason limit; ///< Why can_get or can_put is false.
    AdapterInfo adapter = {};
};

/// Only its worker's thread calls it. Transfers may finish in any order.
class Mover : NonMovable {
public:
    virtual MoverInfo describe() const = 0;

    /// The first import of a region may wait briefly for the peer's service thread.
    virtual RemoteMapping import_key(const Key& key) = 0;

    /// UCS_INPROGRESS: the transfer's completion will tell. Anything else is its final status.
    /// It needs no call by the peer, and its end means that the bytes are in place.
    [[nodiscard]] virtual Status put(Transfer& transfer, Hint hint) = 0;
    [[nodiscard]] virtual Status get(Transfer& transfer, Hint hint) = 0;

    // Only for a mover that works through an adapter.
    /// Any registration that covers the extent, for one transfer. A failure throws.
    virtual MemRegRef register_local(const Extent& /*extent*/, std::uint32_t /*rights*/)
    {
        return {};
    }
    /// A transfer of one word.
    [[nodiscard]] virtual Status atomic(Transfer& /*transfer*/, const Atomic& /*operation*/,
                                        Hint /*hint*/)
    {
        return UCS_ERR_UNSUPPORTED;
    }

protected:
    ~Mover() = default;
};

} // namespace weft::uct
