// Level Zero's three types of memory, and which of it may be exported.
//
// The driver gives a DMA-BUF descriptor even for memory that was allocated without asking for one.
// That descriptor need not hold the memory: an adapter registers it, reads it without an error, and
// delivers other bytes. No call tells how memory was allocated, so only the module's own is known.
#pragma once

#include "ucs/os/fd.h"
#include "uct/ze/machine.h"

#include <optional>

namespace weft::uct::ze {

Allocation classify(std::uint64_t address, std::size_t length);

/// Throws, naming the GPU, if any cannot export.
void require_dmabuf_support();

/// What the module has allocated. Any thread may call it.
class OwnMemory {
public:
    Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options);
    void release(const Allocation& allocation);

    /// The descriptor of the whole allocation.
    Fd export_dmabuf(const Allocation& allocation, bool is_vouched_for);

private:
    const char* why_unexportable(const Allocation& allocation, bool is_vouched_for);

    std::mutex mutex_;
    std::map<std::uint64_t, const char*> refusals_; ///< By base, and null if it is exportable.
};

} // namespace weft::uct::ze
