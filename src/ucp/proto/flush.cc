#include "ucp/proto/flush.h"

#include "ucp/session/posting.h"

namespace weft::ucp {
namespace {

void keep_first(Status& kept, Status status)
{
    kept = kept != UCS_OK ? kept : status;
}

} // namespace

void RmaTracker::note(Status status, std::uint64_t flushes_before)
{
    for (SessionOp& op : flushes) {
        if (auto& flush = static_cast<Flush&>(op); flush.flushes_before_ >= flushes_before) {
            return keep_first(flush.failure_, status);
        }
    }
    keep_first(failure, status);
}

/// The flushes before the read have had their answers.
void RmaTracker::note_answer(Status status)
{
    for (SessionOp& op : flushes) {
        if (auto& flush = static_cast<Flush&>(op); flush.state_ == Flush::State::awaiting_fin) {
            return keep_first(flush.failure_, status);
        }
    }
    keep_first(failure, status);
}

/// One that its session's end has cut short leaves its failure to a flush of the worker.
Flush::~Flush()
{
    rma_.reads -= state_ == State::awaiting_fin ? 1 : 0;
    keep_first(rma_.failure, failure_);
}

/// For a fence, writes that all go by one link need none: the target does them in order.
bool Flush::needs_confirmation() const
{
    const bool are_writes_ordered =
        kind_ == Kind::fence && session.mover() == nullptr && !rma_.has_touched_devices;
    return rma_.reads != 0 || (rma_.has_unconfirmed_writes && !are_writes_ordered);
}

bool Flush::ask_for_confirmation()
{
    if (!session.try_send(Message::flush, bytes_of(FlushRequest{id()}))) {
        return false;
    }
    state_ = State::awaiting_fin;
    rma_.has_unconfirmed_writes = false;
    ++rma_.reads;
    return true;
}

/// From here on, what is begun belongs to the next flush.
void Flush::take_turn()
{
    flushes_before_ = rma_.flushes_begun++;
    failure_ = std::exchange(rma_.failure, UCS_OK);
    rma_.burst = nullptr;
    rma_.flushes.push_back(*this);
}

bool Flush::is_due() const
{
    return &rma_.flushes.front() == this &&
           (rma_.device_copies.empty() ||
            rma_.device_copies.front().flushes_before > flushes_before_);
}

void Flush::depart()
{
    Session::Queue::erase(*this);
    full_fence();
    request.result = std::exchange(failure_, UCS_OK);
    is_confirmed_ ? on_complete(UCS_OK) : await_departure();
}

void Flush::end_due(RmaTracker& rma)
{
    while (!rma.flushes.empty()) {
        auto& first = static_cast<Flush&>(rma.flushes.front());
        if (first.state_ != State::departing || !first.is_due() ||
            first.session.status() != UCS_OK) {
            return;
        }
        first.depart();
    }
}

bool Flush::advance()
{
    const bool is_fence = kind_ == Kind::fence;
    const bool must_stay = is_fence || request.has(Request::immediate);
    if (state_ == State::awaiting_fin || session.is_connecting() || rma_.copies != 0 ||
        (must_stay && !rma_.device_copies.empty())) {
        return false;
    }
    if (!rma_.flushes.empty() && refuse_if_immediate(request)) {
        return true;
    }
    session.link().fence(); // A flush orders the link's writes too, even if it is not waited for.
    rma_.needs_flush = rma_.needs_flush && is_fence;
    if (needs_confirmation()) {
        if (refuse_if_immediate(request)) {
            return true;
        }
        if (!ask_for_confirmation() || is_fence) {
            return false;
        }
        take_turn();
    } else if (is_fence) {
        full_fence();
        request.finish(UCS_OK);
    } else {
        take_turn();
        state_ = State::departing;
        if (is_due()) {
            depart();
        }
    }
    return true;
}

bool Flush::on_fin(const Fin& fin)
{
    if (state_ != State::awaiting_fin) {
        return false;
    }
    Status refusal = fin.checked_status();
    if (refusal != UCS_OK) {
        ++rma_.refusals;
        rma_.last_refusal = refusal;
    }
    if (rma_.has_touched_devices && rma_.reads > 1) { // Gets may be on their way to a device.
        const Status of_gets = session.worker.devices.synchronize_uploads();
        refusal = refusal == UCS_OK ? of_gets : refusal;
    }
    if (kind_ == Kind::flush) {
        --rma_.reads;
        state_ = State::departing;
        is_confirmed_ = true;
        keep_first(failure_, refusal);
        if (is_due()) {
            depart();
        }
        return true;
    }
    rma_.note(refusal);
    rma_.needs_flush = rma_.needs_flush || refusal != UCS_OK;
    Session& held_up = session;
    request.finish(UCS_OK);
    held_up.resume();
    return true;
}

} // namespace weft::ucp
