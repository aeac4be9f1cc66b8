// Two kernels that do whole lists of copies, which they read in place from pinned memory.
//
// weft_gather does one list for the price of one launch. weft_serve stands in one of the
// application's streams, and does the lists that the host gives it while that stream waits.
#pragma once

#include "uct/cuda/base/driver.h"

#include <atomic>

namespace weft::uct::cuda {

/// One block of threads does each entry, so longer copies are cut into pieces of this size.
constexpr std::size_t gather_piece = 32 * kib;

/// On the device, since a launch could wait a millisecond for a word across a busy bus. Before one
/// with a ticket copies anything, it stores `started` and then loads `recalled`. So a stream that
/// stores and loads them the other way round finds out whether it will.
struct alignas(32) RecallWords {
    std::uint64_t started;
    std::uint64_t recalled; ///< Launches with tickets up to this copy nothing.
    std::uint64_t verdict;
};

/// Launches that share a slot must not overlap.
constexpr std::uint32_t recall_slots = 1024;
constexpr std::uint32_t serve_slots = 16384;

/// What makes a launch of weft_gather one that can be recalled.
struct Ticket {
    std::uint64_t number = 0; ///< Higher than any before it in the process. 0 for none.
    std::uint32_t slot = 0;
    std::atomic<std::uint64_t>* hint = nullptr; ///< Pinned. It gets `started` too, in its own time.
};

/// In pinned memory. weft_serve does each new command, and then repeats it in `served`.
struct Mailbox {
    std::atomic<std::uint64_t> command;
    std::atomic<std::uint64_t> served;
};

/// Do `count` entries of the lists from `first` onwards, and then perhaps end. A command differs
/// from the one before it by its `serial`, and is never 0.
constexpr std::uint64_t serve_command(std::uint64_t serial, std::uint64_t first,
                                      std::uint16_t count, bool is_last)
{
    return std::uint64_t{1} << 63 | serial << 41 | std::uint64_t{is_last} << 40 | first << 16 |
           count;
}

struct Kernels {
    void gather(std::span<const Copy> list, const Ticket& ticket, CUstream stream) const;
    /// For one copy, which needs no list.
    void gather(const Copy& only, std::uint64_t piece, const Ticket& ticket, CUstream stream) const;
    void serve(Mailbox& mailbox, const Copy* lists, std::uint32_t slot, CUstream stream) const;

    std::uint64_t words_of(std::uint32_t slot) const
    {
        return recall_words + slot * sizeof(RecallWords);
    }

    explicit operator bool() const { return gather_function != nullptr; }

    CUfunction gather_function = nullptr;
    CUfunction serve_function = nullptr;
    CUdeviceptr recall_words = 0;
};

/// The context must be current. The first call for it waits for its kernels, holds up other
/// threads, and logs the reason if these cannot run there. They are never unloaded, because that
/// too would wait for the application's kernels.
void load_kernels(const GpuContext& context);

/// False until they have been loaded there.
Kernels kernels_in(const GpuContext& context);

/// Both of those, but it waits if another thread is loading them.
Kernels await_kernels(const GpuContext& context);

} // namespace weft::uct::cuda
