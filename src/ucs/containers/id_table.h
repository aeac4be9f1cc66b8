// Names for objects that are safe to hand to a peer.
#pragma once

#include <cstdint>
#include <vector>

namespace weft {

/// An id is an index with a generation, and never zero. A stale or invented one finds nothing.
template <class T>
class IdTable {
public:
    std::uint64_t add(T& item)
    {
        if (free_ == none) {
            entries_.push_back({});
            free_ = static_cast<std::uint32_t>(entries_.size() - 1);
        }
        const std::uint32_t index = free_;
        Entry& entry = entries_[index];
        free_ = entry.next_free;
        entry.item = &item;
        return std::uint64_t{entry.generation} << 32 | index;
    }

    T* find(std::uint64_t id) const
    {
        const auto index = static_cast<std::uint32_t>(id);
        const bool valid = index < entries_.size() && entries_[index].generation == id >> 32;
        return valid ? entries_[index].item : nullptr;
    }

    void erase(std::uint64_t id)
    {
        const auto index = static_cast<std::uint32_t>(id);
        Entry& entry = entries_[index];
        entry = {nullptr, entry.generation == UINT32_MAX ? 1 : entry.generation + 1, free_};
        free_ = index;
    }

private:
    static constexpr std::uint32_t none = UINT32_MAX;

    struct Entry {
        T* item = nullptr;
        std::uint32_t generation = 1;
        std::uint32_t next_free = none;
    };

    std::vector<Entry> entries_;
    std::uint32_t free_ = none;
};

} // namespace weft
