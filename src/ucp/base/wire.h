// The messages that two sessions exchange.
//
// Tagged, active and stream messages travel alike, each on its own channel:
//
//     eager     word, payload
//     first     word, length                 then `data` for operation 0, up to that length
//     rts       word, length, Rts, a Descriptor
//                                            the receiver copies the payload and says `fin`, or
//                                            says `rtr` and gets `data` or, after a put, `fin`
//
// The word is the tag, or an AmWord. An active message's header comes last in all three.
// Operations are named by IDs from an IdTable, which their owner checks.
//
// A change to a record needs a new uct::wire_version. An addition does not: a new message needs a
// Feature, and a new way to reach memory needs a new part of a Descriptor.
#pragma once

#include "ucp/select/protocol.h"
#include "uct/api/mover.h"

namespace weft::ucp {

/// What a peer may lack. Each side names its own in the handshake, and uses those that both have.
enum class Feature : std::uint64_t { withdraw = 1 << 0, copy = 1 << 1 };
constexpr auto own_features =
    static_cast<std::uint64_t>(Feature::withdraw) | static_cast<std::uint64_t>(Feature::copy);

enum class Channel : std::uint8_t { tag, am, stream };
enum class Form : std::uint8_t { eager, first, rts };

enum class Message : uct::MessageId {
    // Those below are each a Channel and a Form.
    data = 9,
    rtr,
    fin,
    ask_credit,
    grant_credit,
    put,
    get,
    atomic,
    flush,
    goodbye,
    frag_ref,
    frag_release,
    withdraw,
    copy,
    copy_done,
    // Only to a peer whose Descriptor has said that it uses fabric handles. See copy/fabric.h.
    fabric_handle,
    fabric_freed,
    fabric_ask,
    fabric_put, ///< As `copy`, for memory whose handles have gone ahead.
    fabric_refusal
};

constexpr Message message_of(Channel channel, Form form)
{
    return static_cast<Message>(static_cast<unsigned>(channel) * 3 + static_cast<unsigned>(form));
}

constexpr uct::MessageId id_of(Message message)
{
    return static_cast<uct::MessageId>(message);
}

constexpr std::size_t max_am_header = 8 * kib;

struct AmWord {
    std::uint16_t id;
    std::uint16_t wants_reply;
    std::uint32_t header_length;
};

/// Ready to send: the payload waits at the sender.
struct Rts {
    enum Flags : std::uint32_t {
        has_payload = 1, ///< It follows, and the sender waits only to hear of a match.
        contiguous = 2,
        can_put = 4,
        is_busy = 8 ///< The sender is receiving long messages too, so its help would be late.
    };

    std::uint64_t sender;
    std::uint32_t flags;
    std::uint32_t memory_type;
};

/// Ready to receive. A Descriptor of the receiver's buffer follows, unless the engine is streamed.
struct Rtr {
    std::uint64_t sender;
    std::uint64_t receiver;
    std::uint32_t memory_type;
    std::uint16_t takes_frag_refs; ///< Then a `frag_ref` may take the place of any `data`.
    std::uint16_t engine;          ///< With which the sender is to put the payload.
};

/// Ends a rendezvous or a flush, or refuses a get or a fetch.
struct Fin {
    std::uint64_t operation;
    std::int32_t status;
    std::uint16_t protocol = 0; ///< Of a rendezvous whose receiver did the copy, like the next.
    std::uint16_t engine = 0;
    std::uint64_t unsent = 0; ///< How many of the bytes that were asked for will not come.

    /// A status that no release of Weft sends counts as an error.
    Status checked_status() const
    {
        return status <= UCS_OK && status > UCS_ERR_LAST ? static_cast<Status>(status)
                                                         : UCS_ERR_IO_ERROR;
    }
};

/// A piece of a payload follows. Pieces may come in any order.
struct DataHeader {
    std::uint64_t receiver;
    std::uint64_t offset;
};

/// A piece of a payload that lies in the sender's staging fragments, which the receiver has mapped.
struct StagingFragRef {
    DataHeader data;
    std::uint64_t ticket;
    std::uint64_t area; ///< The generation of the fragments' region.
    std::uint64_t area_offset;
    std::uint64_t length;
};

/// The receiver has read the piece, so its fragment can be used again.
struct FragRelease {
    std::uint64_t ticket;
};

/// Takes back a tagged RTS. If no receive has matched it, `fin` says that it is cancelled.
struct Withdraw {
    std::uint64_t sender;
};

/// Asks the peer's GPU for a copy. Its segments follow, in which `local` is the asker's address,
/// and then a Descriptor of the asker's memory, whose grant covers reads too. `copy_done` answers
/// it.
struct CopyRequest {
    static constexpr std::size_t max_segments = 256;

    std::uint64_t ticket;
    std::uint64_t sender;      ///< The rendezvous whose buffer is read, or 0 and then
    uct::RegionName region;    ///< the region that is read or written.
    std::uint32_t memory_type; ///< Of the asker's memory.
    std::uint16_t segments;
    std::uint16_t begun; ///< How many of them are not the rest of an earlier one.
    std::uint16_t is_put;
    std::uint16_t uses_fragments;
    std::uint32_t is_optional; ///< The asker could do it too, so a peer that is busy declines.
};

/// After UCS_ERR_INVALID_ADDR the access itself is wrong. After another error it may go another
/// way.
struct CopyDone {
    std::uint64_t ticket;
    std::int32_t status;
    std::uint32_t is_optional = 0; ///< As in the request.
};

/// In `fabric_handle` a uct::SharedPart follows. `fabric_freed` takes that back.
struct FabricPart {
    std::uint64_t base;
};

/// Asks whether some bytes may be read, and for the handles of the ranges that follow, each an
/// address and a length within them. `copy_done` answers it, after every change to their handles.
struct FabricAsk {
    static constexpr std::size_t max_ranges = 1024;

    std::uint64_t ticket;
    std::uint64_t sender;   ///< The rendezvous whose buffer is read, or 0 and then
    uct::RegionName region; ///< the region that is.
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t has_read;
};

/// A text follows, which says why an export or an import has failed.
struct FabricRefusal {
    static constexpr std::size_t max_text = 512;

    std::uint64_t unused;
};

struct AskCredit {
    std::uint64_t needed;
};

struct GrantCredit {
    enum Kind : std::uint64_t { unasked, answer, refusal };

    std::uint64_t amount;
    Kind kind;
};

/// The payload follows.
struct PutHeader {
    uct::RegionName region;
    std::uint64_t address;
    std::uint32_t is_first; ///< Of its segment's pieces.
    std::uint32_t is_staged;
};

/// For one segment. It is answered by `data` from `reply` onwards, or by `fin` with an error.
struct GetRequest {
    DataHeader reply;
    uct::RegionName region;
    std::uint64_t address;
    std::uint64_t length;
    std::uint64_t is_staged;
};

struct AtomicOperation {
    std::uint64_t operand; ///< The new value, for a swap of either kind.
    std::uint64_t expected;
    std::uint32_t opcode;
    std::uint32_t size;
};

/// Answered like a get, unless `initiator` is 0.
struct AtomicRequest {
    std::uint64_t initiator;
    uct::RegionName region;
    std::uint64_t address;
    AtomicOperation operation;
};

/// Answered by `fin`, with the first failure of a put or an atomic since the last flush.
struct FlushRequest {
    std::uint64_t initiator;
};

/// The application has closed the sender's endpoint, which will start nothing more.
struct Goodbye {
    std::uint64_t unused;
};

} // namespace weft::ucp
