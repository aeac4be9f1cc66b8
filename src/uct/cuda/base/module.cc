// The module's entry point, and the boundary at which exceptions become results.
#include "ucs/base/text.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/cuda_mem.h"
#include "uct/cuda/base/idle_probe.h"
#include "uct/cuda/base/memops.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/cuda_copy/dmabuf.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/cuda/cuda_copy/queue.h"
#include "uct/cuda/cuda_ipc/sharing.h"

#include <cstdio>

namespace weft::uct::cuda {
namespace {

std::string describe_gpu(int ordinal)
{
    const CUdevice device = device_at(ordinal);
    std::array<char, 128> name{};
    std::array<char, 32> bus{};
    std::size_t memory = 0;
    int version = 0;
    check(driver.cuDeviceGetName(name.data(), name.size(), device), "read a GPU's name");
    check(driver.cuDeviceGetPCIBusId(bus.data(), bus.size(), device), "read a GPU's bus address");
    check(driver.cuDeviceTotalMem_v2(&memory, device), "read a GPU's memory size");
    check(driver.cuDriverGetVersion(&version), "read the CUDA driver's version");
    return format("GPU %d: %s, %s, at %s, CUDA %d.%d\n", ordinal, name.data(),
                  size_text(memory).c_str(), bus.data(), version / 1000, version % 1000 / 10);
}

std::string describe_gpus()
{
    int count = 0;
    check(driver.cuInit(0), "start the CUDA driver");
    check(driver.cuDeviceGetCount(&count), "count the CUDA devices");
    check(count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE, "find a CUDA device");
    std::string lines;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        lines += describe_gpu(ordinal);
    }
    return lines;
}

class CudaDevice final : public Device {
public:
    CudaDevice() { load_driver(); }

    Result describe(std::span<char> text) override
    {
        return guarded(
            [&] { std::snprintf(text.data(), text.size(), "%s", describe_gpus().c_str()); });
    }

    Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) override
    {
        return guarded([&] { allocation = cuda::classify(address, length); });
    }

    Result synchronize_memops(const Allocation& allocation, Exposure exposure) override
    {
        return guarded([&] { memops_.synchronize(allocation, exposure); });
    }

    void prepare(const GpuContext* given) override
    {
        if (const std::optional<GpuContext> context =
                given != nullptr ? *given : current_context()) {
            guarded_clean_up([&] {
                const ContextScope scope(*context);
                kernels_.prepare(*context);
                idle_probe_.prepare(*context);
            });
        }
    }

    void await_idle(const GpuContext& context) override
    {
        // It fails only in a context that has faulted or gone, where no kernel runs.
        static_cast<void>(guarded([&] {
            const ContextScope scope(context);
            idle_probe_.await_idle(context);
        }));
    }

    Result allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options,
                    Allocation& allocation) override
    {
        return guarded([&] { allocation = cuda::allocate(type, length, options.exportable); });
    }

    void release(const Allocation& allocation) override
    {
        guarded_clean_up([&] { cuda::release(allocation); });
    }

    Result pin_host(const GpuContext& context, MutableBytes pages) override
    {
        return guarded([&] { pins_.add(context, pages); });
    }

    void unpin_host(const GpuContext& context, MutableBytes pages) override
    {
        guarded_clean_up([&] { pins_.remove(context, pages); });
    }

    Result export_memory(const Allocation& allocation, std::span<SharedPart> parts,
                         std::span<int> descriptors, std::size_t& count) override
    {
        return guarded([&] { count = cuda::export_memory(allocation, parts, descriptors); });
    }

    Result import_memory(const GpuContext& context, std::span<const SharedPart> parts,
                         std::span<const int> descriptors, Imported& imported) override
    {
        return guarded([&] { imported = cuda::import_memory(context, parts, descriptors); });
    }

    void close_import(const GpuContext& context, const Imported& imported) override
    {
        guarded_clean_up([&] { cuda::close_import(context, imported); });
    }

    // A device may claim it and still refuse, so only an export tells.
    Result check_dmabuf_support() override { return {}; }

    Result export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                         bool /*is_vouched_for*/, int& descriptor, std::uint64_t& offset) override
    {
        return guarded(
            [&] { descriptor = cuda::export_dmabuf(allocation, address, length, offset); });
    }

    Result open_queue(const GpuContext& context, DeviceQueue*& queue) override
    {
        return guarded([&] { queue = cuda::open_queue(context, kernels_); });
    }

private:
    HostPins pins_;
    GatherKernels kernels_;
    IdleProbe idle_probe_;
    Memops memops_;
};

} // namespace

// A label gives it the plain name, since Result is no type for C linkage.
Result open_device(const DeviceServices& services, Device*& device) asm("weft_open_device");

Result open_device(const DeviceServices& services, Device*& device)
{
    return kit::open_only<CudaDevice>(services, device);
}

static_assert(std::is_same_v<decltype(&open_device), DeviceEntry>);

} // namespace weft::uct::cuda
