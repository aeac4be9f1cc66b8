// Host memory that GPUs can reach.
#pragma once

#include "uct/api/device.h"

#include <mutex>

namespace weft::uct::cuda {

/// Pins pages for every context, for as long as `place` lives.
void pin(const Place& place, MutableBytes pages);
void unpin(const Place& place, MutableBytes pages);

/// The driver pins a page only once in a process, so places that want the same pages share a pin.
class HostPins {
public:
    void add(const Place& place, MutableBytes pages);
    void remove(const Place& place, MutableBytes pages);

private:
    struct Pin {
        MutableBytes pages;
        Place owner; ///< The context that the driver keeps it in. It may no longer be a user.
        std::vector<Place> users;
    };

    std::vector<Pin>::iterator find(MutableBytes pages);
    static void revive(Pin& shared, const Place& heir);

    std::mutex mutex_;
    std::vector<Pin> pins_;
};

} // namespace weft::uct::cuda
