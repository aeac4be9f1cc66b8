// The Level Zero module, which is ze_copy.
#include "uct/ze/machine.h"
#include "uct/ze/memory.h"
#include "uct/ze/queue.h"

namespace weft::uct::ze {

constexpr kit::Backend backend{
    .name = "Level Zero",
    .types = 1U << UCS_MEMORY_TYPE_ZE_HOST | 1U << UCS_MEMORY_TYPE_ZE_DEVICE |
             1U << UCS_MEMORY_TYPE_ZE_MANAGED,
    .load_driver = bind_loader,
    .count_gpus = [] { return static_cast<int>(root_gpus().size()); },
    .describe_gpu = describe_gpu,
    .classify = classify,
    .allocate = allocate,
    .release = release,
    .pin_host = Platform::pin_host,
    .unpin_host = Platform::unpin_host,
    .check_dmabuf_support = require_dmabuf_support,
    .export_dmabuf = export_dmabuf,
    .open_queue = open_queue,
};

} // namespace weft::uct::ze

constinit const weft::uct::kit::Backend weft::uct::kit::backend = ze::backend;
