// How an endpoint ends: by a close here, a close at the peer, or a failure.
#include "ucp/core/worker.h"
#include "ucp/proto/flush.h"
#include "ucs/base/status.h"
#include "ucs/os/log.h"

#include <cinttypes>

namespace weft::ucp {

void Endpoint::close(Request& request, bool by_force)
{
    user.on_failure = nullptr;
    worker().wireup.withdraw(*this);
    set_handle(Handle::closed);
    if (by_force) {
        session.fail(UCS_ERR_CANCELED);
    }
    if (session.status() != UCS_OK) {
        abort_ops(by_force ? UCS_ERR_CANCELED : session.status());
        request.finish(UCS_OK);
    } else {
        closing_ = &request;
    }
}

void Endpoint::disconnect()
{
    static_cast<void>(session.try_send(Message::goodbye, bytes_of(Goodbye{}), uct::Hint::now));
    session.fail(UCS_ERR_CANCELED);
}

void Endpoint::run_deferred()
{
    Flush::end_due(rma);
    session.resume();
    engines.delegated.check_waits();
    engines.gpu_ipc.handovers.check_waits();
    engines.fabric.report_freed();
    if (session.status() == UCS_OK && handle_ == Handle::closed) {
        if (const Status status = guarded([&] { continue_closing(); })) {
            session.fail(status);
        }
    }
    // Unread stream data is kept for an endpoint that the application may yet create.
    if (heard_goodbye_ && handle_ != Handle::owned && closing_ == nullptr &&
        session.active.empty() && stream.is_empty()) {
        session.fail(UCS_ERR_CONNECTION_RESET);
    }
    if (session.status() == UCS_OK) {
        return;
    }
    if (!session.has_connected()) {
        stream.feed(); // With what Wireup::give_up has found for it.
    }
    if (session.state() == Session::State::failed) {
        report_failure();
    }
    finish_closing();
    const bool is_claimable = worker().wireup.note_end(*this);
    if (engines.grants.is_draining()) {
        const Status result = engines.grants.drain();
        if (result == UCS_INPROGRESS) {
            return;
        }
        end_stream_receives(result);
    }
    if (handle_ == Handle::closed || (handle_ == Handle::unclaimed && !is_claimable)) {
        delete this;
    }
}

bool Endpoint::has_applications_work()
{
    for (const SessionOp& op : session.active) {
        if (!op.request.has(Request::for_peer)) {
            return true;
        }
    }
    return false;
}

/// The close ends once the application's operations have here, its writes are at the target, and
/// the peer's host has its messages. Only the writes need a call by the peer.
void Endpoint::continue_closing()
{
    if (has_applications_work()) {
        return;
    }
    if (closing_ != nullptr && rma.has_unflushed_writes()) {
        const auto on_flushed = [](void* /*flush*/, Status status, void* closing) {
            static_cast<Request*>(closing)->result = status;
        };
        return Flush::post(make_internal(worker(), on_flushed, closing_), *this);
    }
    if (closing_ != nullptr && !session.link().has_delivered()) {
        return worker().wireup.poll_again_soon(*this);
    }
    end_stream_receives(UCS_ERR_CANCELED);
    if (origin.is_client_server) {
        disconnect();
    } else if (!session.is_connecting() && !std::exchange(said_goodbye_, true)) {
        guarded([&] { session.reply(Message::goodbye, bytes_of(Goodbye{})); });
    }
    finish_closing();
}

void Endpoint::finish_closing()
{
    if (Request* closing = std::exchange(closing_, nullptr)) {
        closing->finish(closing->result);
    }
}

/// Ends all that is under way, but for what the peer's GPU is still copying.
void Endpoint::abort_ops(Status result)
{
    for (const SessionOp& op : session.active) {
        if (op.request.buffer.is_on_device()) {
            Devices::synchronize_process(); // Another worker may be copying it, with no import.
            break;
        }
    }
    engines.grants.withdraw(result);
    session.abort_ops(result);
    if (!engines.grants.is_draining()) {
        end_stream_receives(result);
    }
}

void Endpoint::end_stream_receives(Status result)
{
    // Only the far end of a connection to this same worker can still be writing to the stream.
    if (stream.is_being_filled()) {
        for (Endpoint& other : worker().endpoints) {
            if (other.origin.user_ep == session.local_id) {
                other.session.fail(result);
                other.abort_ops(result);
                break;
            }
        }
    }
    stream.end_receives(result);
}

/// A peer that leaves when nothing is under way is normal, and a handler speaks for itself.
void Endpoint::log_failure()
{
    const std::string& reason = session.failure_reason();
    const bool is_news =
        user.on_failure == nullptr && !worker().is_closing() &&
        session.status() != UCS_ERR_CANCELED &&
        (has_applications_work() || (!reason.empty() && handle_ != Handle::closed));
    (is_news ? log::error : log::diag)("endpoint %s to worker %016" PRIx64 " has ended: %s%s%s",
                                       user.name.text(), origin.peer, status_text(session.status()),
                                       reason.empty() ? "" : ": ", reason.c_str());
}

void Endpoint::report_failure()
{
    if (closing_ != nullptr && rma.has_unflushed_writes()) {
        closing_->result = session.status();
    }
    log_failure();
    abort_ops(session.status());
    session.drop_lanes();
    placements_.reset();
    engines.fabric.close();
    if (user.on_failure != nullptr && handle_ != Handle::closed) {
        user.on_failure(user.data, this, session.status());
    }
    if (is_only_for_reply()) {
        guarded([&] { keep_for_a_while(); });
    }
}

/// With a handler, the application has taken it on and will close it.
bool Endpoint::is_only_for_reply() const
{
    return handle_ == Handle::for_reply && user.on_failure == nullptr;
}

/// The application may still hold a departed peer's reply endpoint, and is never told to drop it.
/// So the handle stays good, if only for failing, until many more peers have departed.
void Endpoint::keep_for_a_while()
{
    constexpr std::size_t max_departed = 1024;
    std::deque<std::uint64_t>& departed = worker().departed;
    departed.push_back(session.local_id);
    if (departed.size() <= max_departed) {
        return;
    }
    Session* oldest = worker().sessions.find(departed.front());
    departed.pop_front();
    if (oldest != nullptr && of(*oldest).is_only_for_reply()) {
        of(*oldest).set_handle(Handle::unclaimed);
        worker().defer(*oldest);
    }
}

} // namespace weft::ucp
