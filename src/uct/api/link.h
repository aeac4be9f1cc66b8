// Reliable, ordered messages to one peer, and the calls that come back up.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/error.h"
#include "ucs/base/non_movable.h"
#include "ucs/containers/list.h"

#include <memory>

namespace weft::uct {

class Address;
class Mover;
class RingLink;

/// The sender's own label for a message.
using MessageId = std::uint8_t;

/// Every link carries messages of up to this size.
constexpr std::size_t max_message = 64 * kib + 256;
constexpr std::size_t max_bulk_header = 64;
/// The last so many bytes of a payload land in order, whatever the rest do.
constexpr std::size_t max_unsplit = 64 * kib;

/// Whether an operation may be held back to share a system call with later ones. What is held
/// leaves at the next progress or arm, and otherwise within about a millisecond.
enum class Hint : std::uint8_t {
    now,  ///< Never held.
    more, ///< The first since the last progress goes at once; the rest of a burst may be held.
    part, ///< Another follows immediately, so this one is best held.
    head  ///< The same, and it is of no use alone: it may be held until the next progress or arm.
};

/// Tells of the end of an operation that returned UCS_INPROGRESS. It is called only from
/// Transport::progress, and never once the link is closed.
struct Completion : Hook<Completion> {
    void (*done)(Completion& self, Status status);
    std::uint64_t mark; ///< For the transport's use.
};

/// A bulk message whose payload is on its way.
struct Bulk {
    MessageId id;
    Bytes header;
    std::size_t offset;       ///< How much of the payload has landed.
    std::size_t length;       ///< Of the whole payload.
    std::size_t end = length; ///< Of the bytes that come now. Those after it may have a Placement.

    std::size_t at_hand() const { return end - offset; }
};

/// Names one registration. Generations are random and never zero, so a stale or foreign name
/// matches nothing. The name of all zeros stands for memory that is not registered.
struct RegionName {
    std::uint64_t index;
    std::uint64_t generation;

    bool operator==(const RegionName&) const = default;

    /// What the shared table holds in place of the generation while the region is being unmapped.
    std::uint64_t ending() const { return ~generation; }
};

/// Where other threads may write some of a payload, until the sink is told or the link is closed.
struct Placement {
    MutableBytes bytes;
    RegionName region = {}; ///< Unless it is all zeros, nothing is written once it has ended.
    bool is_short = false;  ///< There are no bytes now, but may be once earlier ones have landed.
};

/// Called only from Transport::progress. Any of these may send, and may close any link, but no
/// link may be destroyed until progress has returned.
class Sink {
public:
    /// `data` is valid during the call. A bulk message that the link already holds whole comes
    /// this way too, as its header followed by its payload.
    virtual void on_message(MessageId id, Bytes data) noexcept = 0;
    /// Answers where the next bytes of the payload land: at least one, and at most all that remain.
    /// It is asked anew for each read, and on_landed follows before any other call.
    virtual MutableBytes on_bulk(const Bulk& bulk) noexcept = 0;
    /// `length` bytes, perhaps none, have landed after `bulk.offset`.
    virtual void on_landed(const Bulk& bulk, std::size_t length) noexcept = 0;
    /// Asked ahead of the message's turn, for a payload that other threads are reading: where its
    /// next bytes can land now. If nowhere, they come through on_bulk in their turn. It must not
    /// send or close.
    virtual Placement place(const Bulk& /*bulk*/) noexcept { return {}; }
    /// In their turn: the `length` bytes that were given a place have landed.
    virtual void on_placed(const Bulk& /*bulk*/, std::size_t /*length*/) noexcept {}
    /// A reserve or send_bulk that found no room may now succeed.
    virtual void on_writable() noexcept = 0;
    /// The peer is gone, and all that it sent has been delivered. The link has closed itself.
    virtual void on_error(Status status) noexcept = 0;

    /// Set by on_message if that was the last that the application waited for. A transport may
    /// then leave further messages to its next call, which spares the application a cache miss
    /// before it can answer, and them a copy if their receives are posted by then.
    bool is_sated = false;

protected:
    ~Sink() = default;
};

/// What selection and reports need to know of a link.
struct LinkInfo {
    const char* transport;
    const char* device;
    std::size_t max_bulk; ///< The longest payload of one send_bulk.
    bool in_memory;       ///< A message costs a copy on each side, and no system call.
    bool local;           ///< The peer is on this host.
};

/// Any thread may make a link and hand it over. From start() on, only its worker's calls it.
class Link : NonMovable {
public:
    virtual ~Link() = default;

    virtual LinkInfo describe() const = 0;

    /// For people: whether it is encrypted, and which threads it may use.
    virtual std::vector<std::string> explain() const { return {}; }

    /// Lets it make further connections to the peer.
    virtual void introduce(const std::shared_ptr<const Address>& /*peer*/) {}

    /// Begins delivery. Nothing may be sent before this.
    virtual void start(Sink& sink) = 0;

    /// Room for one message, or null until Sink::on_writable or, if memory ran out, on_error.
    [[nodiscard]] virtual std::byte* reserve(std::size_t length) noexcept = 0;
    /// Publishes the first `length` bytes of what was reserved. UCS_OK: it has left, and will
    /// arrive with no call by either side, even after a close or exit(). UCS_INPROGRESS: it will
    /// leave without another call.
    [[nodiscard]] virtual Status commit(MessageId id, std::size_t length, Hint hint) noexcept = 0;

    /// Sends a payload, perhaps from where it lies: after UCS_INPROGRESS it must stay unchanged
    /// until a flush completes. UCS_ERR_NO_RESOURCE: nothing was sent; wait for on_writable.
    [[nodiscard]] virtual Status send_bulk(MessageId id, Bytes header, Bytes payload,
                                           Hint hint) = 0;

    /// No later payload is given its place before all that was sent so far has been delivered.
    virtual void fence() {}

    /// UCS_OK if all that was sent has left. Otherwise UCS_INPROGRESS, and `completion` will tell,
    /// before any link of the transport delivers an answer to it.
    [[nodiscard]] virtual Status flush(Completion& completion) = 0;

    /// Whether a message of `length` that is committed next, with Hint::now, will leave at once if
    /// there is room for it.
    virtual bool takes_at_once(std::size_t /*length*/) { return true; }

    /// Polled until the peer's host has every message that had left when the polling began, or
    /// never will. Not even this process's death can then lose them. True ends the polling.
    virtual bool has_delivered() { return true; }

    /// Drops what has not left, and forgets all completions. When it returns, neither the link nor
    /// the peer touches any buffer. There is no room and no call to the sink afterwards.
    virtual void close() = 0;

    /// False once the peer is known to have closed or died, even before progress has reported it.
    virtual bool is_peer_open() const = 0;
    /// The same, but it may make a system call to be up to date.
    virtual bool probe_peer() const { return is_peer_open(); }

    /// One-sided access to the same peer, or null. It lives as long as the link.
    virtual Mover* mover() { return nullptr; }
    /// This link as a ring, or null. A ring has inline calls for short messages.
    virtual RingLink* as_ring() { return nullptr; }
};

} // namespace weft::uct
