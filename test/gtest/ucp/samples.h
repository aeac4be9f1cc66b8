// The lanes, costs, keys and overrides that the tests of selection use.
#pragma once

#include "ucp/select/plan.h"
#include "ucs/base/bytes.h"

namespace weft::ucp::samples {

constexpr auto host = UCS_MEMORY_TYPE_HOST;
constexpr auto cuda = UCS_MEMORY_TYPE_CUDA;
constexpr auto managed = UCS_MEMORY_TYPE_CUDA_MANAGED;

constexpr LaneInfo shm_with(bool can_get, bool can_put, std::uint32_t ipc_types = 1U << cuda)
{
    const RejectReason limit{can_get && can_put ? "" : "the kernel forbids it", {}};
    return {"shm", true, true, can_get, can_put, false, true, limit, ipc_types};
}

constexpr LaneInfo shm = shm_with(true, true);
constexpr LaneInfo self{"self", true, true, true, true, true, true, {}, 1U << cuda};
constexpr LaneInfo tcp{"tcp"};

/// To another host, through an adapter that takes host memory and `dmabuf_types`.
constexpr LaneInfo rc_with(std::uint32_t dmabuf_types)
{
    return {"rc", false, false, true, true, false, false, {}, 0, 1U << host | dmabuf_types, true};
}

constexpr LaneInfo rc = rc_with(1U << cuda);

/// Exact in binary, so that crossings can be worked out by hand and no new measurement moves them.
constexpr Costs round_costs{.link = {100, 1 / 16.0},
                            .zcopy = {1000, 1 / 16.0},
                            .copy = {10, 1 / 32.0},
                            .device = {8000, 1 / 1024.0},
                            .staging = {16000, 1 / 32.0},
                            .segment = 8 * kib};

constexpr PlanKey send{Operation::send};
constexpr PlanKey receive{Operation::receive, true, false, true};

inline PlanKey between(Operation operation, ucs_memory_type_t local, ucs_memory_type_t remote)
{
    return {operation, true, true, true, local, remote};
}

inline PlanKey shared(PlanKey key, bool is_shared = true)
{
    key.remote_is_shared = is_shared;
    return key;
}

inline PlanKey scattered(PlanKey key)
{
    key.contiguous = false;
    return key;
}

inline PlanKey unregistered(PlanKey key)
{
    key.is_registered = false;
    return key;
}

inline Overrides threshold(std::size_t size)
{
    return {{}, size, {}};
}

inline Overrides scheme(Protocol protocol)
{
    return {{}, {}, protocol};
}

} // namespace weft::ucp::samples
