#include "ucp/proto/rndv_send.h"

#include "ucp/session/policy.h"

namespace weft::ucp {

Protocol streamed_protocol(SessionOp& op, ucs_memory_type_t peer_memory)
{
    const Buffer& buffer = op.request.buffer;
    if (!buffer.is_on_device() && peer_memory == UCS_MEMORY_TYPE_HOST) {
        return Protocol::rndv_link;
    }
    enforce_staging_policy(op.session, {Operation::receive, buffer.is_contiguous(), true, true,
                                        buffer.memory_type(), peer_memory});
    return Protocol::rndv_staged;
}

bool RndvSend::advance()
{
    if (state_ == State::sending_rts) {
        return send_rts();
    }
    const Fin fin{receiver_, UCS_OK};
    if (state_ == State::sending_fin ? !session.try_send(Message::fin, bytes_of(fin))
                                     : !data_.send_data({receiver_, 0})) {
        return false;
    }
    state_ = State::departing; // The caller may make no further call once the request has ended.
    data_.await_departure();
    return true;
}

/// Describes a contiguous buffer to every engine that might copy it, and returns the RTS's flags.
std::uint32_t RndvSend::expose(Descriptor& for_peer)
{
    Buffer& buffer = request.buffer;
    const LaneInfo& lane = session.config().lane();
    copy().set_range(0, buffer.length());
    // Registering costs too much to be done for a message that is known to go by the link.
    const bool may_use_mover =
        !lane.has_adapter() || buffer.is_on_device() ||
        session.config().table({Operation::receive, true, false, true}).choose(buffer.length()) !=
            Protocol::rndv_link;
    engines()[Engine::mapped]->expose(copy(), for_peer);
    const bool has_mover = may_use_mover && engines()[Engine::rma]->expose(copy(), for_peer);
    engines()[Engine::gpu_ipc]->expose(copy(), for_peer);
    if (buffer.is_on_device()) {
        engines().delegated.expose(copy(), for_peer);
        engines().fabric.expose(copy(), for_peer);
    }
    SharedFragments::expose(*this, for_peer);
    for_peer.address =
        lane.local || has_mover || for_peer.key.fabric != 0 ? address_of(buffer.run().data()) : 0;
    const bool can_put = (has_mover && lane.can_put) || lane.ipc_reaches(buffer.memory_type());
    overlap_mark_ = session.worker.overlap.mark();
    return Rts::contiguous | (can_put ? Rts::can_put : 0U) |
           (session.worker.overlap.is_recent() ? Rts::is_busy : 0U);
}

bool RndvSend::send_rts()
{
    const Buffer& buffer = request.buffer;
    const std::uint64_t length = buffer.length();
    Rts rts{id(), Rts::has_payload, UCS_MEMORY_TYPE_HOST};
    Descriptor descriptor;
    if (!with_payload_) {
        rts = {id(), buffer.is_contiguous() && length != 0 ? expose(descriptor) : 0,
               buffer.memory_type()};
    }
    std::array<std::byte, sizeof length + sizeof rts + Descriptor::max_packed> fields;
    const std::byte* end = descriptor.pack(store(store(fields.data(), length), rts));
    const Status status =
        envelope_.send(*this, data_, Form::rts, {fields.data(), end}, with_payload_, hint);
    if (status != UCS_OK) {
        return end_unless_blocked(status);
    }
    state_ = with_payload_ ? State::awaiting_match : State::awaiting_rtr;
    request.protocol = with_payload_ ? Protocol::eager : Protocol::rendezvous;
    if (with_payload_) {
        session.credit.available -= charge_for(envelope_.channel, length);
        session.traffic().count_outgoing(Protocol::eager, length);
    }
    return true;
}

bool RndvSend::on_rtr(const Rtr& rtr, Bytes descriptor)
{
    Descriptor target;
    engine_ = static_cast<Engine>(rtr.engine);
    const bool is_put = rtr.engine == static_cast<int>(Engine::rma) ||
                        rtr.engine == static_cast<int>(Engine::gpu_ipc);
    if (state_ != State::awaiting_rtr || rtr.memory_type >= UCS_MEMORY_TYPE_LAST ||
        !target.unpack(descriptor) || (is_put && !request.buffer.is_contiguous())) {
        return false;
    }
    receiver_ = rtr.receiver;
    RemoteMemory remote(target, rtr.memory_type);
    copy().set_range(target.address, request.buffer.length());
    if (!is_put || !engines()[engine_]->prepare(copy(), remote)) {
        const bool sends_refs = rtr.takes_frag_refs != 0 && request.buffer.is_on_device();
        data_.shared_fragments = sends_refs ? &engines().fragments : nullptr;
        stream(remote.memory_type());
        return true;
    }
    state_ = State::putting;
    request.protocol = Protocol::rndv_put;
    if (const Status status = engines()[engine_]->start(copy(), remote); status != UCS_INPROGRESS) {
        on_complete(status);
    }
    return true;
}

void RndvSend::stream(ucs_memory_type_t peer_memory)
{
    state_ = State::streaming;
    request.protocol = streamed_protocol(*this, peer_memory);
    session.traffic().count_outgoing(request.protocol, request.buffer.length());
    session.submit_reply(*this);
}

/// The kernel cannot copy some memory that the processes can, such as a device's mapping. So after
/// a failed put the link is tried, unless the peer has gone: a ring would still take it, for
/// nobody.
void RndvSend::on_complete(Status status)
{
    if (state_ == State::departing || status == UCS_ERR_CONNECTION_RESET) {
        return request.finish(status);
    }
    if (status != UCS_OK) {
        return stream(request.buffer.memory_type());
    }
    count_direct_copy(Protocol::rndv_put, engine_);
    state_ = State::sending_fin;
    session.submit_reply(*this);
}

void RndvSend::count_direct_copy(Protocol protocol, Engine engine)
{
    const bool by_ipc = is_on_devices(engine) && request.buffer.is_on_device();
    request.protocol = protocol;
    (by_ipc ? engines()[engine]->traffic(copy()) : session.traffic())
        .count_outgoing(protocol, request.buffer.length());
}

bool RndvSend::on_fin(const Fin& fin)
{
    if (state_ != State::awaiting_match && state_ != State::awaiting_rtr) {
        return false;
    }
    if (const auto protocol = static_cast<Protocol>(fin.protocol);
        protocol == Protocol::rndv_get || protocol == Protocol::rndv_mapped ||
        protocol == Protocol::rndv_frag || protocol == Protocol::rndv_put) {
        count_direct_copy(protocol, static_cast<Engine>(fin.engine));
        session.worker.overlap.end_send(overlap_mark_);
    }
    request.finish(fin.checked_status());
    return true;
}

Status RndvSend::cancel()
{
    if (state_ == State::sending_rts) {
        return cancel_unsent();
    }
    if ((state_ != State::awaiting_match && state_ != State::awaiting_rtr) ||
        envelope_.channel != Channel::tag || !session.has(Feature::withdraw)) {
        return UCS_ERR_BUSY;
    }
    session.reply(Message::withdraw, bytes_of(Withdraw{id()}));
    return UCS_INPROGRESS;
}

} // namespace weft::ucp
