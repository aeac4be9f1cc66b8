// The initiator's side of puts, gets and atomics.
#pragma once

#include "ucp/core/request.h"

namespace weft::ucp {

/// Where a one-sided operation goes.
struct Target {
    ucp_ep_h ep;
    std::uint64_t address;
    ucp_rkey_h rkey;
};

/// Throws unless the key allows the access.
RemoteKey& checked_key(const Target& target, std::size_t length, std::uint32_t rights);

/// Puts or gets the whole of a request's buffer, according to the right that it needs.
void submit_transfer(Request& request, const Target& target, uct::Rights right, uct::Hint hint);

// As the API's calls. A caller that will hold no request passes Hint::now.
ucs_status_ptr_t put(const Target& target, const void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint);
ucs_status_ptr_t get(const Target& target, void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint);
ucs_status_ptr_t atomic(const Target& target, ucp_atomic_op_t opcode, const void* operand,
                        std::size_t count, const ucp_request_param_t& params, uct::Hint hint);

/// Ties a one-sided request to its endpoint, and runs `step` when it is its turn.
void submit_access(Request& request, const Target& target, RemoteKey& key, Step step,
                   uct::Hint hint);

/// Gives the segments of a request's tie to the mover, as its protocol says.
void move_segments(Request& request);

} // namespace weft::ucp
