#include "ucp/proto/rendezvous.h"

#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"
#include "ucs/sys/spin.h"

namespace weft::ucp {
namespace {

/// The last step of whichever side did the copy. The request ends only when the peer is sure to
/// hear of it, since its caller may make no further call.
bool send_finished(Request& request)
{
    const Finished message = finished(request.tie.peer_id, UCS_OK, request.protocol);
    if (!try_send(*request.endpoint, Message::finished, bytes_of(message))) {
        return false;
    }
    await_departure(request);
    return true;
}

void acknowledge(Request& request, Protocol protocol)
{
    Endpoint& endpoint = *request.endpoint;
    request.protocol = protocol;
    if (protocol == Protocol::rndv_get || protocol == Protocol::rndv_mapped) {
        endpoint.traffic->count_incoming(protocol, request.info.length);
    }
    endpoint.submit(endpoint.replies, request, send_finished);
}

bool send_clear(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    const bool by_put = request.protocol == Protocol::rndv_put;
    const Clear clear{
        request.tie.peer_id,
        endpoint.expect(request, by_put ? Request::data | Request::finished : Request::data),
        by_put ? address_of(request.buffer.run().data()) : 0};
    if (!try_send(endpoint, Message::clear, bytes_of(clear))) {
        return false;
    }
    endpoint.traffic->count_incoming(request.protocol, request.info.length);
    return true;
}

void ask_sender(Request& request, Protocol protocol)
{
    request.protocol = protocol;
    request.endpoint->submit(request.endpoint->replies, request, send_clear);
}

/// The kernel cannot copy some memory that the processes can, such as a device's mapping. So after
/// a failure the link is tried, and if the peer is gone, the link is what says so.
void on_got(uct::Completion& completion, Status status)
{
    Request& request = *static_cast<Request::Tie&>(completion).request;
    if (status == UCS_OK) {
        acknowledge(request, Protocol::rndv_get);
    } else {
        ask_sender(request, Protocol::rndv_link);
    }
}

void on_put(uct::Completion& completion, Status status)
{
    Request& request = *static_cast<Request::Tie&>(completion).request;
    request.endpoint->submit(request.endpoint->replies, request,
                             status == UCS_OK ? send_finished : send_data);
}

void start_copy(Request& request, std::uint64_t remote, std::size_t length, bool is_put)
{
    Request::Tie& tie = request.tie;
    tie.segment = {address_of(request.buffer.run().data()), remote, length};
    tie.segments = {&tie.segment, 1};
    tie.region = {};
    tie.done = is_put ? on_put : on_got;
    uct::Mover& mover = *request.endpoint->mover;
    const Status status =
        is_put ? mover.put(tie, uct::Hint::more) : mover.get(tie, uct::Hint::more);
    if (status != UCS_INPROGRESS) {
        tie.done(tie, status);
    }
}

/// The sender's promise ends when it closes, so that is checked after the copy.
bool copy_mapped(Request& request, const Offer& offer, Bytes body)
{
    Endpoint& endpoint = *request.endpoint;
    uct::Key key{};
    if (!take(body, key) || !key.covers(offer.address, request.info.length)) {
        return false;
    }
    const uct::Window window = endpoint.mover->import_key(key);
    if (window.base == nullptr) {
        return false;
    }
    copy_bytes(request.buffer.run().data(),
               {window.base + (offer.address - key.address), request.info.length});
    full_fence();
    return endpoint.link->is_peer_open() && *window.generation == key.name.generation;
}

Protocol choose(const Request& request, std::uint32_t flags, std::uint32_t remote_memory)
{
    const PlanKey key{Operation::receive,
                      request.buffer.is_contiguous() && (flags & Offer::contiguous) != 0,
                      (flags & Offer::has_key) != 0,
                      (flags & Offer::can_put) != 0 && request.endpoint->mover != nullptr,
                      UCS_MEMORY_TYPE_HOST,
                      static_cast<ucs_memory_type_t>(remote_memory)};
    return request.endpoint->profile->table(key).choose(request.info.length);
}

} // namespace

Offer make_offer(Request& request, bool attaches_payload, uct::Key& key)
{
    Endpoint& endpoint = *request.endpoint;
    if (attaches_payload) {
        return {endpoint.expect(request, Request::finished), 0, Offer::attached,
                UCS_MEMORY_TYPE_HOST};
    }
    Offer offer{endpoint.expect(request, Request::clear | Request::finished), 0, 0,
                UCS_MEMORY_TYPE_HOST};
    if (!request.buffer.is_contiguous() || endpoint.mover == nullptr) {
        return offer;
    }
    const auto allocation = endpoint.worker.context().memory->find_allocation(request.buffer.run());
    key = allocation.value_or(uct::Key{});
    offer.address = address_of(request.buffer.run().data());
    offer.flags = Offer::contiguous | (allocation ? Offer::has_key : 0U) |
                  (endpoint.profile->lanes().can_put ? Offer::can_put : 0U);
    return offer;
}

void fetch(Endpoint& endpoint, const Offer& offer, Bytes body, Request& request)
{
    endpoint.attach(request);
    request.tie.peer_id = offer.sender;
    if (request.verdict != UCS_OK || request.info.length == 0) {
        return acknowledge(request, Protocol::none);
    }
    if ((offer.flags & Offer::attached) != 0) {
        request.verdict = request.buffer.unpack(body);
        return acknowledge(request, Protocol::eager);
    }
    Protocol protocol = choose(request, offer.flags, offer.memory_type);
    if (protocol == Protocol::rndv_mapped) {
        if (copy_mapped(request, offer, body)) {
            return acknowledge(request, protocol);
        }
        protocol = choose(request, offer.flags & ~Offer::has_key, offer.memory_type);
    }
    if (protocol == Protocol::rndv_get) {
        request.protocol = protocol;
        start_copy(request, offer.address, request.info.length, false);
    } else {
        ask_sender(request, protocol == Protocol::rndv_put ? protocol : Protocol::rndv_link);
    }
}

bool on_clear(Endpoint& endpoint, const Clear& clear)
{
    Request* request = endpoint.find(clear.sender, Request::clear);
    const bool by_put = clear.address != 0;
    if (request == nullptr ||
        (by_put && (endpoint.mover == nullptr || !request->buffer.is_contiguous()))) {
        return false;
    }
    request->expects = Request::nothing;
    request->tie.peer_id = clear.receiver;
    request->protocol = by_put ? Protocol::rndv_put : Protocol::rndv_link;
    endpoint.traffic->count_outgoing(request->protocol, request->buffer.length());
    if (by_put) {
        start_copy(*request, clear.address, request->buffer.length(), true);
    } else {
        endpoint.submit(endpoint.replies, *request, send_data);
    }
    return true;
}

void finish_rendezvous(Request& request, Status status, Protocol protocol)
{
    if (protocol == Protocol::rndv_get || protocol == Protocol::rndv_mapped) {
        request.protocol = protocol;
        request.endpoint->traffic->count_outgoing(protocol, request.buffer.length());
    }
    request.finish(status);
}

} // namespace weft::ucp
