#include "ucp/copy/handovers.h"

#include "ucp/copy/copy_request.h"
#include "ucp/copy/engines.h"
#include "ucp/session/worker_base.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using namespace std::chrono_literals;

// A launch that does not start may only be waiting for its turn, which comes every 2.2 to 2.6 ms
// beside a busy process (H100 and H200). So it takes longer than that to tell that the SMs are
// taken.
constexpr std::chrono::microseconds wait_for_sms = 3ms;
/// For a while after that has been shown the peer is asked at once, unless it is so quick that the
/// GPU must have been idle.
constexpr auto idle_handover = 300us;
constexpr auto time_of_haste = 1s;
/// A peer that declines leaves the asker to wait for its kernels.
constexpr std::chrono::microseconds wait_before_declining = 10ms;

constexpr auto check_period = 1ms;
/// How long a peer may take to begin, for as long as the SMs here stay taken. Its first import
/// takes 10 to 40 ms, and waiting costs nothing while this side could not copy either.
constexpr auto wait_for_peer = 100ms;
/// After the second take-back in a row there is a pause, which doubles with each further one.
constexpr Clock::duration min_pause = 10ms;
constexpr Clock::duration max_pause = 1s;

// Bytes of requests between two signs of life. Those to a passive peer must not fill the link.
constexpr std::size_t first_allowance = 16 * kib;
constexpr std::size_t later_allowance = 256 * kib;

} // namespace

struct Handovers::State {
    explicit State(Session& of_session)
        : session(of_session), timer(session.worker.context().service, [this] {
              is_check_due = true;
              session.worker.interrupt();
          })
    {}

    bool is_idle() const { return to_ask.empty() && asked.empty(); }

    Session& session;
    List<Recallable> to_ask; ///< The first may have been asked for in part.
    List<Recallable> asked;
    IdTable<Recallable> tickets;
    std::size_t answers_owed = 0; ///< Also to requests that have been taken back.
    std::size_t allowance = 0;
    Clock::time_point alive_at;
    bool is_taking_back = false;
    Clock::duration next_pause{};
    Clock::time_point paused_until;
    Clock::time_point hasty_until;
    std::atomic<bool> is_check_due = false;
    Service::Timer timer;
};

Recallable::~Recallable()
{
    unlink();
    if (ticket != 0) {
        handovers.state_->tickets.erase(ticket);
    }
}

Handovers::Handovers(GpuIpcEngine& engine, Grants& grants) : engine_(engine), grants_(grants) {}

Handovers::~Handovers() = default;

bool Handovers::is_open() const
{
    return !state_ || (!state_->is_taking_back &&
                       (!state_->is_idle() ||
                        (state_->answers_owed == 0 && Clock::now() >= state_->paused_until)));
}

/// A sender puts only where the receiver could not get, and a peer in this process is as busy.
bool Handovers::would_take(const Copy& copy, const RemoteMemory& remote) const
{
    const Session& session = copy.op.session;
    const bool is_free_to_choose =
        !remote.is_promised ||
        (copy.sender != 0 && !session.config().overrides().rendezvous_scheme);
    return is_free_to_choose && !remote.import()->is_own() && session.has(Feature::copy) &&
           session.config().lane().local && is_open() && is_shareable(copy.op);
}

std::chrono::microseconds Handovers::patience_for(Copy& copy, const RemoteMemory& remote)
{
    if (copy.is_optional) {
        return wait_before_declining;
    }
    if (!would_take(copy, remote)) {
        return {};
    }
    auto record = std::make_unique<Recallable>(*this, copy, remote);
    const bool is_hasty = record->is_hasty = state_ && Clock::now() < state_->hasty_until;
    copy.delegation = std::move(record);
    return is_hasty ? uct::no_patience : wait_for_sms;
}

void Handovers::hand_over(Recallable& record)
{
    bool is_added = false;
    if (record.copy.op.session.status() == UCS_OK && is_open()) {
        guarded([&] { is_added = add(record); });
    }
    is_added ? ask_more() : GpuIpcEngine::redo(record);
}

