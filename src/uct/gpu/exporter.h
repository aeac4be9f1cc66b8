// The owner's half of sharing device memory between the processes of one host.
//
// The owner names an allocation to a peer. A peer that has not imported it asks the owner's
// FdServer for the parts that it needs, and only then are they exported. No allocator is hooked, so
// the owner asks the driver now and then whether each export still exists, and importers close
// those that do not.
#pragma once

#include "ucs/os/hash.h"
#include "uct/cm/fd_server.h"
#include "uct/gpu/export_wire.h"
#include "uct/gpu/locator.h"

#include <map>

namespace weft::uct::gpu {

/// The contexts that import from this one, and what their GPUs are writing. Any thread may call it.
class Importers : NonMovable {
public:
    /// Whether a copy may still write a region whose generation has ended.
    bool may_write(const Region& region);
    /// Waits until none may. It holds no lock meanwhile, since the writer may be stopped.
    void await_writes(const Region& region);

    /// Returns the file of the new importer's write counts.
    Fd add(Fd socket);
    /// Forgets the importers that have gone, and returns whether any are left.
    bool prune();
    /// Tells every importer to close its imports.
    void dismiss();

private:
    struct Importer {
        bool has_gone();

        Fd socket;
        Mapping counts;
        std::optional<Clock::time_point> hung_up_at = {};
    };

    std::mutex mutex_;
    std::list<Importer> all_;
};

/// Whether that memory has not been freed. It asks the driver.
bool still_exists(const PartName& name);

/// The names of an allocation's parts, without tickets. Throws if any has been freed.
std::vector<PartName> parts_of(const PartName& whole);

class Exporter : NonMovable {
public:
    Exporter(Service& service, const MemoryDomain& memory);
    ~Exporter();

    /// The allocation must be shareable. Any thread may call it.
    AllocationName name(const Allocation& allocation);

    /// Memory handles share its ownership, since they may outlive their context.
    const std::shared_ptr<Importers> importers = std::make_shared<Importers>();

private:
    struct Pending {
        ExportRequest request;
        Fd answer;
    };

    struct Export {
        PartName name;
        std::size_t slot;
    };
    using Exports = std::map<std::uint64_t, Export>; ///< By their ends. None overlaps another.

    void enqueue(Bytes bytes, const Fd& answer);
    void serve_pending();
    void serve(const ExportRequest& request, Fd answer);
    void describe_to(const Fd& answer, const PartName& whole) const;
    void export_to(const Fd& answer, const ExportRequest& request);
    std::size_t slot_for(const PartName& name);
    Exports::iterator vacate(Exports::iterator gone);
    void check_exports();

    Service& service_;
    const MemoryDomain& memory_;
    std::uint64_t process_ = this_process();
    Secret secret_ = random_secret();
    std::once_flag opened_;

    std::mutex pending_mutex_;
    std::list<Pending> pending_;

    // Only the two timers touch these, and both are chores because they call the driver.
    Fd table_file_;
    Mapping table_;
    Exports exports_;
    std::vector<std::size_t> vacant_slots_;
    std::uint64_t checked_to_ = 0; ///< The end of the export that was checked last.
    std::uint64_t last_serial_ = 0;
    bool is_checking_ = false;
    Service::Timer check_timer_;
    Service::Timer serve_timer_;

    std::optional<FdServer> fd_server_;
};

} // namespace weft::uct::gpu
