// Active messages.
#pragma once

#include "ucp/proto/parcel.h"

namespace weft::ucp {

void on_active_message(Endpoint& endpoint, const Arrival& arrival);

/// Runs the handler for a parcel that is no longer arriving.
void present_active_message(Parcel& parcel);

} // namespace weft::ucp
