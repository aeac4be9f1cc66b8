#include "uct/gpu/device_fragments.h"

#include "ucs/os/log.h"

#include <algorithm>

namespace weft::uct::gpu {

void DeviceFragments::Share::change(bool wants, std::size_t held)
{
    pool.active_shares_ -= wants_ || held_ != 0 ? 1 : 0;
    wants_ = wants;
    held_ = held;
    pool.active_shares_ += wants_ || held_ != 0 ? 1 : 0;
}

DeviceFragments::Room::~Room()
{
    if (share_ != nullptr) {
        share_->change(share_->wants_, share_->held_ - area_->taken.extract(address_).mapped());
    }
}

const AllocationName& DeviceFragments::Room::allocation() const
{
    return area_->name;
}

/// Rooms mostly end in the order in which they were taken, so the end is tried first.
std::uint64_t DeviceFragments::Area::take(std::size_t wanted)
{
    std::uint64_t start = taken.empty() ? base : taken.rbegin()->first + taken.rbegin()->second;
    if (base + length - start < wanted) {
        start = base;
        for (auto next = taken.begin(); next != taken.end() && next->first - start < wanted;
             ++next) {
            start = next->first + next->second;
        }
    }
    if (base + length - start < wanted) {
        return 0;
    }
    taken.emplace(start, wanted);
    return start;
}

DeviceFragments::DeviceFragments(BackEnds& back_ends, const Location& any, const bool& has_gates)
    : back_ends_(back_ends), has_gates_(has_gates), vendor_(*any.vendor),
      context_(any.allocation.context), gpu_(back_ends.gpu_for_peers(any)),
      fragment_size_(back_ends.fragment_size(vendor_.device_type))
{}

bool DeviceFragments::grow()
{
    constexpr std::chrono::seconds pause_after_failure{10};
    if (areas_.size() > 1 || Clock::now() < next_attempt_) {
        return false;
    }
    const std::size_t length = fragment_size_ * (areas_.empty() ? 1 : shared_fragments);
    try {
        auto memory = std::make_unique<OwnedAllocation>(
            vendor_, vendor_.device_type, length,
            AllocOptions{.exportable = Ternary::no, .context = &context_, .has_gates = has_gates_});
        const Allocation allocation = memory->location().allocation;
        if (const char* reason = back_ends_.why_unshareable(allocation)) {
            next_attempt_ = Clock::time_point::max();
            failure_ = reason;
            unusable_ = std::move(memory);
            return false;
        }
        areas_.push_back(
            {std::move(memory), back_ends_.exporter.name(allocation), allocation.base, length});
        return true;
    } catch (const Error& error) {
        log::diag("cannot add fragments on a device: %s", error.what());
        next_attempt_ = Clock::now() + pause_after_failure;
        failure_ = error.what();
        return false;
    }
}

bool DeviceFragments::reserve(Share& share, std::size_t length, Room& room)
{
    length = round_up(length, alignment);
    share.set_wanting(true);
    if (share.holds_any() &&
        share.held_ + length > shared_fragments * fragment_size_ / active_shares_) {
        return false;
    }
    do {
        for (Area& area : areas_) {
            if (const std::uint64_t address = area.take(length)) {
                room.share_ = &share;
                room.area_ = &area;
                room.address_ = address;
                share.change(true, share.held_ + length);
                return true;
            }
        }
    } while (grow());
    return false;
}

} // namespace weft::uct::gpu
