// The importer's half of sharing device memory between the processes of one host.
//
// A part stays open until its owner has freed the memory or has gone, however long it is idle,
// since closing it may wait for this process's kernels. All Imports that span a part share it.
#pragma once

#include "uct/gpu/import.h"
#include "uct/gpu/releaser.h"

#include <map>

namespace weft::uct::gpu {

/// Returns what keeps the import open, and sets `base`. Its last owner leaves the close to the
/// releaser, since closing waits for kernels.
std::shared_ptr<const void> open_import(Releaser& releaser, Device& device,
                                        const GpuContext& context, const SharedPart& part,
                                        int descriptor, std::uint64_t& base);

/// Any thread may call it.
class ImportCache : NonMovable {
public:
    ImportCache(Service& service, Releaser& releaser);

    /// Null if it cannot be imported. That failure is cached too, for some seconds. An allocation
    /// of one part is open at once, and any other needs open_for().
    std::shared_ptr<const Import> get(const AllocationName& name, ucs_memory_type_t type,
                                      const GpuContext& context);

    /// Opens the parts that the segments touch. After a false it tries no more of this import's
    /// parts for some seconds.
    bool open_for(const Import& import, std::span<const Segment> segments)
    {
        return import.is_whole() || open_missing(import, segments);
    }

    /// Opens every part, and returns an address from which the allocation is in one piece, as a
    /// kernel needs it. That lasts as long as the parts do. It is 0 if a part cannot be opened, and
    /// a failure to join them is thrown.
    std::uint64_t open_whole(const Import& import);

private:
    struct OpenPart {
        bool is_freed() const { return source->exports.as<ExportSerial>()[slot] != serial; }

        PartName name;
        std::shared_ptr<const ImportSource> source;
        std::uint64_t slot;
        std::uint64_t serial;
        std::uint64_t here;
        std::shared_ptr<const void> mapping = {}; ///< Null for this process's own memory.
    };
    using PartPointer = std::shared_ptr<const OpenPart>;

    /// What keeps an Import open. The cache's mutex guards what changes.
    struct Holding {
        ucs_memory_type_t type;
        GpuContext context;
        /// A failure keeps the session too. Otherwise each would open another, and the owner keeps
        /// the descriptor of a closed one for seconds.
        std::shared_ptr<const ImportSource> source = {};
        std::vector<PartPointer> parts = {};
        std::shared_ptr<const void> joined = {}; ///< A second mapping of all the parts, in order.
        std::uint64_t joined_at = 0;
        std::optional<Clock::time_point> failed_at = {};
    };
    struct Entry {
        std::shared_ptr<const Import> import;
        std::shared_ptr<Holding> holding;
        std::uint64_t last_use = 0;
    };

    /// The whole of an allocation's name, and the GPU context's handle and ID.
    using EntryKey = std::array<std::uint64_t, 8>;
    /// The FdServer, the GPU context's handle and ID, and the part's address and ID.
    using PartKey = std::array<std::uint64_t, 5>;

    std::shared_ptr<const Import> make(const AllocationName& name,
                                       const std::shared_ptr<Holding>& holding);
    std::vector<PartName> known_layout(const AllocationName& name, const GpuContext& context);
    bool open_missing(const Import& import, std::span<const Segment> segments);
    void open_parts(const Import& import, Holding& holding, std::vector<std::size_t> indices);
    void fetch_parts(const Import& import, Holding& holding, std::span<const std::size_t> indices);
    static void attach(const Import& import, Holding& holding, std::size_t index, PartPointer part);
    void note_failure(Holding& holding, const Error& error);
    std::shared_ptr<const ImportSource> source_of(const AllocationName& name);
    void drop_freed();
    void make_room();
    void check_entries();

    Releaser& releaser_;
    std::mutex mutex_; ///< Not held while a peer is asked, or a driver imports.
    std::map<EntryKey, Entry> entries_;
    std::map<PartKey, PartPointer> parts_;
    std::map<std::uint64_t, std::weak_ptr<const ImportSource>> sources_; ///< By FdServer.
    std::uint64_t uses_ = 0;
    std::uint64_t swept_at_ = 0; ///< A value of uses_.
    bool is_checking_ = false;
    Service::Timer timer_;
};

} // namespace weft::uct::gpu
