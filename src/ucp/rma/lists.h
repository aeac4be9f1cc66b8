// Puts and gets of whole lists. Neighbouring entries that share a key, and either host memory or
// one device allocation, become one RmaOp. Nothing moves unless the whole list is valid.
#pragma once

#include "ucp/proto/peer.h"

#include <weft/ext.h>

namespace weft::ucp {

/// weft_put_list or weft_get_list.
void post_list(Request& request, Peer& peer, std::span<const weft_segment_t> segments,
               ucp_rkey_h rkey, Direction direction, const ucp_request_param_t& params);

/// A put with the scatter-gather datatype.
void post_scatter_gather(Request& request, Peer& peer, const void* list, std::size_t count,
                         const ucp_request_param_t& params);

} // namespace weft::ucp
