#include "ucp/proto/rendezvous.h"

#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"
#include "ucp/proto/staging.h"
#include "ucs/sys/spin.h"

namespace weft::ucp {
namespace {

/// A copy between two devices does not pass through the link's transport.
Traffic& traffic_of(Request& request)
{
    const bool is_across = request.buffer.is_on_device() && !is_staged(request.protocol);
    return is_across ? request.worker.counters.of_ipc(request.buffer.memory_type())
                     : *request.endpoint->traffic;
}

/// For a contiguous buffer on a device. All zeros if the peer cannot import it.
uct::AllocationName name_for_peer(Request& request)
{
    Profile& profile = *request.endpoint->profile;
    if (profile.lanes().ipc_types == 0) {
        return {};
    }
    uct::gpu::BackEnds& gpus = request.worker.context().gpus;
    const uct::Allocation allocation = request.buffer.allocation();
    if (const char* reason = gpus.why_unshareable(allocation)) {
        profile.announce_unshareable(reason);
        return {};
    }
    return gpus.exporter.name(allocation);
}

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
        traffic_of(request).count_incoming(protocol, request.info.length);
    }
    endpoint.submit(endpoint.replies, request, send_finished);
}

bool send_clear(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    const bool by_put = request.protocol == Protocol::rndv_put;
    const bool is_across = by_put && request.buffer.is_on_device();
    const struct {
        Clear clear;
        uct::AllocationName allocation;
    } message{{request.tie.peer_id,
               endpoint.expect(request, by_put ? Request::data | Request::finished : Request::data),
               by_put ? address_of(request.buffer.run().data()) : 0, request.buffer.memory_type(),
               request.tie.lends ? 1U : 0U},
              is_across ? name_for_peer(request) : uct::AllocationName{}};
    if (!try_send(endpoint, Message::clear,
                  bytes_of(message).first(is_across ? sizeof message : sizeof(Clear)))) {
        return false;
    }
    traffic_of(request).count_incoming(request.protocol, request.info.length);
    return true;
}

Protocol by_link(const Request& request)
{
    return request.buffer.is_on_device() ? Protocol::rndv_staged : Protocol::rndv_link;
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
        ask_sender(request, by_link(request));
    }
}

void send_by_link(Request& request, Protocol protocol)
{
    request.protocol = protocol;
    request.endpoint->traffic->count_outgoing(protocol, request.buffer.length());
    if (request.buffer.is_on_device()) {
        request.set(Request::stageable);
    }
    request.endpoint->submit(request.endpoint->replies, request, send_data);
}

void on_put(uct::Completion& completion, Status status)
{
    Request& request = *static_cast<Request::Tie&>(completion).request;
    if (status != UCS_OK) {
        return send_by_link(request, by_link(request));
    }
    traffic_of(request).count_outgoing(request.protocol, request.buffer.length());
    request.endpoint->submit(request.endpoint->replies, request, send_finished);
}

/// The peer's promise ends when it closes, so that is checked after the copy.
template <void (*next)(uct::Completion&, Status)>
void on_copied_across(uct::Completion& completion, Status /*status*/)
{
    Request& request = *static_cast<Request::Tie&>(completion).request;
    const bool has_left = !request.endpoint->link->is_peer_open();
    next(completion, has_left ? UCS_ERR_CONNECTION_RESET : request.buffer.device_status());
}

