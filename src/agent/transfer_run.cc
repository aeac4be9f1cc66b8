// The part of a Connection that issues transfer runs to UCP, and completes them.
#include "agent/connection.h"

namespace weft::agent::detail {
namespace {

/// From this size a peer on the same host wakes soon enough to do its share of a copy.
constexpr std::uint64_t min_shared_copy = 1 << 20;

/// A GPU moves this in a few milliseconds, by itself. One that is shared runs what it has been
/// given when its turn comes, and the next turn or the next poll may be many milliseconds away.
constexpr std::uint64_t device_window = std::uint64_t{4} << 30;

Error failure_of(const Plan& plan, ucs_status_t status)
{
    if (plan.peer->is_gone) {
        return plan.peer->gone_error();
    }
    const std::string action = format(
        "%s agent '%s'", plan.op == Op::read ? "read from" : "write to", plan.peer->name.c_str());
    if (status == UCS_ERR_INVALID_ADDR) {
        return {Errc::not_registered,
                "cannot " + action + ": it has deregistered the region; add its newer metadata"};
    }
    return error_of(status == UCS_ERR_CANCELED ? UCS_ERR_CONNECTION_RESET : status, action);
}

void note(TransferRun& run, ucs_status_t status)
{
    if (status != UCS_OK && !run.error) {
        run.error = failure_of(*run.plan, status);
    }
}

bool has_more(const TransferRun& run)
{
    return run.next_slice < run.plan->slices.size() && !run.error && !run.is_canceled;
}

bool has_room(const TransferRun& run)
{
    return run.bytes_in_flight < run.window;
}

} // namespace

/// One UCP request of a run.
struct Connection::UcpRequest {
    TransferRun& run;
    std::uint64_t bytes;

    /// Returns whether the operation that `start` begins is still in progress.
    template <class Start>
    static bool submit(TransferRun& run, std::uint64_t bytes, Start start)
    {
        auto* owner = new UcpRequest{run, bytes};
        ++run.requests;
        run.bytes_in_flight += bytes;
        const ucs_status_t status = status_of(start(calling(complete, owner)));
        if (status != UCS_INPROGRESS) {
            complete(nullptr, status, owner);
        }
        return status == UCS_INPROGRESS;
    }

    static void complete(void* request, ucs_status_t status, void* self)
    {
        if (request != nullptr) {
            ucp_request_free(request);
        }
        const std::unique_ptr<UcpRequest> owner(static_cast<UcpRequest*>(self));
        --owner->run.requests;
        owner->run.bytes_in_flight -= owner->bytes;
        note(owner->run, status);
    }
};

void Connection::submit(std::shared_ptr<TransferRun> run)
{
    activate();
    if (endpoint_ && !is_usable()) {
        advance(); // The new run must not fail with an endpoint that had already ended.
    }
    open();
    TransferRun& added = *run;
    TransferRun::Queue alone{std::move(run)};
    if (added.notification) {
        outbox_.reserve(*added.notification);
    }
    added.window = added.plan->window();
    added.waits_in = this;
    added.position = alone.begin();
    waiting_.splice(waiting_.end(), alone);
    advance();
}

void Connection::withdraw(TransferRun& run)
{
    end(run);
    waiting_.erase(run.position);
}

ucp_rkey_h Connection::key_to(const RegionRecord& record)
{
    if (const auto known = keys_.find(&record); known != keys_.end()) {
        return known->second.handle.get();
    }
    ucp_rkey_h handle = nullptr;
    check(ucp_ep_rkey_unpack(endpoint_->handle(), record.key.data(), &handle), "use a peer's key");
    keys_.emplace(&record, Key{record.shared_from_this(), {handle, ucp_rkey_destroy}});
    return handle;
}

std::uint64_t Connection::window_for(const Plan& plan)
{
    if (plan.bytes <= plan.window() || plan.local_kind != Kind::vram ||
        plan.remote_kind != Kind::vram || !is_connected_) {
        return plan.window();
    }
    if (!joins_devices_) {
        joins_devices_ = joins_devices(endpoint_->handle(), plan.slices.front().local->memory);
    }
    return *joins_devices_ ? device_window : plan.window();
}

/// Returns whether the slice is still in progress.
bool Connection::issue(TransferRun& run)
{
    const Plan& plan = *run.plan;
    if (run.next_slice == 0 && plan.bytes >= min_shared_copy && plan.local_kind == Kind::dram &&
        plan.remote_kind == Kind::dram) {
        endpoint_->send(Message::wake_up, {});
    }
    const Slice& slice = plan.slices[run.next_slice++];
    ucp_rkey_h key = key_to(*slice.remote);
    return UcpRequest::submit(run, slice.bytes, [&](ucp_request_param_t params) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        params.memh = slice.local->memory;
        return (plan.op == Op::read ? weft_get_list : weft_put_list)(
            endpoint_->handle(), &plan.segments[slice.first], slice.count, key, &params);
    });
}

/// Returns whether the run is fully issued. Copies that UCP does within the call are held to a part
/// of the window each time, so that neither a post nor a poll takes long.
bool Connection::issue_more(TransferRun& run)
{
    if (run.waits_in != nullptr && !is_fenced()) {
        return false;
    }
    run.waits_in = nullptr;
    try {
        run.window = window_for(*run.plan);
        std::uint64_t copied = 0;
        while (has_more(run) && has_room(run) && copied < min_shared_copy) {
            const std::uint64_t bytes = run.plan->slices[run.next_slice].bytes;
            copied += issue(run) ? 0 : bytes;
        }
    } catch (const std::exception&) {
        run.error = current_error();
    }
    if (has_more(run)) {
        return false;
    }
    if (run.next_slice != 0) {
        UcpRequest::submit(run, 0, [&](const ucp_request_param_t& params) {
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
    const TransferRun& first = *waiting_.front();
    return first.waits_in != nullptr ? requested_ == fenced_ : has_room(first) || !has_more(first);
}

/// A run that has begun ends only after UCP has completed its requests, which use its buffers.
void Connection::fail_runs(ucs_status_t cause)
{
    for (const auto& run : ending_) {
        if (run->requests != 0) {
            note(*run, cause);
        }
    }
    while (!waiting_.empty()) {
        const std::shared_ptr<TransferRun> first = waiting_.front();
        note(*first, cause);
        if (first->waits_in != nullptr) {
            withdraw(*first);
        } else {
            ending_.splice(ending_.end(), waiting_, waiting_.begin());
        }
    }
}

/// Completes a run that has no request left, or passes it to the outbox if it has a notification.
void Connection::end(TransferRun& run)
{
    const Plan& plan = *run.plan;
    run.waits_in = nullptr;
    if (plan.op == Op::write && run.next_slice != 0 && run.error &&
        (!is_usable() || run.error->code() == Errc::disconnected)) {
        shared_.abandoned.add(peer_->incarnation, {shared_.origin, serial_});
    }
    const bool is_whole = run.next_slice == plan.slices.size();
    if (run.is_canceled && (run.error || !is_whole || run.notification)) {
        run.error = cancellation();
    }
    if (run.notification && !run.error) {
        return outbox_.add(++shared_.last_number, std::move(*run.notification),
                           std::exchange(run.done, {}));
    }
    if (run.notification) {
        outbox_.release(*run.notification);
    }
    std::exchange(run.done, {})(std::move(run.error));
}

/// Runs end in the order in which they were issued, so notifications leave in the order posted.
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
