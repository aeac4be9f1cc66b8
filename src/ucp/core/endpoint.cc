#include "ucp/core/endpoint.h"

#include "ucp/core/posting.h"
#include "ucp/core/slow_paths.h"
#include "ucp/mem/remote_key.h"
#include "ucp/proto/loan.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/staging.h"
#include "ucp/proto/write_grant.h"
#include "ucp/stream/stream.h"

namespace weft::ucp {
namespace {

/// Stands in before there is a link and after it has gone, so that no caller need check for one.
class NoLink final : public uct::Link {
public:
    uct::LinkInfo describe() const override { return {"", "", 0, false, false}; }
    void start(uct::Sink& /*sink*/) override {}
    std::byte* reserve(std::size_t /*length*/) noexcept override { return nullptr; }
    Status commit(uct::MessageId, std::size_t, uct::Hint) noexcept override
    {
        return UCS_ERR_NO_RESOURCE;
    }
    Status send_bulk(uct::MessageId, Bytes, Bytes, uct::Hint) override
    {
        return UCS_ERR_NO_RESOURCE;
    }
    Status flush(uct::Completion& /*completion*/) override { return UCS_OK; }
    void close() override {}
    bool is_peer_open() const override { return false; }
};

/// A request that must finish within its call may begin only if its message will leave at once.
bool would_be_held(const Request& request)
{
    constexpr std::size_t envelope = max_am_header + 256;
    return request.has(Request::immediate) &&
           !request.endpoint->link->takes_at_once(
               std::min(request.buffer.length() + envelope, uct::max_message));
}

LaneInfo lanes_of(const uct::LinkInfo& link, const uct::Mover* mover,
                  const uct::gpu::BackEnds& gpus)
{
    LaneInfo lanes{link.transport, link.in_memory, link.local};
    lanes.ipc_types = link.local ? gpus.ipc_types() : 0;
    if (mover == nullptr) {
        return lanes;
    }
    const uct::MoverInfo info = mover->describe();
    lanes.can_get = info.can_get;
    lanes.can_put = info.can_put;
    lanes.maps_all = info.maps_all;
    lanes.maps_shared = info.maps_shared;
    lanes.copy_limit = info.limit;
    lanes.adapter_types = (info.adapter.is_used ? 1U << UCS_MEMORY_TYPE_HOST : 0) |
                          (info.adapter.takes_dmabuf ? gpus.dmabuf_types() : 0);
    lanes.caches_registrations = info.adapter.caches;
    lanes.adapter_atomics = info.adapter.has_atomics;
    return lanes;
}

std::size_t eager_limit_of(Profile& profile)
{
    return profile.table({Operation::send}).ranges.front().last + 1;
}

} // namespace

Endpoint::Endpoint(Worker& owner)
    : worker(owner), link(std::make_unique<NoLink>()), id(owner.endpoint_ids.add(*this))
{
    name.set(nullptr, this);
    owner.endpoints.push_back(*this);
}

Endpoint::~Endpoint()
{
    worker.wireup.withdraw(*this);
    worker.wireup.forget(*this);
    worker.budget.forget(*this);
    drop_stream_data(*this);
    worker.endpoint_ids.erase(id);
    Hook<Endpoint>::unlink();
    Hook<Attention>::unlink();
    Hook<Unfenced>::unlink();
}

void Endpoint::connect(uct::Connection connection)
{
    const uct::LinkInfo info = connection.link->describe();
    Profile& chosen =
        worker.profile_for(lanes_of(info, connection.link->mover(), worker.context().gpus));
    const std::size_t limit = eager_limit_of(chosen);
    worker.begin_polling(info.transport);
    connection.link->start(*this);

    traffic = &worker.counters.of(info.transport);
    link = std::move(connection.link);
    link_info = info;
    mover = link->mover();
    ring = link->as_ring();
    profile = &chosen;
    eager_limit = limit;
    if (remote_address.empty()) {
        local_address = connection.local;
        remote_address = connection.remote;
    }
    origin.route_errors = std::move(connection.route_errors);
    worker.call_attention_to(*this);
    police_link(*this);
}

Endpoint& Endpoint::face()
{
    Endpoint* twin = face_id != 0 ? worker.endpoint_ids.find(face_id) : nullptr;
    return twin != nullptr ? *twin : *this;
}

void Endpoint::attach(Request& request)
{
    new (&request.tie) Request::Tie;
    request.tie.request = &request;
    request.endpoint = this;
    active.push_back(request.tie);
}

void Endpoint::detach(Request& request, Status result)
{
    Request::Tie& tie = request.tie;
    request.endpoint = nullptr;
    request.Hook<Queued>::unlink();
    tie.Hook<Active>::unlink();
    tie.Hook<uct::Completion>::unlink();
    if (tie.id != 0) {
        worker.request_ids.erase(tie.id);
    }
    if (request.has(Request::holds_key)) {
        tie.key->release();
    }
    tie.mem_reg.reset();
    if (tie.readahead != nullptr) {
        drop_staged(request);
    }
    if (tie.parcel != nullptr) {
        tie.parcel->destroy();
    }
    if (inflow.assembly == &request) {
        inflow.assembly = nullptr;
    }
    if (result != UCS_OK && request.has(Request::one_sided) && !request.has(Request::posting) &&
        access.failure == UCS_OK) {
        access.failure = result;
    }
    access.reads -= request.has(Request::reading) ? 1 : 0;
    const bool unblocks = request.has(Request::moving) && --access.moves == 0 && !pending.empty();
    if (unblocks || life.holder == Holder::released ||
        (life.heard_goodbye && life.holder != Holder::application)) {
        worker.call_attention_to(*this);
    }
}

std::uint64_t Endpoint::expect(Request& request, unsigned messages)
{
    if (request.tie.id == 0) {
        request.tie.id = worker.request_ids.add(request);
    }
    request.expects = static_cast<std::uint8_t>(messages);
    return request.tie.id;
}

Request* Endpoint::find(std::uint64_t request_id, Request::Expects message) const
{
    Request* request = worker.request_ids.find(request_id);
    const bool fits =
        request != nullptr && request->endpoint == this && (request->expects & message) != 0;
    return fits ? request : nullptr;
}

void Endpoint::submit(Queue& queue, Request& request, Step step)
{
    request.tie.step = step;
    if (status != UCS_OK) [[unlikely]] {
        if (request.has(Request::posting) || life.is_settled) {
            request.finish(status);
        }
    } else if (!queue.empty() || (&queue == &pending && would_be_held(request)) || !run(request)) {
        if (&queue == &replies || !refuse_if_immediate(request)) {
            queue.push_back(request);
        }
    }
}

/// A step that runs out of memory may have sent half of something, so the endpoint cannot go on.
bool Endpoint::run(Request& request)
{
    try {
        return request.tie.step(request);
    } catch (const std::exception&) {
        fail(report_exception());
        return false;
    }
}

void Endpoint::resume()
{
    drain(replies);
    drain(pending);
}

void Endpoint::drain(Queue& queue)
{
    while (status == UCS_OK && !queue.empty()) {
        Request& request = *queue.pop_front();
        if (!run(request)) {
            queue.push_front(request);
            return;
        }
    }
}

void Endpoint::fail(Status cause, std::string_view reason)
{
    if (status != UCS_OK) {
        return;
    }
    status = cause;
    eager_limit = 0;
    if (access.has_unconfirmed_writes && access.failure == UCS_OK) {
        access.failure = cause;
    }
    link->close();
    worker.wireup.forget(*this);
    worker.call_attention_to(*this);
    guarded([&] { life.failure_reason = reason; });
}

void Endpoint::fail_on_bad_message(Message message)
{
    std::array<char, 64> reason{};
    std::snprintf(reason.data(), reason.size(), "the peer sent a malformed message of kind %u",
                  id_of(message));
    fail(UCS_ERR_IO_ERROR, reason.data());
}

void Endpoint::finish_all(Status result)
{
    life.is_settled = true;
    cancel_loans(*this);
    for (const Request::Tie& tie : active) {
        if (tie.request->buffer.is_on_device()) {
            uct::gpu::Stager::synchronize_process();
            break;
        }
    }
    if (write_grant) {
        write_grant->withdraw(result);
    }
    while (!active.empty()) {
        active.front().request->finish(result);
    }
    if (!write_grant || !write_grant->is_draining()) {
        end_stream_receives(*this, result);
    }
}

void Endpoint::shed_link()
{
    worker.budget.forget(*this);
    if (profile != nullptr) {
        ring = nullptr;
        link = std::make_unique<NoLink>();
        mover = nullptr;
    }
}

} // namespace weft::ucp
