// The message that asks a peer for a copy between two devices. served_copy.h answers it.
#pragma once

#include "ucp/copy/engine.h"
#include "ucp/session/posting.h"
#include "ucp/session/worker_base.h"

namespace weft::ucp {

/// A message in the session's queue of replies. The copy that it is about may end before it leaves.
class QueuedMessage final : public SessionOp {
public:
    static void post(Session& session, Message message, ByteVector bytes)
    {
        session.submit_reply(make_for_peer(session.worker)
                                 .become<QueuedMessage>(session, message, std::move(bytes)));
    }

    QueuedMessage(Request& owner, Session& with, Message message, ByteVector bytes)
        : SessionOp(owner, with), message_(message), bytes_(std::move(bytes))
    {}

    bool advance() override
    {
        if (!session.try_send(message_, bytes_)) {
            return false;
        }
        request.finish(UCS_OK);
        return true;
    }

private:
    Message message_;
    ByteVector bytes_;
};

/// Whether a peer can import the operation's buffer.
inline bool is_shareable(const SessionOp& op)
{
    return op.session.worker.context().gpus.why_unshareable(
               op.request.buffer.location().allocation) == nullptr;
}

/// For some whole segments of a copy, with the caller's own buffer.
inline CopyRequest request_for(const Copy& copy, std::uint64_t ticket, std::size_t segments)
{
    return {.ticket = ticket,
            .sender = copy.sender,
            .region = copy.region,
            .memory_type = device_type_of(copy.op.request.buffer.memory_type()),
            .segments = static_cast<std::uint16_t>(segments),
            .begun = static_cast<std::uint16_t>(segments),
            .is_put = copy.direction == Direction::put,
            .uses_fragments = 0,
            .is_optional = 0};
}

/// `allocation` holds the segments' local ends.
inline ByteVector pack_request(const CopyRequest& asked, std::span<const uct::Segment> segments,
                               const uct::AllocationName& allocation, uct::RegionName grant)
{
    Descriptor own;
    own.key.allocation = allocation;
    own.grant = grant;
    ByteVector message(sizeof asked + segments.size_bytes() + Descriptor::max_packed);
    const std::byte* end =
        own.pack(copy_bytes(store(message.data(), asked), std::as_bytes(segments)));
    message.resize(static_cast<std::size_t>(end - message.data()));
    return message;
}

} // namespace weft::ucp
