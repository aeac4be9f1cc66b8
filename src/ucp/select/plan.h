// Protocol selection: a pure function of plain data, so that tools and tests can run it too.
#pragma once

#include "ucp/select/protocol.h"
#include "ucs/base/bytes.h"
#include "ucs/base/error.h"

#include <ucs/memory/memory_type.h>

#include <optional>
#include <string_view>
#include <vector>

namespace weft::ucp {

enum class Operation : std::uint8_t {
    send,    ///< A tagged, active or stream message.
    receive, ///< The receiver's part of a rendezvous.
    put,
    get,
    atomic
};

/// Whether the owner of device memory that cannot be imported would do the copy, and with what.
enum class PeerCopy : std::uint8_t {
    none,
    direct,     ///< With this side's buffer, which it can import.
    on_one_gpu, ///< With this side's device fragments, like the next.
    between_gpus
};

/// Below these lengths the host is faster than a copy that the peer does. Processes that share a
/// GPU take turns on it, and fragments there cost two changes of turn: 290 µs on an H200.
constexpr std::size_t min_peer_copy = 128 * kib;
constexpr std::size_t min_access_on_one_gpu = 2 * mib;
constexpr std::size_t min_message_on_one_gpu = 8 * mib;

/// For managed memory, the type that its vendor's GPUs can share. Any other is its own.
constexpr ucs_memory_type_t device_type_of(ucs_memory_type_t type)
{
    switch (type) {
    case UCS_MEMORY_TYPE_CUDA_MANAGED:
        return UCS_MEMORY_TYPE_CUDA;
    case UCS_MEMORY_TYPE_ROCM_MANAGED:
        return UCS_MEMORY_TYPE_ROCM;
    case UCS_MEMORY_TYPE_ZE_MANAGED:
        return UCS_MEMORY_TYPE_ZE_DEVICE;
    default:
        return type;
    }
}

struct PlanKey {
    Operation operation;
    bool contiguous = true;        ///< On both sides, as far as this side knows.
    bool remote_is_shared = false; ///< The peer's memory can be mapped, or imported if on a device.
    bool peer_can_put = false;
    ucs_memory_type_t local_memory = UCS_MEMORY_TYPE_HOST;
    ucs_memory_type_t remote_memory = UCS_MEMORY_TYPE_HOST;
    bool is_registered = true; ///< Neither buffer has failed to be registered with an adapter.
    PeerCopy peer_copy = PeerCopy::none;
    bool by_fabric = false; ///< The source has a fabric handle, which the other host may import.
};

/// What an endpoint's link and mover can do. The strings are static.
struct LaneInfo {
    std::string_view transport;
    bool in_memory = false;
    bool local = false;
    bool can_get = false;
    bool can_put = false;
    bool maps_all = false;
    bool maps_shared = false;
    RejectReason copy_limit = {"the transport has no one-sided access", {}};
    std::uint32_t ipc_types = 0; ///< A bit for each type of device memory that reaches the peer's.

    /// A bit for each type of memory that an adapter can be given. 0 if the mover uses none.
    std::uint32_t adapter_types = 0;
    bool caches_registrations = false;
    bool adapter_atomics = false; ///< This side's adapter has some that agree with the processor's.
    std::uint32_t fragment_types = 0; ///< Those of `ipc_types` that fragments may be in.
    std::uint32_t fabric_types = 0;   ///< Those that may reach a peer on another host over NVLink.

    bool has_adapter() const { return adapter_types != 0; }
    bool ipc_takes(ucs_memory_type_t type) const { return (ipc_types >> type & 1) != 0; }
    /// Whether a copy with a peer's device memory can have this type at its local end.
    bool ipc_reaches(ucs_memory_type_t type) const { return ipc_takes(device_type_of(type)); }
    bool fabric_reaches(ucs_memory_type_t type) const
    {
        return (fabric_types >> device_type_of(type) & 1) != 0;
    }
    bool adapter_takes(ucs_memory_type_t type) const { return (adapter_types >> type & 1) != 0; }

    bool operator==(const LaneInfo&) const = default;
};

/// Time as a function of size, in nanoseconds.
struct Cost {
    double fixed;
    double per_byte;

    double of(std::size_t size) const { return fixed + per_byte * static_cast<double>(size); }
    Cost operator+(const Cost& other) const
    {
        return {fixed + other.fixed, per_byte + other.per_byte};
    }
};

struct Costs {
    Cost link;           ///< One way.
    Cost zcopy;          ///< Through the mover.
    Cost copy;           ///< Within this process's address space.
    Cost device;         ///< Between two device buffers.
    Cost staging;        ///< Between a device and pinned host memory.
    std::size_t segment; ///< The longest payload that is best sent in one piece.

    /// Measured for the kinds of lane; docs/performance.md says where.
    static Costs typical_of(const LaneInfo& lane);
};

struct Overrides {
    std::optional<std::size_t> segment;
    std::optional<std::size_t> rendezvous_threshold;
    std::optional<Protocol> rendezvous_scheme;
};

struct Table {
    struct Range {
        std::size_t last; ///< It begins after the previous one, and the final one is endless.
        Protocol protocol;
        Cost cost;
        Engine engine = Engine::streamed; ///< Also where a rendezvous's receiver has yet to plan.
    };

    struct Rejection : RejectReason {
        Protocol protocol;
        Engine engine;
    };

    std::vector<Range> ranges;
    std::vector<Rejection> rejections;

    const Range& range_of(std::size_t size) const
    {
        const Range* range = ranges.data();
        while (size > range->last) {
            ++range;
        }
        return *range;
    }

    Protocol choose(std::size_t size) const { return range_of(size).protocol; }
};

/// The longest payload of a single message.
std::size_t segment_size(const Costs& costs, const Overrides& overrides);

Table plan(const PlanKey& key, const LaneInfo& lane, const Costs& costs,
           const Overrides& overrides);

} // namespace weft::ucp
