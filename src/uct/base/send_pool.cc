#include "uct/base/send_pool.h"

#include "ucs/os/hash.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <csignal>

namespace weft::uct {
namespace {

/// Bytes that have changed mostly differ at one end or the other.
bool starts_with(const std::byte* place, Bytes bytes)
{
    return bytes.empty() || (place[bytes.size() - 1] == bytes.back() &&
                             std::memcmp(place, bytes.data(), bytes.size()) == 0);
}

bool has_pinned(const SendPool::Pins& pins, std::size_t offset)
{
    return (pins.zones >> offset / SendPool::zone_size & 1) != 0;
}

} // namespace

SendPool::SendPool() : file_(create_shared_file("weft-pool"))
{
    grow_shared_file(file_, size);
    memory_ = Mapping::of_file(file_, 0, size);
}

SendPool::Pins& SendPool::add_ring(const std::atomic<std::uint64_t>& consumed)
{
    return rings_.emplace_back(Pins{&consumed});
}

void SendPool::remove_ring(Pins& pins, Mapping memory, const std::atomic<bool>& has_reader_left,
                           pid_t reader)
{
    pins.memory = std::move(memory);
    pins.has_reader_left = &has_reader_left;
    pins.reader = reader;
    unpin_all_read(0);
}

inline void SendPool::pin(std::size_t offset, Pins& pins, std::uint64_t until)
{
    const std::size_t zone = offset / zone_size;
    zones_[zone].rings += (pins.zones >> zone & 1) ^ 1;
    pins.zones |= 1U << zone;
    pins.until[zone] = until;
    was_used_ = true;
}

bool SendPool::may_pin_another(Pins& pins)
{
    if (std::popcount(pins.zones) >= max_zones_of_ring) {
        unpin_read(pins);
    }
    return std::popcount(pins.zones) < max_zones_of_ring;
}

void SendPool::unpin_read(Pins& pins)
{
    const bool is_abandoned = pins.reader != 0 && (*pins.has_reader_left ||
                                                   (kill(pins.reader, 0) != 0 && errno == ESRCH));
    const std::uint64_t consumed =
        is_abandoned ? UINT64_MAX : pins.consumed->load(std::memory_order_acquire);
    for (std::uint32_t left = pins.zones; left != 0; left &= left - 1) {
        if (const auto zone = static_cast<std::size_t>(std::countr_zero(left));
            pins.until[zone] <= consumed) {
            pins.zones &= ~(1U << zone);
            --zones_[zone].rings;
        }
    }
}

/// For the rings that pin any of `zones`, and those that have been removed.
void SendPool::unpin_all_read(std::uint32_t zones)
{
    for (Pins& pins : rings_) {
        if ((pins.zones & zones) != 0 || pins.reader != 0) {
            unpin_read(pins);
        }
    }
    rings_.remove_if([](const Pins& pins) { return pins.reader != 0 && pins.zones == 0; });
}

bool SendPool::enter_next_zone()
{
    const std::size_t first = zone_end_ / zone_size % zone_count;
    for (std::size_t tried = 0; tried < zone_count; ++tried) {
        const std::size_t zone = (first + tried) % zone_count;
        if (zones_[zone].rings != 0 && tried < 2) { // Each reader's count is a cache miss.
            unpin_all_read(tried == 0 ? 1U << zone : ~0U);
        }
        if (zones_[zone].rings == 0) {
            zones_[zone].epoch = ++last_epoch_;
            head_ = zone * zone_size;
            zone_end_ = head_ + zone_size;
            return true;
        }
    }
    return false;
}

/// Ending on a line aligns a payload of a round size, whatever header precedes it.
std::byte* SendPool::take(std::size_t length, Pins& pins, std::uint64_t until)
{
    const std::size_t room = round_up(length, cache_line);
    const bool fits = head_ + room <= zone_end_;
    if (room > zone_size || !((fits && has_pinned(pins, head_)) || may_pin_another(pins)) ||
        !(fits || enter_next_zone())) {
        return nullptr;
    }
    pin(head_, pins, until);
    head_ += room;
    return memory_.data() + head_ - round_up(length, 8);
}

const std::byte* SendPool::store(Bytes header, Bytes payload, Pins& pins, std::uint64_t until)
{
    const std::size_t length = header.size() + payload.size();
    Copy& last = copies_[index_by_address(payload.data(), copies_.size())];
    if (last.source == payload.data() && last.length == length &&
        last.epoch == zones_[last.offset / zone_size].epoch) {
        const std::byte* place = memory_.data() + last.offset;
        if (starts_with(place, header) && starts_with(place + header.size(), payload) &&
            (has_pinned(pins, last.offset) || may_pin_another(pins))) {
            pin(last.offset, pins, until);
            return place;
        }
    }
    std::byte* room = take(length, pins, until);
    if (room != nullptr) {
        copier_.copy(copy_bytes(room, header), payload);
        last = {payload.data(), static_cast<std::uint32_t>(length),
                static_cast<std::uint32_t>(offset_of(room)), last_epoch_};
    }
    return room;
}

bool SendPool::holds_more_than(std::size_t length, Pins& pins)
{
    unpin_read(pins);
    return static_cast<std::size_t>(std::popcount(pins.zones)) > length / (zone_size / 2) + 1;
}

void SendPool::trim()
{
    unpin_all_read(~0U);
    const bool is_read = std::ranges::all_of(zones_, [](auto zone) { return zone.rings == 0; });
    if (!std::exchange(was_used_, false) && is_read && zone_end_ != 0) {
        free_shared_pages(memory_.bytes());
        zones_ = {};
        head_ = zone_end_ = 0;
    }
}

} // namespace weft::uct
