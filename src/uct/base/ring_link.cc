#include "uct/base/ring_link.h"

#include "ucs/os/spin.h"

namespace weft::uct {
namespace {

/// So that one busy peer cannot keep a progress call from returning.
constexpr unsigned max_batch = 64;

/// The most slots that one end fills in a turn that is not a burst.
constexpr unsigned max_turn = 4;

} // namespace

RingLink::RingLink(RingPair& pair, unsigned side, bool peer_sleeps)
    : reader_(pair.rings[1 - side], pair.signals[1 - side]), peer_sleeps_(peer_sleeps),
      incoming_(pair.signals[1 - side]), outgoing_(pair.signals[side]),
      writer_(pair.rings[side], pair.signals[side])
{}

std::byte* RingLink::reserve(std::size_t length) noexcept
{
    std::byte* room = writer_.room_for(length);
    return reserved_ = room != nullptr ? room : block(length);
}

/// A worker that was armed before the ring filled has not yet asked to be woken when there is room.
[[gnu::noinline]] std::byte* RingLink::block(std::size_t length)
{
    if (closed_) {
        return nullptr;
    }
    blocked_ = true;
    on_blocked();
    if (!incoming_.reader_sleeps.load(std::memory_order_relaxed)) {
        return nullptr;
    }
    outgoing_.writer_sleeps.store(true, std::memory_order_relaxed);
    full_fence();
    return writer_.room_for(length);
}

inline void RingLink::publish_any(const std::byte* place, MessageId id, std::size_t length)
{
    publish(writer_.any_offset_of(place), id, length);
    if (seeks_pool_ && writer_.is_long(length)) [[unlikely]] {
        seek_pool();
    }
}

Status RingLink::commit(MessageId id, std::size_t length, Hint /*hint*/) noexcept
{
    publish_any(reserved_, id, length);
    return UCS_OK;
}

Status RingLink::send_bulk(MessageId id, Bytes header, Bytes payload, Hint /*hint*/)
{
    const std::size_t length = header.size() + payload.size();
    const std::byte* place = writer_.store_in_pool(header, payload);
    if (place == nullptr) {
        std::byte* room = reserve(length);
        if (room == nullptr) {
            return UCS_ERR_NO_RESOURCE;
        }
        copier_.copy(copy_bytes(room, header), payload);
        place = room;
    }
    publish_any(place, id, length);
    return UCS_OK;
}

/// Where the two ends take turns, the next message is probably of this size, and its lines can be
/// prefetched during the wait. In a burst the processor prefetches by itself, and a gap upsets
/// that.
[[gnu::noinline]] void RingLink::prepare_for(std::size_t length)
{
    heard_ = reader_.count();
    const bool is_burst = writer_.count() - std::exchange(said_, writer_.count()) > max_turn;
    if (!is_burst && may_look_at_reader() &&
        (length < FarCopier::min_length || !copier_.bypasses())) {
        writer_.prepare_for(length);
    }
}

unsigned RingLink::deliver()
{
    unsigned count = 0;
    sink_->is_sated = false;
    while (count < max_batch && !closed_ && !sink_->is_sated) {
        const Announcement next = reader_.front();
        if (!reader_.is_new(next)) {
            break;
        }
        const std::byte* data = reader_.data_of(next);
        if (data == nullptr) [[unlikely]] {
            fail(UCS_ERR_IO_ERROR);
            return count + 1;
        }
        if (next.offset != 0) [[likely]] {
            sink_->on_message(next.id, {data, next.length});
            ++count;
        } else if (next.id != 0) {
            on_doorbell();
            ++count;
        }
        reader_.pop(next);
    }
    if (peer_sleeps_ && count != 0) [[unlikely]] {
        wake_peer_if(incoming_.writer_sleeps);
    }
    if (blocked_ && writer_.has_reader_moved()) {
        blocked_ = false;
        sink_->on_writable();
        ++count;
    }
    return count;
}

/// Each side writes, fences, and then reads what the other writes, so one of them sees the other.
[[gnu::noinline]] void RingLink::wake_peer_if(std::atomic<bool>& sleeps)
{
    full_fence();
    if (sleeps.load(std::memory_order_relaxed) && sleeps.exchange(false)) {
        wake_peer();
    }
}

void RingLink::arm_rings()
{
    incoming_.reader_sleeps.store(true, std::memory_order_relaxed);
    outgoing_.writer_sleeps.store(blocked_, std::memory_order_relaxed);
}

bool RingLink::has_ring_work() const
{
    return !closed_ && (reader_.has_message() || (blocked_ && writer_.has_reader_moved()));
}

void RingLink::close_rings()
{
    closed_ = true;
    incoming_.reader_has_closed.store(true, std::memory_order_relaxed);
    writer_.close();
    blocked_ = false;
}

void RingLink::fail(Status status)
{
    close();
    sink_->on_error(status);
}

} // namespace weft::uct
