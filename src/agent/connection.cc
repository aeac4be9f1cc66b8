#include "agent/connection.h"

#include <algorithm>

namespace weft::agent::detail {
namespace {

/// From this size a peer on the same host wakes soon enough to do its share of a copy.
constexpr std::uint64_t worth_help = 1 << 20;

struct Outgoing {
    std::string body;
    std::function<void(ucs_status_t)> on_sent;

    static void complete(void* request, ucs_status_t status, void* self)
    {
        if (request != nullptr) {
            ucp_request_free(request);
        }
        const std::unique_ptr<Outgoing> owner(static_cast<Outgoing*>(self));
        owner->on_sent(status);
    }
};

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

void end(Passage& passage)
{
    std::exchange(passage.done, {})(std::move(passage.error));
}

ucp_ep_params_t addressed_to(const std::string& address)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    return params;
}

} // namespace

void send_message(ucp_ep_h endpoint, Message id, std::string_view header, std::string body,
                  std::function<void(ucs_status_t)> on_sent)
{
    auto* message = new Outgoing{std::move(body), std::move(on_sent)};
    ucp_request_param_t params = calling(Outgoing::complete, message);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_COPY_HEADER |
                   (id >= Message::hello ? UCP_AM_SEND_FLAG_REPLY : 0);
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    const ucs_status_t status =
        status_of(ucp_am_send_nbx(endpoint, static_cast<unsigned>(id), header.data(), header.size(),
                                  message->body.data(), message->body.size(), &params));
    if (status != UCS_INPROGRESS) {
        Outgoing::complete(nullptr, status, message);
    }
}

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

Connection::Connection(ucp_worker_h worker, unsigned index, std::shared_ptr<const Peer> peer,
                       std::string sender)
    : peer_(std::move(peer)), sender_(std::move(sender)),
      endpoint_(open_endpoint(worker,
                              addressed_to(peer_->addresses[index % peer_->addresses.size()]),
                              status_, "agent '" + peer_->name + "'"))
{}

Connection::~Connection()
{
    keys_.clear();
    endpoint_.reset();
    ending_.insert(ending_.end(), waiting_.begin(), waiting_.end());
    for (const auto& passage : ending_) {
        if (passage->stage != Passage::Stage::notifying) {
            note(*passage, status_ != UCS_OK ? status_ : UCS_ERR_CANCELED);
        }
        if (passage->error && passage->is_canceled) {
            passage->error = cancellation();
        }
        end(*passage);
    }
}

ucs_status_ptr_t Connection::close()
{
    keys_.clear();
    const ucp_request_param_t params{};
    return ucp_ep_close_nbx(endpoint_.release(), &params);
}

void Connection::submit(std::shared_ptr<Passage> passage)
{
    waiting_.push_back(std::move(passage));
    advance();
}

void Connection::notify(std::string message)
{
    ++unsent_;
    send_message(endpoint_.get(), Message::notification, sender_, std::move(message),
                 [this](ucs_status_t /*status*/) { --unsent_; });
}

ucp_rkey_h Connection::key_to(const Plan& plan, const Area& area)
{
    if (const auto known = keys_.find(&area); known != keys_.end()) {
        return known->second.handle.get();
    }
    ucp_rkey_h handle = nullptr;
    check(ucp_ep_rkey_unpack(endpoint_.get(), area.key.data(), &handle), "use a peer's key");
    Key key{*std::find_if(plan.areas.begin(), plan.areas.end(),
                          [&](const auto& one) { return one.get() == &area; }),
            {handle, ucp_rkey_destroy}};
    keys_.emplace(&area, std::move(key));
    return handle;
}

/// Returns whether the slice is still in progress.
bool Connection::issue(Passage& passage)
{
    const Plan& plan = *passage.plan;
    if (passage.next_slice == 0 && plan.bytes >= worth_help && plan.local_kind == Kind::dram &&
        plan.remote_kind == Kind::dram) {
        send_message(endpoint_.get(), Message::nudge, {}, {}, [](ucs_status_t /*status*/) {});
    }
    const Slice& slice = plan.slices[passage.next_slice++];
    ucp_rkey_h key = key_to(plan, *slice.remote);
    return Flight::launch(passage, slice.bytes, [&](ucp_request_param_t params) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        params.memh = slice.local->memory;
        return (plan.op == Op::read ? weft_get_list : weft_put_list)(
            endpoint_.get(), &plan.segments[slice.first], slice.count, key, &params);
    });
}

void Connection::flush(Passage& passage)
{
    Flight::launch(passage, 0, [&](const ucp_request_param_t& params) {
        return ucp_ep_flush_nbx(endpoint_.get(), &params);
    });
}

/// Returns whether the turn is over. Copies that UCP does within the call are held to a part of the
/// window each time, so that neither a post nor a poll takes long.
bool Connection::take_turn(Passage& passage)
{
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
        flush(passage);
    }
    passage.stage = Passage::Stage::landing;
    return true;
}

/// For one that has no requests. Returns whether it is over.
bool Connection::conclude(Passage& passage)
{
    if (passage.stage == Passage::Stage::notifying) {
        return true;
    }
    const bool is_whole = passage.next_slice == passage.plan->slices.size();
    if (passage.is_canceled && (passage.error || !is_whole || passage.notification)) {
        passage.error = cancellation();
    }
    passage.stage = Passage::Stage::notifying;
    if (passage.notification && !passage.error) {
        ++passage.requests;
        send_message(endpoint_.get(), Message::notification, sender_,
                     std::move(*passage.notification), [&passage](ucs_status_t status) {
                         --passage.requests;
                         note(passage, status);
                     });
    }
    return passage.requests == 0;
}

/// They end in the order of their turns, and so their notifications leave in the order posted.
bool Connection::end_finished()
{
    bool has_worked = false;
    for (auto next = ending_.begin(); next != ending_.end();) {
        Passage& passage = **next;
        if (passage.requests != 0 && passage.stage == Passage::Stage::landing) {
            break;
        }
        has_worked = has_worked || passage.requests == 0;
        if (passage.requests == 0 && conclude(passage)) {
            end(passage);
            next = ending_.erase(next);
        } else {
            ++next;
        }
    }
    return has_worked;
}

bool Connection::advance()
{
    const bool has_worked = has_work();
    while (!waiting_.empty() && take_turn(*waiting_.front())) {
        ending_.push_back(std::move(waiting_.front()));
        waiting_.pop_front();
    }
    return end_finished() || has_worked;
}

bool Connection::has_work() const
{
    return !waiting_.empty() && (has_room(*waiting_.front()) || !has_more(*waiting_.front()));
}

void Connection::sweep()
{
    std::erase_if(keys_, [](const auto& entry) { return entry.second.area->is_gone.load(); });
    std::erase_if(waiting_, [](const std::shared_ptr<Passage>& passage) {
        const bool is_dropped = passage->is_canceled && passage->next_slice == 0;
        if (is_dropped) {
            passage->error = cancellation();
            end(*passage);
        }
        return is_dropped;
    });
}

} // namespace weft::agent::detail
