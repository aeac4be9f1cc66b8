// A hash table from 64-bit keys to intrusive first-in, first-out queues.
#pragma once

#include "ucs/containers/list.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace weft {

/// Each operation takes constant time, however many items share a key. A queue is a circle of
/// hooks with no head of its own, because slots move.
template <class T, class Tag = T>
class KeyedQueues {
public:
    KeyedQueues() { resize(16); }

    bool empty() const { return keys_ == 0; }

    /// The oldest item with this key, or null.
    T* front(std::uint64_t key) const { return static_cast<T*>(slots_[locate(key)].oldest); }

    /// After this, one push_back cannot fail.
    void make_room()
    {
        if (2 * keys_ > last_) [[unlikely]] {
            resize(2 * slots_.size());
        }
    }

    void push_back(std::uint64_t key, T& item)
    {
        make_room();
        Hook<Tag>& hook = item;
        Slot& slot = slots_[locate(key)];
        if (slot.oldest != nullptr) {
            hook.link_before(*slot.oldest);
            return;
        }
        hook.next = hook.previous = &hook;
        slot = {key, &hook};
        ++keys_;
    }

    void erase(std::uint64_t key, T& item)
    {
        Hook<Tag>& hook = item;
        const std::size_t at = locate(key);
        if (hook.next == &hook) {
            vacate(at);
        } else if (slots_[at].oldest == &hook) {
            slots_[at].oldest = hook.next;
        }
        hook.unlink();
    }

private:
    struct Slot {
        std::uint64_t key = 0;
        Hook<Tag>* oldest = nullptr;
    };

    std::size_t home(std::uint64_t key) const
    {
        return ((key ^ key >> 29) * 0x9e3779b97f4a7c15) >> shift_;
    }

    /// The slot of `key`, or the empty one where it belongs.
    std::size_t locate(std::uint64_t key) const
    {
        std::size_t at = home(key);
        while (slots_[at].oldest != nullptr && slots_[at].key != key) {
            at = (at + 1) & last_;
        }
        return at;
    }

    /// Moves later slots back into the hole, so that no search needs a tombstone to cross it.
    void vacate(std::size_t hole)
    {
        for (std::size_t at = (hole + 1) & last_; slots_[at].oldest; at = (at + 1) & last_) {
            if (((at - home(slots_[at].key)) & last_) >= ((at - hole) & last_)) {
                slots_[hole] = slots_[at];
                hole = at;
            }
        }
        slots_[hole].oldest = nullptr;
        --keys_;
    }

    [[gnu::noinline]] void resize(std::size_t size)
    {
        const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(size));
        last_ = size - 1;
        shift_ = std::countl_zero(std::uint64_t{last_});
        for (const Slot& slot : old) {
            if (slot.oldest != nullptr) {
                slots_[locate(slot.key)] = slot;
            }
        }
    }

    std::vector<Slot> slots_;
    std::size_t keys_ = 0;
    std::size_t last_ = 0;
    int shift_ = 0;
};

} // namespace weft
