#include "uct/gpu/imports.h"

#include "ucs/os/log.h"
#include "ucs/os/socket.h"
#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_imports = 4096;
constexpr auto retry_delay = 10s;
constexpr auto close_timeout = 500ms;

Mapping next_table(FdRequest& inquiry, std::size_t size)
{
    std::uint64_t unused = 0;
    return Mapping::of_file(inquiry.next(unused), 0, size);
}

SharedParts receive_parts(FdRequest& inquiry, std::uint64_t count, std::uint64_t named_length)
{
    SharedParts in;
    std::uint64_t length = 0;
    for (; in.count < std::min<std::uint64_t>(count, max_shared_parts); ++in.count) {
        in.owned[in.count] = inquiry.next(in.parts[in.count]);
        in.numbers[in.count] = in.owned[in.count].get();
        length += in.parts[in.count].length;
    }
    if (length != named_length) {
        throw Error(UCS_ERR_IO_ERROR, "the peer exported another length than it named");
    }
    return in;
}

/// Returns what keeps the import open, and sets `base`. Its last owner leaves the close to the
/// releaser, since closing waits for kernels.
///
/// A driver may refuse the import while one of freed memory at the same address is open. That one's
/// close may wait for a kernel that needs this transfer, so the wait for it is bounded.
std::shared_ptr<const void> open_import(Releaser& releaser, Device& device,
                                        const GpuContext& context, const SharedParts& in,
                                        std::uint64_t& base)
{
    Imported imported{};
    const auto attempt = [&] {
        return device.import_memory(context, {in.parts.data(), in.count},
                                    {in.numbers.data(), in.count}, imported);
    };
    if (attempt().status != UCS_OK) {
        releaser.wait_for(context, close_timeout);
        check(attempt());
    }
    base = imported.base;
    std::shared_ptr<const void> closer(
        &device, [context, imported](Device* owner) { owner->close_import(context, imported); });
    return {&device, [&releaser, context, closer = std::move(closer)](Device* owner) mutable {
                releaser.release(*owner, context, std::move(closer));
            }};
}

} // namespace

ImportSource::ImportSource(const AllocationName& any)
    : session(any.fd_server, bytes_of(ExportRequest{any, ExportRequest::session})),
      generations(next_table(session, MemoryDomain::table_size)),
      exports(next_table(session, export_table_size)),
      write_counts(next_table(session, write_table_size))
{}

/// Reads of this process's own memory count as writes, since no import keeps it from being freed.
ImportUse::ImportUse(const PeerAccess& access)
    : import_(access.import), region_(access.region), is_write_(access.is_write)
{
    if (is_write_ || (region_ != RegionName{} && import_->is_own())) {
        const MemoryDomain::Generation* generation = import_->generation(region_.index);
        if (generation == nullptr || region_.generation == 0) {
            return;
        }
        count_.reset(import_->source_->write_counts.as<WriteCount>() + region_.index);
        ++*count_;
        if (*generation != region_.generation) {
            return;
        }
    }
    mapping_ = import_->mapping_.lock();
}

ImportCache::ImportCache(Service& service, Releaser& releaser)
    : releaser_(releaser), timer_(
                               service, [this] { check_entries(); }, Service::Thread::chores)
{}

std::shared_ptr<const Import> ImportCache::get(const AllocationName& name, ucs_memory_type_t type,
                                               const GpuContext& context)
{
    const auto& [fd_server, ticket, process, base, length, id] = name;
    const auto handle = address_of(context.handle);
    const EntryKey key{fd_server, ticket, process, base, length, id, handle, context.id};
    std::unique_lock held(mutex_);
    if (const auto known = entries_.find(key); known != entries_.end()) {
        known->second.last_use = ++uses_;
        return known->second.import;
    }
    held.unlock();
    Entry entry;
    try {
        entry.source = source_of(name);
        entry = open(name, entry.source, type, context);
    } catch (const Error& error) {
        log::diag("the peer's device memory will be staged: %s", error.what());
        entry.failed_at = Clock::now();
    }
    held.lock();
    const bool was_empty = entries_.empty();
    make_room();
    entry.last_use = ++uses_;
    std::shared_ptr<const Import> import =
        entries_.try_emplace(key, std::move(entry)).first->second.import;
    held.unlock();
    if (was_empty) {
        timer_.start(free_check_period);
    }
    return import;
}

ImportCache::Entry ImportCache::open(const AllocationName& name,
                                     const std::shared_ptr<const ImportSource>& source,
                                     ucs_memory_type_t type, const GpuContext& context)
{
    const auto import = std::make_shared<Import>(name, source);
    const auto kind = import->is_own() ? ExportRequest::entry : ExportRequest::parts;
    FdRequest inquiry(name.fd_server, bytes_of(ExportRequest{name, kind}));
    ExportReply reply{};
    inquiry.next(reply);
    if (reply.slot >= max_exports) {
        throw Error(UCS_ERR_IO_ERROR, "the peer named a slot that is not in its table of exports");
    }
    import->slot_ = reply.slot;
    import->serial_ = reply.serial;
    drop_freed();

    // This process's own memory needs no import, so any object can show that the entry is cached.
    const std::shared_ptr<const void> mapping =
        import->is_own()
            ? std::make_shared<char>()
            : open_import(releaser_, vendor_of(type).load(), context,
                          receive_parts(inquiry, reply.parts, name.length), import->base_);
    import->mapping_ = mapping;
    return {import, mapping};
}

std::shared_ptr<const ImportSource> ImportCache::source_of(const AllocationName& name)
{
    std::unique_lock held(mutex_);
    std::erase_if(sources_, [](const auto& known) { return known.second.expired(); });
    std::shared_ptr<const ImportSource> source = sources_[name.fd_server].lock();
    if (!source) {
        held.unlock();
        source = std::make_shared<ImportSource>(name);
        held.lock();
        sources_[name.fd_server] = source;
    }
    return source;
}

/// An import that copies are using closes when the last of them has finished.
void ImportCache::drop_freed()
{
    const std::lock_guard held(mutex_);
    std::erase_if(entries_, [](const auto& known) {
        return known.second.import && known.second.import->is_freed();
    });
}

/// A remote key uses its import without asking the cache, so those that keys hold are evicted last.
void ImportCache::make_room()
{
    const auto worth = [](const auto& known) {
        return std::pair(known.second.import.use_count() > 1, known.second.last_use);
    };
    if (entries_.size() >= max_imports) {
        entries_.erase(std::ranges::min_element(entries_, {}, worth));
    }
}

void ImportCache::check_entries()
{
    drop_freed();
    const std::lock_guard held(mutex_);
    std::map<const ImportSource*, bool> has_gone;
    std::erase_if(entries_, [&, now = Clock::now()](const auto& known) {
        const Entry& entry = known.second;
        if (!entry.import) {
            return now - entry.failed_at > retry_delay;
        }
        const auto [source, is_new] = has_gone.try_emplace(entry.import->source_.get());
        if (is_new) {
            source->second = has_hung_up(source->first->session.socket());
        }
        return source->second;
    });
    if (!entries_.empty()) {
        timer_.start(free_check_period);
    }
}

} // namespace weft::uct::gpu
