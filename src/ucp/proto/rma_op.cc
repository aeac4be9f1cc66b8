#include "ucp/proto/rma_op.h"

#include "ucp/session/policy.h"

namespace weft::ucp {

void RmaOp::post(Request& request, Peer& peer, RemoteKey& key, std::uint64_t address,
                 Direction direction, uct::Hint urgency, SegmentList list)
{
    if (auto* burst = static_cast<RmaOp*>(peer.rma.burst);
        burst != nullptr && urgency != uct::Hint::now) {
        Buffer& buffer = request.buffer;
        const uct::Segment only{address_of(buffer.run().data()), address, buffer.length()};
        if (burst->try_join(request, key, direction,
                            buffer.is_list() ? list.segments : std::span(&only, 1))) {
            return;
        }
    }
    peer.session.submit(
        request.become<RmaOp>(peer, key, address, direction, urgency, std::move(list)));
}

bool RmaOp::prepare(Engine engine)
{
    Copy& made = copy();
    made.set_range(address_, request.buffer.length());
    made.segments = list_.segments.empty() ? made.segments : list_.segments;
    engine_ = engine;
    return this->engine().prepare(made, *key_);
}

/// A member costs a few dozen nanoseconds, since it has no operation of its own. All share a key
/// and a direction, since the region is checked again after a get.
bool RmaOp::try_join(Request& member, const RemoteKey& key, Direction direction,
                     std::span<const uct::Segment> segments)
{
    const Buffer& buffer = member.buffer;
    if (&key != key_ || direction != direction_ || session.has_pending() ||
        session.status() != UCS_OK || member.has(Request::immediate) ||
        !(buffer.is_contiguous() || buffer.is_list()) ||
        !request.buffer.is_on_same_device(buffer) || !key.may_be_current() ||
        !engine().extend(*copy_, *key_, buffer, segments)) {
        return false;
    }
    member.protocol = request.protocol;
    member.state = Request::BurstMember{};
    members_.push_back(member);
    (*copy_).counted_under->count_outgoing(member.protocol, buffer.length(), segments.size());
    return true;
}

void RmaOp::on_complete(Status status)
{
    if (status == uct::permission_lost && state_ == State::copying && engine_ == Engine::rma)
        [[unlikely]] {
        guarded([this] {
            session.config().remark("puts and gets go by messages",
                                    "the kernel no longer permits the cross-process copy");
        });
        return send_instead(reads() ? Protocol::get_link : Protocol::put_link);
    }
    if (may_be_refused(engine_) && state_ == State::copying) [[unlikely]] {
        if (status == UCS_OK) {
            count_under(engine().traffic(*copy_));
        } else if (status != UCS_ERR_INVALID_ADDR && session.status() == UCS_OK) {
            return stage_instead();
        }
    }
    List<Request, Queued> members;
    members_.drain([&](Request& member) { members.push_back(member); });
    request.finish(status);
    while (Request* member = members.pop_front()) {
        member->state = {};
        member->finish(status);
    }
}

/// It goes among the answers, since a flush at the head of the other queue may be waiting for it.
void RmaOp::send_instead(Protocol protocol)
{
    state_ = State::sending;
    engine_ = Engine::streamed;
    request.protocol = protocol;
    session.submit_reply(*this);
}

void RmaOp::stage_instead()
{
    const ucs_memory_type_t type = request.buffer.memory_type();
    enforce_staging_policy(session, {reads() ? Operation::get : Operation::put, true, true, false,
                                     type, key_->memory_type()});
    request.protocol = reads() ? Protocol::get_staged : Protocol::put_staged;
    count_under(session.traffic());
    send_instead(request.protocol);
}

Table::Range RmaOp::choose()
{
    const Buffer& buffer = request.buffer;
    EpConfig& config = session.config();
    PlanKey key{reads() ? Operation::get : Operation::put,
                buffer.is_contiguous() || buffer.is_list(),
                key_->is_shared(),
                false,
                buffer.memory_type(),
                key_->memory_type(),
                !config.lane().has_adapter() || key_->mapping.is_registered};
    key.by_fabric = Peer::of(session).engines.fabric.may_try(*this, *key_, direction_);
    Table::Range choice = config.table(key).range_of(buffer.length());
    if (choice.engine == Engine::gpu_ipc && !prepare(choice.engine)) {
        key.remote_is_shared = false;
        choice = config.table(key).range_of(buffer.length());
    }
    const bool has_device = buffer.is_on_device() || key_->is_on_device();
    tracker().has_touched_devices = tracker().has_touched_devices || has_device;
    if (choice.engine != Engine::streamed && prepare(choice.engine)) {
        return choice;
    }
    if (has_device && !key_->is_shared() && buffer.length() >= min_peer_copy) {
        key.is_registered = key.is_registered && choice.engine != Engine::rma;
        key.peer_copy = Peer::of(session).engines.delegated.offer(*this, *key_);
        choice = config.table(key).range_of(buffer.length());
        if (choice.engine == Engine::delegated && prepare(choice.engine)) {
            return choice;
        }
    }
    engine_ = choice.engine = Engine::streamed;
    choice.protocol = reads() ? Protocol::get_link : Protocol::put_link;
    if (has_device) {
        enforce_staging_policy(session, key);
        choice.protocol = reads() ? Protocol::get_staged : Protocol::put_staged;
    }
    return choice;
}

bool RmaOp::start()
{
    const Table::Range choice = choose();
    request.protocol = choice.protocol;
    if (!key_->may_be_current()) {
        request.finish(UCS_ERR_INVALID_ADDR);
        return true;
    }
    // Apart from mapped memory, only what is copied into one message can be done within the call.
    const std::size_t length = request.buffer.length();
    const bool writes_behind = choice.engine == Engine::rma && may_write_behind();
    const bool is_brief =
        writes_behind || choice.engine == Engine::mapped ||
        (choice.protocol == Protocol::put_link && length <= session.config().segment());
    if (!is_brief && refuse_if_immediate(request)) {
        return true;
    }
    Traffic& traffic = engine_ != Engine::streamed ? engine().traffic(*copy_) : session.traffic();
    if (!may_be_refused(engine_)) { // That is counted once the peer has done it.
        count_under(traffic);
    }
    if (engine_ == Engine::streamed) {
        return start_sending();
    }
    if (writes_behind) {
        write_behind();
        return true;
    }
    tracker().burst = engine_ == Engine::gpu_ipc ? this : nullptr;
    if (is_on_devices(engine_)) {
        copy().counted_under = &traffic;
        hold_key();
    }
    start_copying([this] { return engine().start(*copy_, *key_); });
    return true;
}

void RmaOp::write_behind()
{
    BlockPool::Block payload = session.worker.blocks.get(request.buffer.length());
    Request& stand_in = make_internal(session.worker);
    stand_in.buffer.open({payload.get(), copy_bytes(payload.get(), request.buffer.run())});
    auto& op = stand_in.become<RmaOp>(Peer::of(session), *key_, address_, Direction::put, hint);
    op.payload_ = std::move(payload);
    op.prepare(engine_);
    tracker().needs_flush = true;
    op.start_copying([&] { return engine().start(op.copy(), *key_); });
    request.finish(UCS_OK);
}

bool RmaOp::send()
{
    Buffer& buffer = request.buffer;
    const std::uint32_t is_staged = ucp::is_staged(request.protocol) ? 1 : 0;
    // The key may have been destroyed since a copy began.
    const uct::RegionName region = counts_as_copy_ ? copy().region : key_->key.name;
    // Answers move the buffer's position, so a get keeps its own.
    for (auto& rest = list_.segments; reads() && asked_ != buffer.length();) {
        const uct::Segment next =
            rest.empty() ? uct::Segment{0, address_, buffer.length()} : rest[0];
        const GetRequest get{{id(), asked_}, region, next.remote, next.length, is_staged};
        if (!session.try_send(Message::get, bytes_of(get), hint)) {
            return false;
        }
        asked_ += next.length;
        rest = rest.subspan(rest.empty() ? 0 : 1);
    }
    while (!reads() && buffer.left() != 0) {
        const Segments::RemoteRun next = buffer.remote_run(address_);
        const PutHeader header{region, next.address, next.is_first ? 1U : 0U, is_staged};
        if (!data_.send_piece(Message::put, bytes_of(header), next.length)) {
            return false;
        }
        tracker().has_unconfirmed_writes = true;
    }
    return true;
}

bool RmaOp::prefetch()
{
    const LaneInfo& lane = session.config().lane();
    if (reads() || !holds_key_ || key_->may_be_direct(lane) ||
        (state_ == State::queued && FabricEngine::suits(*this, *key_, direction_))) {
        return false;
    }
    const bool may_be_delegated = state_ == State::queued && key_->key.gpu != 0 &&
                                  lane.ipc_types != 0 && request.buffer.length() >= min_peer_copy;
    return !may_be_delegated && data_.prefetch();
}

} // namespace weft::ucp
