// The calls for puts, gets and atomics, in the form that the deprecated ones are built on.
#pragma once

#include "ucp/base/wire.h"

#include <ucp/api/ucp.h>

namespace weft::ucp {

/// Where a one-sided operation goes.
struct Target {
    ucp_ep_h ep;
    std::uint64_t address;
    ucp_rkey_h rkey;
};

// A caller that will hold no request passes Hint::now.
ucs_status_ptr_t put(const Target& target, const void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint);
ucs_status_ptr_t get(const Target& target, void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint);
ucs_status_ptr_t atomic(const Target& target, ucp_atomic_op_t opcode, const void* operand,
                        std::size_t count, const ucp_request_param_t& params, uct::Hint hint);

} // namespace weft::ucp
