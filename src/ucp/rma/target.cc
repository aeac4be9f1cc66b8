#include "ucp/rma/target.h"

#include "ucp/proto/data.h"
#include "ucp/proto/reply.h"
#include "ucp/rma/memory_ops.h"

namespace weft::ucp {
namespace {

using Pin = uct::MemoryDomain::Pin;

Pin pin(Endpoint& endpoint, uct::RegionName region, std::uint64_t address, std::size_t length,
        std::uint32_t rights)
{
    return endpoint.worker.context().memory->pin(region, address, length, rights);
}

/// The initiator of a write waits for no answer, so it hears of a refusal at its next flush.
bool admits_write(Endpoint& endpoint, const Pin& held)
{
    if (held.status() != UCS_OK) {
        endpoint.access.refusal = held.status();
    }
    return held.status() == UCS_OK;
}

void open_region(Endpoint& endpoint, const Pin& held, Buffer& buffer, std::uint64_t address,
                 std::size_t length)
{
    buffer = {};
    buffer.open({pointer_to(address), length});
    if (held.is_on_device()) {
        Devices& devices = endpoint.worker.devices;
        buffer.put_on(devices, devices.locate(pointer_to(address), length));
    }
}

/// Nobody here waits for a peer's put to a device, so it is hurried on, and checked at the next
/// flush.
void note_put(Endpoint& endpoint, const PutHeader& header, const Buffer& target, std::size_t length)
{
    endpoint.traffic->count_incoming(header.is_staged != 0 ? Protocol::put_staged
                                                           : Protocol::put_link,
                                     length, header.is_first & 1);
    if (target.is_on_device()) {
        endpoint.access.has_unsettled_uploads = true;
        target.station().h2d.submit_soon();
    }
}

/// The region is checked again each time, since it may be unmapped while the link is full.
bool serve_get(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    const Buffer& buffer = request.buffer;
    const Pin held = pin(endpoint, request.accessing.region, request.accessing.address,
                         buffer.length(), uct::may_read);
    if (held.status() != UCS_OK &&
        !try_send(endpoint, Message::finished,
                  bytes_of(finished(request.tie.peer_id, held.status())))) {
        return false;
    }
    while (held.status() == UCS_OK && buffer.left() != 0) {
        if (!send_piece(request, Message::data, bytes_of(DataHeader{request.tie.peer_id}))) {
            return false;
        }
    }
    request.finish(UCS_OK); // Unmapping takes back whatever the link still refers to.
    return true;
}

} // namespace

bool on_put(Endpoint& endpoint, const PutHeader& header, Bytes payload)
{
    const Pin held = pin(endpoint, header.region, header.address, payload.size(), uct::may_write);
    if (!admits_write(endpoint, held)) {
        return true;
    }
    Buffer target;
    open_region(endpoint, held, target, header.address, payload.size());
    if (!target.is_on_device()) {
        store_in_order(pointer_to(header.address), payload);
    } else if (const Status status = target.unpack(payload); status != UCS_OK) {
        endpoint.access.refusal = status;
    }
    note_put(endpoint, header, target, payload.size());
    return true;
}

MutableBytes place_put(Endpoint& endpoint, const uct::Bulk& bulk)
{
    Bytes bytes = bulk.header;
    PutHeader header{};
    if (take(bytes, header)) {
        Pin held = pin(endpoint, header.region, header.address, bulk.length, uct::may_write);
        if (admits_write(endpoint, held)) {
            Buffer& target = endpoint.inflow.put_target;
            if (bulk.offset == 0) {
                open_region(endpoint, held, target, header.address, bulk.length);
            }
            const MutableBytes room = target.landing(target.left());
            endpoint.inflow.pin = std::move(held);
            return room;
        }
    }
    return staging_for(endpoint, bulk);
}

bool on_put_landed(Endpoint& endpoint, const uct::Bulk& bulk, std::size_t length)
{
    const Pin held = std::exchange(endpoint.inflow.pin, {});
    Buffer& target = endpoint.inflow.put_target;
    if (held.status() == UCS_OK && length != 0) {
        target.landed(length);
        if (target.left() == 0) {
            note_put(endpoint, load<PutHeader>(bulk.header.data()), target, bulk.length);
        }
    }
    return bulk.header.size() == sizeof(PutHeader);
}

bool on_get(Endpoint& endpoint, const GetRequest& get)
{
    Request& request = make_incidental(endpoint);
    request.accessing = {get.region, get.address, {}};
    request.tie.peer_id = get.request;
    open_region(endpoint, pin(endpoint, get.region, get.address, get.length, uct::may_read),
                request.buffer, get.address, get.length);
    if (request.buffer.is_on_device()) {
        request.set(Request::stageable);
    }
    endpoint.traffic->count_incoming(get.is_staged != 0 ? Protocol::get_staged : Protocol::get_link,
                                     get.length);
    endpoint.submit(endpoint.replies, request, serve_get);
    return true;
}

bool on_atomic(Endpoint& endpoint, const AtomicRequest& atomic)
{
    if (!is_valid(atomic.operation, atomic.address)) {
        return false;
    }
    struct {
        DataHeader header;
        std::array<std::byte, 8> old;
    } answer{{atomic.request}, {}};
    const bool fetches = atomic.request != 0;
    const Pin held = pin(endpoint, atomic.region, atomic.address, atomic.operation.size,
                         uct::may_write | (fetches ? uct::may_read : 0U));
    if (held.is_on_device()) {
        return false;
    }
    if (fetches ? held.status() == UCS_OK : admits_write(endpoint, held)) {
        execute(atomic.operation, pointer_to(atomic.address), answer.old.data());
        endpoint.traffic->count_incoming(Protocol::atomic_link, atomic.operation.size);
    }
    if (fetches && held.status() == UCS_OK) {
        reply(endpoint, Message::data,
              bytes_of(answer).first(sizeof answer.header + atomic.operation.size));
    } else if (fetches) {
        reply(endpoint, Message::finished, finished(atomic.request, held.status()));
    }
    return true;
}

bool on_flush(Endpoint& endpoint, const FlushRequest& flush)
{
    if (std::exchange(endpoint.access.has_unsettled_uploads, false)) {
        const Status status = endpoint.worker.devices.stager.synchronize_uploads();
        endpoint.access.refusal = status != UCS_OK ? status : endpoint.access.refusal;
    }
    reply(endpoint, Message::finished,
          finished(flush.request, std::exchange(endpoint.access.refusal, UCS_OK)));
    return true;
}

} // namespace weft::ucp
