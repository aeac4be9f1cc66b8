// Recycles heap blocks of any size, so that steady traffic does not reach the allocator.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/non_movable.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

namespace weft {

/// Sizes are rounded up by at most an eighth, and the memory kept for reuse is bounded.
/// It takes no lock, and must outlive its blocks.
class BlockPool : NonMovable {
public:
    struct Return {
        BlockPool* pool;
        std::size_t size;
        void operator()(std::byte* block) const { pool->put(block, size); }
    };
    using Block = std::unique_ptr<std::byte, Return>;

    ~BlockPool()
    {
        for (std::byte* block : free_) {
            while (block != nullptr) {
                ::operator delete(std::exchange(block, load<std::byte*>(block)));
            }
        }
    }

    [[gnu::always_inline]] Block get(std::size_t size)
    {
        if (size <= max_kept_block) {
            const SizeClass fit = class_of(size);
            size = fit.size;
            if (std::byte* block = free_[fit.index]) {
                free_[fit.index] = load<std::byte*>(block);
                kept_bytes_ -= size;
                return {block, {this, size}};
            }
        }
        return {static_cast<std::byte*>(::operator new(size)), {this, size}};
    }

    static std::size_t size_of(const Block& block) { return block ? block.get_deleter().size : 0; }

    bool may_keep_long_blocks() const { return kept_bytes_ >= min_long_block; }

    /// Frees the long blocks of each size that has not been used since the previous call, after
    /// showing each to `before_free`.
    void trim(void (*before_free)(MutableBytes block))
    {
        for (SizeClass fit = class_of(min_long_block); fit.size <= max_kept_block;
             fit = class_of(fit.size + 1)) {
            const bool was_used = std::exchange(was_used_[fit.index], false);
            while (std::byte* block = was_used ? nullptr : free_[fit.index]) {
                free_[fit.index] = load<std::byte*>(block);
                kept_bytes_ -= fit.size;
                before_free({block, fit.size});
                ::operator delete(block);
            }
        }
    }

private:
    static constexpr std::size_t min_long_block = 16 * kib;
    static constexpr std::size_t max_kept_bytes = 8 * mib;
    static constexpr std::size_t max_kept_block = 2 * mib;

    template <class T>
    friend class Pooled;

    struct SizeClass {
        std::size_t index;
        std::size_t size;
    };

    /// Eight classes to each power of two, from 128 bytes.
    static constexpr SizeClass class_of(std::size_t size)
    {
        const std::size_t last = std::max<std::size_t>(size, 128) - 1;
        const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 4;
        const std::size_t steps = last >> shift;
        return {(shift - 3) * 8 + steps - 8, (steps + 1) << shift};
    }

    [[gnu::always_inline]] void put(std::byte* block, std::size_t size)
    {
        if (size > max_kept_block || kept_bytes_ + size > max_kept_bytes) {
            return ::operator delete(block);
        }
        const std::size_t index = class_of(size).index;
        store(block, std::exchange(free_[index], block));
        was_used_[index] = true;
        kept_bytes_ += size;
    }

    std::array<std::byte*, 128> free_{}; ///< By size class; each block starts with the next.
    std::array<bool, 128> was_used_{};
    std::size_t kept_bytes_ = 0;
};

/// An object that is made on first use, in a block of a pool. Until then it costs one pointer.
template <class T>
class Pooled : NonMovable {
public:
    ~Pooled()
    {
        if (node_ != nullptr) {
            const BlockPool::Return give_back{node_->pool, BlockPool::class_of(sizeof(Node)).size};
            node_->~Node();
            give_back(reinterpret_cast<std::byte*>(node_));
        }
    }

    template <class... Arguments>
    T& get(BlockPool& pool, Arguments&&... arguments)
    {
        if (node_ == nullptr) {
            BlockPool::Block block = pool.get(sizeof(Node));
            node_ = new (block.get()) Node{&pool, T(std::forward<Arguments>(arguments)...)};
            std::ignore = block.release();
        }
        return node_->value;
    }
    /// Once it has been made.
    T& operator*() const { return node_->value; }

private:
    struct Node {
        BlockPool* pool;
        T value;
    };

    Node* node_ = nullptr;
};

} // namespace weft
