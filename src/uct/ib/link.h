// Messages over a circuit.
//
// A sender may have a window of messages in its peer's shared receive queue, so that one peer
// cannot fill it. The credit for those that have been delivered returns with the next message the
// other way, or on its own.
#pragma once

#include "uct/ib/mover.h"

namespace weft::uct::ib {

class RcLink final : public Link {
public:
    /// The receive buffers that a sender may fill before it needs more credit.
    static constexpr int window = 144;

    RcLink(RcTransport& transport, RcConnection& circuit);
    ~RcLink() override;

    LinkInfo describe() const override;
    void start(Sink& sink) override;
    std::byte* reserve(std::size_t length) noexcept override;
    Status commit(MessageId id, std::size_t length, Hint hint) noexcept override;
    Status send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint) override;
    Status flush(Completion& completion) override;
    bool takes_at_once(std::size_t length) override;
    bool has_delivered() override;
    void close() override;
    bool is_peer_open() const override { return circuit_.is_peer_open(); }
    bool probe_peer() const override { return circuit_.probe_peer(); }
    Mover* mover() override { return &mover_; }

    // What the transport calls, without its lock.
    void deliver(std::uint32_t word, Bytes data);
    /// Tells the sink what has happened, and returns how many things that was.
    unsigned report();

private:
    /// The immediate data of each send.
    struct Label {
        enum Kind : std::uint8_t { last, part, credit_only };

        MessageId id;
        Kind kind;
        std::uint16_t credit;
    };

    std::uint32_t word_for(MessageId id, Label::Kind kind);
    std::byte* reserve_buffers(std::size_t length) noexcept;
    Status enqueue(std::uint32_t word, MessageId id, Bytes data, bool holds) noexcept;
    void release_buffers();
    void assemble(Label label, Bytes data);
    void return_credit();
    void fail(Status status, const char* reason);

    RcTransport& transport_;
    RcConnection& circuit_;
    SendQueue& queue_;
    Sink* sink_ = nullptr;
    std::size_t inline_limit_;
    int credit_ = window; ///< A message in several parts may overdraw it.
    int owed_ = 0;
    bool is_blocked_ = false;
    bool is_closed_ = false;
    bool has_all_left_ = false;
    Burst burst_;
    std::uint64_t committed_ = 1;  ///< As SendQueue::departed counts.
    List<Completion> completions_; ///< Each is marked with the count that it waits for.

    // A reservation is in one of these three, by its length.
    std::byte* reserved_ = nullptr;
    std::array<std::byte, QueuePair::max_inline> short_{};
    List<Buffer> buffers_;
    ByteVector long_;

    ByteVector assembly_;
    RcMover mover_;
};

} // namespace weft::uct::ib
