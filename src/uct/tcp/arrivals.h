// Keeps a link's messages in order while the payloads of some are still on its streams.
#pragma once

#include "ucs/containers/block_pool.h"
#include "uct/tcp/stripe_reader.h"

namespace weft::uct::tcp {

/// It stands between the Inbox and the sink. A striped payload is given its place at once, so that
/// many can land together, but the sink hears of it, and of all that came after it, in turn.
class Arrivals final : public Sink, NonMovable {
public:
    Arrivals(Sink& sink, StripeReader& reader, BlockPool& blocks)
        : sink_(&sink), reader_(reader), blocks_(blocks)
    {}

    /// False if it is malformed.
    bool on_striped(const Striped& striped, Bytes header) noexcept;
    /// Tells the sink of what has landed, and returns how many calls that took.
    unsigned deliver() noexcept;
    /// It may be called by the sink. The reader must be closed before this is destroyed.
    void close() { sink_ = nullptr; }

    /// Whether the next message waits for the streams.
    bool awaits_payload() const { return !queue_.empty() && queue_.front().is_striped; }
    /// Whether the link should be left unread until some of that has come.
    bool is_full() const;
    /// The position in the sequence up to which the sink has been told.
    std::uint64_t delivered() const { return delivered_; }
    /// While it awaits a payload: the position that must have landed for it to go on.
    std::uint64_t awaited() const
    {
        return delivered_ + (parts_.empty() ? 1 : parts_.front().length);
    }
    Status failure() const { return failure_; }

    void on_message(MessageId id, Bytes data) noexcept override;
    MutableBytes on_bulk(const Bulk& bulk) noexcept override;
    void on_landed(const Bulk& bulk, std::size_t length) noexcept override;

private:
    struct Arrival {
        MessageId id;
        bool is_striped = false;
        bool follows_fence = false;
        std::uint8_t header_length = 0;
        std::size_t length = 0; ///< Of a striped payload, or else of `body`.
        std::size_t placed = 0;
        std::size_t delivered = 0;
        BlockPool::Block body = {};
        std::array<std::byte, max_bulk_header> header = {};

        Bulk bulk_at(std::size_t offset) const
        {
            return {id, Bytes(header).first(header_length), offset, length};
        }
    };

    /// Some of a striped payload, which lands in one place.
    struct Part {
        std::size_t length;
        BlockPool::Block bounce; ///< If the sink had no place for it.
    };

    void on_writable() noexcept override {}
    void on_error(Status /*status*/) noexcept override {}

    template <class Action>
    void unless_short_of_memory(Action action);
    void hold(MessageId id, Bytes start, std::size_t length);
    void find_places();
    bool deliver_next();
    void deliver_part(Arrival& arrival, const Part& part);

    Sink* sink_;
    StripeReader& reader_;
    BlockPool& blocks_;
    std::deque<Arrival> queue_;
    std::deque<Part> parts_;
    std::size_t next_to_place_ = 0; ///< In the queue.
    std::size_t held_bytes_ = 0;
    std::size_t bounced_bytes_ = 0;
    std::uint64_t delivered_ = 0;
    bool holds_bulk_ = false; ///< The one that the Inbox is in the middle of.
    Status failure_ = UCS_OK;
    std::byte spill_{};
};

} // namespace weft::uct::tcp
