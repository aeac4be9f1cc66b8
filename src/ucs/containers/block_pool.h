// Recycles heap blocks of any size, so that steady traffic does not reach the allocator.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/non_movable.h"

#include <array>
#include <memory>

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

    ~BlockPool();

    Block get(std::size_t size);

    static std::size_t size_of(const Block& block) { return block ? block.get_deleter().size : 0; }

private:
    static constexpr std::size_t max_kept_bytes = 8 * mib;
    static constexpr std::size_t max_kept_block = 2 * mib;

    void put(std::byte* block, std::size_t size);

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
            const BlockPool::Block last = std::move(node_->block);
            node_->~Node();
        }
    }

    template <class... Arguments>
    T& get(BlockPool& pool, Arguments&&... arguments)
    {
        if (node_ == nullptr) {
            BlockPool::Block block = pool.get(sizeof(Node));
            void* const place = block.get();
            node_ = new (place) Node{std::move(block), T(std::forward<Arguments>(arguments)...)};
        }
        return node_->value;
    }
    /// Once it has been made.
    T& operator*() const { return node_->value; }

private:
    struct Node {
        BlockPool::Block block;
        T value;
    };

    Node* node_ = nullptr;
};

} // namespace weft
