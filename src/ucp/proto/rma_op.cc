#include "ucp/proto/rma_op.h"

#include "ucp/session/policy.h"

namespace weft::ucp {

void RmaOp::post(Request& request, Peer& peer, RemoteKey& key, std::uint64_t address,
                 Direction direction, uct::Hint urgency, SegmentList list)
{
    if (RmaOp* burst = peer.rma.burst; burst != nullptr && urgency != uct::Hint::now) {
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

RmaOp::RmaOp(Request& owner, Peer& peer, RemoteKey& key, std::uint64_t address, Direction direction,
             uct::Hint urgency, SegmentList list)
    : RemoteAccess(owner, peer, key, address, direction, urgency),
      list_owner_(std::move(list.owner))
{
    copy_.set_range(address, request.buffer.length());
    copy_.segments = request.buffer.is_list() ? list.segments : copy_.segments;
}

RmaOp::~RmaOp()
{
    if (tracker().burst == this) {
        tracker().burst = nullptr;
    }
}

/// A member costs a few dozen nanoseconds, since it has no operation of its own. All share a key
/// and a direction, since the region is checked again after a get.
bool RmaOp::try_join(Request& member, const RemoteKey& key, Direction direction,
                     std::span<const uct::Segment> segments)
{
    const Buffer& buffer = member.buffer;
    if (&key != key_.get() || direction != copy_.direction || session.has_pending() ||
        session.status() != UCS_OK || member.has(Request::immediate) ||
        !(buffer.is_contiguous() || buffer.is_list()) ||
        !request.buffer.is_on_same_device(buffer) || !engine_->can_extend(copy_) ||
        !key.may_be_current()) {
        return false;
    }
    copy_.segments = segments;
    const auto extend = [this] {
        return engine_->prepare(copy_, *key_) ? engine_->start(copy_, *key_) : UCS_ERR_UNREACHABLE;
    };
    if (guarded(extend) != UCS_INPROGRESS) {
        return false;
    }
    member.protocol = request.protocol;
    member.state = Request::BurstMember{};
    members_.push_back(member);
    traffic_->count_outgoing(member.protocol, buffer.length(), segments.size());
    return true;
}

void RmaOp::on_complete(Status status)
{
    List<Request, Queued> members;
    members_.drain([&](Request& member) { members.push_back(member); });
    request.finish(status);
    while (Request* member = members.pop_front()) {
        member->state = {};
        member->finish(status);
    }
}

Table::Range RmaOp::choose()
{
    const Buffer& buffer = request.buffer;
    EpConfig& config = session.config();
    CopyEngines& engines = Peer::of(session).engines;
    PlanKey key{reads() ? Operation::get : Operation::put,
                buffer.is_contiguous() || buffer.is_list(),
                key_->is_shared(),
                false,
                buffer.memory_type(),
                key_->memory_type(),
                !config.lane().has_adapter() || key_->mapping.is_registered};
    Table::Range choice = config.table(key).range_of(buffer.length());
    if (choice.engine == Engine::gpu_ipc && !engines[choice.engine]->prepare(copy_, *key_)) {
        key.remote_is_shared = false;
        choice = config.table(key).range_of(buffer.length());
    }
    const bool has_device = buffer.is_on_device() || key_->is_on_device();
    tracker().has_touched_devices = tracker().has_touched_devices || has_device;
    if (choice.engine != Engine::streamed && engines[choice.engine]->prepare(copy_, *key_)) {
        return choice;
    }
    choice.engine = Engine::streamed;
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
    engine_ =
        choice.engine != Engine::streamed ? Peer::of(session).engines[choice.engine] : nullptr;
    traffic_ = engine_ != nullptr ? &engine_->traffic(copy_) : &session.traffic();
    traffic_->count_outgoing(choice.protocol, length, copy_.segments.size());
    if (engine_ == nullptr) {
        return start_sending();
    }
    if (writes_behind) {
        write_behind();
        return true;
    }
    tracker().burst = choice.engine == Engine::gpu_ipc ? this : nullptr;
    start_copying([this] { return engine_->start(copy_, *key_); });
    return true;
}

void RmaOp::write_behind()
{
    BlockPool::Block payload = session.worker.blocks.get(request.buffer.length());
    Request& stand_in = make_internal(session.worker);
    stand_in.buffer.open({payload.get(), copy_bytes(payload.get(), request.buffer.run())});
    RmaOp& op = stand_in.become<RmaOp>(Peer::of(session), *key_, address_, Direction::put, hint);
    op.payload_ = std::move(payload);
    tracker().needs_flush = true;
    op.start_copying([&] { return engine_->start(op.copy_, *key_); });
    request.finish(UCS_OK);
}

bool RmaOp::send()
{
    Buffer& buffer = request.buffer;
    const std::uint32_t is_staged = ucp::is_staged(request.protocol) ? 1 : 0;
    // Answers move the buffer's position, so a get keeps its own count.
    for (; reads() && !copy_.segments.empty(); copy_.segments = copy_.segments.subspan(1)) {
        const uct::Segment& next = copy_.segments.front();
        const GetRequest get{{id(), asked_}, key_->key.name, next.remote, next.length, is_staged};
        if (!session.try_send(Message::get, bytes_of(get), hint)) {
            return false;
        }
        asked_ += next.length;
    }
    while (!reads() && buffer.left() != 0) {
        const Segments::RemoteRun next = buffer.remote_run(address_);
        const PutHeader header{key_->key.name, next.address, next.is_first ? 1U : 0U, is_staged};
        if (!data_.send_piece(Message::put, bytes_of(header), next.length)) {
            return false;
        }
        tracker().has_unconfirmed_writes = true;
    }
    return true;
}

bool RmaOp::prefetch()
{
    return !reads() && !key_->may_be_direct(session.config().lane()) && data_.prefetch();
}

} // namespace weft::ucp
