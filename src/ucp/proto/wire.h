// The messages that two endpoints exchange. A change here needs a new uct::wire_version.
//
// Tagged, active and stream messages travel alike, each on its own channel:
//
//     eager        word, payload
//     announce     word, length            then `data` with request 0 until the length is reached
//     offer        word, length, Offer     the receiver fetches it and says `finished`, or says
//                                          `clear` and gets `data` or, after a put, `finished`
//
// The word is the tag, or an AmWord. An active message's header comes last in all three.
// Requests are named by ids from an IdTable, which their owner checks.
#pragma once

#include "ucp/select/protocol.h"
#include "uct/api/mover.h"

namespace weft::ucp {

enum class Channel : std::uint8_t { tag, am, stream };
enum class Form : std::uint8_t { eager, announce, offer };

enum class Message : uct::MessageId {
    // Those below are each a Channel and a Form.
    data = 9,
    clear,
    finished,
    ask_credit,
    grant_credit,
    put,
    get,
    atomic,
    flush,
    goodbye,
    loan,
    loan_return,
    withdraw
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

struct Offer {
    enum Flags : std::uint32_t {
        attached = 1,   ///< The payload follows, and the sender waits only to hear of a match.
        has_key = 2,    ///< A uct::Key follows, by which the payload can be mapped or imported.
        contiguous = 4, ///< `address` is valid.
        can_put = 8,
        can_lend = 16, ///< The uct::Key that follows is also that of the sender's pinned fragments.
        registered = 32 ///< The uct::Key that follows has adapters' keys for the payload.
    };

    std::uint64_t sender;
    std::uint64_t address;
    std::uint32_t flags;
    std::uint32_t memory_type;
};

/// The payload follows.
struct DataHeader {
    std::uint64_t receiver;
};

/// The receiver's buffer, for a put from device to device.
struct DeviceTarget {
    uct::AllocationName allocation;
    uct::RegionName grant; ///< The sender may write only while this region is registered.
};

/// For a put from device to device a DeviceTarget follows, and for one through an adapter the
/// uct::AdapterKeys of the receiver's buffer.
struct Clear {
    std::uint64_t sender;
    std::uint64_t receiver;
    std::uint64_t address; ///< Where to put the payload, or 0 to send it as `data`.
    std::uint32_t memory_type;
    std::uint32_t borrows; ///< Then a `loan` may take the place of any `data`.
};

struct Loan {
    std::uint64_t receiver;
    std::uint64_t ticket;
    std::uint64_t area; ///< The generation of the offer's key.
    std::uint64_t offset;
    std::uint64_t length;
};

struct LoanReturn {
    std::uint64_t ticket;
};

/// Ends a rendezvous, a flush, or an access that failed.
struct Finished {
    std::uint64_t request;
    std::int32_t status;
    std::uint16_t protocol;
    std::uint16_t is_across;
};

/// Takes back a tagged offer. If no receive has matched it, `finished` says that it is cancelled.
struct Withdraw {
    std::uint64_t sender;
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
    std::uint32_t is_first; ///< Of its operation's pieces.
    std::uint32_t is_staged;
};

/// Answered by `data`, or by `finished` with an error.
struct GetRequest {
    std::uint64_t request;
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

/// Answered like a get, unless `request` is 0.
struct AtomicRequest {
    std::uint64_t request;
    uct::RegionName region;
    std::uint64_t address;
    AtomicOperation operation;
};

/// Answered by `finished`, with the first failure of a put or an atomic since the last flush.
struct FlushRequest {
    std::uint64_t request;
};

/// The application has closed the sender's endpoint, which will start nothing more.
struct Goodbye {
    std::uint64_t unused;
};

} // namespace weft::ucp
