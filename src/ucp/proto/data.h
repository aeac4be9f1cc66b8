// A payload as a run of messages on the link: for eager fragments, rendezvous, puts and gets.
#pragma once

#include "ucp/core/posting.h"

namespace weft::ucp {

inline uct::Hint hint_of(const Request& request)
{
    return request.has(Request::immediate) || request.has(Request::prompt) ? uct::Hint::now
                                                                           : uct::Hint::more;
}

/// Sends the next piece of the request's buffer after `header`. False if there is no room.
[[nodiscard]] bool send_piece(Request& request, Message message, Bytes header);

/// The step that sends the rest of the buffer to the peer's request `tie.peer_id`, and finishes.
bool send_data(Request& request);

/// Finishes the request, with its verdict, once all that was sent on its link has left.
void await_departure(Request& request);

/// The receiving side. A request takes `info.length` bytes, dropping them if its verdict is bad.
Request* receiver_of(Endpoint& endpoint, std::uint64_t id, std::size_t length); ///< Or null.
void unpack_unless_failed(Request& request, Bytes bytes);
void count_received(Request& request, std::size_t length);

bool on_data(Endpoint& endpoint, const DataHeader& header, Bytes payload);
MutableBytes place_data(Endpoint& endpoint, const uct::Bulk& bulk);
bool on_data_landed(Endpoint& endpoint, const uct::Bulk& bulk, std::size_t length);

/// Where bulk bytes land that have no place of their own.
MutableBytes staging_for(Endpoint& endpoint, const uct::Bulk& bulk);

} // namespace weft::ucp
