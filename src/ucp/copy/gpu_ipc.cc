#include "ucp/copy/engines.h"
#include "ucp/session/worker_base.h"

namespace weft::ucp {
namespace {

/// Neither a close nor an unmap waits for readers, so the owner may have reused what a get has
/// read.
void on_copied(uct::Completion& completion, Status outcome)
{
    Copy& copy = static_cast<Copy&>(completion);
    if (outcome == uct::gpu::recalled) [[unlikely]] {
        auto* record = static_cast<Recallable*>(copy.delegation.get());
        return record != nullptr ? record->handovers.hand_over(*record)
                                 : copy.op.on_complete(outcome);
    }
    Status status = copy.op.request.buffer.device_status();
    if (copy.registered == nullptr) {
        status = copy.op.session.has_kept_promise(copy.stamp) ? status : UCS_ERR_CONNECTION_RESET;
    } else if (status == UCS_OK && copy.direction == Direction::get &&
               !copy.registered->may_be_current()) {
        status = UCS_ERR_INVALID_ADDR;
    }
    copy.op.on_complete(status);
}

uct::Copy copy_between(Direction direction, std::uint64_t ours, std::uint64_t theirs,
                       std::size_t length)
{
    return direction == Direction::put ? uct::Copy{theirs, ours, length}
                                       : uct::Copy{ours, theirs, length};
}

uct::gpu::PeerAccess access_for(const Copy& copy,
                                const std::shared_ptr<const uct::gpu::Import>& import,
                                uct::RegionName guard)
{
    return {import, guard, copy.direction == Direction::put,
            copy.registered == nullptr && guard != uct::RegionName{}};
}

/// Gives `add` the copies that the segments make, and returns its answer. False, with no call,
/// unless the import's open parts hold every segment.
template <class Add>
[[gnu::always_inline]] inline bool with_pieces(Direction direction, const uct::gpu::Import& import,
                                               std::span<const uct::Segment> segments, Add add)
{
    if (segments.size() == 1) {
        const auto [ours, address, length] = segments.front();
        if (const std::uint64_t theirs = import.translate(address, length)) {
            return add(std::array{copy_between(direction, ours, theirs, length)});
        }
    }
    std::vector<uct::Copy> pieces;
    pieces.reserve(segments.size() + segments.size() / 8 + 1);
    for (const uct::Segment& segment : segments) {
        const auto keep = [&](std::uint64_t done, std::uint64_t theirs, std::size_t length) {
            pieces.push_back(copy_between(direction, segment.local + done, theirs, length));
        };
        if (!import.for_each_piece(segment.remote, segment.length, keep)) {
            return false;
        }
    }
    return add(pieces);
}

/// False, with nothing added, unless the peer still allows it.
bool add_to_stream(Copy& copy, const uct::gpu::PeerAccess& access,
                   std::span<const uct::Segment> segments, std::chrono::microseconds patience)
{
    Buffer& buffer = copy.op.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().d2d;
    const std::uint64_t allocation = buffer.location().allocation.base;
    const auto add = [&](std::span<const uct::Copy> pieces) {
        return buffer.add_copies(stream,
                                 [&] { return stream.add(pieces, access, allocation, patience); });
    };
    if (!with_pieces(copy.direction, *access.import, segments, add)) {
        return false;
    }
    stream.notify(copy, buffer.mark());
    return true;
}

} // namespace

bool GpuIpcEngine::expose(Copy& copy, Descriptor& for_peer)
{
    Session& session = copy.op.session;
    if (!copy.op.request.buffer.is_on_device() || session.config().lane().ipc_types == 0) {
        return false;
    }
    uct::gpu::BackEnds& gpus = session.worker.context().gpus;
    const uct::Allocation allocation = copy.op.request.buffer.location().allocation;
    if (const char* reason = gpus.why_unshareable(allocation)) {
        session.config().remark("peers cannot import some device memory", reason);
        return false;
    }
    if (std::tie(named_.base, named_.length, named_.id) !=
        std::tie(allocation.base, allocation.length, allocation.id)) {
        named_ = gpus.exporter.name(allocation);
    }
    for_peer.key.allocation = named_;
    if (copy.direction == Direction::get) {
        for_peer.grant = grants_.cover(copy, Grants::lasting);
    }
    return true;
}

bool GpuIpcEngine::prepare(Copy& copy, RemoteMemory& remote)
{
    const Buffer& buffer = copy.op.request.buffer;
    Context& context = copy.op.session.worker.context();
    return copy.op.session.config().lane().ipc_reaches(buffer.memory_type()) &&
           device_type_of(buffer.memory_type()) == remote.memory_type() &&
           remote.import_into(context, buffer.staging().gpu_context()) &&
           context.gpus.imports.open_for(*remote.import(), copy.segments);
}

Status GpuIpcEngine::start(Copy& copy, RemoteMemory& remote)
{
    const Session& session = copy.op.session;
    // This process's own memory needs no import that would keep it, so it may be gone already.
    if (remote.is_promised && remote.import()->is_own() && !session.link().is_peer_open()) {
        return UCS_ERR_UNREACHABLE;
    }
    copy.registered = remote.is_promised ? nullptr : &remote;
    copy.stamp = session.stamp();
    copy.done = on_copied;
    const std::chrono::microseconds patience = handovers.patience_for(copy, remote);
    if (!add_to_stream(copy, access_for(copy, remote.import(), remote.guard), copy.segments,
                       patience)) {
        return UCS_ERR_INVALID_ADDR;
    }
    if (copy.op.hint == uct::Hint::now) {
        copy.op.request.buffer.staging().d2d.submit();
    }
    return UCS_INPROGRESS;
}

/// A peer that is handed the copy needs all of its segments, and is told of one allocation.
bool GpuIpcEngine::extend(Copy& copy, RemoteMemory& remote, const Buffer& local,
                          std::span<const uct::Segment> more)
{
    const Buffer& buffer = copy.op.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().d2d;
    if (!stream.is_holding(buffer.mark()) ||
        !remote.is_imported_into(buffer.staging().gpu_context())) {
        return false;
    }
    const std::uint64_t allocation = local.location().allocation.base;
    const auto add = [&](std::span<const uct::Copy> pieces) {
        return stream.extend(buffer.mark(), pieces, access_for(copy, remote.import(), remote.guard),
                             allocation);
    };
    if (!stream.is_holding_recallable()) {
        return with_pieces(copy.direction, *remote.import(), more, add);
    }
    if (!holds(buffer.location(), pointer_to(allocation), local.location().allocation.length)) {
        return false;
    }
    std::vector<uct::Segment>& all = static_cast<Recallable&>(*copy.delegation).all;
    if (all.empty()) {
        all.assign(copy.segments.begin(), copy.segments.end());
    }
    if (all.size() + more.size() > all.capacity()) { // Nothing may throw once they have been added.
        all.reserve(2 * all.size() + more.size());
    }
    if (!with_pieces(copy.direction, *remote.import(), more, add)) {
        return false;
    }
    all.insert(all.end(), more.begin(), more.end());
    return true;
}

void GpuIpcEngine::redo(Recallable& record)
{
    Copy& copy = record.copy;
    copy.unlink();
    Status status = copy.op.session.status();
    if (status == UCS_OK) {
        bool is_added = false;
        status = guarded([&] {
            is_added = add_to_stream(copy, access_for(copy, record.import, record.guard),
                                     record.segments(), {});
        });
        status = status == UCS_OK && !is_added ? UCS_ERR_INVALID_ADDR : status;
    }
    copy.delegation.reset();
    if (status != UCS_OK) {
        copy.op.on_complete(status);
    }
}

Traffic& GpuIpcEngine::traffic(const Copy& copy) const
{
    return copy.op.session.worker.counters.of(ipc_name_of(copy.op.request.buffer.memory_type()));
}

} // namespace weft::ucp
