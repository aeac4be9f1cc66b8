// Tagged messages.
#pragma once

#include "ucp/proto/parcel.h"

namespace weft::ucp {

void on_tagged_message(Endpoint& endpoint, const Arrival& arrival);

} // namespace weft::ucp
