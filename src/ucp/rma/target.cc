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
    if (admits_write(endpoint, held)) {
        store_in_order(pointer_to(header.address), payload);
        endpoint.traffic->count_incoming(Protocol::put_link, payload.size(), header.is_first & 1);
    }
    return true;
}

MutableBytes place_put(Endpoint& endpoint, const uct::Bulk& bulk)
{
    Bytes bytes = bulk.header;
    PutHeader header{};
    if (take(bytes, header)) {
        Pin held = pin(endpoint, header.region, header.address, bulk.length, uct::may_write);
        if (admits_write(endpoint, held)) {
            endpoint.inflow.pin = std::move(held);
            return {pointer_to(header.address) + bulk.offset, bulk.length - bulk.offset};
        }
    }
    return staging_for(endpoint, bulk);
}

bool on_put_landed(Endpoint& endpoint, const uct::Bulk& bulk, std::size_t length)
{
    const Pin held = std::exchange(endpoint.inflow.pin, {});
    if (held.status() == UCS_OK && bulk.offset + length == bulk.length) {
        endpoint.traffic->count_incoming(Protocol::put_link, bulk.length,
                                         load<PutHeader>(bulk.header.data()).is_first & 1);
    }
    return bulk.header.size() == sizeof(PutHeader);
}

bool on_get(Endpoint& endpoint, const GetRequest& get)
{
    Request& request = make_incidental(endpoint);
    request.accessing = {get.region, get.address, {}};
    request.buffer.open({pointer_to(get.address), get.length});
    request.tie.peer_id = get.request;
    endpoint.traffic->count_incoming(Protocol::get_link, get.length);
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
    reply(endpoint, Message::finished,
          finished(flush.request, std::exchange(endpoint.access.refusal, UCS_OK)));
    return true;
}

} // namespace weft::ucp
