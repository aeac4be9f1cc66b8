#include "uct/gpu/station.h"

#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

/// Devices copy fastest when source and destination are aligned alike.
constexpr std::size_t word = 16;

} // namespace

Fragment::Fragment(Device& device, const Place& place, std::size_t size)
    : device_(device), place_(place), pages_(Mapping::of_zeros(size))
{
    check(device.pin_host(place, bytes()));
}

Station::Station(Device& device, const Place& place, std::size_t fragment_size,
                 const StationHooks& hooks)
    : device_(device), place_(place), fragment_size_(fragment_size), hooks_(hooks),
      up(device, place, hooks.on_work), down(device, place, hooks.on_work),
      across(device, place, hooks.on_work)
{}

/// What peers have put is delivered even though nobody here waits for it.
Station::~Station()
{
    up.wait_for();
}

MutableBytes Station::room_for_upload(std::uint64_t address, std::size_t length)
{
    if (uploads_.empty()) {
        uploads_.emplace_back(device_, place_, fragment_size_);
    }
    if (uploads_[upload_index_].used + word > fragment_size_) {
        up.submit();
        const std::size_t next = (upload_index_ + 1) % max_fragments;
        if (next == uploads_.size()) {
            uploads_.emplace_back(device_, place_, fragment_size_);
        }
        upload_index_ = next;
        up.wait_for(uploads_[next].mark);
        uploads_[next].used = 0;
    }
    Fragment& fragment = uploads_[upload_index_];
    fragment.used += (address - fragment.used) % word;
    return fragment.bytes().subspan(fragment.used,
                                    std::min(length, fragment_size_ - fragment.used));
}

std::uint64_t Station::upload(std::uint64_t address, std::size_t length, bool continues)
{
    Fragment& fragment = uploads_[upload_index_];
    fragment.mark = up.add({address, address_of(&fragment.bytes()[fragment.used]), length},
                           continues && fragment.used != 0);
    fragment.used += length;
    return fragment.mark;
}

std::optional<Slice> Station::room_for_download(std::size_t length, bool may_evict)
{
    length = std::min(length, fragment_size_);
    Fragment* fragment = downloads_.empty() ? nullptr : &downloads_[download_index_];
    if (fragment == nullptr || fragment->used + length > fragment_size_) {
        down.submit();
        fragment = next_for_download(may_evict);
    }
    if (fragment == nullptr) {
        return {};
    }
    const MutableBytes room = fragment->bytes().subspan(fragment->used, length);
    fragment->used += round_up(length, word);
    ++fragment->readers;
    return Slice{fragment, fragment->generation, room, 0};
}

/// The least recently filled comes first, so that links have had the longest to finish with it.
Fragment* Station::next_for_download(bool may_evict)
{
    if (downloads_.size() < max_fragments) {
        downloads_.emplace_back(device_, place_, fragment_size_);
        download_index_ = downloads_.size() - 1;
        return &downloads_.back();
    }
    for (std::size_t step = 1; step <= (may_evict ? 2 : 1) * max_fragments; ++step) {
        const std::size_t index = (download_index_ + step) % max_fragments;
        Fragment& fragment = downloads_[index];
        if (step > max_fragments ? down.has_reported(fragment.mark)
                                 : fragment.readers == 0 && down.has_finished(fragment.mark)) {
            if (std::exchange(fragment.is_lent, false)) {
                hooks_.take_back(fragment.bytes());
            }
            ++fragment.generation;
            fragment.used = fragment.readers = 0;
            download_index_ = index;
            return &fragment;
        }
    }
    return nullptr;
}

void Station::download(Slice& slice, std::size_t offset, Bytes from)
{
    slice.fragment->mark = slice.mark =
        down.add({address_of(&slice.bytes[offset]), address_of(from.data()), from.size()});
}

void Station::release(const Slice& slice)
{
    slice.fragment->readers -= slice.is_evicted() ? 0 : 1;
}

} // namespace weft::uct::gpu
