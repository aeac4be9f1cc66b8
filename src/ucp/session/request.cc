#include "ucp/session/posting.h"

namespace weft::ucp {
namespace {

void on_child_done(void* /*child*/, Status status, void* parent_pointer)
{
    Request& parent = *static_cast<Request*>(parent_pointer);
    parent.result = parent.result == UCS_OK ? status : parent.result;
    if (--parent.as<Request::Parent>().children == 0) {
        parent.finish(parent.result);
    }
}

} // namespace

/// Another thread may reuse a caller's request as soon as it sees the status.
void Request::call_back(Status outcome)
{
    const auto function = callback;
    void* const argument = user_data;
    const ucp_tag_recv_info_t received = info;
    const Kind arguments = kind;
    const bool is_pooled = has(pooled);
    set(reporting);
    status.store(outcome, std::memory_order_release);
    if (arguments == Kind::plain) {
        function.send(handle(), outcome, argument);
    } else if (arguments == Kind::tag_receive) {
        function.recv(handle(), outcome, &received, argument);
    } else {
        function.recv_am(handle(), outcome, received.length, argument);
    }
    if (is_pooled) {
        reset(reporting);
        if (has(released)) {
            worker.requests.put(*this);
        }
    }
}

/// Nothing may touch the buffer once the request has ended. So a failure waits here for the
/// buffer's device copies, and a success returns false and ends the request when they have
/// finished.
bool Request::settle_device_copies(Status& outcome)
{
    if (buffer.end_device_copies(outcome != UCS_OK || has(immediate) || worker.is_closing())) {
        outcome = outcome != UCS_OK ? outcome : buffer.device_status();
        return true;
    }
    if (is<SessionOp*>()) {
        as<SessionOp*>()->stop_taking_messages();
    }
    buffer.notify_after_device_copies(
        [](void* self) {
            static_cast<Request*>(self)->finish(static_cast<Request*>(self)->result);
        },
        this);
    return false;
}

void Request::end_op()
{
    if (is<SessionOp*>()) {
        SessionOp* op = as<SessionOp*>();
        state = {};
        op->~SessionOp();
    }
}

Request& Request::add_child()
{
    Request& child = make_internal(worker, on_child_done, this);
    ++as<Parent>().children;
    return child;
}

void Request::fan_out(const std::function<void()>& add_children)
{
    state = Parent{1}; // The extra count keeps it from ending while children are added.
    on_child_done(nullptr, guarded(add_children), this);
}

RequestPool::RequestPool(WorkerBase& worker, const RequestArea& area)
    : worker_(worker), area_(area),
      slot_lines_(round_up(sizeof(Request) + area.size, cache_line) / cache_line)
{}

RequestPool::~RequestPool()
{
    for (std::vector<Line>& slab : slabs_) {
        for (std::size_t slot = 0; area_.cleanup != nullptr && slot < slab_slots; ++slot) {
            area_.cleanup(handle_at(slab, slot));
        }
    }
}

void* RequestPool::handle_at(std::vector<Line>& slab, std::size_t slot) const
{
    return slab[slot * slot_lines_].bytes.data() + sizeof(Request);
}

void RequestPool::grow()
{
    std::vector<Line>& slab = slabs_.emplace_back(slab_slots * slot_lines_);
    for (std::size_t slot = slab_slots; slot-- > 0;) {
        Request& request = *new (&slab[slot * slot_lines_]) Request(worker_, 0);
        if (area_.init != nullptr) {
            area_.init(request.handle());
        }
        put(request);
    }
}

std::size_t RequestPool::in_use() const
{
    std::size_t count = slabs_.size() * slab_slots;
    for (const Hook<Queued>* spare = free_; spare != nullptr; spare = spare->next) {
        --count;
    }
    return count;
}

} // namespace weft::ucp
