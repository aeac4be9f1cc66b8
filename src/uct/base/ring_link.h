// A link made of two rings, one each way.
#pragma once

#include "ucs/os/far_copy.h"
#include "uct/base/ring.h"

namespace weft::uct {

/// The memory of both ends. All zeros to begin with.
struct RingPair {
    std::array<RingSignals, 2> signals;
    alignas(4 * kib) std::array<RingMemory, 2> rings;

    /// Before either end is made. In a collective all of a worker's rings advance together, and if
    /// they began at one place in their pages, the words that it polls would share one cache set.
    void stagger(std::uint64_t random)
    {
        for (RingSignals& one : signals) {
            one.consumed = random % 64 * 2;
        }
    }
};

/// Nothing is ever held: a committed message is in the peer's sight.
class RingLink : public Link {
public:
    static constexpr std::size_t max_bulk = 16 * kib;

    std::byte* reserve(std::size_t length) noexcept final;
    Status commit(MessageId id, std::size_t length, Hint hint) noexcept final;
    Status send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint) final;
    Status flush(Completion& /*completion*/) final { return UCS_OK; }
    bool is_closed() const { return closed_; }
    RingLink* as_ring() final { return this; }
    /// After a poll that has delivered something.
    bool has_sated_sink() const { return sink_->is_sated; }
    /// Whether the other end has done with every message, and is still there for more.
    bool is_drained() const
    {
        return outgoing_.consumed.load(std::memory_order_relaxed) == writer_.count() &&
               !outgoing_.reader_has_closed.load(std::memory_order_relaxed) && !closed_;
    }
    RingWatch watch() const { return reader_.watch(); }
    void trim_rings() { may_look_at_reader() ? writer_.trim() : void(); }

    // In place of reserve and commit, where the room is at hand.

    bool has_slot_for(std::size_t length) const
    {
        return writer_.has_slot_for(length) && !peer_sleeps_;
    }
    [[gnu::always_inline]] void send_in_slot(MessageId id, std::uint64_t word, Bytes payload)
    {
        std::byte* slot = writer_.slot_for(sizeof word + payload.size());
        copy_few_bytes(store(slot, word), payload);
        writer_.announce(writer_.offset_of(slot), id, sizeof word + payload.size());
    }

    bool has_run_for(std::size_t length) const { return writer_.has_run_for(length); }
    [[gnu::always_inline]] void send_in_run(MessageId id, std::uint64_t word, Bytes payload)
    {
        std::byte* room = writer_.carve(sizeof word + payload.size());
        copier_.copy(store(room, word), payload);
        publish(writer_.offset_of(room), id, sizeof word + payload.size());
    }

protected:
    /// This end writes the ring numbered `side`. `peer_sleeps`: the other end may be armed.
    RingLink(RingPair& pair, unsigned side, bool peer_sleeps);

    /// Calls the sink for each message, and once there is room again. Returns how many calls.
    [[gnu::always_inline]] unsigned poll_rings()
    {
        return reader_.has_message() || blocked_ ? deliver() : 0;
    }

    /// Asks the peer for a wake-up. The caller then needs a full fence, and has_ring_work().
    void arm_rings();
    bool has_ring_work() const;
    bool has_message() const { return reader_.has_message(); }
    bool is_blocked() const { return blocked_; }

    void open_rings(Sink& sink) { sink_ = &sink; }
    void close_rings();
    /// Closes the link and tells the sink.
    void fail(Status status);

    virtual void wake_peer() = 0;
    virtual void on_blocked() {}

    /// Has the peer's next poll call on_doorbell. The ring must have a slot.
    void ring_doorbell() { publish(0, 1, 0); }
    virtual void on_doorbell() {}
    /// Called after each long message for as long as `seeks_pool_` is set.
    virtual void seek_pool() {}

    RingReader& reader() { return reader_; }
    RingWriter& writer() { return writer_; }
    RingSignals& incoming() const { return incoming_; }
    RingSignals& outgoing() const { return outgoing_; }

    bool seeks_pool_ = false;

private:
    [[gnu::always_inline]] void publish(std::size_t offset, MessageId id, std::size_t length)
    {
        writer_.announce(offset, id, length);
        if (peer_sleeps_) [[unlikely]] {
            wake_peer_if(outgoing_.reader_sleeps);
        }
        if (length > RingMemory::max_in_line && heard_ != reader_.count()) {
            prepare_for(length);
        }
    }

    /// A blocked writer is woken when the reader's count differs from the one that it last read, so
    /// reading that count for another purpose would lose the wake-up.
    bool may_look_at_reader() const { return !closed_ && !blocked_; }

    void publish_any(const std::byte* place, MessageId id, std::size_t length);
    std::byte* block(std::size_t length);
    void prepare_for(std::size_t length);
    unsigned deliver();

    void wake_peer_if(std::atomic<bool>& sleeps);

    RingReader reader_;
    Sink* sink_ = nullptr;
    std::byte* reserved_ = nullptr;

    // The reader's and the writer's counts at the last long message that answered the peer.
    std::uint64_t heard_ = 0;
    std::uint64_t said_ = 0;
    bool blocked_ = false;
    bool closed_ = false;
    bool peer_sleeps_;
    RingSignals& incoming_;
    RingSignals& outgoing_;
    FarCopier copier_;
    RingWriter writer_;
};

} // namespace weft::uct
