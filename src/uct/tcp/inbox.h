// Turns one link's byte stream back into messages.
#pragma once

#include "ucs/containers/block_pool.h"
#include "uct/api/link.h"

#include <array>
#include <functional>

namespace weft::uct::tcp {

constexpr std::size_t max_bulk = 16 * mib;

/// What precedes each message in the byte stream.
struct Frame {
    std::uint32_t length; ///< Of the message, or of a bulk message's header and payload together.
    MessageId id;
    std::uint8_t is_bulk;
    std::uint16_t header_length;

    bool is_sane() const
    {
        return is_bulk == 0 ? length <= max_message
                            : header_length <= max_bulk_header && header_length <= length &&
                                  length - header_length <= max_bulk;
    }
};

/// Reads through a buffer that all of a worker's links share, and keeps only the start of an
/// unfinished message. A long payload is read straight to where the sink wants it.
class Inbox {
public:
    static constexpr std::size_t buffer_size = 256 * kib;

    /// `buffer` has buffer_size bytes. `on_read` runs between a read and the messages that it
    /// brings.
    Inbox(BlockPool& pool, std::byte* buffer, std::function<void()> on_read)
        : pool_(pool), buffer_(buffer), on_read_(std::move(on_read))
    {}

    void open(Sink& sink) { sink_ = &sink; }
    /// It may be called by the sink.
    void close() { sink_ = nullptr; }

    /// UCS_OK if it read something, UCS_ERR_NO_PROGRESS if not, or why the stream has ended.
    [[nodiscard]] Status read(int socket);

private:
    Status read_buffered(int socket, bool& was_full);
    Status read_direct(int socket, bool& was_full);
    Status parse(Bytes input);
    void land(Bytes& input);
    void landed(std::size_t length);
    void keep(Bytes rest);
    std::size_t bulk_left() const { return bulk_.length - bulk_.offset; }

    BlockPool& pool_;
    std::byte* buffer_;
    std::function<void()> on_read_;
    Sink* sink_ = nullptr;
    BlockPool::Block kept_;
    std::size_t kept_length_ = 0;
    /// The last message was long, so read little until the next header.
    bool expects_bulk_ = false;
    Bulk bulk_{};
    std::array<std::byte, max_bulk_header> bulk_header_{};
};

} // namespace weft::uct::tcp
