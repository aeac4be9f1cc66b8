// The Level Zero module, which is ze_copy and ze_ipc.
#include "uct/ze/machine.h"
#include "uct/ze/memory.h"
#include "uct/ze/queue.h"
#include "uct/ze/sharing.h"

namespace weft::uct::ze {

constexpr kit::Backend backend{
    .name = "Level Zero",
    .types = 1U << UCS_MEMORY_TYPE_ZE_HOST | 1U << UCS_MEMORY_TYPE_ZE_DEVICE |
             1U << UCS_MEMORY_TYPE_ZE_MANAGED,
    .load_driver = bind_loader,
    .count_gpus = [] { return static_cast<int>(root_gpus().size()); },
    .describe_gpu = describe_gpu,
    .classify = classify,
    .bus_address = uuid_text,
    .check_access = check_access,
    .allocate = allocate,
    .release = release,
    .pin_host = Platform::pin_host,
    .unpin_host = Platform::unpin_host,
    .export_memory = export_memory,
    .import_memory = import_memory,
    .close_import = close_import,
    .check_dmabuf_support = require_dmabuf_support,
    .export_dmabuf = export_dmabuf,
    .open_queue = open_queue,
};

} // namespace weft::uct::ze

constinit const weft::uct::kit::Backend weft::uct::kit::backend = ze::backend;
