// Turns one link's byte stream back into messages.
#pragma once

#include "ucs/containers/block_pool.h"
#include "ucs/os/tls_socket.h"
#include "uct/api/link.h"

#include <array>

namespace weft::uct::tcp {

constexpr std::size_t max_bulk = 16 * mib;

/// What precedes each message in the byte stream.
struct Frame {
    enum Kind : std::uint8_t { message, bulk, control };

    std::uint32_t length; ///< Of the message, or of a bulk message's header and payload together.
    MessageId id;
    Kind kind;
    std::uint16_t header_length;

    bool is_sane() const
    {
        return kind != bulk ? length <= max_message && kind <= control
                            : header_length <= max_bulk_header && header_length <= length &&
                                  length - header_length <= max_bulk;
    }
};

/// UCS_OK if a read brought something, UCS_ERR_NO_PROGRESS if not, or why the stream has ended.
Status status_of_read(ssize_t length);

/// Reads through a buffer that all of a worker's links share, and keeps only the start of an
/// unfinished message. A long payload is read straight to where the sink wants it.
class Inbox {
public:
    static constexpr std::size_t buffer_size = 256 * kib;

    class Owner {
    public:
        /// Runs between a read and the messages that it brings.
        virtual void on_read() = 0;
        /// False if the frame is malformed.
        virtual bool on_control(MessageId id, Bytes data) = 0;

    protected:
        ~Owner() = default;
    };

    /// `buffer` has buffer_size bytes.
    Inbox(BlockPool& pool, std::byte* buffer, Owner& owner)
        : pool_(pool), buffer_(buffer), owner_(owner)
    {}

    /// Another sink may take over between two frames.
    void open(Sink& sink) { sink_ = &sink; }
    /// It may be called by the sink.
    void close() { sink_ = nullptr; }

    /// As status_of_read.
    [[nodiscard]] Status read(const Socket& socket);

private:
    Status read_buffered(const Socket& socket, bool& was_full);
    Status read_direct(const Socket& socket, bool& was_full);
    Status parse(Bytes input);
    void land(Bytes& input);
    void landed(std::size_t length);
    void keep(Bytes rest);
    std::size_t bulk_left() const { return bulk_.length - bulk_.offset; }

    BlockPool& pool_;
    std::byte* buffer_;
    Owner& owner_;
    Sink* sink_ = nullptr;
    BlockPool::Block kept_;
    std::size_t kept_length_ = 0;
    /// The last message was long, so read little until the next header.
    bool expects_bulk_ = false;
    Bulk bulk_{};
    std::array<std::byte, max_bulk_header> bulk_header_{};
};

} // namespace weft::uct::tcp
