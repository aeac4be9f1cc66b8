#include "uct/tcp/inbox.h"

#include "ucs/os/fd.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace weft::uct::tcp {
namespace {

/// Below this, one more copy costs less than one more system call.
constexpr std::size_t min_direct = 32 * kib;
constexpr std::size_t look_ahead = 256;
constexpr int max_reads = 8;

static_assert(Inbox::buffer_size > sizeof(Frame) + max_message + look_ahead);

} // namespace

Status status_of_read(ssize_t length)
{
    if (length >= 0) {
        return length > 0 ? UCS_OK : UCS_ERR_CONNECTION_RESET;
    }
    if (would_block()) {
        return UCS_ERR_NO_PROGRESS;
    }
    return errno == ECONNRESET || errno == EPIPE ? UCS_ERR_CONNECTION_RESET
           : errno == EBADMSG                    ? UCS_ERR_IO_ERROR
           : errno == ENOMEM                     ? UCS_ERR_NO_MEMORY
           : errno == EFAULT                     ? UCS_ERR_INVALID_ADDR
                                                 : UCS_ERR_ENDPOINT_TIMEOUT;
}

Status Inbox::read(const Socket& socket)
{
    bool was_full = true;
    for (int reads = 0;
         sink_ != nullptr && ((was_full && reads < max_reads) || socket.has_pending()); ++reads) {
        const bool is_direct = bulk_left() != 0 && bulk_.length >= min_direct;
        const Status status =
            is_direct ? read_direct(socket, was_full) : read_buffered(socket, was_full);
        if (status != UCS_OK) {
            return status == UCS_ERR_NO_PROGRESS && reads != 0 ? UCS_OK : status;
        }
    }
    return UCS_OK;
}

Status Inbox::read_buffered(const Socket& socket, bool& was_full)
{
    const std::size_t room = expects_bulk_ ? look_ahead : buffer_size - kept_length_;
    const ssize_t length = socket.receive(MutableBytes(buffer_ + kept_length_, room));
    if (length <= 0) {
        return status_of_read(length);
    }
    was_full = static_cast<std::size_t>(length) == room;
    expects_bulk_ = expects_bulk_ && !was_full;
    copy_bytes(buffer_, {kept_.get(), kept_length_});
    return parse({buffer_, kept_length_ + static_cast<std::size_t>(length)});
}

Status Inbox::read_direct(const Socket& socket, bool& was_full)
{
    const MutableBytes target = sink_->on_bulk(bulk_);
    if (sink_ == nullptr) {
        return UCS_OK; // The socket's number may already be another's.
    }
    const bool is_last = target.size() == bulk_left();
    std::array<iovec, 2> runs{
        {{target.data(), target.size()}, {buffer_, is_last ? look_ahead : 0}}};
    const ssize_t result = socket.receive(runs);
    const Status status = status_of_read(result);
    const std::size_t length = result > 0 ? static_cast<std::size_t>(result) : 0;
    was_full = length == target.size() + runs[1].iov_len;
    landed(std::min(length, target.size()));
    return length > target.size() ? parse({buffer_, length - target.size()}) : status;
}

Status Inbox::parse(Bytes input)
{
    owner_.on_read();
    land(input);
    while (sink_ != nullptr && input.size() >= sizeof(Frame)) {
        const auto frame = load<Frame>(input.data());
        const Bytes body = input.subspan(sizeof frame);
        if (!frame.is_sane()) {
            return UCS_ERR_IO_ERROR;
        }
        if (body.size() >= frame.length) {
            if (frame.kind != Frame::control) [[likely]] {
                sink_->on_message(frame.id, body.first(frame.length));
            } else if (!owner_.on_control(frame.id, body.first(frame.length))) {
                return UCS_ERR_IO_ERROR;
            }
            input = body.subspan(frame.length);
        } else if (frame.kind == Frame::bulk && body.size() >= frame.header_length) {
            copy_bytes(bulk_header_.data(), body.first(frame.header_length));
            bulk_ = {frame.id, Bytes(bulk_header_).first(frame.header_length), 0,
                     frame.length - frame.header_length};
            expects_bulk_ = bulk_.length >= min_direct;
            input = body.subspan(frame.header_length);
            land(input);
        } else {
            break;
        }
    }
    keep(sink_ != nullptr ? input : Bytes());
    return UCS_OK;
}

/// Hands over what belongs to the unfinished bulk message, if there is one.
void Inbox::land(Bytes& input)
{
    while (sink_ != nullptr && bulk_left() != 0 && !input.empty()) {
        const MutableBytes target = sink_->on_bulk(bulk_);
        const std::size_t length = sink_ != nullptr ? std::min(target.size(), input.size()) : 0;
        copy_bytes(target.data(), input.first(length));
        input = input.subspan(length);
        landed(length);
    }
}

void Inbox::landed(std::size_t length)
{
    if (sink_ != nullptr) {
        sink_->on_landed(bulk_, length);
    }
    bulk_.offset += length;
}

void Inbox::keep(Bytes rest)
{
    if (rest.empty() || BlockPool::size_of(kept_) < rest.size()) {
        kept_ = rest.empty() ? BlockPool::Block() : pool_.get(rest.size());
    }
    kept_length_ = rest.size();
    copy_bytes(kept_.get(), rest);
}

} // namespace weft::uct::tcp
