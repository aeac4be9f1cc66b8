#include "ucp/proto/flush.h"

#include "ucp/session/posting.h"

namespace weft::ucp {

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

bool Flush::advance()
{
    if (state_ == State::awaiting_fin || session.is_connecting() || rma_.copies != 0) {
        return false;
    }
    session.link().fence(); // A flush orders writes too, whether or not it is waited for.
    rma_.needs_flush = rma_.needs_flush && kind_ == Kind::fence;
    if (needs_confirmation()) {
        return refuse_if_immediate(request) || (ask_for_confirmation() && kind_ == Kind::flush);
    }
    full_fence();
    if (kind_ == Kind::fence) {
        request.finish(UCS_OK);
        return true;
    }
    request.result = std::exchange(rma_.failure, UCS_OK);
    state_ = State::departing;
    await_departure();
    return true;
}

bool Flush::on_fin(const Fin& fin)
{
    if (state_ != State::awaiting_fin) {
        return false;
    }
    Status refusal = fin.checked_status();
    if (rma_.has_touched_devices && rma_.reads > 1) { // Gets may be on their way to a device.
        const Status of_gets = session.worker.devices.synchronize_uploads();
        refusal = refusal == UCS_OK ? of_gets : refusal;
    }
    rma_.note(refusal);
    if (kind_ == Kind::flush) {
        request.finish(std::exchange(rma_.failure, UCS_OK));
        return true;
    }
    rma_.needs_flush = rma_.needs_flush || refusal != UCS_OK;
    Session& held_up = session;
    request.finish(UCS_OK);
    held_up.resume();
    return true;
}

} // namespace weft::ucp
