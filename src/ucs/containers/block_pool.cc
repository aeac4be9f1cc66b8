#include "ucs/containers/block_pool.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

namespace weft {
namespace {

constexpr std::size_t min_block = 128;

struct SizeClass {
    std::size_t index;
    std::size_t size;
};

/// Eight classes to each power of two.
SizeClass class_of(std::size_t size)
{
    const std::size_t last = std::max(size, min_block) - 1;
    const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 4;
    const std::size_t steps = last >> shift;
    return {(shift - 3) * 8 + steps - 8, (steps + 1) << shift};
}

} // namespace

BlockPool::~BlockPool()
{
    for (std::byte* block : free_) {
        while (block != nullptr) {
            ::operator delete(std::exchange(block, load<std::byte*>(block)));
        }
    }
}

BlockPool::Block BlockPool::get(std::size_t size)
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

void BlockPool::put(std::byte* block, std::size_t size)
{
    if (size > max_kept_block || kept_bytes_ + size > max_kept_bytes) {
        ::operator delete(block);
        return;
    }
    std::byte*& first = free_[class_of(size).index];
    store(block, first);
    first = block;
    kept_bytes_ += size;
}

} // namespace weft
