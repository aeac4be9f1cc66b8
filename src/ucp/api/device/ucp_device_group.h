/* How the threads of a warp, a block or a grid share a copy. Only ucp_device_impl.h uses it. */
#ifndef WEFT_UCP_API_DEVICE_UCP_DEVICE_GROUP_H
#define WEFT_UCP_API_DEVICE_UCP_DEVICE_GROUP_H

#include <ucs/sys/device_code.h>

#ifdef __CUDACC__

#include <cooperative_groups.h>

namespace weft_device {

/// The threads that make a call together. `rank` counts from 0 to `size`.
template <ucs_device_level_t level>
struct Group {
    __device__ Group()
    {
        const unsigned in_block =
            threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
        const unsigned per_block = blockDim.x * blockDim.y * blockDim.z;
        if (level == UCS_DEVICE_LEVEL_WARP) { // A block's last warp may not be full.
            rank = in_block % UCS_DEVICE_NUM_THREADS_IN_WARP;
            size = min(per_block - (in_block - rank), unsigned(UCS_DEVICE_NUM_THREADS_IN_WARP));
        } else if (level == UCS_DEVICE_LEVEL_BLOCK) {
            rank = in_block;
            size = per_block;
        } else if (level == UCS_DEVICE_LEVEL_GRID) { // All resident at once, so 32 bits count them.
            rank = in_block +
                   per_block * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
            size = per_block * gridDim.x * gridDim.y * gridDim.z;
        }
    }

    /// Blocks can wait for each other only if they were launched to run at the same time.
    __device__ bool can_meet() const
    {
        return level != UCS_DEVICE_LEVEL_GRID || cooperative_groups::this_grid().is_valid();
    }

    /// What any of the threads did before this comes before what any of them does after it.
    __device__ void meet() const
    {
        if (level == UCS_DEVICE_LEVEL_WARP) {
            __syncwarp(~0U >> (UCS_DEVICE_NUM_THREADS_IN_WARP - size));
        } else if (level == UCS_DEVICE_LEVEL_BLOCK) {
            __syncthreads();
        } else if (level == UCS_DEVICE_LEVEL_GRID) {
            cooperative_groups::this_grid().sync();
        }
    }

    /// This thread's share of a copy, in the widest words that both ends can be aligned to.
    __device__ void copy(char* to, const char* from, size_t length) const
    {
        const uintptr_t skew = reinterpret_cast<uintptr_t>(to) ^ reinterpret_cast<uintptr_t>(from);
        if (skew % sizeof(uint4) == 0) {
            copy_aligning<uint4>(to, from, length);
        } else if (skew % sizeof(uint32_t) == 0) {
            copy_aligning<uint32_t>(to, from, length);
        } else {
            copy_words<char>(to, from, length);
        }
    }

    unsigned rank = 0;
    unsigned size = 1;

private:
    template <class Word>
    __device__ void copy_aligning(char* to, const char* from, size_t length) const
    {
        const size_t head = min(length, (0 - reinterpret_cast<uintptr_t>(to)) % sizeof(Word));
        const size_t words = (length - head) / sizeof(Word);
        const size_t done = head + words * sizeof(Word);
        copy_words<char>(to, from, head);
        copy_words<Word>(to + head, from + head, words);
        copy_words<char>(to + done, from + done, length - done);
    }

    /// Several loads go out before the first store, since a store has to wait for its load.
    template <class Word>
    __device__ void copy_words(char* to_bytes, const char* from_bytes, size_t count) const
    {
        constexpr size_t depth = 4;
        Word* to = reinterpret_cast<Word*>(to_bytes);
        const Word* from = reinterpret_cast<const Word*>(from_bytes);
        size_t next = rank;
        for (; next + (depth - 1) * size < count; next += depth * size) {
            Word held[depth];
            for (size_t i = 0; i < depth; ++i) {
                held[i] = from[next + i * size];
            }
            for (size_t i = 0; i < depth; ++i) {
                to[next + i * size] = held[i];
            }
        }
        for (; next < count; next += size) {
            to[next] = from[next];
        }
    }
};

} // namespace weft_device

#endif
#endif
