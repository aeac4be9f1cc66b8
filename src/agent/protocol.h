// The active messages between agents. Their headers are in the host's byte order, as UCP's are.
//
//     the side that transfers                       the side that owns the memory
//        | ------ greeting -------> |   first on each connection; it ends the origin's older ones
//        | ---- notification -----> |   numbered, so that one sent twice is delivered once
//        | <------ receipt -------- |
//        | -------- fence --------> |   ends an abandoned connection, or only asks for an answer
//        | <------- fenced -------- |
#pragma once

#include "agent/system.h"

namespace weft::agent::detail {

enum class Message : unsigned {
    notification,     ///< The header is a NotificationHeader, and then the sender's name.
    wake_up,          ///< It only wakes the peer, which can then help with a copy.
    metadata_request, ///< The metadata of an agent that has connected to a listener.
    metadata_reply,   ///< The listener's metadata, or why it has not admitted the caller.
    greeting,         ///< The header is the ConnectionId of the connection that carries it.
    receipt,
    fence, ///< The header is the ConnectionId to end. Serial 0 is that of no connection.
    fenced
};

/// One worker of one incarnation of an agent.
struct Origin {
    std::uint64_t incarnation;
    std::uint64_t worker;

    auto operator<=>(const Origin&) const = default;
};

struct ConnectionId {
    Origin origin;
    std::uint64_t serial; ///< Greater than that of the origin's earlier connections.
};

struct NotificationHeader {
    Origin origin;
    std::uint64_t number;   ///< Greater than that of the origin's earlier notifications.
    std::uint64_t is_first; ///< First on its connection, or first resent after a refusal.
};

struct Receipt {
    enum Kind : std::uint64_t {
        delivered, ///< This one and all before it.
        full,      ///< This one is refused, and those behind it will be ignored.
        has_room,  ///< It follows `full`, once the application has taken its notifications.
        closed     ///< None will be delivered any more.
    };

    Kind kind;
    std::uint64_t number;
};

/// The header of a metadata_reply.
enum class AdmitResult : std::uint64_t { admitted, refused, delayed };

template <class Header>
std::string encoded(const Header& header)
{
    return {reinterpret_cast<const char*>(&header), sizeof header};
}

/// Throws if `bytes` are too few.
template <class Header>
Header decoded(std::string_view bytes)
{
    Header header{};
    require(bytes.size() >= sizeof header, "a peer's message is cut short");
    bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
    return header;
}

/// What a notification counts for against max_pending_notification_bytes.
inline std::size_t cost_of(std::string_view message)
{
    return message.size() + 128;
}

} // namespace weft::agent::detail
