#include "ucp/proto/rndv_recv.h"

#include "ucp/proto/rndv_send.h"
#include "ucp/session/policy.h"

namespace weft::ucp {
namespace {

/// Clears the flag of the key that let selection make a choice which has failed. False if it was
/// clear already, so that selection would only choose the same again.
bool rule_out(const Table::Range& choice, const LaneInfo& lane, PlanKey& key)
{
    if (choice.engine == Engine::rma && lane.has_adapter()) {
        return std::exchange(key.is_registered, false);
    }
    if (choice.engine == Engine::delegated) {
        return std::exchange(key.peer_copy, PeerCopy::none) != PeerCopy::none;
    }
    if (choice.engine == Engine::fabric) {
        return std::exchange(key.by_fabric, false);
    }
    if (choice.protocol == Protocol::rndv_put) {
        return std::exchange(key.peer_can_put, false);
    }
    // Where this side cannot import the sender's device memory, the reverse is unlikely to work.
    key.peer_can_put = key.peer_can_put && choice.engine != Engine::gpu_ipc;
    return std::exchange(key.remote_is_shared, false);
}

} // namespace

void RndvRecv::start(const Rts& rts, Bytes body)
{
    Buffer& buffer = request.buffer;
    if (request.result != UCS_OK || request.info.length == 0) {
        return answer(State::sending_fin, Protocol::none, Engine::streamed);
    }
    if ((rts.flags & Rts::has_payload) != 0) {
        request.result = buffer.unpack(body);
        return answer(State::sending_fin, Protocol::eager, Engine::streamed);
    }
    Descriptor source;
    if (!source.unpack(body)) {
        return session.fail_on_bad_message(message_of(Channel::tag, Form::rts));
    }
    RemoteMemory remote(source, rts.memory_type);
    const LaneInfo& lane = session.config().lane();
    const PlanKey offered{Operation::receive,
                          buffer.is_contiguous() && (rts.flags & Rts::contiguous) != 0,
                          source.is_mappable() || source.is_importable(),
                          (rts.flags & Rts::can_put) != 0,
                          buffer.memory_type(),
                          remote.memory_type(),
                          source.is_registered() || !lane.has_adapter(),
                          remote.is_on_device() && !source.is_importable()
                              ? Peer::of(session).engines.delegated.offer(*this, remote)
                              : PeerCopy::none,
                          Peer::of(session).engines.fabric.may_try(*this, remote, Direction::get)};
    copy().set_range(source.address, request.info.length);
    copy().sender = sender_;
    copy().is_peer_busy = (rts.flags & Rts::is_busy) != 0;
    session.worker.overlap.note_receive();
    // What this side's buffer allows costs a question to a driver, so that is asked last.
    for (PlanKey key = offered;;) {
        const Table::Range choice = session.config().table(key).range_of(request.info.length);
        if (choice.engine != Engine::streamed && try_engine(choice, remote)) {
            return;
        }
        if (choice.engine == Engine::streamed || !rule_out(choice, lane, key)) {
            break;
        }
    }
    const bool is_staged = buffer.is_on_device() || remote.is_on_device();
    if (is_staged) {
        takes_frag_refs_ = Peer::of(session).engines.fragments.import(session, source);
        enforce_staging_policy(session, offered);
    }
    answer(State::sending_rtr, is_staged ? Protocol::rndv_staged : Protocol::rndv_link,
           Engine::streamed);
}

/// The operation may be gone after a true.
bool RndvRecv::try_engine(const Table::Range& choice, RemoteMemory& remote)
{
    engine_ = choice.engine;
    if (choice.protocol == Protocol::rndv_put) {
        Descriptor for_peer;
        const bool is_exposed = engine().expose(copy(), for_peer);
        if (is_exposed) {
            answer(State::sending_rtr, choice.protocol, engine_);
        }
        return is_exposed;
    }
    if (!engine().prepare(copy(), remote)) {
        return false;
    }
    request.protocol = choice.protocol;
    if (const Status status = engine().start(copy(), remote); status != UCS_INPROGRESS) {
        on_complete(status);
    }
    return true;
}

/// The kernel cannot copy some memory that the processes can, such as a device's mapping. So after
/// a failed get the link is tried, and if the peer is gone, the link is what says so.
void RndvRecv::on_complete(Status status)
{
    if (state_ == State::departing) {
        request.finish(request.result);
    } else if (status == UCS_OK) {
        traffic().count_incoming(request.protocol, request.info.length);
        session.worker.overlap.note_receive();
        answer(State::sending_fin, request.protocol, engine_);
    } else {
        answer(State::sending_rtr, streamed_protocol(*this, request.buffer.memory_type()),
               Engine::streamed);
    }
}

void RndvRecv::answer(State state, Protocol protocol, Engine engine)
{
    state_ = state;
    request.protocol = protocol;
    engine_ = engine;
    session.submit_reply(*this);
}

bool RndvRecv::advance()
{
    if (state_ == State::sending_rtr) {
        return send_rtr();
    }
    const Fin fin{sender_, UCS_OK, static_cast<std::uint16_t>(request.protocol),
                  static_cast<std::uint16_t>(engine_)};
    if (!session.try_send(Message::fin, bytes_of(fin))) {
        return false;
    }
    state_ = State::departing; // The caller may make no further call once the request has ended.
    await_departure();
    return true;
}

bool RndvRecv::send_rtr()
{
    Descriptor for_peer;
    if (engine_ != Engine::streamed) {
        engine().expose(copy(), for_peer);
        for_peer.address = copy().segments.front().local;
    }
    const Rtr rtr{sender_, id(), request.buffer.memory_type(), takes_frag_refs_,
                  static_cast<std::uint16_t>(engine_)};
    std::array<std::byte, sizeof rtr + Descriptor::max_packed> message;
    if (!session.try_send(Message::rtr,
                          {message.data(), for_peer.pack(store(message.data(), rtr))})) {
        return false;
    }
    state_ = engine_ != Engine::streamed ? State::awaiting_put : State::awaiting_data;
    traffic().count_incoming(request.protocol, request.info.length);
    return true;
}

bool RndvRecv::on_fin(const Fin& fin)
{
    if (state_ != State::awaiting_put || placed != 0) {
        return false;
    }
    request.finish(fin.checked_status());
    return true;
}

} // namespace weft::ucp
