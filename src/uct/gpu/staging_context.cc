#include "uct/gpu/staging_context.h"

#include "ucs/os/log.h"
#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

/// Devices copy fastest when source and destination are aligned alike.
constexpr std::size_t word = 16;

} // namespace

Pinning::Pinning(Device& device, const GpuContext& context, MutableBytes bytes)
    : device_(device), context_(context), bytes_(bytes)
{
    check(device.pin_host(context, bytes));
}

StagingContext::StagingContext(Device& device, const GpuContext& context, std::size_t fragment_size,
                               const StagingHooks& hooks)
    : device_(device), context_(context), fragment_size_(fragment_size), hooks_(hooks),
      upload_area_(Mapping::of_zeros(max_uploads * fragment_size)),
      h2d(device, context, hooks.on_work), d2h(device, context, hooks.on_work),
      d2d(device, context, hooks.on_work)
{
    upload_area_.ask_for_huge_pages();
}

/// Peers' puts must reach the device, though no request of this worker waits for their uploads.
StagingContext::~StagingContext()
{
    h2d.wait_for();
}

void StagingContext::add_upload_fragment()
{
    std::byte* start = upload_area_.data() + uploads_.size() * fragment_size_;
    uploads_.emplace_back(device_, context_, MutableBytes(start, fragment_size_));
}

void StagingContext::add_download_fragment()
{
    std::byte* start = pointer_to(download_area().address) + downloads_.size() * fragment_size_;
    downloads_.emplace_back(device_, context_, MutableBytes(start, fragment_size_));
}

void StagingContext::prepare_for_gates()
{
    if (!may_pin_) {
        return;
    }
    while (uploads_.size() < max_uploads) {
        add_upload_fragment();
    }
    while (downloads_.size() < max_downloads) {
        add_download_fragment();
    }
    may_pin_ = false;
}

MutableBytes StagingContext::reserve_upload(std::uint64_t address, std::size_t length)
{
    if (uploads_.empty()) {
        add_upload_fragment();
    }
    if (uploads_[upload_index_].used + word > fragment_size_) {
        h2d.submit();
        const std::size_t next = (upload_index_ + 1) % max_uploads;
        if (next == uploads_.size()) {
            add_upload_fragment();
        }
        upload_index_ = next;
        h2d.wait_for(uploads_[next].mark);
        uploads_[next].used = 0;
    }
    Fragment& fragment = uploads_[upload_index_];
    fragment.used += (address - fragment.used) % word;
    return fragment.bytes().subspan(fragment.used,
                                    std::min(length, fragment_size_ - fragment.used));
}

std::uint64_t StagingContext::commit_upload(std::uint64_t address, std::size_t length,
                                            bool continues)
{
    Fragment& fragment = uploads_[upload_index_];
    fragment.mark = h2d.add({address, address_of(&fragment.bytes()[fragment.used]), length},
                            continues && fragment.used != 0);
    fragment.used += length;
    return fragment.mark;
}

std::optional<Slice> StagingContext::reserve_landing(std::uint64_t address, std::size_t length)
{
    Fragment* fragment = landings_.empty() ? nullptr : &landings_[landing_index_];
    if (fragment == nullptr || fragment->used + word > fragment_size_) {
        fragment = next_for_landing();
    }
    if (fragment == nullptr) {
        return {};
    }
    fragment->used += (address - fragment->used) % word;
    const MutableBytes room = fragment->bytes().subspan(
        fragment->used, std::min(length, fragment_size_ - fragment->used));
    fragment->used += room.size();
    ++fragment->readers;
    return Slice{fragment, fragment->generation, room, 0};
}

/// Another is pinned only when none is ready, and the device is waited for only when that is all.
Fragment* StagingContext::next_for_landing()
{
    std::optional<std::size_t> oldest;
    for (std::size_t i = 0; i < landings_.size(); ++i) {
        if (landings_[i].readers == 0 && (!oldest || landings_[i].mark < landings_[*oldest].mark)) {
            oldest = i;
        }
    }
    if (may_pin_ && landings_.size() < max_landings &&
        !(oldest && h2d.has_finished(landings_[*oldest].mark))) {
        if (landing_area_.size() == 0) {
            landing_area_ = Mapping::of_zeros(max_landings * fragment_size_);
            landing_area_.ask_for_huge_pages();
        }
        landings_.emplace_back(
            device_, context_,
            landing_area_.bytes().subspan(landings_.size() * fragment_size_, fragment_size_));
        oldest = landings_.size() - 1;
    }
    if (!oldest) {
        return nullptr;
    }
    Fragment& fragment = landings_[landing_index_ = *oldest];
    h2d.wait_for(fragment.mark);
    fragment.used = 0;
    return &fragment;
}

