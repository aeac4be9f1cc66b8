// Host memory that GPUs can reach.
#pragma once

#include "ucs/base/pinned.h"
#include "ucs/sys/mapping.h"
#include "uct/api/device.h"

#include <mutex>

namespace weft::uct::cuda {

/// Pages of the module's own. They stay mapped if their context is destroyed.
class PinnedPages : Pinned {
public:
    PinnedPages(const Place& place, std::size_t length);
    ~PinnedPages();

    const Mapping& mapping() const { return pages_; }

private:
    Place place_;
    Mapping pages_;
};

/// The driver pins a page only once in a process, so places that want the same pages share a pin.
class HostPins {
public:
    void add(const Place& place, MutableBytes pages);
    void remove(const Place& place, MutableBytes pages);

private:
    struct Pin {
        MutableBytes pages;
        Place owner; ///< The context that the driver keeps it in. It may no longer be a user.
        std::vector<Place> users; ///< None while it is being unpinned.
    };

    std::vector<Pin>::iterator find(MutableBytes pages);
    static void revive(Pin& shared, const Place& heir);

    std::mutex mutex_;
    std::vector<Pin> pins_;
};

} // namespace weft::uct::cuda
