#include "ucp/rma/batch.h"

#include "ucp/core/posting.h"

namespace weft::ucp {
namespace {

void finish_members(void* handle, Status status, void* argument)
{
    Request& batch = Request::from(handle);
    Endpoint& endpoint = *static_cast<Endpoint*>(argument);
    if (endpoint.access.batch == &batch) {
        endpoint.access.batch = nullptr;
    }
    while (Request* member = batch.members.pop_front()) {
        member->finish(status);
    }
}

/// Its members share a key and a direction, since the region is checked again after a get.
Request& open_batch(Endpoint& endpoint, Buffer& first, RemoteKey& key, Protocol protocol)
{
    Request& batch = make_internal(endpoint.worker, finish_members, &endpoint);
    new (&batch.members) List<Request, Queued>;
    batch.buffer.open_part_of(first, 0);
    batch.buffer.use(first.station().d2d);
    batch.set(Request::one_sided);
    endpoint.count_move(batch);
    endpoint.attach(batch);
    batch.hold_key(key);
    batch.protocol = protocol;
    endpoint.worker.unfenced.include(endpoint);
    endpoint.access.batch_traffic = &endpoint.worker.counters.of_ipc(first.memory_type());
    return *(endpoint.access.batch = &batch);
}

} // namespace

bool try_batch(Request& request, Endpoint& endpoint, RemoteKey& key, std::uint64_t address,
               bool is_put)
{
    Buffer& buffer = request.buffer;
    if (key.opened_by != &endpoint || !endpoint.pending.empty() || endpoint.status != UCS_OK ||
        !buffer.is_contiguous() || buffer.memory_type() != key.memory_type() ||
        request.has(Request::immediate) || !key.is_imported_into(buffer.station().gpu_context()) ||
        !key.may_be_current()) {
        return false;
    }
    const std::uint64_t theirs = key.import()->translate(address, buffer.length());
    if (theirs == 0) {
        return false;
    }
    uct::gpu::CopyStream& lane = buffer.station().d2d;
    Request* open = endpoint.access.batch;
    const Protocol protocol = is_put ? Protocol::put_zcopy : Protocol::get_zcopy;
    const bool can_join = open != nullptr && open->tie.key == &key && open->protocol == protocol &&
                          open->buffer.lane() == &lane && lane.is_holding(open->buffer.mark());
    Request& batch = can_join ? *open : open_batch(endpoint, buffer, key, protocol);
    const std::uint64_t ours = address_of(buffer.run().data());
    const uct::Copy copy{is_put ? theirs : ours, is_put ? ours : theirs, buffer.length()};
    const std::uint64_t mark = lane.add({&copy, 1}, {key.import(), key.key.name, is_put});
    if (mark == 0) {
        if (!can_join) {
            batch.finish(UCS_OK);
        }
        return false;
    }
    request.protocol = protocol;
    endpoint.access.batch_traffic->count_outgoing(request.protocol, buffer.length());
    batch.members.push_back(request);
    if (mark != batch.buffer.mark()) {
        batch.buffer.await(mark);
        batch.finish_after_device();
    }
    return true;
}

} // namespace weft::ucp
