// The ROCm module, which is rocm_copy and rocm_ipc.
#include "ucs/base/text.h"
#include "uct/gpu/kit/shared_pins.h"
#include "uct/rocm/memory.h"
#include "uct/rocm/pointer.h"
#include "uct/rocm/stream.h"

namespace weft::uct::rocm {
namespace {

bool pin(const GpuContext& context, MutableBytes pages)
{
    const DeviceScope scope(context);
    check(hip.hipHostRegister(pages.data(), pages.size(), hipHostRegisterPortable),
          format("pin %s of host memory for ROCm", size_text(pages.size()).c_str()));
    return true;
}

void unpin(const GpuContext& /*owner*/, MutableBytes pages)
{
    const RelaxedCaptureMode relaxed;
    warn_on_failure(hip.hipHostUnregister(pages.data()), "unpin host memory");
}

using kit::singleton;
using Pins = kit::SharedPins<pin, unpin>;

/// Counting the GPUs starts the runtime, so that is done only if the export call is missing.
void check_dmabuf_support()
{
    require_hip();
    if (hip.hsa.export_dmabuf == nullptr) {
        count_gpus();
        require_dmabuf_support();
    }
}

} // namespace

constexpr kit::Backend backend{
    .name = "ROCm",
    .types = 1U << UCS_MEMORY_TYPE_ROCM | 1U << UCS_MEMORY_TYPE_ROCM_MANAGED,
    .load_driver = bind_runtime,
    .count_gpus = count_gpus,
    .describe_gpu = describe_gpu,
    .classify = classify,
    .bus_address = [](auto& context) { return bus_address_of(ordinal_of(context)); },
    .synchronize_memops = synchronize_memops,
    .allocate = allocate,
    .release = release,
    .pin_host = [](auto& context, auto pages) { singleton<Pins>().add(context, pages); },
    .unpin_host = [](auto& context, auto pages) { singleton<Pins>().remove(context, pages); },
    .export_memory = export_memory,
    .import_memory = import_memory,
    .close_import = close_import,
    .check_dmabuf_support = check_dmabuf_support,
    .export_dmabuf = export_dmabuf,
    .open_queue = open_queue,
};

} // namespace weft::uct::rocm

constinit const weft::uct::kit::Backend weft::uct::kit::backend = rocm::backend;
