#include "ucp/proto/remote_access.h"

namespace weft::ucp {

RemoteAccess::RemoteAccess(Request& owner, Peer& peer, RemoteKey& key, std::uint64_t address,
                           Direction direction, uct::Hint urgency)
    : SessionOp(owner, peer.session, urgency), direction_(direction), key_(&key), address_(address)
{
    request.info.length = request.buffer.length();
    session.worker.unfenced.include(session);
    if (session.has_pending() || session.is_connecting()) {
        hold_key();
    }
}

RemoteAccess::~RemoteAccess()
{
    RmaTracker& rma = tracker();
    if (request.result != UCS_OK && !request.has(Request::posting)) [[unlikely]] {
        note_failure();
    }
    rma.burst = rma.burst != this ? rma.burst : nullptr;
    rma.reads -= state_ == State::awaiting_reply ? 1 : 0;
    stop_counting_as_copy();
    if (holds_key_) {
        key_->release();
    }
}

void RemoteAccess::note_failure()
{
    if (state_ == State::awaiting_reply) {
        tracker().note_answer(request.result);
    } else {
        tracker().note(request.result, is_device_copy() ? copy().order.flushes_before : UINT64_MAX);
    }
}

inline void RemoteAccess::stop_counting_as_copy()
{
    const bool is_on_device = is_device_copy();
    if (!std::exchange(counts_as_copy_, false)) {
        return;
    }
    RmaTracker& rma = tracker();
    copy().order.unlink();
    const bool was_last = is_on_device ? rma.device_copies.empty() : --rma.copies == 0;
    if ((was_last && session.has_pending()) || (is_on_device && !rma.flushes.empty())) {
        session.worker.defer(session); // A flush or a fence may be waiting for this.
    }
}

bool RemoteAccess::advance()
{
    if (state_ == State::sending) {
        return start_sending();
    }
    if (session.is_connecting()) {
        return false;
    }
    key_->open(session.mover(), session.stamp());
    if (start()) {
        return true;
    }
    hold_key();
    return false;
}

bool RemoteAccess::start_sending()
{
    state_ = State::sending;
    if (!send()) {
        return false;
    }
    stop_counting_as_copy();
    if (reads()) {
        state_ = State::awaiting_reply;
        ++tracker().reads;
    } else {
        state_ = State::departing;
        await_departure();
    }
    return true;
}

bool RemoteAccess::may_write_behind() const
{
    constexpr std::size_t max_length = 2 * kib;
    constexpr std::size_t max_unconfirmed = 1024;
    const Buffer& buffer = request.buffer;
    return !reads() && key_->mapping.is_registered && buffer.is_contiguous() &&
           !buffer.is_on_device() && buffer.length() <= max_length &&
           tracker().copies < max_unconfirmed;
}

/// The first segments of a list may be answered while the last are still to be asked for.
bool RemoteAccess::takes_data() const
{
    return reads() && (state_ == State::sending || state_ == State::awaiting_reply);
}

/// The target has refused a segment. Others may still be on their way.
bool RemoteAccess::on_fin(const Fin& fin)
{
    if (!takes_data() || fin.status == UCS_OK || fin.unsent > unannounced()) {
        return false;
    }
    request.result = request.result != UCS_OK ? request.result : fin.checked_status();
    count_received(*this, 0, fin.unsent);
    return true;
}

} // namespace weft::ucp
