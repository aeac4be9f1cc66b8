// Taking back a send that no receive has matched.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// If the offer still waits for a receive, it is dropped and its sender told. Otherwise the sender
/// hears of the match in the usual way.
bool on_withdraw(Endpoint& endpoint, const Withdraw& withdraw);

} // namespace weft::ucp
