// Host memory that GPUs can reach.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/mapping.h"
#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Pages of the module's own. They stay mapped if their context is destroyed.
class PinnedPages : NonMovable {
public:
    PinnedPages(const GpuContext& context, std::size_t length);
    ~PinnedPages();

    const Mapping& mapping() const { return pages_; }

private:
    GpuContext context_;
    Mapping pages_;
};

void pin_host(const GpuContext& context, MutableBytes pages);
void unpin_host(const GpuContext& context, MutableBytes pages);

} // namespace weft::uct::cuda
