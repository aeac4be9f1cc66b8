// Puts and gets of whole lists. Each entry becomes an operation of its own, which the mover, the
// device's lane or the link gathers into batches again. Nothing moves unless the list is valid.
#pragma once

#include "ucp/core/request.h"

namespace weft::ucp {

/// A put with the scatter-gather datatype.
void put_scatter_gather(Request& request, ucp_ep_h ep, const void* list, std::size_t count,
                        const ucp_request_param_t& params);

} // namespace weft::ucp
