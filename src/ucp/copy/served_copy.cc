#include "ucp/copy/served_copy.h"

#include "ucp/session/posting.h"

#include <algorithm>

namespace weft::ucp {
namespace {

class ServedCopy final : public SessionOp {
public:
    ServedCopy(Request& owner, Session& with, CopyEngine& engine, const CopyRequest& asked)
        : SessionOp(owner, with), engine_(engine), asked_(asked)
    {}

    /// `lender` is the send whose buffer is read, or null. `span` is all that is touched here.
    Status start(std::span<const uct::Segment> segments, Bytes span, SessionOp* lender,
                 RemoteMemory& remote);
    void on_complete(Status status) override;
    bool advance() override;

private:
    Status open_region(Bytes span);
    Copy& copy()
    {
        return copy_.get(session.worker.blocks, *this,
                         asked_.is_put != 0 ? Direction::get : Direction::put);
    }

    CopyEngine& engine_;
    const CopyRequest asked_;
    std::size_t bytes_ = 0;
    Pooled<Copy> copy_;
};

Status ServedCopy::open_region(Bytes span)
{
    const std::uint64_t address = address_of(span.data());
    const auto held = session.worker.context().memory->pin(
        asked_.region, address, span.size(), asked_.is_put != 0 ? uct::may_write : uct::may_read);
    if (held.status() == UCS_OK && held.is_on_device()) {
        Devices& devices = session.worker.devices;
        request.buffer.open({pointer_to(address), span.size()});
        request.buffer.set_location(devices, devices.locate_in(held.key(), span));
    }
    return held.status();
}

Status ServedCopy::start(std::span<const uct::Segment> segments, Bytes span, SessionOp* lender,
                         RemoteMemory& remote)
{
    Buffer& buffer = request.buffer;
    if (lender != nullptr) {
        buffer.open_part_of(lender->request.buffer, lender->request.buffer.left());
    } else if (const Status status = open_region(span); status != UCS_OK) {
        return status;
    }
    copy().segments = segments; // The engine reads them only within its calls.
    copy().is_optional = asked_.is_optional != 0;
    if (!buffer.is_on_device() || !engine_.prepare(copy(), remote)) {
        return UCS_ERR_UNREACHABLE;
    }
    // Behind a copy that waits for the SMs this one could not be recalled, nor the asker do it.
    if (copy().is_optional && buffer.staging().d2d.is_stalled()) {
        return uct::gpu::recalled;
    }
    // An import is too slow to be made under a pin. An unmap waits for copies that have been added.
    uct::MemoryDomain::Pin held;
    if (lender == nullptr) {
        held = session.worker.context().memory->pin(asked_.region);
        if (held.status() != UCS_OK) {
            return held.status();
        }
    }
    for (const uct::Segment& segment : segments) {
        bytes_ += segment.length;
    }
    const Status status = engine_.start(copy(), remote);
    if (status != UCS_INPROGRESS) {
        return UCS_ERR_CANCELED; // The fault lies with the asker's memory or its grant.
    }
    if (lender != nullptr) { // Whatever the peer says, the send outlasts the copy.
        lender->request.buffer.add_copies(buffer.staging().d2d, [&] { return buffer.mark(); });
    }
    return status;
}

void ServedCopy::on_complete(Status status)
{
    if (status == UCS_OK && asked_.sender == 0) {
        const bool is_direct = asked_.uses_fragments == 0;
        engine_.traffic(copy()).count_incoming(
            asked_.is_put != 0 ? (is_direct ? Protocol::put_peer : Protocol::put_frag)
                               : (is_direct ? Protocol::get_peer : Protocol::get_frag),
            bytes_, asked_.begun);
    }
    request.result = status;
    session.submit_reply(*this);
}

bool ServedCopy::advance()
{
    const CopyDone answer{asked_.ticket, request.result, asked_.is_optional};
    if (!session.try_send(Message::copy_done, bytes_of(answer), uct::Hint::now)) {
        return false;
    }
    request.finish(UCS_OK);
    return true;
}

/// Turns the segments round, so that `local` is here. Returns what they span, or nothing if any is
/// missing, empty or wraps.
Bytes take_segments(Bytes& bytes, std::span<uct::Segment> segments)
{
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (uct::Segment& segment : segments) {
        if (!take(bytes, segment) || segment.remote + segment.length <= segment.remote) {
            return {};
        }
        std::swap(segment.local, segment.remote);
        start = std::min(start, segment.local);
        end = std::max(end, segment.local + segment.length);
    }
    return segments.empty() || end - start > PTRDIFF_MAX ? Bytes()
                                                         : Bytes(pointer_to(start), end - start);
}

bool may_read_from(SessionOp& send, Bytes span)
{
    if (!send.lends_buffer()) {
        return false;
    }
    const Bytes lent = send.request.buffer.run();
    const std::uint64_t offset = address_of(span.data()) - address_of(lent.data());
    return offset <= lent.size() && span.size() <= lent.size() - offset;
}

} // namespace

bool serve_copy(Session& session, CopyEngine& gpu_ipc, const CopyRequest& asked, Bytes rest)
{
    if (asked.segments > CopyRequest::max_segments || asked.begun > asked.segments ||
        asked.memory_type >= UCS_MEMORY_TYPE_LAST) {
        return false;
    }
    std::vector<uct::Segment> segments(asked.segments);
    const Bytes span = take_segments(rest, segments);
    SessionOp* lender = asked.sender != 0 ? session.find(asked.sender) : nullptr;
    Descriptor theirs;
    if (span.empty() || !theirs.unpack(rest) ||
        (asked.sender != 0 &&
         (lender == nullptr || asked.is_put != 0 || !may_read_from(*lender, span)))) {
        return false;
    }
    RemoteMemory remote(theirs, asked.memory_type);
    auto& op = make_for_peer(session.worker).become<ServedCopy>(session, gpu_ipc, asked);
    Status status = UCS_ERR_UNREACHABLE;
    guarded([&] { status = op.start(segments, span, lender, remote); });
    if (status != UCS_INPROGRESS) {
        op.on_complete(status);
    }
    return true;
}

} // namespace weft::ucp
