// A message that leaves without waiting for its receive. Every send begins as one.
#pragma once

#include "ucp/proto/envelope.h"
#include "uct/base/ring_link.h"

namespace weft::ucp {

class EagerSend final : public SessionOp {
public:
    enum class State : std::uint8_t {
        queued,    ///< When its turn comes it may become a RndvSend, by size or for lack of credit.
        streaming, ///< The first message has gone, and `data` follows.
        departing
    };

    EagerSend(Request& owner, Session& with, const Envelope& envelope,
              uct::Hint urgency = uct::Hint::more)
        : SessionOp(owner, with, urgency), envelope_(envelope)
    {}

    /// For a caller that may reuse the header as soon as its call returns.
    void keep_header();
    /// For a caller that has asked for an early completion. MPI's blocking send does, and programs
    /// in which both sides send before they receive rely on that.
    void prefer_eager() { prefers_eager_ = true; }
    /// In place of being submitted, for a message that is in the link already.
    void depart();

    State state() const { return state_; }
    bool advance() override;
    Status cancel() override;
    bool prefetch() override;

private:
    Protocol choose();
    bool is_tuned() const;
    bool start();
    bool send_rest();
    bool become_rendezvous(bool with_payload);

    State state_ = State::queued;
    bool prefers_eager_ = false;
    std::optional<bool> is_tuned_eager_; ///< The tuner counts a send once, however long it waits.
    Envelope envelope_;
    BlockPool::Block header_;
    DataSender data_{*this};
};

constexpr auto needs_request = UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;

/// Sends a short message from plain memory, with no request. UCS_ERR_NO_RESOURCE if it cannot, and
/// UCS_INPROGRESS if the link is holding it back.
[[gnu::always_inline]] inline Status try_send_short(Session& session, const Envelope& envelope,
                                                    const void* data, std::size_t count,
                                                    const ucp_request_param_t& params)
{
    std::size_t length = 0;
    if (session.has_pending() || !is_plain(session.worker.devices, data, count, params, length) ||
        length >= session.eager_limit() || has(params, needs_request) ||
        envelope.mode > Envelope::eager ||
        charge_for(envelope.channel, length) > session.credit.available) [[unlikely]] {
        return UCS_ERR_NO_RESOURCE;
    }
    const std::size_t size = sizeof envelope.word + length + envelope.header_length;
    const uct::MessageId id = id_of(message_of(envelope.channel, Form::eager));
    Status status = UCS_ERR_NO_RESOURCE;
    if (session.ring() != nullptr && envelope.header_length == 0 &&
        length >= FarCopier::min_length) {
        const std::uint64_t word = envelope.word;
        status =
            session.ring()->send_bulk(id, bytes_of(word), bytes_at(data, length), uct::Hint::more);
    } else if (std::byte* room = session.link().reserve(size)) {
        copy_bytes(copy_bytes(store(room, envelope.word), bytes_at(data, length)),
                   envelope.header_bytes());
        status = session.link().commit(id, size, uct::Hint::more);
    }
    if (status != UCS_ERR_NO_RESOURCE) [[likely]] {
        session.credit.available -= charge_for(envelope.channel, length);
        session.traffic().count_outgoing(Protocol::eager, length);
    }
    return status;
}

} // namespace weft::ucp
