// The drivers and their GPUs, which are surveyed once.
//
// The module has one context for each driver, and uses it for the application's memory too. The
// specification confines an allocation to its own context, but gives no way to find that context,
// and Intel's driver shares allocations among all of its own.
#pragma once

#include "uct/gpu/kit/shared_pins.h"
#include "uct/ze/loader.h"

#include <list>
#include <memory>

namespace weft::uct::ze {

struct Platform;

using Uuid = std::array<std::uint8_t, ZE_MAX_DEVICE_UUID_SIZE>;

/// A device or a sub-device. It is what a GpuContext points to.
struct Gpu {
    static Gpu& at(const GpuContext& context) { return *static_cast<Gpu*>(context.handle); }
    GpuContext gpu_context() { return {this, 1}; }

    Platform& platform;
    ze_device_handle_t handle;
    std::string name;
    Uuid uuid; ///< The same in every process.
    bool is_root;
    std::uint32_t copy_group; ///< The group of engines that is best for copies.
    bool exports_dmabuf;
};

/// One driver.
struct Platform {
    explicit Platform(ze_driver_handle_t driver);

    /// Memory that is tied to no GPU goes through the first.
    Gpu& gpu_of(ze_device_handle_t handle);

    /// Pinning only gains speed, since each copy pins what is not pinned. So a failure is logged.
    static void pin_host(const GpuContext& context, MutableBytes pages);
    static void unpin_host(const GpuContext& context, MutableBytes pages);

    ze_context_handle_t context() const { return context_.get(); }

    std::list<Gpu> gpus;

private:
    void add_with_parts(ze_device_handle_t handle, bool is_root);
    static bool pin(const GpuContext& context, MutableBytes pages);
    static void unpin(const GpuContext& context, MutableBytes pages);

    ze_driver_handle_t driver_;
    std::unique_ptr<_ze_context_handle_t, DestroyWith<&Loader::zeContextDestroy>> context_;
    // An extension of Intel's driver, which may be null.
    ze_result_t (*import_pointer_)(ze_driver_handle_t, void*, std::size_t) = nullptr;
    ze_result_t (*release_pointer_)(ze_driver_handle_t, void*) = nullptr;
    kit::SharedPins<pin, unpin> pins_;
};

struct Machine {
    std::list<Platform> platforms;
    std::string failure; ///< Why a driver is not among them, or empty.
};

/// Null until somebody has started the drivers. It is on the message path.
Machine* running_machine();

/// Starts the drivers, and throws if they have no GPU.
std::vector<Gpu*> root_gpus();
std::string describe_gpu(int ordinal);
/// It serves for a bus address, which Level Zero 1.0 does not give.
std::string uuid_text(const GpuContext& context);

} // namespace weft::uct::ze
