#include "ucp/proto/atomic_op.h"

#include "ucp/mem/memory_ops.h"

namespace weft::ucp {

/// Programs count on their atomics keeping their order, so the adapter gets none that could pass
/// what the target has yet to do.
Protocol AtomicOp::choose() const
{
    const bool suits_adapter =
        key_->mapping.takes_atomics && atomic_.size == sizeof(std::uint64_t) &&
        (atomic_.opcode == UCP_ATOMIC_OP_ADD || atomic_.opcode == UCP_ATOMIC_OP_CSWAP) &&
        !tracker().has_unconfirmed_writes && tracker().reads == 0;
    PlanKey key{Operation::atomic, true, key_->is_shared()};
    key.is_registered = !session.config().lane().has_adapter() || suits_adapter;
    return key_->mapping.is_reachable() ? session.config().table(key).choose(atomic_.size)
                                        : Protocol::atomic_link;
}

bool AtomicOp::start()
{
    const Protocol protocol = request.protocol = choose();
    if (!key_->may_be_current()) {
        request.finish(UCS_ERR_INVALID_ADDR);
        return true;
    }
    if (protocol == Protocol::atomic_link && key_->mapping.takes_atomics && tracker().copies != 0) {
        return false; // It could overtake an earlier atomic that the adapter still has.
    }
    const bool writes_behind = protocol == Protocol::atomic_adapter && may_write_behind();
    const bool is_brief = writes_behind || protocol == Protocol::atomic_mapped ||
                          (protocol == Protocol::atomic_link && !reads());
    if (!is_brief && refuse_if_immediate(request)) {
        return true;
    }
    session.traffic().count_outgoing(protocol, atomic_.size);
    if (protocol == Protocol::atomic_link) {
        return start_sending();
    }
    if (protocol == Protocol::atomic_mapped) {
        const auto access = [&](std::byte* word) {
            execute(atomic_, word, request.buffer.run().data());
        };
        request.finish(key_->reach(address_, reads(), access) ? UCS_OK : UCS_ERR_INVALID_ADDR);
    } else if (writes_behind) {
        tracker().needs_flush = true;
        make_internal(session.worker)
            .become<AtomicOp>(Peer::of(session), *key_, address_, atomic_, hint)
            .offload();
        request.finish(UCS_OK);
    } else {
        offload();
    }
    return true;
}

void AtomicOp::offload()
{
    copy().set_range(address_, request.buffer.length());
    start_copying([this] { return RmaEngine::start_atomic(copy(), *key_, atomic_); });
}

bool AtomicOp::send()
{
    const AtomicRequest message{reads() ? id() : 0, key_->key.name, address_, atomic_};
    if (!session.try_send(Message::atomic, bytes_of(message), hint)) {
        return false;
    }
    tracker().has_unconfirmed_writes = tracker().has_unconfirmed_writes || !reads();
    return true;
}

} // namespace weft::ucp
