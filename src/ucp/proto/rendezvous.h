// A payload that waits at its sender until it is received. The receiver chooses how it moves,
// since only it knows both buffers.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// Describes an attached request's buffer, and prepares it for the receiver's answer.
/// `key` is filled in if the offer has_key.
Offer make_offer(Request& request, bool attaches_payload, uct::Key& key);

/// Gets the `info.length` bytes of an offer for a request that is not yet attached, and finishes
/// it. If its verdict is already bad, the sender is only told that it may go on.
/// `body` is what followed the offer.
void fetch(Endpoint& endpoint, const Offer& offer, Bytes body, Request& request);

bool on_clear(Endpoint& endpoint, const Clear& clear, Bytes body);

/// A send or a receive hears that the peer has done the rest.
void finish_rendezvous(Request& request, Status status, Protocol protocol);

} // namespace weft::ucp
