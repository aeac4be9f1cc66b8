#include "ucp/copy/engines.h"
#include "ucp/session/worker_base.h"

namespace weft::ucp {
namespace {

/// For an IOV or a generic datatype, which lies in one piece at the peer.
Status copy_packed(const Copy& copy, const RemoteMemory& remote)
{
    Buffer& buffer = copy.op.request.buffer;
    const uct::Segment& whole = copy.segments.front();
    const bool is_get = copy.direction == Direction::get;
    Status status = UCS_OK;
    const auto access = [&](std::byte* place) {
        status = is_get                               ? buffer.unpack({place, whole.length})
                 : buffer.pack({place, whole.length}) ? UCS_OK
                                                      : UCS_ERR_IO_ERROR;
    };
    return remote.may_be_current() && remote.reach(whole.remote, is_get, access)
               ? status
               : UCS_ERR_INVALID_ADDR;
}

} // namespace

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

Status MappedEngine::copy_runs(const Copy& copy, const RemoteMemory& remote)
{
    const Context& context = copy.op.session.worker.context();
    const std::size_t length = copy.op.request.info.length;
    const bool is_get = copy.direction == Direction::get;
    const bool is_long = context.copy_threads.is_worth(length);
    if (is_long && !threaded_) {
        threaded_.reset(new (std::nothrow) ThreadedMappedCopy(context.copy_threads));
    }
    const bool is_copied = is_long && threaded_
                               ? threaded_->copy(copy.segments, length, remote, is_get)
                               : copy_mapped(copy.segments, remote, is_get);
    return is_copied ? UCS_OK : UCS_ERR_INVALID_ADDR;
}

Status MappedEngine::start(Copy& copy, RemoteMemory& remote)
{
    const Buffer& buffer = copy.op.request.buffer;
    const Status status = buffer.is_contiguous() || buffer.is_list() ? copy_runs(copy, remote)
                                                                     : copy_packed(copy, remote);
    if (remote.is_promised && status != UCS_ERR_INVALID_ADDR) {
        full_fence();
        return copy.op.session.link().is_peer_open() ? status : UCS_ERR_CONNECTION_RESET;
    }
    return status;
}

} // namespace weft::ucp
