#include "ucp/copy/engines.h"
#include "ucp/session/worker_base.h"

namespace weft::ucp {
namespace {

/// Neither a close nor an unmap waits for readers, so the owner may have reused what a get has
/// read.
void on_copied(uct::Completion& completion, Status /*status*/)
{
    const Copy& copy = static_cast<Copy&>(completion);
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

/// False, with nothing added, unless the peer still allows it.
[[gnu::always_inline]] inline bool add_pieces(Copy& copy, RemoteMemory& remote, const Buffer& local,
                                              std::span<const uct::Copy> pieces)
{
    const bool is_put = copy.direction == Direction::put;
    Buffer& buffer = copy.op.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().d2d;
    const std::uint64_t awaited = buffer.mark();
    // A peer that gives a grant for a read needs to know when that is over too.
    const bool is_counted = is_put || (remote.is_promised && remote.guard != uct::RegionName{});
    const uct::gpu::PeerAccess access{remote.import(), remote.guard, is_counted};
    const std::uint64_t allocation = local.location().allocation.base;
    if (!buffer.add_copies(stream, [&] { return stream.add(pieces, access, allocation); })) {
        return false;
    }
    if (buffer.mark() != awaited || !copy.is_linked()) {
        stream.notify(copy, buffer.mark());
    }
    return true;
}

/// The same, and the import's open parts must hold every segment.
bool add_to_stream(Copy& copy, RemoteMemory& remote, const Buffer& local,
                   std::span<const uct::Segment> segments)
{
    const uct::gpu::Import& import = *remote.import();
    const Direction direction = copy.direction;
    if (segments.size() == 1) {
        const auto [ours, address, length] = segments.front();
        if (const std::uint64_t theirs = import.translate(address, length)) {
            return add_pieces(copy, remote, local,
                              std::array{copy_between(direction, ours, theirs, length)});
        }
    }
    std::vector<uct::Copy> pieces;
    pieces.reserve(segments.size() + segments.size() / 8 + 1);
    for (const uct::Segment& segment : segments) {
        const auto add = [&](std::uint64_t done, std::uint64_t theirs, std::size_t length) {
            pieces.push_back(copy_between(direction, segment.local + done, theirs, length));
        };
        if (!import.for_each_piece(segment.remote, segment.length, add)) {
            return false;
        }
    }
    return add_pieces(copy, remote, local, pieces);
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
    if (!add_to_stream(copy, remote, copy.op.request.buffer, copy.segments)) {
        return UCS_ERR_INVALID_ADDR;
    }
    if (copy.op.hint == uct::Hint::now) {
        copy.op.request.buffer.staging().d2d.submit();
    }
    return UCS_INPROGRESS;
}

bool GpuIpcEngine::extend(Copy& copy, RemoteMemory& remote, const Buffer& local,
                          std::span<const uct::Segment> more)
{
    const Buffer& buffer = copy.op.request.buffer;
    return buffer.staging().d2d.is_holding(buffer.mark()) &&
           remote.is_imported_into(buffer.staging().gpu_context()) &&
           add_to_stream(copy, remote, local, more);
}

Traffic& GpuIpcEngine::traffic(const Copy& copy) const
{
    return copy.op.session.worker.counters.of(ipc_name_of(copy.op.request.buffer.memory_type()));
}

} // namespace weft::ucp
