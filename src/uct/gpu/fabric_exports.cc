#include "uct/gpu/fabric_exports.h"

#include "uct/gpu/exporter.h"

namespace weft::uct::gpu {

FabricExports::FabricExports(Service& service, Listener listener)
    : listener_(std::move(listener)),
      timer_(
          service, [this] { look_for_freed(); }, Service::Thread::chores)
{}

void FabricExports::check(AddressRange span, const Witness& witness)
{
    auto next = parts_.upper_bound(span.address);
    while (next != parts_.end() && next->second.name.base < span.end()) {
        Part& part = next->second;
        const bool exists =
            std::exchange(part.checked_for, witness) == witness || still_exists(part.name);
        next = exists ? std::next(next) : drop(next);
    }
}

void FabricExports::cover(AddressRange range, const Witness& witness)
{
    for (std::uint64_t next = range.address; next < range.end();) {
        const auto known = parts_.upper_bound(next);
        next = known != parts_.end() && known->second.name.base <= next ? known->first
                                                                        : add(next, witness);
    }
}

/// Returns the end of the part that holds the address.
std::uint64_t FabricExports::add(std::uint64_t address, const Witness& witness)
{
    const auto& [vendor, allocation] = locate(pointer_to(address), 1);
    if (vendor == nullptr || !allocation.has_fabric_handle) {
        throw Error(UCS_ERR_UNSUPPORTED, "some of the memory has no fabric handle");
    }
    const PartName name{0, allocation.base, allocation.length, allocation.id};
    auto older = parts_.upper_bound(name.base);
    while (older != parts_.end() && older->second.name.base < name.end()) {
        older = drop(older);
    }
    if (parts_.size() == max_fabric_parts) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "too many fabric handles have been given to one peer");
    }
    SharedPart shared{};
    int descriptor = -1;
    gpu::check(vendor->load().export_memory(allocation, shared, descriptor));
    if (const Fd instead(descriptor); instead) {
        throw Error(UCS_ERR_UNSUPPORTED, "the driver would not export a fabric handle",
                    "see that IMEX is running, and that this process may use one of its channels");
    }
    std::unique_lock held(mutex_);
    parts_.emplace(name.end(), Part{name, witness});
    if (!std::exchange(is_looking_, true)) {
        timer_.start(free_check_period);
    }
    held.unlock();
    listener_.on_exported(name.base, shared);
    return name.end();
}

FabricExports::Parts::iterator FabricExports::drop(Parts::iterator part)
{
    listener_.on_dropped(part->second.name.base);
    const std::lock_guard held(mutex_);
    return parts_.erase(part);
}

void FabricExports::drop_freed()
{
    std::unique_lock held(mutex_);
    const std::vector<PartName> freed = std::exchange(freed_, {});
    held.unlock();
    for (const PartName& name : freed) {
        if (const auto part = parts_.find(name.end());
            part != parts_.end() && part->second.name.id == name.id) {
            drop(part);
        }
    }
}

/// It looks at no more while the worker has yet to take the last that it found.
void FabricExports::look_for_freed()
{
    std::vector<PartName> names;
    std::unique_lock held(mutex_);
    is_looking_ = !parts_.empty();
    if (is_looking_) {
        timer_.start(free_check_period);
    }
    const std::size_t count = freed_.empty() ? std::min(parts_.size(), max_checks_per_period) : 0;
    for (auto next = parts_.upper_bound(looked_to_); names.size() < count; ++next) {
        next = next != parts_.end() ? next : parts_.begin();
        names.push_back(next->second.name);
        looked_to_ = next->first;
    }
    held.unlock();
    std::erase_if(names, still_exists);
    if (!names.empty()) {
        held.lock();
        freed_ = std::move(names);
        held.unlock();
        listener_.on_freed();
    }
}

} // namespace weft::uct::gpu
