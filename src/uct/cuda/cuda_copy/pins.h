// Host memory that GPUs can reach.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/mapping.h"
#include "uct/api/device.h"

#include <mutex>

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

/// The driver pins a page only once in a process, so contexts that want the same pages share a pin.
class HostPins {
public:
    void add(const GpuContext& context, MutableBytes pages);
    void remove(const GpuContext& context, MutableBytes pages);

private:
    struct Pin {
        MutableBytes pages;
        GpuContext owner; ///< The context that the driver keeps it in. It may no longer be a user.
        std::vector<GpuContext> users; ///< None while it is being unpinned.
    };

    std::vector<Pin>::iterator find(MutableBytes pages);
    static void revive(Pin& shared, const GpuContext& heir);

    std::mutex mutex_;
    std::vector<Pin> pins_;
};

} // namespace weft::uct::cuda
