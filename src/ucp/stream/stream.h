// An endpoint's byte stream, in which the boundaries of messages mean nothing.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

struct Arrival;

void on_stream_message(Endpoint& source, const Arrival& arrival);

/// Gives waiting receives what has arrived.
void feed_stream(Endpoint& endpoint);

/// Lists the endpoint for ucp_stream_worker_poll if it has data and the application holds it.
void note_if_readable(Endpoint& endpoint);

/// Whether a receive would get bytes without the peer's help.
bool has_stream_data(const Endpoint& endpoint);
/// From an endpoint whose failure is settled to one that never had a link. No callback runs.
void move_stream_data(Endpoint& from, Endpoint& to);
void drop_stream_data(Endpoint& endpoint);
void end_stream_receives(Endpoint& endpoint, Status status);

} // namespace weft::ucp
