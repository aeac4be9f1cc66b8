// The first message of a tagged, active or stream send.
#pragma once

#include "ucp/copy/streamed.h"

namespace weft::ucp {

constexpr uct::MessageId eager_tagged = id_of(message_of(Channel::tag, Form::eager));

/// All of a send but its payload.
struct Envelope {
    /// What the caller has asked for.
    enum Mode : std::uint8_t { any, eager, rendezvous, synchronous };

    Bytes header_bytes() const { return bytes_at(header, header_length); }

    /// Sends the word, `fields`, all of the operation's buffer if `with_payload`, and the header.
    /// UCS_ERR_NO_RESOURCE if the operation is blocked.
    Status send(SessionOp& op, DataSender& data, Form form, Bytes fields, bool with_payload,
                uct::Hint hint) const
    {
        const std::size_t payload = with_payload ? op.request.buffer.length() : 0;
        const std::size_t size = sizeof word + fields.size() + payload + header_length;
        uct::Link& link = op.session.link();
        std::byte* room = !with_payload || data.is_ready() ? link.reserve(size) : nullptr;
        if (room == nullptr) {
            return UCS_ERR_NO_RESOURCE;
        }
        room = copy_bytes(store(room, word), fields);
        if (!data.pack({room, payload})) {
            return UCS_ERR_IO_ERROR;
        }
        copy_bytes(room + payload, header_bytes());
        static_cast<void>(link.commit(id_of(message_of(channel, form)), size, hint));
        return UCS_OK;
    }

    std::uint64_t word;
    const void* header;
    std::uint32_t header_length;
    Channel channel;
    Mode mode;
};

} // namespace weft::ucp
