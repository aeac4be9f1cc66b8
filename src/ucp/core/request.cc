#include "ucp/core/request.h"

#include "ucp/core/posting.h"
#include "ucp/mem/remote_key.h"
#include "ucs/memory/type_names.h"

namespace weft::ucp {
namespace {

void on_child_done(void* /*child*/, Status status, void* parent_pointer)
{
    Request& parent = *static_cast<Request*>(parent_pointer);
    parent.verdict = parent.verdict == UCS_OK ? status : parent.verdict;
    if (--parent.children == 0) {
        parent.finish(parent.verdict);
    }
}

} // namespace

/// Another thread may reuse a caller's request as soon as it sees the status.
void Request::call_back(Status result)
{
    const auto function = callback;
    void* const argument = user_data;
    const ucp_tag_recv_info_t received = info;
    const Kind arguments = kind;
    const bool is_pooled = has(pooled);
    set(reporting);
    status.store(result, std::memory_order_release);
    if (arguments == Kind::plain) {
        function.send(handle(), result, argument);
    } else if (arguments == Kind::tag_receive) {
        function.recv(handle(), result, &received, argument);
    } else {
        function.recv_am(handle(), result, received.length, argument);
    }
    if (is_pooled) {
        reset(reporting);
        if (has(released)) {
            worker.requests.put(*this);
        }
    }
}

/// False if the request is left to finish when they have. Otherwise it waits for them here, since
/// nothing may touch the buffer afterwards.
bool Request::settle_device_copies(Status& result)
{
    uct::gpu::CopyStream* lane = buffer.lane();
    if (lane == nullptr) {
        return true;
    }
    if (result != UCS_OK || has(immediate) || worker.is_closing()) {
        lane->wait_for(buffer.mark());
    }
    if (lane->has_finished(buffer.mark())) {
        result = result != UCS_OK ? result : buffer.device_status();
        // An unmap does not wait for readers, so the owner may have reused what this one read.
        if (result == UCS_OK && protocol == Protocol::get_zcopy && has(holds_key) &&
            !tie.key->may_be_current()) {
            result = UCS_ERR_INVALID_ADDR;
        }
        return true;
    }
    finish_after_device();
    return false;
}

void Request::finish_after_device()
{
    if (endpoint == nullptr) {
        new (&tie) Tie;
        tie.request = this;
    } else if (endpoint->inflow.assembly == this) {
        endpoint->inflow.assembly = nullptr;
    }
    expects = nothing;
    tie.done = [](uct::Completion& completion, Status /*status*/) {
        Request& owner = Request::of(completion);
        owner.finish(owner.verdict);
    };
    buffer.lane()->notify(tie, buffer.mark());
}

void Request::hold_key(RemoteKey& key)
{
    if (!has(holds_key)) {
        tie.key = key.share();
        set(holds_key);
    }
}

Request& Request::add_child()
{
    Request& child = make_internal(worker, on_child_done, this);
    ++children;
    return child;
}

void Request::fan_out(const std::function<void()>& add_children)
{
    children = 1; // Stands for those that are yet to be added.
    on_child_done(nullptr, guarded(add_children), this);
}

RequestPool::RequestPool(Worker& worker, const RequestArea& area)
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
    for (const Request* request = free_; request != nullptr; request = request->next_free) {
        --count;
    }
    return count;
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_request_check_status(void* request)
{
    return Request::from(request).status.load(std::memory_order_acquire);
}

ucs_status_t ucp_tag_recv_request_test(void* request, ucp_tag_recv_info_t* info)
{
    const Request& self = Request::from(request);
    const Status status = self.status.load(std::memory_order_acquire);
    if (status != UCS_INPROGRESS && info != nullptr && self.kind == Request::Kind::tag_receive) {
        *info = self.info;
    }
    return status;
}

ucs_status_t ucp_stream_recv_request_test(void* request, size_t* length_p)
{
    const Status status = ucp_request_check_status(request);
    if (status != UCS_INPROGRESS && length_p != nullptr) {
        *length_p = Request::from(request).info.length;
    }
    return status;
}

void ucp_request_free(void* request)
{
    Request& self = Request::from(request);
    self.worker.locked([&self] {
        self.callback = {};
        self.release();
    });
}

void ucp_request_release(void* request)
{
    Request& self = Request::from(request);
    self.worker.locked([&self] { self.release(); });
}

void ucp_request_cancel(ucp_worker_h worker, void* request)
{
    const Worker::Lock held(Worker::from(worker));
    Request& self = Request::from(request);
    if (self.has(Request::posted)) {
        self.worker.receives.withdraw(self);
        self.finish(UCS_ERR_CANCELED);
    }
}

ucs_status_t ucp_request_query(void* request, ucp_request_attr_t* attr)
{
    return guarded([&] {
        const Request& self = Request::from(request);
        const Worker::Lock held(self.worker);
        if (has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING)) {
            require(has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE),
                    "ucp_request_query needs the size of the string");
            std::snprintf(attr->debug_string, attr->debug_string_size,
                          "%zu bytes of %s memory, protocol %s", self.buffer.length(),
                          weft::name_of(self.buffer.memory_type()),
                          self.protocol != Protocol::none ? name_of(self.protocol) : "not chosen");
        }
        if (has(*attr, UCP_REQUEST_ATTR_FIELD_STATUS)) {
            attr->status = self.status;
        }
        if (has(*attr, UCP_REQUEST_ATTR_FIELD_MEM_TYPE)) {
            attr->mem_type = self.buffer.memory_type();
        }
    });
}
