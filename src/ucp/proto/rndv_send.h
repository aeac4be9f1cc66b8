// The sender's side of a rendezvous. The receiver chooses how the payload moves, since only it
// knows both buffers.
#pragma once

#include "ucp/proto/envelope.h"
#include "ucp/proto/peer.h"

namespace weft::ucp {

class RndvSend final : public SessionOp {
public:
    enum class State : std::uint8_t {
        sending_rts,
        awaiting_match, ///< The RTS took the payload along, so only a FIN can come.
        awaiting_rtr,   ///< Or a FIN, from a receiver that has copied the payload itself.
        putting,
        sending_fin,
        streaming,
        departing
    };

    /// `header` owns the envelope's, if that is a copy. `with_payload`: for a short synchronous
    /// send, for which the caller has found enough credit.
    RndvSend(Request& owner, Session& with, const Envelope& envelope, BlockPool::Block header,
             bool with_payload)
        : SessionOp(owner, with), with_payload_(with_payload), envelope_(envelope),
          header_(std::move(header))
    {}

    State state() const { return state_; }
    bool advance() override;
    void on_complete(Status status) override;
    Status cancel() override;
    bool prefetch() override { return state_ == State::streaming && data_.prefetch(); }
    bool on_rtr(const Rtr& rtr, Bytes descriptor) override;
    bool on_fin(const Fin& fin) override;
    bool lends_buffer() const override
    {
        return state_ == State::awaiting_rtr && request.buffer.is_contiguous();
    }

private:
    bool send_rts();
    std::uint32_t expose(Descriptor& for_peer);
    void stream(ucs_memory_type_t peer_memory);
    void count_direct_copy(Protocol protocol, Engine engine);
    Copy& copy() { return copy_.get(session.worker.blocks, *this, Direction::put); }
    CopyEngines& engines() const { return Peer::of(session).engines; }

    State state_ = State::sending_rts;
    const bool with_payload_;
    Engine engine_ = Engine::streamed;
    std::uint16_t overlap_mark_ = 0;
    std::uint64_t receiver_ = 0;
    const Envelope envelope_;
    BlockPool::Block header_;
    Pooled<Copy> copy_;
    DataSender data_{*this};
};

/// The protocol for a payload that goes by the link. It may fail the session, by UCX_ON_STAGING.
Protocol streamed_protocol(SessionOp& op, ucs_memory_type_t peer_memory);

} // namespace weft::ucp
