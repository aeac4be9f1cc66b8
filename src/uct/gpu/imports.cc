#include "uct/gpu/imports.h"

#include "ucs/os/log.h"
#include "ucs/os/socket.h"
#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_entries = 8192;
constexpr auto retry_delay = 10s;
constexpr auto close_timeout = 500ms;

std::array<std::uint64_t, 5> key_of_part(const AllocationName& whole, const GpuContext& context,
                                         std::uint64_t base, std::uint64_t id)
{
    return {whole.fd_server, address_of(context.handle), context.id, base, id};
}

std::vector<PartName> ask_for_layout(const AllocationName& name)
{
    FdRequest inquiry(name.fd_server, bytes_of(ExportRequest(ExportRequest::layout, name)));
    std::uint64_t count = 0;
    const Fd file = inquiry.next(count);
    if (count == 1) {
        return {part_name_of(name)};
    }
    if (count > max_exports) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "it has more mappings than its owner can export");
    }
    const Mapping names = Mapping::of_file(file, 0, count * sizeof(PartName));
    return {names.as<PartName>(), names.as<PartName>() + count};
}

/// The last owner of the result leaves the close to the releaser, since closing waits for kernels.
std::shared_ptr<const void> keep_open(Releaser& releaser, Device& device, const GpuContext& context,
                                      const Imported& imported)
{
    std::shared_ptr<const void> closer(
        &device, [context, imported](Device* owner) { owner->close_import(context, imported); });
    return {&device, [&releaser, context, closer = std::move(closer)](Device* owner) mutable {
                releaser.release(*owner, context, std::move(closer));
            }};
}

} // namespace

/// A driver may refuse the import while one of freed memory at the same address is open. That one's
/// close may wait for a kernel that needs this transfer, so the wait for it is bounded.
std::shared_ptr<const void> open_import(Releaser& releaser, Device& device,
                                        const GpuContext& context, const SharedPart& part,
                                        int descriptor, std::uint64_t& base)
{
    Imported imported{};
    const auto attempt = [&] { return device.import_memory(context, part, descriptor, imported); };
    if (attempt().status != UCS_OK) {
        releaser.wait_for(context, close_timeout);
        check(attempt());
    }
    base = imported.base;
    return keep_open(releaser, device, context, imported);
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
    Entry entry{nullptr, std::make_shared<Holding>(Holding{type, context})};
    try {
        entry.import = make(name, entry.holding);
    } catch (const Error& error) {
        note_failure(*entry.holding, error);
    }
    held.lock();
    make_room();
    entry.last_use = ++uses_;
    std::shared_ptr<const Import> import =
        entries_.try_emplace(key, std::move(entry)).first->second.import;
    const bool was_checking = std::exchange(is_checking_, true);
    held.unlock();
    if (!was_checking) {
        timer_.start(free_check_period);
    }
    return import;
}

std::shared_ptr<const Import> ImportCache::make(const AllocationName& name,
                                                const std::shared_ptr<Holding>& holding)
{
    holding->source = source_of(name);
    std::vector<PartName> layout = known_layout(name, holding->context);
    const auto import = std::make_shared<Import>(
        name, layout.empty() ? ask_for_layout(name) : std::move(layout), holding->source);
    import->holding_ = holding;
    if (import->layout().size() == 1) {
        open_parts(*import, *holding, {0});
    }
    return import;
}

/// Empty unless open parts make up the allocation. Its ID shows whether they are still its own.
std::vector<PartName> ImportCache::known_layout(const AllocationName& name,
                                                const GpuContext& context)
{
    std::vector<PartName> layout;
    const std::lock_guard held(mutex_);
    for (std::uint64_t next = name.base; next - name.base < name.length;
         next = layout.back().end()) {
        const auto found = parts_.lower_bound(key_of_part(name, context, next, 0));
        if (found == parts_.end() || found->first > key_of_part(name, context, next, UINT64_MAX)) {
            return {};
        }
        layout.push_back(found->second->name);
    }
    return make_up(layout, part_name_of(name)) ? layout : std::vector<PartName>();
}

bool ImportCache::open_missing(const Import& import, std::span<const Segment> segments)
{
    std::vector<std::size_t> missing = import.missing_for(segments);
    if (missing.empty()) {
        return true;
    }
    const auto holding = std::static_pointer_cast<Holding>(import.holding_.lock());
    if (const std::lock_guard held(mutex_); !holding || holding->failed_at) {
        return false;
    }
    try {
        open_parts(import, *holding, std::move(missing));
        return true;
    } catch (const Error& error) {
        note_failure(*holding, error);
        return false;
    }
}

std::uint64_t ImportCache::open_whole(const Import& import)
{
    const AllocationName& name = import.name();
    const Segment whole{0, name.base, name.length};
    const auto holding = std::static_pointer_cast<Holding>(import.holding_.lock());
    if (!holding || !open_for(import, {&whole, 1})) {
        return 0;
    }
    if (import.is_own() || import.layout().size() == 1) {
        return import.translate(name.base, 1);
    }
    if (const std::lock_guard held(mutex_); holding->joined_at != 0) {
        return holding->joined_at;
    }
    std::vector<Bytes> parts;
    for (const PartName& part : import.layout()) {
        parts.emplace_back(pointer_to(import.translate(part.base, 1)), part.length);
    }
    Device& device = vendor_of(holding->type).load();
    Imported joined{};
    check(device.join_imports(holding->context, parts, joined));
    const auto mapping = keep_open(releaser_, device, holding->context, joined);
    const std::lock_guard held(mutex_);
    if (holding->joined_at == 0) {
        holding->joined = mapping;
        holding->joined_at = joined.base;
    }
    return holding->joined_at;
}

