#include "ucp/copy/shared_fragments.h"

#include "ucp/copy/streamed.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// Below this, two copies cost less than the answer.
constexpr std::size_t min_referenced = 32 * kib;
constexpr std::size_t max_areas = 64;

/// A sender that has closed may have reused the fragment while it was being read.
void release(Session& session, std::uint64_t ticket, SessionOp* receiver)
{
    if (receiver != nullptr && !session.link().is_peer_open()) {
        receiver->request.result = UCS_ERR_CONNECTION_RESET;
    }
    session.reply(Message::frag_release, bytes_of(FragRelease{ticket}), true);
}

/// Waits while a device reads a peer's fragment. The stream notifies in order, so the fragment goes
/// back to the sender before the receive completes.
class FragUpload final : public SessionOp {
public:
    FragUpload(Request& owner, SessionOp& receiver, std::uint64_t ticket)
        : SessionOp(owner, receiver.session), receiver_(receiver.id()), ticket_(ticket)
    {}

    void on_complete(Status /*status*/) override
    {
        if (const Status status = guarded(
                [this] { release(session, ticket_, session.worker.op_ids.find(receiver_)); })) {
            session.fail(status);
        }
        request.finish(UCS_OK);
    }

private:
    std::uint64_t receiver_;
    std::uint64_t ticket_;
};

void upload_in_place(SessionOp& receiver, std::uint64_t ticket, Bytes bytes)
{
    Buffer& buffer = receiver.request.buffer;
    uct::gpu::CopyStream& stream = buffer.staging().h2d;
    SessionOp& upload = make_for_peer(receiver.session.worker).become<FragUpload>(receiver, ticket);
    buffer.for_runs(bytes.size(), [&](Bytes run) {
        const uct::Copy copy{address_of(run.data()), address_of(bytes.data()), run.size()};
        buffer.add_copies(stream, [&] { return stream.add(copy); });
        bytes = bytes.subspan(run.size());
    });
    stream.notify(upload);
}

} // namespace

void SharedFragments::expose(const SessionOp& op, Descriptor& for_peer)
{
    if (op.request.buffer.is_on_device() && op.session.config().lane().maps_shared) {
        for_peer.fragments = op.request.buffer.staging().download_area();
    }
}

SharedFragments::Outcome SharedFragments::try_send(SessionOp& op, const DataHeader& header,
                                                   const uct::gpu::Slice& slice)
{
    uct::gpu::StagingContext& staging = op.request.buffer.staging();
    if (slice.bytes.size() < min_referenced) {
        return Outcome::not_possible;
    }
    if (!staging.can_share(slice)) {
        return sent_.empty() ? Outcome::not_possible : Outcome::must_wait;
    }
    const uct::Key& area = staging.download_area();
    const StagingFragRef ref{header, last_ticket_ + 1, area.name.generation,
                             address_of(slice.bytes.data()) - area.address, slice.bytes.size()};
    sent_.push_back({ref.ticket, slice.fragment, &op});
    if (!op.session.try_send(Message::frag_ref, bytes_of(ref))) {
        sent_.pop_back();
        return Outcome::must_wait;
    }
    ++last_ticket_;
    ++slice.fragment->remote_refs;
    return Outcome::sent;
}

bool SharedFragments::is_referenced_for(const SessionOp& op) const
{
    return std::any_of(sent_.begin(), sent_.end(), [&](const auto& one) { return one.op == &op; });
}

bool SharedFragments::on_release(const FragRelease& release)
{
    const auto ref = std::find_if(sent_.begin(), sent_.end(),
                                  [&](const auto& one) { return one.ticket == release.ticket; });
    if (ref == sent_.end()) {
        return false;
    }
    SessionOp& op = *ref->op;
    Session& session = op.session;
    --ref->fragment->remote_refs;
    sent_.erase(ref);
    if (op.request.buffer.left() == 0 && !is_referenced_for(op)) {
        op.on_complete(UCS_OK);
    }
    session.resume();
    return true;
}

void SharedFragments::forget(const SessionOp& op)
{
    std::erase_if(sent_, [&](const SentRef& ref) {
        ref.fragment->remote_refs -= ref.op == &op ? 1 : 0;
        return ref.op == &op;
    });
}

const SharedFragments::Area* SharedFragments::find_area(std::uint64_t generation) const
{
    const auto found = std::find_if(areas_.begin(), areas_.end(),
                                    [&](const Area& one) { return one.generation == generation; });
    return found != areas_.end() ? &*found : nullptr;
}

bool SharedFragments::import(const Session& session, const Descriptor& from_peer)
{
    const uct::Key& area = from_peer.fragments;
    if (find_area(area.name.generation) != nullptr) {
        return true;
    }
    if (session.mover() == nullptr || area.file_offset == 0 || areas_.size() == max_areas) {
        return false;
    }
    uct::RemoteMapping mapping = session.mover()->import_key(area);
    if (mapping.base == nullptr || mapping.owner == nullptr) {
        return false;
    }
    areas_.push_back({area.name.generation, {mapping.base, area.length}, std::move(mapping.owner)});
    return true;
}

bool SharedFragments::on_ref(Session& session, const StagingFragRef& ref)
{
    const Area* area = find_area(ref.area);
    SessionOp* receiver = receiver_of(session, ref.data, ref.length);
    if (area == nullptr || receiver == nullptr || ref.area_offset > area->bytes.size() ||
        ref.length > area->bytes.size() - ref.area_offset) {
        return false;
    }
    const Bytes bytes = area->bytes.subspan(ref.area_offset, ref.length);
    Request& request = receiver->request;
    if (request.result == UCS_OK && request.buffer.is_on_device() &&
        request.buffer.staging().pin_peer_area(area->bytes, area->owner)) {
        upload_in_place(*receiver, ref.ticket, bytes);
    } else {
        unpack_unless_failed(request, bytes);
        release(session, ref.ticket, receiver);
    }
    count_received(*receiver, ref.data.offset, ref.length);
    return true;
}

} // namespace weft::ucp
