#include "ucp/session/session.h"

#include "ucp/session/posting.h"

namespace weft::ucp {
namespace {

std::uint64_t new_stamp()
{
    static constinit std::atomic<std::uint64_t> last = 0;
    return ++last;
}

/// A short message that found no room in the link.
class QueuedReply final : public SessionOp {
public:
    QueuedReply(Request& owner, Session& with, Message message, Bytes bytes)
        : SessionOp(owner, with), message_(message), length_(bytes.size())
    {
        copy_bytes(bytes_.data(), bytes);
    }

    bool advance() override
    {
        if (!session.try_send(message_, Bytes(bytes_).first(length_))) {
            return false;
        }
        request.finish(UCS_OK);
        return true;
    }

private:
    Message message_;
    std::size_t length_;
    std::array<std::byte, Session::max_reply> bytes_{};
};

} // namespace

SessionOp::SessionOp(Request& owner, Session& with, uct::Hint urgency)
    : request(owner), session(with), hint(owner.has(Request::immediate) ? uct::Hint::now : urgency)
{
    done = [](uct::Completion& self, Status /*status*/) {
        static_cast<SessionOp&>(self).on_complete(UCS_OK);
    };
    session.active.push_back(*this);
}

SessionOp::~SessionOp()
{
    Hook<Queued>::unlink();
    Hook<Active>::unlink();
    Hook<uct::Completion>::unlink();
    if (id_ != 0) {
        session.worker.op_ids.erase(id_);
    }
    stop_taking_messages();
    session.owner.on_op_ended();
}

void SessionOp::stop_taking_messages()
{
    takes_messages_ = false;
    if (session.assembly == this) {
        session.assembly = nullptr;
    }
}

void SessionOp::on_complete(Status status)
{
    request.finish(status != UCS_OK ? status : request.result);
}

void SessionOp::abort(Status status)
{
    request.finish(status);
}

std::uint64_t SessionOp::id()
{
    return id_ != 0 ? id_ : id_ = session.worker.op_ids.add(*this);
}

/// An immediate request has begun only because its message would leave at once.
void SessionOp::await_departure()
{
    if (request.has(Request::immediate) || session.link().flush(*this) == UCS_OK) {
        on_complete(UCS_OK);
    }
}

bool SessionOp::end_unless_blocked(Status status)
{
    if (status != UCS_ERR_NO_RESOURCE) {
        request.finish(status);
    }
    return status != UCS_ERR_NO_RESOURCE;
}

Status SessionOp::cancel_unsent()
{
    session.worker.defer(session); // It may have been holding up the queue.
    request.finish(UCS_ERR_CANCELED);
    return UCS_OK;
}

Session::Session(WorkerBase& of_worker, SessionOwner& its_owner)
    : worker(of_worker), stamp_(new_stamp()), owner(its_owner), local_id(worker.sessions.add(*this))
{}

Session::~Session()
{
    worker.budget.forget(*this);
    worker.sessions.erase(local_id);
    Hook<Deferred>::unlink();
    Hook<Unfenced>::unlink();
    Hook<Parked>::unlink();
}

void Session::add_lane(std::unique_ptr<uct::Link> link, uct::Sink& sink,
                       const SessionParams& agreed)
{
    const uct::LinkInfo info = link->describe();
    EpConfig& config = worker.config_for(worker.context().describe_lane(*link));
    const std::size_t limit = config.table({Operation::send}).ranges.front().last + 1;
    lanes_.reserve(lanes_.size() + 1); // Nothing may fail once the link has started.
    link->start(sink);
    if (lanes_.empty()) {
        state_ = State::up;
        link_ = link.get();
        (config.lane().maps_all && !worker.may_sleep() ? loopback_ : ring_) = link->as_ring();
        mover_ = link->mover();
        config_ = &config;
        eager_limit_ = limit;
        traffic_ = &worker.counters.of(info.transport);
    }
    lanes_.push_back({std::move(link), info});
    params_ = agreed;
    stamp_ = new_stamp();
    worker.defer(*this);
}

/// Until the session is closed, an operation that is past its call is left for abort_ops.
bool Session::end_if_failed(Request& request)
{
    if (status_ != UCS_OK && (request.has(Request::posting) || state_ == State::closed)) {
        request.finish(status_);
        return true;
    }
    return status_ != UCS_OK;
}

void Session::submit(SessionOp& op)
{
    constexpr std::size_t envelope = max_am_header + 256;
    Request& request = op.request;
    if (end_if_failed(request)) [[unlikely]] {
        return;
    }
    // A request that must finish within its call may begin only if its message will leave at once.
    const bool may_begin =
        pending_.empty() &&
        (!request.has(Request::immediate) ||
         link_->takes_at_once(std::min(request.buffer.length() + envelope, uct::max_message)));
    if (!(may_begin && advance(request)) && !refuse_if_immediate(request)) {
        pending_.push_back(*request.as<SessionOp*>());
    }
}

void Session::submit_reply(SessionOp& op)
{
    if (!end_if_failed(op.request) && !(replies_.empty() && advance(op.request))) {
        replies_.push_back(op);
    }
}

/// An operation that runs out of memory may have sent half of something, so the session cannot go
/// on. The request may have become another kind of operation when this returns.
bool Session::advance(Request& request)
{
    try {
        return request.as<SessionOp*>()->advance();
    } catch (const std::exception&) {
        fail(report_exception());
        return false;
    }
}

void Session::resume()
{
    drain(replies_);
    drain(pending_);
}

void Session::drain(Queue& queue)
{
    while (status_ == UCS_OK && !queue.empty()) {
        if (Request& request = queue.pop_front()->request; !advance(request)) {
            return queue.push_front(*request.as<SessionOp*>());
        }
    }
}

/// It stops at any other operation, such as a fence, whose effect the later ones may have to see.
void Session::prefetch()
{
    constexpr std::size_t max_ops = 1024;
    for (Queue* queue : {&replies_, &pending_}) {
        std::size_t count = 0;
        for (SessionOp& op : *queue) {
            if (++count > max_ops || !op.prefetch()) {
                break;
            }
        }
    }
}

bool Session::try_send(Message message, Bytes bytes, uct::Hint hint)
{
    std::byte* room = link_->reserve(bytes.size());
    if (room == nullptr) {
        return false;
    }
    copy_bytes(room, bytes);
    static_cast<void>(link_->commit(id_of(message), bytes.size(), hint)); // It will leave.
    return true;
}

void Session::reply(Message message, Bytes bytes, bool is_urgent)
{
    if (status_ != UCS_OK || ((is_urgent || replies_.empty()) && try_send(message, bytes))) {
        return;
    }
    SessionOp& op = make_for_peer(worker).become<QueuedReply>(*this, message, bytes);
    is_urgent ? replies_.push_front(op) : replies_.push_back(op);
    worker.wake_sleeper();
}

SessionOp* Session::find(std::uint64_t op_id) const
{
    SessionOp* op = op_id == 0 ? assembly : worker.op_ids.find(op_id);
    return op != nullptr && &op->session == this && op->takes_messages() ? op : nullptr;
}

void Session::fail(Status cause, std::string_view reason)
{
    if (status_ != UCS_OK) {
        return;
    }
    state_ = State::failed;
    status_ = cause;
    eager_limit_ = 0;
    stamp_ = new_stamp();
    for (const Lane& lane : lanes_) {
        lane.link->close();
    }
    owner.on_session_failed();
    worker.defer(*this);
    guarded([&] { failure_reason_ = reason; });
}

void Session::fail_on_bad_message(Message message)
{
    std::array<char, 64> reason{};
    std::snprintf(reason.data(), reason.size(), "the peer sent a malformed message of kind %u",
                  id_of(message));
    fail(UCS_ERR_IO_ERROR, reason.data());
}

void Session::abort_ops(Status result)
{
    state_ = State::closed;
    while (!active.empty()) {
        active.front().abort(result);
    }
}

void Session::drop_lanes()
{
    worker.budget.forget(*this);
    link_ = &no_link_;
    ring_ = loopback_ = nullptr;
    mover_ = nullptr;
    for (Lane& lane : lanes_) {
        lane.link.reset();
    }
}

void Session::reopen_failure()
{
    if (state_ == State::closed) {
        state_ = State::failed;
        worker.defer(*this);
    }
}

void Session::disown()
{
    state_ = State::closed;
    status_ = UCS_ERR_NOT_CONNECTED;
    eager_limit_ = 0;
    stamp_ = new_stamp();
}

} // namespace weft::ucp
