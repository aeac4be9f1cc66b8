// What a vendor writes in order to have a module: one table of functions. From it module.cc makes
// the Device, whose calls turn exceptions into results, and the module's entry point.
#pragma once

#include "uct/gpu/kit/edge.h"

namespace weft::uct::kit {

struct DmaBuf {
    int descriptor = -1;
    std::uint64_t offset = 0; ///< Where the range begins in it.
};

/// Each function does what Device's call of that name does, but returns its answer and throws its
/// failure. Those with a default are optional.
struct Backend {
    const char* name;    ///< For messages.
    std::uint32_t types; ///< A bit for each type of memory that it allocates.
    void (*load_driver)();
    int (*count_gpus)(); ///< Starts the driver, and throws if it has no GPU.
    std::string (*describe_gpu)(int ordinal);
    Allocation (*classify)(std::uint64_t address, std::size_t length);
    std::string (*bus_address)(const GpuContext&) = nullptr;
    void (*synchronize_memops)(const Allocation&, Exposure) = nullptr;
    void (*prepare)(const GpuContext*) = nullptr;
    void (*await_idle)(const GpuContext&) = nullptr;
    void (*check_access)(const GpuContext&, Accessor, Bytes range) = nullptr;
    /// The type is one of `types`, and the length can be rounded up without overflow.
    Allocation (*allocate)(ucs_memory_type_t, std::size_t length, const AllocOptions&);
    void (*release)(const Allocation&);
    void (*pin_host)(const GpuContext&, MutableBytes);
    void (*unpin_host)(const GpuContext&, MutableBytes);
    /// The allocation is shareable, and the descriptor starts as -1.
    SharedPart (*export_memory)(const Allocation&, int& descriptor) = nullptr;
    Imported (*import_memory)(const GpuContext&, const SharedPart&, int descriptor) = nullptr;
    Imported (*join_imports)(const GpuContext&, std::span<const Bytes> imports) = nullptr;
    void (*close_import)(const GpuContext&, const Imported&) = nullptr;
    void (*check_dmabuf_support)() = nullptr;
    /// The range lies within the allocation, and is not empty.
    DmaBuf (*export_dmabuf)(const Allocation&, Bytes range, bool is_vouched_for);
    DeviceQueue* (*open_queue)(const GpuContext&);
    GpuContext (*prepare_stream)(void* stream) = nullptr;
    StreamGate* (*make_gate)(void* stream) = nullptr;
};

/// Each module defines it.
extern const Backend backend;

} // namespace weft::uct::kit
