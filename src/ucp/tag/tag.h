// Tagged messages.
#pragma once

#include "ucp/proto/parcel.h"

namespace weft::ucp {

void on_tagged_message(Endpoint& endpoint, const Arrival& arrival);

/// For a message that no receive matches.
void keep_unexpected(Endpoint& endpoint, const Arrival& arrival);

} // namespace weft::ucp
