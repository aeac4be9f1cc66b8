// A list that needs only one request, since a mover or a GPU can take all of it at once. An entry
// then costs a few nanoseconds, where a request of its own would cost as much as its copy.
#pragma once

#include "ucp/rma/access.h"

#include <weft/ext.h>

namespace weft::ucp {

/// False, with nothing done, if the list has to go entry by entry, or would be refused.
bool try_whole_list(Request& request, std::span<const weft_segment_t> segments, ucp_ep_h ep,
                    ucp_rkey_h rkey, uct::Rights right, const ucp_request_param_t& params);

} // namespace weft::ucp
