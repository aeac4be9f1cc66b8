// The owner's half of sharing device memory with one peer on another host, by fabric handles.
//
// There is no shared table between hosts, so this remembers what the peer has been given, and has
// its user tell the peer of each change. The peer's FabricImports follows it in the same order.
#pragma once

#include "ucs/os/service.h"
#include "uct/gpu/export_wire.h"

#include <map>

namespace weft::uct::gpu {

/// Only its worker's thread calls it.
class FabricExports : NonMovable {
public:
    struct Listener {
        std::function<void(std::uint64_t base, const SharedPart& part)> on_exported;
        std::function<void(std::uint64_t base)> on_dropped;
        std::function<void()> on_freed; ///< On the chore thread: drop_freed() has work.
    };

    /// Names something that cannot outlast the parts within it: an allocation, or a region.
    using Witness = std::array<std::uint64_t, 3>;

    FabricExports(Service& service, Listener listener);

    /// Drops the parts that have been freed in a span of the witness. It asks the driver only about
    /// those that it has not checked for the same witness.
    void check(AddressRange span, const Witness& witness);
    /// Exports what the peer lacks of a range that has just been checked. Throws if it cannot.
    void cover(AddressRange range, const Witness& witness);
    /// Drops the parts that the chore thread has found freed.
    void drop_freed();

private:
    struct Part {
        PartName name;
        Witness checked_for;
    };
    using Parts = std::map<std::uint64_t, Part>; ///< By their ends. None overlaps another.

    std::uint64_t add(std::uint64_t address, const Witness& witness);
    Parts::iterator drop(Parts::iterator part);
    void look_for_freed();

    Listener listener_;
    std::mutex mutex_; ///< Guards what follows, but the worker reads the parts without it.
    Parts parts_;
    std::vector<PartName> freed_;
    std::uint64_t looked_to_ = 0; ///< The end of the part that the chore thread looked at last.
    bool is_looking_ = false;
    Service::Timer timer_;
};

} // namespace weft::uct::gpu
