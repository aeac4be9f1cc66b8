#include "ucp/copy/engines.h"
#include "ucp/mem/memory_ops.h"
#include "ucp/session/worker_base.h"

namespace weft::ucp {

/// Only memory that the library allocated can be mapped, and only a receiver maps it.
bool MappedEngine::expose(Copy& copy, Descriptor& for_peer)
{
    const Session& session = copy.op.session;
    Buffer& buffer = copy.op.request.buffer;
    if (session.config().lane().maps_shared && !buffer.is_on_device()) {
        for_peer.key =
            session.worker.context().memory->find_allocation(buffer.run()).value_or(for_peer.key);
    }
    return for_peer.is_mappable();
}

bool MappedEngine::prepare(Copy& copy, RemoteMemory& remote)
{
    const uct::Segment& first = copy.segments.front();
    if (remote.is_promised && remote.key.covers(first.remote, first.length)) {
        remote.open(copy.op.session.mover(), copy.op.session.stamp());
    }
    return remote.mapping.base != nullptr;
}

Status MappedEngine::start(Copy& copy, RemoteMemory& remote)
{
    Buffer& buffer = copy.op.request.buffer;
    const bool is_get = copy.direction == Direction::get;
    const bool has_runs = buffer.is_contiguous() || buffer.is_list();
    Status status = UCS_OK;
    for (const uct::Segment& segment : copy.segments) {
        const MutableBytes local(pointer_to(segment.local), segment.length);
        const auto access = [&](std::byte* place) {
            if (!has_runs) {
                status = is_get                               ? buffer.unpack({place, local.size()})
                         : buffer.pack({place, local.size()}) ? UCS_OK
                                                              : UCS_ERR_IO_ERROR;
            } else if (is_get) {
                copy_many_bytes(local.data(), {place, local.size()});
            } else {
                store_in_order(place, local);
            }
        };
        if (!remote.may_be_current() || !remote.reach(segment.remote, is_get, access)) {
            return UCS_ERR_INVALID_ADDR;
        }
    }
    if (remote.is_promised) {
        full_fence();
        return copy.op.session.link().is_peer_open() ? status : UCS_ERR_CONNECTION_RESET;
    }
    return status;
}

} // namespace weft::ucp
