// What the two ends of a TCP link say about its streams.
//
// Streams are further connections that carry long payloads one way. All such payloads, in the order
// in which they were sent, form one sequence of bytes. The link carries a Striped in place of each,
// and the streams carry that sequence in chunks, each stream taking the next when it has room.
//
//     sender                                receiver
//        | ------------- Ask --------------> |   on the link
//        | <------------ Grant ------------- |   and again whenever its limit changes
//        | ....... either side dials ....... |   each stream, with the usual handshake
//        | <----------- one byte ----------- |   on each stream: it is being read
//        | ------------ Striped -----------> |   on the link
//        | ====== Chunk, and its bytes ====> |   on any stream
//        | <----------- Landed ------------- |   on the link, before any later message
//
// The sender closes the streams when they have rested.
#pragma once

#include "uct/api/link.h"

namespace weft::uct::tcp {

/// The ID of a frame that is for the link itself.
enum class Control : MessageId { ask, grant, striped, landed };

struct Ask {
    std::uint64_t ticket; ///< Random. A stream's handshake quotes it.
    std::uint32_t count;
    std::uint32_t can_dial;
};

struct Grant {
    std::uint64_t ticket;
    std::uint16_t count; ///< How many to open.
    std::uint16_t limit; ///< How many to use at once.
    std::uint32_t sender_dials;
};

/// The message's header follows.
struct Striped {
    std::uint32_t length;
    std::uint16_t id;
    std::uint16_t follows_fence;
};

/// Tells the sender to look at what has left before it delivers an answer to that.
struct Landed {
    std::uint64_t position;
};

struct Chunk {
    std::uint64_t position;
    std::uint64_t length;
};

constexpr std::size_t max_streams = 16;
/// One stream would only add a thread's delay to what the link does itself.
constexpr unsigned min_streams = 2;

} // namespace weft::uct::tcp