void start_device_copy(Request& request, const uct::AllocationName& name, std::uint64_t remote,
                       std::size_t length, bool is_put)
{
    Buffer& buffer = request.buffer;
    const auto import = name.depot == 0 ? nullptr
                                        : request.worker.context().gpus.imports.get(
                                              name, buffer.memory_type(), buffer.station().place());
    const bool is_withdrawn = import && import->is_own() && !request.endpoint->link->is_peer_open();
    if (is_withdrawn || !copy_across(request, import, remote, length, is_put)) {
        return (is_put ? on_put : on_got)(request.tie, UCS_ERR_UNREACHABLE);
    }
    request.tie.done = is_put ? on_copied_across<on_put> : on_copied_across<on_got>;
    buffer.lane()->notify(request.tie, buffer.mark());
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

bool can_be_put_to(Request& request)
{
    if (!request.buffer.is_on_device()) {
        return request.endpoint->mover != nullptr;
    }
    return request.buffer.is_contiguous() && name_for_peer(request).depot != 0;
}

/// Whether a device buffer could take a put costs a question to the driver, so that is asked last.
Protocol choose(Request& request, std::uint32_t flags, std::uint32_t remote_memory)
{
    PlanKey key{Operation::receive,
                request.buffer.is_contiguous() && (flags & Offer::contiguous) != 0,
                (flags & Offer::has_key) != 0,
                (flags & Offer::can_put) != 0,
                request.buffer.memory_type(),
                static_cast<ucs_memory_type_t>(remote_memory)};
    Profile& profile = *request.endpoint->profile;
    const Protocol protocol = profile.table(key).choose(request.info.length);
    key.peer_can_put = false;
    return protocol != Protocol::rndv_put || can_be_put_to(request)
               ? protocol
               : profile.table(key).choose(request.info.length);
}

/// Returns the flags that say what the receiver can do with a contiguous buffer.
std::uint32_t describe(Request& request, uct::Key& key)
{
    const Lanes& lanes = request.endpoint->profile->lanes();
    if (request.buffer.is_on_device()) {
        key = lanes.maps_shared ? request.buffer.station().download_area() : key;
        key.allocation = name_for_peer(request);
        return (lanes.maps_shared ? Offer::can_lend : 0U) |
               (key.allocation.depot != 0 ? Offer::has_key : 0U) |
               ((lanes.ipc_types >> request.buffer.memory_type() & 1) != 0 ? Offer::can_put : 0U);
    }
    if (lanes.maps_shared) {
        key = request.worker.context().memory->find_allocation(request.buffer.run()).value_or(key);
    }
    return (key.file_offset != 0 ? Offer::has_key : 0U) | (lanes.can_put ? Offer::can_put : 0U);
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
                request.buffer.memory_type()};
    if (request.buffer.is_contiguous()) {
        offer.flags = Offer::contiguous | describe(request, key);
        offer.address = endpoint.link_info.local ? address_of(request.buffer.run().data()) : 0;
    }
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
    request.protocol = protocol;
    if (protocol != Protocol::rndv_get) {
        uct::Key area{};
        request.tie.lends = protocol == Protocol::rndv_staged &&
                            (offer.flags & Offer::can_lend) != 0 && take(body, area) &&
                            open_lender(endpoint, area);
        ask_sender(request, protocol);
    } else if (uct::Key key{}; request.buffer.is_on_device()) {
        start_device_copy(request, take(body, key) ? key.allocation : uct::AllocationName{},
                          offer.address, request.info.length, false);
    } else {
        start_copy(request, offer.address, request.info.length, false);
    }
}

bool on_clear(Endpoint& endpoint, const Clear& clear, Bytes body)
{
    Request* request = endpoint.find(clear.sender, Request::clear);
    if (request == nullptr) {
        return false;
    }
    const Buffer& buffer = request->buffer;
    request->expects = Request::nothing;
    request->tie.peer_id = clear.receiver;
    if (clear.address == 0) {
        request->tie.lends = clear.borrows != 0 && buffer.is_on_device();
        send_by_link(*request, clear.memory_type != UCS_MEMORY_TYPE_HOST ? Protocol::rndv_staged
                                                                         : by_link(*request));
        return true;
    }
    uct::AllocationName name{};
    if (!buffer.is_contiguous() || clear.memory_type != buffer.memory_type() ||
        (buffer.is_on_device() ? !take(body, name) : endpoint.mover == nullptr)) {
        return false;
    }
    request->protocol = Protocol::rndv_put;
    if (buffer.is_on_device()) {
        start_device_copy(*request, name, clear.address, buffer.length(), true);
    } else {
        start_copy(*request, clear.address, buffer.length(), true);
    }
    return true;
}

void finish_rendezvous(Request& request, Status status, Protocol protocol)
{
    if (protocol == Protocol::rndv_get || protocol == Protocol::rndv_mapped) {
        request.protocol = protocol;
        traffic_of(request).count_outgoing(protocol, request.buffer.length());
    }
    request.finish(status);
}

} // namespace weft::ucp
