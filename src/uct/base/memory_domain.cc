#include "uct/base/memory_domain.h"

#include "ucs/base/text.h"
#include "ucs/os/hash.h"
#include "ucs/os/spin.h"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <algorithm>

namespace weft::uct {
namespace {

/// Pages of a shared file are not counted against any limit until they are touched.
void require_room_for(std::size_t length)
{
    struct sysinfo machine = {};
    if (sysinfo(&machine) == 0 &&
        length / machine.mem_unit > machine.totalram + machine.totalswap) {
        throw Error(UCS_ERR_NO_MEMORY, "cannot allocate " + size_text(length) +
                                           ": that is more than this machine's memory");
    }
}

SharedFile create_file()
{
    return std::make_shared<Fd>(create_shared_file("weft-memory"));
}

} // namespace

/// `region` is written only while the generation is zero and no pin has passed its check.
struct MemoryDomain::Slot {
    Generation generation;
    std::atomic<std::uint64_t> pins;
    const Region* region;
};

Region::Region(MemoryDomain& domain, const Key& key, Mapping pages, SharedFile file)
    : domain_(domain), key_(key), pages_(std::move(pages)), file_(std::move(file))
{}

Region::~Region()
{
    mem_reg_.reset();
    domain_.remove(*this);
}

void Region::withdraw()
{
    domain_.table_.as<MemoryDomain::Generation>()[key_.name.index] = key_.name.ending();
}

void Region::renew()
{
    key_.name.generation = random_word();
    domain_.slots_.as<MemoryDomain::Slot>()[key_.name.index].generation = key_.name.generation;
    domain_.table_.as<MemoryDomain::Generation>()[key_.name.index] = key_.name.generation;
}

const Key& MemoryDomain::Pin::key() const
{
    return slot_->region->key();
}

void MemoryDomain::Pin::Release::operator()(Slot* slot) const
{
    slot->pins.fetch_sub(1, std::memory_order_release);
}

MemoryDomain::Subscription::Subscription(MemoryDomain& domain, Subscriber subscriber)
    : domain_(domain)
{
    const std::lock_guard held(domain.subscribers_mutex_);
    entry_ = domain.subscribers_.insert(domain.subscribers_.end(), std::move(subscriber));
}

MemoryDomain::Subscription::~Subscription()
{
    const std::lock_guard held(domain_.subscribers_mutex_);
    domain_.subscribers_.erase(entry_);
}

MemoryDomain::MemoryDomain()
    : table_file_(create_file()), slots_(Mapping::of_zeros(max_regions * sizeof(Slot))),
      newest_file_(table_file_)
{
    grow_shared_file(file(), table_size);
    table_ = Mapping::of_file(file(), 0, table_size);
}

std::unique_ptr<Region> MemoryDomain::expose(void* address, std::size_t length,
                                             std::uint32_t rights, ucs_memory_type_t type,
                                             const AllocationName& allocation)
{
    const std::lock_guard held(mutex_);
    return add({{}, address_of(address), length, 0, rights, type, allocation});
}

std::unique_ptr<Region> MemoryDomain::allocate(std::size_t length, std::uint32_t rights,
                                               void* fixed)
{
    require_room_for(length);
    const std::lock_guard held(mutex_);
    const std::size_t size = round_up(std::max<std::size_t>(length, 1), page_size());
    const std::size_t end = round_up(file_size_, size >= huge_page_size ? huge_page_size : 1);
    const bool is_full = end + size > max_file_size();
    const SharedFile file = is_full ? create_file() : newest_file_;
    const std::size_t offset = is_full ? page_size() : end; // 0 stands for no file.
    grow_shared_file(*file, offset + size);
    newest_file_ = file;
    file_size_ = offset + size;
    Mapping pages = Mapping::of_file(*file, offset, size, fixed);
    pages.ask_for_huge_pages();
    const Key key{{}, address_of(pages.data()), length, offset, rights, UCS_MEMORY_TYPE_HOST};
    return add(key, std::move(pages), file);
}

std::unique_ptr<Region> MemoryDomain::add(Key key, Mapping pages, SharedFile file)
{
    if (free_slots_.empty()) {
        if (used_slots_ == max_regions) {
            throw Error(UCS_ERR_EXCEEDS_LIMIT,
                        format("cannot map more than %zu regions in one context", max_regions));
        }
        if (free_slots_.capacity() <= used_slots_) {
            free_slots_.reserve(2 * used_slots_ + 1); // So that remove() cannot fail.
        }
        free_slots_.push_back(used_slots_++);
    }
    key.name = {free_slots_.back(), random_word()};
    std::map<std::uint64_t, Key> entry;
    if (key.file_offset != 0) {
        entry.emplace(key.address, key);
    }
    std::unique_ptr<Region> region(new Region(*this, key, std::move(pages), std::move(file)));
    free_slots_.pop_back();
    allocations_.merge(entry);
    has_allocations_ = !allocations_.empty();
    Slot& slot = slots_.as<Slot>()[key.name.index];
    slot.region = region.get();
    slot.generation = key.name.generation;
    table_.as<Generation>()[key.name.index] = key.name.generation;
    return region;
}

void MemoryDomain::remove(const Region& region)
{
    const Key& key = region.key();
    Generation& shown = table_.as<Generation>()[key.name.index];
    shown = key.name.ending();
    end_accesses(key);
    shown = 0;
    if (region.file_) { // This frees the pages even though peers may still map them.
        fallocate(region.file_->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(key.file_offset), static_cast<off_t>(region.pages_.size()));
    }
    const std::lock_guard held(mutex_);
    free_slots_.push_back(key.name.index);
    if (region.file_) {
        allocations_.erase(key.address);
        has_allocations_ = !allocations_.empty();
    }
}

/// A peer is waited for with no lock held, so that nothing else waits behind it.
void MemoryDomain::end_accesses(const Key& key)
{
    Slot& slot = slots_.as<Slot>()[key.name.index];
    slot.generation = 0;
    for (Backoff backoff; slot.pins != 0;) {
        backoff.pause();
    }
    {
        const std::lock_guard held(subscribers_mutex_);
        for (const Subscriber& subscriber : subscribers_) {
            subscriber.revoke({pointer_to(key.address), key.length});
        }
    }
    const auto is_written = [&] {
        const std::lock_guard held(subscribers_mutex_);
        return std::ranges::any_of(
            subscribers_, [&](const Subscriber& one) { return one.is_written_by_peer(key.name); });
    };
    for (Backoff backoff; is_written();) {
        backoff.pause_or_sleep();
    }
}

MemoryDomain::Pin MemoryDomain::pin(RegionName name)
{
    Pin pin;
    if (name.index >= max_regions || name.generation == 0) {
        return pin;
    }
    Slot& slot = slots_.as<Slot>()[name.index];
    ++slot.pins;
    pin.slot_.reset(&slot);
    if (slot.generation == name.generation) {
        pin.status_ = UCS_OK;
        pin.is_on_device_ = slot.region->key().memory_type != UCS_MEMORY_TYPE_HOST;
    }
    return pin;
}

MemoryDomain::Pin MemoryDomain::pin(RegionName name, std::uint64_t address, std::size_t length,
                                    std::uint32_t rights)
{
    Pin held = pin(name);
    const Key* key = held.status() == UCS_OK ? &held.key() : nullptr;
    return key != nullptr && key->covers(address, length) && (key->rights & rights) == rights
               ? std::move(held)
               : Pin();
}

SharedFile MemoryDomain::file_of(RegionName name)
{
    if (name.index >= max_regions || name.generation == 0) {
        return nullptr;
    }
    const std::lock_guard held(mutex_);
    const Slot& slot = slots_.as<Slot>()[name.index];
    return slot.generation == name.generation ? slot.region->file_ : nullptr;
}

RemoteMapping MemoryDomain::mapping_of(const Key& key)
{
    if (key.name.index >= max_regions) {
        return {};
    }
    Slot& slot = slots_.as<Slot>()[key.name.index];
    return {.generation = &slot.generation, .base = pointer_to(key.address), .pins = &slot.pins};
}

std::optional<Key> MemoryDomain::find_allocation(Bytes bytes)
{
    if (!has_allocations_.load(std::memory_order_relaxed)) {
        return {};
    }
    const std::lock_guard held(mutex_);
    const std::uint64_t address = address_of(bytes.data());
    const auto after = allocations_.upper_bound(address);
    if (after == allocations_.begin() || !std::prev(after)->second.covers(address, bytes.size())) {
        return {};
    }
    return std::prev(after)->second;
}

const MemoryDomain::Generation* MemoryDomain::generation_in(const Mapping& table,
                                                            std::uint64_t index)
{
    return index < table.size() / sizeof(Generation) ? table.as<Generation>() + index : nullptr;
}

} // namespace weft::uct