void ImportCache::open_parts(const Import& import, Holding& holding,
                             std::vector<std::size_t> indices)
{
    std::unique_lock held(mutex_);
    std::erase_if(indices, [&](std::size_t index) {
        const PartName& part = import.layout()[index];
        const auto found =
            parts_.find(key_of_part(import.name(), holding.context, part.base, part.id));
        if (found == parts_.end() || found->second->name.length != part.length ||
            found->second->is_freed()) {
            return false;
        }
        attach(import, holding, index, found->second);
        return true;
    });
    held.unlock();
    for (std::span<const std::size_t> rest = indices; !rest.empty();) {
        const std::size_t count = std::min(rest.size(), ExportRequest::max_parts);
        fetch_parts(import, holding, rest.first(count));
        rest = rest.subspan(count);
    }
}

/// The owner exports the next part while this side imports the last.
void ImportCache::fetch_parts(const Import& import, Holding& holding,
                              std::span<const std::size_t> indices)
{
    ExportRequest request;
    request.kind = import.is_own() ? ExportRequest::entries : ExportRequest::handles;
    for (const std::size_t index : indices) {
        request.parts[request.count++] = import.layout()[index];
    }
    FdRequest inquiry(import.name().fd_server, bytes_of(request));
    for (const std::size_t index : indices) {
        const PartName& name = import.layout()[index];
        ExportReply reply{};
        const Fd descriptor = inquiry.next(reply);
        if (reply.slot >= max_exports || reply.part.length != name.length) {
            throw Error(UCS_ERR_IO_ERROR, "the peer exported something else than it named");
        }
        if (index == indices.front()) {
            drop_freed();
        }
        OpenPart part{name, holding.source, reply.slot, reply.serial, name.base};
        if (Device& device = vendor_of(holding.type).load(); import.is_own()) {
            check(device.check_access(holding.context, Accessor::queues,
                                      {pointer_to(name.base), name.length}));
        } else {
            part.mapping = open_import(releaser_, device, holding.context, reply.part,
                                       descriptor.get(), part.here);
        }
        const auto made = std::make_shared<const OpenPart>(std::move(part));
        const std::lock_guard held(mutex_);
        const PartKey key = key_of_part(import.name(), holding.context, name.base, name.id);
        parts_.insert_or_assign(key, made);
        attach(import, holding, index, made);
    }
}

void ImportCache::attach(const Import& import, Holding& holding, std::size_t index,
                         PartPointer part)
{
    import.publish(index, holding.parts.emplace_back(std::move(part))->here);
}

void ImportCache::note_failure(Holding& holding, const Error& error)
{
    log::diag("the peer's device memory will be staged: %s", error.what());
    const std::lock_guard held(mutex_);
    holding.failed_at = Clock::now();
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

/// A part that copies are using closes when the last of them has finished.
void ImportCache::drop_freed()
{
    const std::lock_guard held(mutex_);
    std::erase_if(parts_, [](const auto& known) { return known.second->is_freed(); });
    std::erase_if(entries_, [](const auto& known) {
        return std::ranges::any_of(known.second.holding->parts, &OpenPart::is_freed);
    });
}

/// Forgets the names that have long been unused, whose parts stay open. A remote key uses its
/// import without asking the cache, so those that keys hold are kept.
void ImportCache::make_room()
{
    if (entries_.size() >= max_entries && uses_ - swept_at_ >= max_entries / 2) {
        swept_at_ = uses_;
        std::erase_if(entries_, [this](const auto& known) {
            const Entry& entry = known.second;
            return entry.import.use_count() <= 1 && uses_ - entry.last_use >= max_entries / 2;
        });
    }
}

void ImportCache::check_entries()
{
    drop_freed();
    const std::lock_guard held(mutex_);
    std::map<const ImportSource*, bool> hung_up;
    const auto has_gone = [&](const std::shared_ptr<const ImportSource>& source) {
        const auto [known, is_new] = hung_up.try_emplace(source.get());
        known->second = is_new ? has_hung_up(source->session.socket()) : known->second;
        return known->second;
    };
    std::erase_if(parts_, [&](const auto& known) { return has_gone(known.second->source); });
    std::erase_if(entries_, [&, now = Clock::now()](const auto& known) {
        Holding& holding = *known.second.holding;
        if (holding.failed_at && now - *holding.failed_at > retry_delay) {
            holding.failed_at.reset();
        }
        // One that has failed only in part stays open, since copies count on its other parts.
        return known.second.import ? has_gone(holding.source) : !holding.failed_at;
    });
    is_checking_ = !entries_.empty() || !parts_.empty();
    if (is_checking_) {
        timer_.start(free_check_period);
    }
}

} // namespace weft::uct::gpu