bool Handovers::add(Recallable& record)
{
    Session& session = record.copy.op.session;
    state_ = state_ ? std::move(state_) : std::make_unique<State>(session);
    Descriptor own;
    if (!engine_.expose(record.copy, own)) {
        return false;
    }
    record.buffer_name = own.key.allocation;
    record.grant = grants_.cover(record.copy, Grants::revocable);
    record.ticket = state_->tickets.add(record);
    record.handed_at = Clock::now();
    if (state_->is_idle()) {
        state_->allowance = first_allowance;
        state_->alive_at = Clock::now();
        state_->is_check_due = false;
        state_->timer.start(check_period);
        session.worker.park(session);
    } else if (state_->allowance == 0 && grants_.is_revocable_in_use()) {
        note_life();
    }
    state_->to_ask.push_back(record);
    return true;
}

void Handovers::note_life()
{
    state_->allowance = later_allowance;
    state_->alive_at = Clock::now();
}

void Handovers::ask_more()
{
    State& state = *state_;
    const Status status = guarded([&] {
        while (!state.to_ask.empty() && state.allowance != 0 && ask(state.to_ask.front())) {
        }
    });
    state.is_taking_back = state.is_taking_back || status != UCS_OK;
}

/// Sends the record's next request, if the link has room. None is ever queued, since it could then
/// come after the end of its rendezvous.
bool Handovers::ask(Recallable& record)
{
    const Copy& copy = record.copy;
    const auto rest = record.segments().subspan(record.segments_asked);
    const auto segments = rest.first(std::min(rest.size(), CopyRequest::max_segments));
    CopyRequest asked = request_for(copy, record.ticket, segments.size());
    asked.region = record.guard;
    asked.is_optional = 1;
    const ByteVector message = pack_request(asked, segments, record.buffer_name, record.grant);
    if (!state_->session.try_send(Message::copy, message)) {
        return false;
    }
    state_->allowance -= std::min(state_->allowance, message.size());
    ++state_->answers_owed;
    ++record.undone;
    record.segments_asked += segments.size();
    if (segments.size() == rest.size()) {
        record.unlink();
        state_->asked.push_back(record);
    }
    return true;
}

/// Whatever the peer's reason to refuse, doing the copy here gives the outcome that it should have.
bool Handovers::on_done(const CopyDone& done)
{
    if (!state_ || state_->answers_owed == 0) {
        return false;
    }
    --state_->answers_owed;
    Recallable* record = state_->tickets.find(done.ticket);
    if (record == nullptr) {
        return true;
    }
    if (record->undone == 0) {
        return false;
    }
    note_life();
    if (done.status != UCS_OK) {
        state_->is_taking_back = true;
    } else if (--record->undone == 0 && record->segments_asked == record->segments().size()) {
        ++counts_.done;
        state_->next_pause = {};
        if (!record->is_hasty) {
            state_->hasty_until = Clock::now() + time_of_haste;
        } else if (Clock::now() - record->handed_at < idle_handover) {
            state_->hasty_until = {};
        }
        Copy& copy = record->copy;
        copy.unlink();
        copy.delegation.reset();
        if (copy.sender != 0) {
            copy.op.request.protocol = Protocol::rndv_put;
        }
        copy.done(copy, UCS_OK);
    }
    if (state_->session.status() == UCS_OK) {
        state_->is_taking_back ? try_taking_back() : ask_more();
    }
    return true;
}

bool Handovers::is_overdue()
{
    if (grants_.is_revocable_in_use()) {
        note_life();
        return false;
    }
    const Copy& oldest = (state_->asked.empty() ? state_->to_ask : state_->asked).front().copy;
    return !oldest.op.request.buffer.staging().d2d.is_stalled() ||
           Clock::now() - state_->alive_at > wait_for_peer;
}

void Handovers::check_waits_now()
{
    State& state = *state_;
    if (state.session.status() != UCS_OK || (state.is_idle() && !state.is_taking_back)) {
        return;
    }
    state.session.worker.park(state.session);
    if (state.is_check_due.exchange(false)) {
        state.timer.start(check_period);
        state.is_taking_back = state.is_taking_back || is_overdue();
        state.is_taking_back ? try_taking_back() : ask_more();
    }
}

/// A copy that the peer has done, and not reported, is done again with the same bytes.
void Handovers::try_taking_back()
{
    State& state = *state_;
    if (!grants_.revoke()) {
        return;
    }
    state.is_taking_back = false;
    state.hasty_until = {};
    state.paused_until = Clock::now() + state.next_pause;
    state.next_pause = std::clamp(2 * state.next_pause, min_pause, max_pause);
    while (!state.is_idle() && state.session.status() == UCS_OK) {
        ++counts_.taken_back;
        GpuIpcEngine::redo((state.asked.empty() ? state.to_ask : state.asked).front());
    }
}

} // namespace weft::ucp
