// Finds the paths to a peer by sending over them. A port that is up proves nothing.
#pragma once

#include "uct/cm/handshake.h"
#include "uct/ib/control.h"
#include "uct/ib/registry.h"

namespace weft::uct::ib {

/// What a context knows of its own ports, and has found out about other hosts'.
/// Use it under the service's lock.
class PathCache : NonMovable {
public:
    PathCache(const Adapters& adapters, AdapterRegistry& registry, Service& service);

    /// These are there for the whole life of the context.
    const Adapters& adapters;
    AdapterRegistry& registry;
    Service& service;
    const Directory directory;

    /// Empty if all failed a moment ago, and null if a trial is needed.
    const Paths* paths_to(const Directory& peer);
    void remember(const Directory& peer, const Paths& paths);
    /// Whoever would use it next has a new trial.
    void distrust(const Path& path);

private:
    struct Entry {
        Paths paths;
        Clock::time_point since;
    };

    std::map<std::uint64_t, Entry> known_; ///< By the checksum of a directory.
};

/// Its result are Paths.
std::unique_ptr<PathProbe> start_trial(PathCache& atlas, const Fd& socket, bool is_caller,
                                       PathProbe::Done done);

} // namespace weft::uct::ib
