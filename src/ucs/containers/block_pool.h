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

private:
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
        store(block, std::exchange(free_[class_of(size).index], block));
        kept_bytes_ += size;
    }

    std::array<std::byte*, 128> free_{}; ///< By size class; each block starts with the next.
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
