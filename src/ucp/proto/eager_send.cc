#include "ucp/proto/eager_send.h"

#include "ucp/proto/rndv_send.h"

namespace weft::ucp {

void EagerSend::keep_header()
{
    header_ = session.worker.blocks.get(envelope_.header_length);
    copy_bytes(header_.get(), envelope_.header_bytes());
    envelope_.header = header_.get();
}

Protocol EagerSend::choose()
{
    Buffer& buffer = request.buffer;
    // MPICH cannot take an empty rendezvous.
    if (envelope_.mode == Envelope::rendezvous && buffer.length() != 0) {
        return Protocol::rendezvous;
    }
    if (envelope_.mode == Envelope::eager || envelope_.mode == Envelope::rendezvous) {
        return buffer.length() <= session.config().segment() ? Protocol::eager
                                                             : Protocol::eager_multi;
    }
    const Protocol planned = session.config()
                                 .table({Operation::send, buffer.is_contiguous(), false, false,
                                         buffer.memory_type(), buffer.memory_type()})
                                 .choose(buffer.length());
    if (planned == Protocol::eager_multi && is_tuned()) {
        if (!is_tuned_eager_) {
            is_tuned_eager_ =
                session.config().tuner().is_eager(buffer.run(), session.worker.shares_core());
        }
        return *is_tuned_eager_ ? planned : Protocol::rendezvous;
    }
    return envelope_.mode == Envelope::synchronous && planned != Protocol::eager
               ? Protocol::rendezvous
               : planned;
}

/// An active message's handler, and a stream's order, would show the difference to the program.
bool EagerSend::is_tuned() const
{
    return !prefers_eager_ && envelope_.channel == Channel::tag &&
           envelope_.mode == Envelope::any && request.buffer.is_contiguous() &&
           !request.buffer.is_on_device() && session.config().is_tuned();
}

bool EagerSend::advance()
{
    return state_ == State::queued ? !session.is_connecting() && start() : send_rest();
}

bool EagerSend::send_rest()
{
    if (request.buffer.left() != 0 && !data_.send_data({0, 0})) {
        return false;
    }
    depart();
    return true;
}

bool EagerSend::start()
{
    const Protocol protocol = choose();
    const std::uint64_t length = request.buffer.length();
    const std::size_t charge = charge_for(envelope_.channel, length);
    const CreditCheck credit =
        protocol != Protocol::rendezvous ? check_credit(session, charge) : CreditCheck::refused;
    // Waiting for credit takes another call by the sender, which a receiver that can get does not.
    const bool may_skip_the_wait =
        protocol == Protocol::eager_multi && !prefers_eager_ && session.config().lane().can_get &&
        !session.config().has_forced_threshold() && envelope_.channel == Channel::tag;
    if (credit == CreditCheck::awaited && !may_skip_the_wait) {
        return false;
    }
    if (credit != CreditCheck::enough || envelope_.mode == Envelope::synchronous) {
        return refuse_if_immediate(request) || become_rendezvous(credit == CreditCheck::enough);
    }
    const bool is_whole = protocol == Protocol::eager;
    if ((!is_whole || request.buffer.is_on_device()) && refuse_if_immediate(request)) {
        return true;
    }
    const Status status = is_whole ? envelope_.send(*this, data_, Form::eager, {}, true, hint)
                                   : envelope_.send(*this, data_, Form::first, bytes_of(length),
                                                    false, uct::Hint::head);
    if (status != UCS_OK) {
        return end_unless_blocked(status);
    }
    request.protocol = protocol;
    session.credit.available -= charge;
    session.traffic().count_outgoing(protocol, length);
    state_ = State::streaming;
    return send_rest();
}

/// This operation is gone by the time that the other is made, so it passes on copies.
bool EagerSend::become_rendezvous(bool with_payload)
{
    BlockPool::Block header = std::move(header_);
    return request.become<RndvSend>(session, Envelope(envelope_), std::move(header), with_payload)
        .advance();
}

void EagerSend::depart()
{
    state_ = State::departing;
    await_departure();
}

Status EagerSend::cancel()
{
    return state_ == State::queued ? cancel_unsent() : UCS_ERR_BUSY;
}

bool EagerSend::prefetch()
{
    return request.buffer.length() < session.eager_limit() && envelope_.mode <= Envelope::eager &&
           data_.prefetch();
}

} // namespace weft::ucp
