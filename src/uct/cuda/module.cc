// The CUDA module, which is cuda_copy and cuda_ipc.
#include "ucs/base/text.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/cuda_mem.h"
#include "uct/cuda/base/idle_probe.h"
#include "uct/cuda/base/kernel_access.h"
#include "uct/cuda/base/memops.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/cuda_copy/gates.h"
#include "uct/cuda/cuda_copy/kernels.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/cuda/cuda_copy/queue.h"
#include "uct/cuda/cuda_ipc/sharing.h"

namespace weft::uct::cuda {
namespace {

std::string bus_address_of(CUdevice device)
{
    std::array<char, 32> bus{};
    check(driver.cuDeviceGetPCIBusId(bus.data(), bus.size(), device), "read a GPU's bus address");
    return bus.data();
}

std::string bus_address(const GpuContext& context)
{
    const ContextScope scope(context);
    return bus_address_of(current_device());
}

std::string describe_gpu(int ordinal)
{
    const CUdevice device = device_at(ordinal);
    std::array<char, 128> name{};
    std::size_t memory = 0;
    int version = 0;
    check(driver.cuDeviceGetName(name.data(), name.size(), device), "read a GPU's name");
    check(driver.cuDeviceTotalMem_v2(&memory, device), "read a GPU's memory size");
    check(driver.cuDriverGetVersion(&version), "read the CUDA driver's version");
    return format("%s, %s, at %s, CUDA %d.%d", name.data(), size_text(memory).c_str(),
                  bus_address_of(device).c_str(), version / 1000, version % 1000 / 10);
}

int count_gpus()
{
    int count = 0;
    check(driver.cuInit(0), "start the CUDA driver");
    check(driver.cuDeviceGetCount(&count), "count the CUDA devices");
    check(count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE, "find a CUDA device");
    return count;
}

void synchronize_beside_gates(const Allocation& allocation, Exposure exposure)
{
    const Gates* gates = Gates::in(allocation.context);
    synchronize_memops(allocation, exposure, gates != nullptr && gates->are_ahead());
}

void prepare(const GpuContext* given)
{
    if (const std::optional<GpuContext> context = given != nullptr ? *given : current_context()) {
        const ContextScope scope(*context);
        load_kernels(*context);
        prepare_idle_probe(*context);
    }
}

} // namespace

// It has no check_dmabuf_support, since a GPU may claim DMA-BUF and still refuse an export.
constexpr kit::Backend backend{
    .name = "CUDA",
    .types = 1U << UCS_MEMORY_TYPE_CUDA | 1U << UCS_MEMORY_TYPE_CUDA_MANAGED,
    .load_driver = load_driver,
    .count_gpus = count_gpus,
    .describe_gpu = describe_gpu,
    .classify = classify,
    .bus_address = bus_address,
    .synchronize_memops = synchronize_beside_gates,
    .prepare = prepare,
    .await_idle = await_idle,
    .check_access = check_access,
    .allocate = allocate,
    .release = release,
    .pin_host = pin_host,
    .unpin_host = unpin_host,
    .export_memory = export_memory,
    .import_memory = import_memory,
    .join_imports = join_imports,
    .close_import = close_import,
    .export_dmabuf = export_dmabuf,
    .open_queue = open_queue,
    .prepare_stream = prepare_stream,
    .make_gate = make_gate,
};

} // namespace weft::uct::cuda

constinit const weft::uct::kit::Backend weft::uct::kit::backend = cuda::backend;
