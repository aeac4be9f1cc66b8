// Messages over an RcConnection.
//
// A sender may have a window of messages in its peer's shared receive queue, so that one peer
// cannot fill it. The credit for those that have been delivered returns with the next message the
// other way, or on its own.
#pragma once

#include "uct/ib/rc/mover.h"

namespace weft::uct::ib {

class RcLink final : public Link {
public:
    /// The receive buffers that a sender may fill before it needs more credit.
    static constexpr int window = 144;

    RcLink(RcTransport& transport, RcConnection& connection);
    ~RcLink() override;

    LinkInfo describe() const override;
    std::vector<std::string> explain() const override
    {
        return {connection_.has_encrypted_handshake()
                    ? "not encrypted, except for its handshake"
                    : "not encrypted; UCX_TCP_ENCRYPT=y would take tcp instead"};
    }
    void start(Sink& sink) override;
    std::byte* reserve(std::size_t length) noexcept override;
    Status commit(MessageId id, std::size_t length, Hint hint) noexcept override;
    Status send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint) override;
    Status flush(Completion& completion) override;
    bool takes_at_once(std::size_t length) override;
    bool has_delivered() override;
    void close() override;
    bool is_peer_open() const override { return connection_.is_peer_open(); }
    bool probe_peer() const override { return connection_.probe_peer(); }
    Mover* mover() override { return &mover_; }

    // What the transport calls, without its lock.
    void deliver(std::uint32_t imm, Bytes data);
    /// Tells the sink what has happened, and returns how many calls that took.
    unsigned report();

private:
    /// The immediate data of each send.
    struct Immediate {
        enum Kind : std::uint8_t { last, part, credit_only };

        MessageId id;
        Kind kind;
        std::uint16_t credit;
    };

    std::uint32_t imm_for(MessageId id, Immediate::Kind kind);
    std::byte* reserve_buffers(std::size_t length) noexcept;
    Status enqueue(std::uint32_t imm, MessageId id, Bytes data, bool holds) noexcept;
    void release_buffers();
    void assemble(Immediate fields, Bytes data);
    void return_credit();
    void fail(Status status, const char* reason = nullptr);

    RcTransport& transport_;
    RcConnection& connection_;
    SendQueue& queue_;
    Sink* sink_ = nullptr;
    std::size_t inline_limit_;
    int credit_ = window; ///< A message in several parts may overdraw it.
    int credit_owed_ = 0;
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
