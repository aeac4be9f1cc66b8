// The importer's half of sharing device memory between the processes of one host.
//
// An import stays open until its owner has freed the memory or has gone, however long it is idle,
// since closing it waits for this process's kernels.
#pragma once

#include "uct/cm/fd_server.h"
#include "uct/gpu/export_wire.h"
#include "uct/gpu/releaser.h"

#include <map>

namespace weft::uct::gpu {

/// This UCP context's session with one that it imports from, and that one's shared tables.
struct ImportSource : NonMovable {
    explicit ImportSource(const AllocationName& any);

    FdRequest session;
    Mapping generations;
    Mapping exports;
    Mapping write_counts;
};

/// A peer's allocation, as one of this process's GPU contexts sees it. Only the cache and an
/// ImportUse keep the memory mapped, so a remote key may hold this for as long as it likes.
class Import : NonMovable {
public:
    Import(const AllocationName& name, std::shared_ptr<const ImportSource> source)
        : name_(name), source_(std::move(source)), base_(name.base),
          is_own_(name.process == this_process())
    {}

    /// 0 unless the allocation holds the whole range.
    std::uint64_t translate(std::uint64_t address, std::size_t length) const
    {
        const std::uint64_t offset = address - name_.base;
        return offset <= name_.length && length <= name_.length - offset ? base_ + offset : 0;
    }

    /// Whether the memory is this process's own, which its owner can free at any time.
    bool is_own() const { return is_own_; }
    bool is_closed() const { return mapping_.expired(); }

    /// Where the owner shows whether a region is still registered. Null if the index is bad.
    const MemoryDomain::Generation* generation(std::uint64_t index) const
    {
        return MemoryDomain::generation_in(source_->generations, index);
    }

private:
    friend class ImportCache;
    friend class ImportUse;

    bool is_freed() const { return source_->exports.as<ExportSerial>()[slot_] != serial_; }

    AllocationName name_;
    std::shared_ptr<const ImportSource> source_;
    std::uint64_t base_;
    bool is_own_;
    std::uint64_t slot_ = 0;
    std::uint64_t serial_ = 0;
    std::weak_ptr<const void> mapping_;
};

/// What copies to or from a peer's device memory touch.
struct PeerAccess {
    const std::shared_ptr<const Import>& import;
    RegionName region; ///< The region that permits them. All zeros for a rendezvous's reads.
    bool is_write;
};

/// Keeps an import open for some copies. If they write, the owner cannot take the memory back
/// while this lives. Any thread may destroy it.
class ImportUse {
public:
    /// It is false if the import has closed, or the owner has withdrawn its permission to write.
    explicit ImportUse(const PeerAccess& access);

    explicit operator bool() const { return mapping_ != nullptr; }
    bool serves(const PeerAccess& access) const
    {
        return import_ == access.import && region_ == access.region && is_write_ == access.is_write;
    }

private:
    struct Uncount {
        void operator()(WriteCount* count) const { --*count; }
    };

    std::shared_ptr<const Import> import_;
    RegionName region_;
    bool is_write_;
    std::shared_ptr<const void> mapping_;
    std::unique_ptr<WriteCount, Uncount> count_;
};

/// Any thread may call it.
class ImportCache : NonMovable {
public:
    ImportCache(Service& service, Releaser& releaser);

    /// Null if it cannot be imported. That failure is cached too, for some seconds.
    std::shared_ptr<const Import> get(const AllocationName& name, ucs_memory_type_t type,
                                      const GpuContext& context);

private:
    struct Entry {
        std::shared_ptr<const Import> import;
        std::shared_ptr<const void> mapping;
        /// A failure keeps the session too. Otherwise each would open another, and the owner keeps
        /// the descriptor of a closed one for seconds.
        std::shared_ptr<const ImportSource> source = {};
        Clock::time_point failed_at = {}; ///< If there is no import.
        std::uint64_t last_use = 0;
    };
    /// The whole of an allocation's name, and the GPU context's handle and ID.
    using EntryKey = std::array<std::uint64_t, 8>;

    Entry open(const AllocationName& name, const std::shared_ptr<const ImportSource>& source,
               ucs_memory_type_t type, const GpuContext& context);
    std::shared_ptr<const ImportSource> source_of(const AllocationName& name);
    void drop_freed();
    void make_room();
    void check_entries();

    Releaser& releaser_;
    std::mutex mutex_; ///< Not held while a peer is asked, or a driver imports.
    std::map<EntryKey, Entry> entries_;
    std::map<std::uint64_t, std::weak_ptr<const ImportSource>> sources_; ///< By FdServer.
    std::uint64_t uses_ = 0;
    Service::Timer timer_;
};

} // namespace weft::uct::gpu
