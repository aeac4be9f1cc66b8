// The part of a connection that takes passages through their turns, and ends them.
#include "agent/connection.h"

namespace weft::agent::detail {
namespace {

/// From this size a peer on the same host wakes soon enough to do its share of a copy.
constexpr std::uint64_t worth_help = 1 << 20;

Error failure_of(const Plan& plan, ucs_status_t status)
{
    if (plan.peer->is_gone) {
        return plan.peer->departure();
    }
    const std::string action = format(
        "%s agent '%s'", plan.op == Op::read ? "read from" : "write to", plan.peer->name.c_str());
    if (status == UCS_ERR_INVALID_ADDR) {
        return {Errc::not_registered,
                "cannot " + action + ": it has deregistered the region; add its newer metadata"};
    }
    return error_of(status == UCS_ERR_CANCELED ? UCS_ERR_CONNECTION_RESET : status, action);
}

void note(Passage& passage, ucs_status_t status)
{
    if (status != UCS_OK && !passage.error) {
        passage.error = failure_of(*passage.plan, status);
    }
}

bool has_more(const Passage& passage)
{
    return passage.next_slice < passage.plan->slices.size() && !passage.error &&
           !passage.is_canceled;
}

bool has_room(const Passage& passage)
{
    return passage.bytes_in_flight < passage.plan->window();
}

} // namespace

/// A request of a passage.
struct Connection::Flight {
    Passage& passage;
    std::uint64_t bytes;

    /// Returns whether the operation that `start` begins is still in progress.
    template <class Start>
    static bool launch(Passage& passage, std::uint64_t bytes, Start start)
    {
        auto* flight = new Flight{passage, bytes};
        ++passage.requests;
        passage.bytes_in_flight += bytes;
        const ucs_status_t status = status_of(start(calling(land, flight)));
        if (status != UCS_INPROGRESS) {
            land(nullptr, status, flight);
        }
        return status == UCS_INPROGRESS;
    }

    static void land(void* request, ucs_status_t status, void* self)
    {
        if (request != nullptr) {
            ucp_request_free(request);
        }
        const std::unique_ptr<Flight> flight(static_cast<Flight*>(self));
        --flight->passage.requests;
        flight->passage.bytes_in_flight -= flight->bytes;
        note(flight->passage, status);
    }
};

void Connection::submit(std::shared_ptr<Passage> passage)
{
    activate();
    if (endpoint_ && !is_usable()) {
        advance(); // The new passage must not fail with an endpoint that had already ended.
    }
    open();
    Passage& added = *passage;
    Passage::Queue alone{std::move(passage)};
    if (added.notification) {
        outbox_.reserve(*added.notification);
    }
    added.waits_in = this;
    added.position = alone.begin();
    waiting_.splice(waiting_.end(), alone);
    advance();
}

void Connection::withdraw(Passage& passage)
{
    end(passage);
    waiting_.erase(passage.position);
}

ucp_rkey_h Connection::key_to(const Area& area)
{
    if (const auto known = keys_.find(&area); known != keys_.end()) {
        return known->second.handle.get();
    }
    ucp_rkey_h handle = nullptr;
    check(ucp_ep_rkey_unpack(endpoint_->handle(), area.key.data(), &handle), "use a peer's key");
    keys_.emplace(&area, Key{area.shared_from_this(), {handle, ucp_rkey_destroy}});
    return handle;
}

/// Returns whether the slice is still in progress.
bool Connection::issue(Passage& passage)
{
    const Plan& plan = *passage.plan;
    if (passage.next_slice == 0 && plan.bytes >= worth_help && plan.local_kind == Kind::dram &&
        plan.remote_kind == Kind::dram) {
        endpoint_->send(Message::nudge, {});
    }
    const Slice& slice = plan.slices[passage.next_slice++];
    ucp_rkey_h key = key_to(*slice.remote);
    return Flight::launch(passage, slice.bytes, [&](ucp_request_param_t params) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        params.memh = slice.local->memory;
        return (plan.op == Op::read ? weft_get_list : weft_put_list)(
            endpoint_->handle(), &plan.segments[slice.first], slice.count, key, &params);
    });
}

/// Returns whether the turn is over. Copies that UCP does within the call are held to a part of the
/// window each time, so that neither a post nor a poll takes long.
bool Connection::take_turn(Passage& passage)
{
    if (passage.waits_in != nullptr && !is_fenced()) {
        return false;
    }
    passage.waits_in = nullptr;
    try {
        std::uint64_t copied = 0;
        while (has_more(passage) && has_room(passage) && copied < worth_help) {
            const std::uint64_t bytes = passage.plan->slices[passage.next_slice].bytes;
            copied += issue(passage) ? 0 : bytes;
        }
    } catch (const std::exception&) {
        passage.error = current_error();
    }
    if (has_more(passage)) {
        return false;
    }
    if (passage.next_slice != 0) {
        Flight::launch(passage, 0, [&](const ucp_request_param_t& params) {
            return ucp_ep_flush_nbx(endpoint_->handle(), &params);
        });
    }
    return true;
}

bool Connection::has_work() const
{
    if (endpoint_ && !is_usable()) {
        return true;
    }
    if (waiting_.empty()) {
        return false;
    }
    const Passage& first = *waiting_.front();
    return first.waits_in != nullptr ? asked_ == fenced_ : has_room(first) || !has_more(first);
}

/// Those that have begun go on to end when UCP has let go of them.
void Connection::fail_passages(ucs_status_t cause)
{
    for (const auto& passage : ending_) {
        if (passage->requests != 0) {
            note(*passage, cause);
        }
    }
    while (!waiting_.empty()) {
        const std::shared_ptr<Passage> first = waiting_.front();
        note(*first, cause);
        if (first->waits_in != nullptr) {
            withdraw(*first);
        } else {
            ending_.splice(ending_.end(), waiting_, waiting_.begin());
        }
    }
}

/// For one that has no requests.
void Connection::end(Passage& passage)
{
    const Plan& plan = *passage.plan;
    passage.waits_in = nullptr;
    if (plan.op == Op::write && passage.next_slice != 0 && passage.error &&
        (!is_usable() || passage.error->code() == Errc::disconnected)) {
        shared_.abandoned.add(peer_->life, {shared_.origin, serial_});
    }
    const bool is_whole = passage.next_slice == plan.slices.size();
    if (passage.is_canceled && (passage.error || !is_whole || passage.notification)) {
        passage.error = cancellation();
    }
    if (passage.notification && !passage.error) {
        return outbox_.add(++shared_.last_number, std::move(*passage.notification),
                           std::exchange(passage.done, {}));
    }
    if (passage.notification) {
        outbox_.release(*passage.notification);
    }
    std::exchange(passage.done, {})(std::move(passage.error));
}

/// They end in the order of their turns, and so their notifications leave in the order posted.
bool Connection::end_finished()
{
    bool has_worked = false;
    for (; !ending_.empty() && ending_.front()->requests == 0; ending_.pop_front()) {
        end(*ending_.front());
        has_worked = true;
    }
    return has_worked;
}

} // namespace weft::agent::detail
