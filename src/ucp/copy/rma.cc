#include "ucp/copy/engines.h"
#include "ucp/session/worker_base.h"
#include "uct/gpu/extent.h"

namespace weft::ucp {
namespace {

/// Registers all that the segments span, until the operation ends. If it cannot, it records why.
bool register_local(Copy& copy, std::uint32_t rights)
{
    if (copy.mem_reg) {
        return true;
    }
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (const uct::Segment& segment : copy.segments) {
        start = std::min(start, segment.local);
        end = std::max(end, segment.local + segment.length);
    }
    const Session& session = copy.op.session;
    const Location location = copy.op.request.buffer.location();
    try {
        copy.mem_reg = session.mover()->register_local(
            uct::gpu::extent_of(session.worker.context().gpus, location,
                                {pointer_to(start), end - start}),
            rights);
    } catch (const Error& error) {
        session.config().remark("a buffer is copied, since it cannot be registered", error.what());
    }
    return copy.mem_reg != nullptr;
}

/// The kernel copies host memory, and needs only its address.
bool suits_kernel(const Copy& copy)
{
    return copy.op.session.mover() != nullptr && !copy.op.request.buffer.is_on_device();
}

uct::Mover& address_to(Copy& copy, const RemoteMemory& remote)
{
    copy.region = remote.guard;
    copy.keys = &remote.key.adapters;
    copy.done = [](uct::Completion& self, Status status) {
        static_cast<Copy&>(self).op.on_complete(status);
    };
    return *copy.op.session.mover();
}

} // namespace

bool RmaEngine::expose(Copy& copy, Descriptor& for_peer)
{
    if (!copy.op.session.config().lane().has_adapter()) {
        return suits_kernel(copy);
    }
    const bool is_source = copy.direction == Direction::put;
    if (!register_local(copy,
                        is_source ? uct::may_read : uct::may_write | uct::may_write_locally)) {
        return false;
    }
    for_peer.key.adapters = copy.mem_reg->remote;
    return true;
}

/// For a put or a get of host memory, the mover itself decides between registering and copying.
bool RmaEngine::prepare(Copy& copy, RemoteMemory& remote)
{
    if (!remote.is_promised && !remote.mapping.is_reachable()) {
        return false;
    }
    if (!copy.op.session.config().lane().has_adapter()) {
        return suits_kernel(copy) && !remote.is_on_device();
    }
    return (!remote.is_promised && !copy.op.request.buffer.is_on_device()) ||
           register_local(copy, copy.direction == Direction::get ? uct::may_write_locally : 0U);
}

Status RmaEngine::start(Copy& copy, RemoteMemory& remote)
{
    uct::Mover& mover = address_to(copy, remote);
    return copy.direction == Direction::put ? mover.put(copy, copy.op.hint)
                                            : mover.get(copy, copy.op.hint);
}

Status RmaEngine::start_atomic(Copy& copy, RemoteMemory& remote, const AtomicOperation& atomic)
{
    const bool swaps = atomic.opcode == UCP_ATOMIC_OP_CSWAP;
    return address_to(copy, remote)
        .atomic(copy, {swaps, atomic.expected, atomic.operand}, copy.op.hint);
}

} // namespace weft::ucp
