#include "ucp/proto/rendezvous.h"

#include "ucp/core/slow_paths.h"
#include "ucp/mem/lease.h"
#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"
#include "ucp/proto/staging.h"
#include "ucp/proto/write_grant.h"
#include "ucs/os/spin.h"

namespace weft::ucp {
namespace {

/// A copy between two devices does not pass through the link's transport.
Traffic& traffic_of(Request& request)
{
    return request.tie.is_across ? request.worker.counters.of_ipc(request.buffer.memory_type())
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
        profile.remark("peers cannot import some device memory", reason);
        return {};
    }
    return gpus.exporter.name(allocation);
}

/// The last step of whichever side did the copy. The request ends only when the peer is sure to
/// hear of it, since its caller may make no further call.
bool send_finished(Request& request)
{
    const Finished message =
        finished(request.tie.peer_id, UCS_OK, request.protocol, request.tie.is_across);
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
    const Clear clear{
        request.tie.peer_id,
        endpoint.expect(request, by_put ? Request::data | Request::finished : Request::data),
        by_put ? address_of(request.buffer.run().data()) : 0, request.buffer.memory_type(),
        request.tie.lends ? 1U : 0U};
    std::array<std::byte, sizeof clear + sizeof(uct::Key)> message{};
    std::byte* end = store(message.data(), clear);
    if (by_put && request.tie.is_across) {
        end = store(end, DeviceTarget{name_for_peer(request), WriteGrant::of(endpoint).name()});
    } else if (by_put && request.tie.mem_reg) {
        end = store(end, request.tie.mem_reg->remote);
    }
    if (!try_send(endpoint, Message::clear, {message.data(), end})) {
        return false;
    }
    traffic_of(request).count_incoming(request.protocol, request.info.length);
    return true;
}

/// For when the peer has asked for the link, or a direct copy has failed.
Protocol by_link(const Request& request, ucs_memory_type_t peer_memory)
{
    const Buffer& buffer = request.buffer;
    if (!buffer.is_on_device() && peer_memory == UCS_MEMORY_TYPE_HOST) {
        return Protocol::rndv_link;
    }
    police_staging(*request.endpoint, {Operation::receive, buffer.is_contiguous(), true, true,
                                       buffer.memory_type(), peer_memory});
    return Protocol::rndv_staged;
}

Protocol by_link(const Request& request)
{
    return by_link(request, request.buffer.memory_type());
}

void ask_sender(Request& request, Protocol protocol)
{
    request.protocol = protocol;
    request.tie.is_across = request.tie.is_across && protocol == Protocol::rndv_put;
    request.endpoint->submit(request.endpoint->replies, request, send_clear);
}

/// The kernel cannot copy some memory that the processes can, such as a device's mapping. So after
/// a failure the link is tried, and if the peer is gone, the link is what says so.
void on_got(uct::Completion& completion, Status status)
{
    Request& request = Request::of(completion);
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
    Request& request = Request::of(completion);
    if (status == UCS_ERR_CONNECTION_RESET) { // A ring would still take it, for nobody.
        return request.finish(status);
    }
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
    Request& request = Request::of(completion);
    const bool has_left = !request.endpoint->link->is_peer_open();
    next(completion, has_left ? UCS_ERR_CONNECTION_RESET : request.buffer.device_status());
}

void start_device_copy(Request& request, const DeviceTarget& target, std::uint64_t remote,
                       std::size_t length, bool is_put)
{
    const uct::AllocationName& name = target.allocation;
    Buffer& buffer = request.buffer;
    const auto import = name.fd_server == 0
                            ? nullptr
                            : request.worker.context().gpus.imports.get(
                                  name, buffer.memory_type(), buffer.station().gpu_context());
    const bool is_withdrawn = import && import->is_own() && !request.endpoint->link->is_peer_open();
    if (is_withdrawn || !copy_across(request, {import, target.grant, is_put}, remote, length)) {
        return (is_put ? on_put : on_got)(request.tie, UCS_ERR_UNREACHABLE);
    }
    request.tie.done = is_put ? on_copied_across<on_put> : on_copied_across<on_got>;
    buffer.lane()->notify(request.tie, buffer.mark());
}

void start_copy(Request& request, const uct::AdapterKeys& keys, std::uint64_t remote,
                std::size_t length, bool is_put)
{
    Request::Tie& tie = request.tie;
    tie.segment = {address_of(request.buffer.run().data()), remote, length};
    tie.segments = {&tie.segment, 1};
    tie.region = {};
    tie.keys = &keys;
    tie.done = is_put ? on_put : on_got;
    uct::Mover& mover = *request.endpoint->mover;
    const Status status =
        is_put ? mover.put(tie, uct::Hint::more) : mover.get(tie, uct::Hint::more);
    if (status != UCS_INPROGRESS) {
        tie.done(tie, status);
    }
}

/// What follows the message says how. False if that is no way that this side offered.
bool start_put(Request& request, const Clear& clear, Bytes body)
{
    static_assert(sizeof(DeviceTarget) != sizeof(uct::AdapterKeys));
    const Buffer& buffer = request.buffer;
    if (body.size() == sizeof(DeviceTarget)) {
        request.tie.is_across = buffer.is_on_device() && clear.memory_type == buffer.memory_type();
        if (request.tie.is_across) {
            start_device_copy(request, load<DeviceTarget>(body.data()), clear.address,
                              buffer.length(), true);
        }
        return request.tie.is_across;
    }
    uct::AdapterKeys keys{};
    const bool is_possible = take(body, keys)
                                 ? request.tie.mem_reg != nullptr
                                 : request.endpoint->mover != nullptr && !buffer.is_on_device() &&
                                       clear.memory_type == UCS_MEMORY_TYPE_HOST;
    if (is_possible) {
        start_copy(request, keys, clear.address, buffer.length(), true);
    }
    return is_possible;
}

/// The sender's promise ends when it closes, so that is checked after the copy.
bool copy_mapped(Request& request, const Offer& offer, Bytes body)
{
    Endpoint& endpoint = *request.endpoint;
    uct::Key key{};
    if (!take(body, key) || !key.covers(offer.address, request.info.length)) {
        return false;
    }
    const uct::RemoteMapping window = endpoint.mover->import_key(key);
    if (window.base == nullptr) {
        return false;
    }
    copy_bytes(request.buffer.run().data(),
               {window.base + (offer.address - key.address), request.info.length});
    full_fence();
    return endpoint.link->is_peer_open() && *window.generation == key.name.generation;
}

/// Does what the choice needs of this side's buffer. If that fails, it narrows the key.
bool prepare(Request& request, const Table::Range& choice, PlanKey& key)
{
    const bool by_put = choice.protocol == Protocol::rndv_put;
    if (!by_put && choice.protocol != Protocol::rndv_get) {
        return true;
    }
    const LaneInfo& lanes = request.endpoint->profile->lanes();
    if (choice.engine == Engine::gpu_ipc || lanes.adapter_types == 0) {
        const bool can_be_put_to =
            !by_put || (choice.engine == Engine::gpu_ipc ? name_for_peer(request).fd_server != 0
                                                         : request.endpoint->mover != nullptr);
        key.peer_can_put = key.peer_can_put && can_be_put_to;
        return can_be_put_to;
    }
    const std::uint32_t rights =
        by_put ? uct::may_write | uct::may_write_locally : uct::may_write_locally;
    key.is_registered = lease_buffer(request, request.info.length, rights);
    return key.is_registered;
}

PlanKey key_for(const Request& request, std::uint32_t flags, std::uint32_t remote_memory)
{
    return {Operation::receive,
            request.buffer.is_contiguous() && (flags & Offer::contiguous) != 0,
            (flags & Offer::has_key) != 0,
            (flags & Offer::can_put) != 0,
            request.buffer.memory_type(),
            static_cast<ucs_memory_type_t>(remote_memory),
            (flags & Offer::registered) != 0 ||
                request.endpoint->profile->lanes().adapter_types == 0};
}

/// What the receiver's own buffer allows costs a question to a driver, so that is asked last.
Protocol choose(Request& request, std::uint32_t flags, std::uint32_t remote_memory)
{
    Profile& profile = *request.endpoint->profile;
    PlanKey key = key_for(request, flags, remote_memory);
    for (;;) {
        const Table::Range choice = profile.table(key).range_of(request.info.length);
        if (prepare(request, choice, key)) {
            request.tie.is_across = choice.engine == Engine::gpu_ipc;
            return choice.protocol;
        }
    }
}

/// Registering costs too much to be done for a message that is known to go by the link.
std::uint32_t register_for_peer(Request& request, uct::Key& key)
{
    const ucs_memory_type_t type = request.buffer.memory_type();
    const std::size_t length = request.buffer.length();
    Profile& profile = *request.endpoint->profile;
    const Protocol likely =
        profile.table({Operation::receive, true, false, true, type}).choose(length);
    const bool is_wanted =
        length != 0 && (type != UCS_MEMORY_TYPE_HOST || likely != Protocol::rndv_link);
    if (!is_wanted || !lease_buffer(request, length, uct::may_read)) {
        return 0;
    }
    key.adapters = request.tie.mem_reg->remote;
    return Offer::registered | Offer::can_put;
}

/// Returns the flags that say what the receiver can do with a contiguous buffer.
std::uint32_t describe(Request& request, uct::Key& key)
{
    const LaneInfo& lanes = request.endpoint->profile->lanes();
    const std::uint32_t by_adapter = lanes.adapter_types != 0 ? register_for_peer(request, key) : 0;
    if (request.buffer.is_on_device()) {
        key = lanes.maps_shared ? request.buffer.station().download_area() : key;
        key.allocation = name_for_peer(request);
        return by_adapter | (lanes.maps_shared ? Offer::can_lend : 0U) |
               (key.allocation.fd_server != 0 ? Offer::has_key : 0U) |
               ((lanes.ipc_types >> request.buffer.memory_type() & 1) != 0 ? Offer::can_put : 0U);
    }
    if (lanes.adapter_types != 0) {
        return by_adapter;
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
        offer.address = endpoint.link_info.local || (offer.flags & Offer::registered) != 0
                            ? address_of(request.buffer.run().data())
                            : 0;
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
    uct::Key key{};
    const bool has_key = take(body, key);
    if (protocol != Protocol::rndv_get) {
        if (protocol == Protocol::rndv_staged) {
            request.tie.lends =
                (offer.flags & Offer::can_lend) != 0 && has_key && open_lender(endpoint, key);
            police_staging(endpoint, key_for(request, offer.flags, offer.memory_type));
        }
        ask_sender(request, protocol);
    } else if (request.tie.is_across) {
        start_device_copy(request, {key.allocation, {}}, offer.address, request.info.length, false);
    } else {
        start_copy(request, key.adapters, offer.address, request.info.length, false);
    }
}

bool on_clear(Endpoint& endpoint, const Clear& clear, Bytes body)
{
    Request* request = endpoint.find(clear.sender, Request::clear);
    if (request == nullptr || clear.memory_type >= UCS_MEMORY_TYPE_LAST) {
        return false;
    }
    const Buffer& buffer = request->buffer;
    request->expects = Request::nothing;
    request->tie.peer_id = clear.receiver;
    if (clear.address == 0) {
        request->tie.lends = clear.borrows != 0 && buffer.is_on_device();
        send_by_link(*request,
                     by_link(*request, static_cast<ucs_memory_type_t>(clear.memory_type)));
        return true;
    }
    request->protocol = Protocol::rndv_put;
    return buffer.is_contiguous() && start_put(*request, clear, body);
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