std::uint64_t StagingContext::commit_landing(const Slice& slice, std::uint64_t address)
{
    slice.fragment->mark = h2d.add({address, address_of(slice.bytes.data()), slice.bytes.size()});
    if (slice.bytes.data() + slice.bytes.size() + word >
        slice.fragment->bytes().data() + fragment_size_) {
        h2d.submit();
    }
    return slice.fragment->mark;
}

std::optional<Slice> StagingContext::reserve_download(std::size_t length, bool may_evict)
{
    length = std::min(length, fragment_size_);
    Fragment* fragment = downloads_.empty() ? nullptr : &downloads_[download_index_];
    if (fragment == nullptr || fragment->used + length > fragment_size_) {
        d2h.submit();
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

/// The least recently filled fragment comes first, since links have had the longest to send it. The
/// first round looks for a free one, the second for one to evict, and the third even for one that
/// streams have yet to send, which must then be copied.
Fragment* StagingContext::next_for_download(bool may_evict)
{
    if (downloads_.size() < max_downloads) {
        add_download_fragment();
        download_index_ = downloads_.size() - 1;
        return &downloads_.back();
    }
    for (std::size_t step = 0; step < (may_evict ? 3 : 1) * max_downloads; ++step) {
        const std::size_t round = step / max_downloads;
        const std::size_t index = (download_index_ + 1 + step) % max_downloads;
        Fragment& fragment = downloads_[index];
        const bool can_take =
            fragment.remote_refs == 0 &&
            (round != 0 ? d2h.has_reported(fragment.mark)
                        : fragment.readers == 0 && d2h.has_finished(fragment.mark));
        if (can_take && (round == 2 || !fragment.is_referenced ||
                         !hooks_.links.is_sending_from(fragment.bytes()))) {
            if (std::exchange(fragment.is_referenced, false)) {
                hooks_.links.revoke(fragment.bytes());
            }
            ++fragment.generation;
            fragment.used = fragment.readers = 0;
            download_index_ = index;
            return &fragment;
        }
    }
    return nullptr;
}

void StagingContext::download(Slice& slice, std::size_t offset, Bytes from)
{
    slice.fragment->mark = slice.mark =
        d2h.add({address_of(&slice.bytes[offset]), address_of(from.data()), from.size()});
}

const Key& StagingContext::download_area()
{
    if (!download_area_) {
        download_area_ = hooks_.memory.allocate(max_downloads * fragment_size_, may_read);
    }
    return download_area_->key();
}

bool StagingContext::can_share(const Slice& slice) const
{
    const auto is_shared = [](const Fragment& fragment) { return fragment.remote_refs != 0; };
    return is_shared(*slice.fragment) ||
           std::ranges::count_if(downloads_, is_shared) < std::ptrdiff_t{max_downloads / 2};
}

bool StagingContext::pin_peer_area(MutableBytes area, const std::shared_ptr<const void>& owner)
{
    for (const auto& known : peer_areas_) {
        if (known->owner == owner) {
            return known->pinning.has_value();
        }
    }
    if (!may_pin_) {
        return false;
    }
    h2d.wait_for();
    for (auto& known : peer_areas_) {
        if (known->owner.use_count() == 1) {
            hooks_.releaser.release(device_, context_, std::move(known));
        }
    }
    peer_areas_.remove(nullptr);
    if (peer_areas_.size() == max_peer_areas) {
        return false;
    }
    PeerArea& added = *peer_areas_.emplace_back(std::make_shared<PeerArea>());
    added.owner = owner;
    try {
        added.pinning.emplace(device_, context_, area);
    } catch (const Error& error) {
        log::diag("a peer's fragments will be copied: %s", error.what());
    }
    return added.pinning.has_value();
}

void StagingContext::release(const Slice& slice)
{
    slice.fragment->readers -= slice.is_evicted() ? 0 : 1;
}

} // namespace weft::uct::gpu
