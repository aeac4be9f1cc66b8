#include "uct/gpu/sharing.h"

#include "ucs/base/log.h"
#include "ucs/sys/socket.h"

#include <unistd.h>

#include <algorithm>

namespace weft::uct::gpu {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_imports = 128;
constexpr auto check_period = 200ms;
constexpr unsigned max_idle_checks = 1s / check_period;

/// Answered by the number of parts, with the table of generations attached, and then by each part.
struct ExportRequest {
    AllocationName name;
    std::uint64_t wants_parts;
};

std::uint64_t this_process()
{
    static const std::uint64_t salt = random_word();
    return salt + static_cast<std::uint64_t>(getpid());
}

std::uint64_t ticket_for(const AllocationName& name, const Secret& secret)
{
    return keyed_hash(secret, bytes_of(std::array{name.base, name.length, name.id}));
}

struct Parts {
    std::vector<SharedPart> parts = std::vector<SharedPart>(max_shared_parts);
    std::vector<int> numbers = std::vector<int>(max_shared_parts, -1);
    std::vector<Fd> owned = std::vector<Fd>(max_shared_parts);
    std::size_t count = 0;
};

void export_parts(const AllocationName& name, Parts& out)
{
    const Location location = locate(pointer_to(name.base), name.length);
    if (location.vendor == nullptr || location.allocation.id != name.id) {
        throw Error(UCS_ERR_INVALID_ADDR, "it has been freed");
    }
    check(location.vendor->load().export_memory(location.allocation, out.parts, out.numbers,
                                                out.count));
    for (std::size_t i = 0; i < out.count; ++i) {
        out.owned[i] = Fd(out.numbers[i]);
    }
}

} // namespace

AllocationName Exporter::name(const Allocation& allocation)
{
    std::call_once(opened_, [this] {
        depot_.emplace(service_,
                       [this](Bytes request, const Fd& answer) { serve(request, answer); });
    });
    AllocationName name{depot_->name(), 0, this_process(), allocation.base, allocation.length,
                        allocation.id};
    name.ticket = ticket_for(name, secret_);
    return name;
}

void Exporter::serve(Bytes request, const Fd& answer) const
{
    ExportRequest wanted{};
    if (!take(request, wanted) || wanted.name.ticket != ticket_for(wanted.name, secret_)) {
        return;
    }
    Parts out;
    try {
        if (wanted.wants_parts != 0) {
            export_parts(wanted.name, out);
        }
    } catch (const Error& error) {
        return log::diag("cannot export device memory to a peer: %s", error.what());
    }
    send_with_fd(answer.get(), bytes_of(std::uint64_t{out.count}), memory_.file().get());
    for (std::size_t i = 0; i < out.count; ++i) {
        if (send_with_fd(answer.get(), bytes_of(out.parts[i]), out.numbers[i]) < 0) {
            return;
        }
    }
}

Import::Import(const AllocationName& name, ucs_memory_type_t type, const Place& place)
    : name_(name), place_(place), imported_{name.base, nullptr}
{
    const bool is_foreign = name.process != this_process();
    Inquiry inquiry(name.depot, bytes_of(ExportRequest{name, is_foreign ? 1U : 0U}));
    std::uint64_t count = 0;
    table_ = Mapping::of_file(inquiry.next(count), 0, MemoryDomain::table_size);
    if (!is_foreign) {
        return;
    }
    Parts in;
    std::uint64_t length = 0;
    for (; in.count < std::min<std::uint64_t>(count, max_shared_parts); ++in.count) {
        in.owned[in.count] = inquiry.next(in.parts[in.count]);
        in.numbers[in.count] = in.owned[in.count].get();
        length += in.parts[in.count].length;
    }
    if (length != name.length) {
        throw Error(UCS_ERR_IO_ERROR, "the peer exported another length than it named");
    }
    Device& device = vendor_of(type).load();
    check(device.import_memory(place, {in.parts.data(), in.count}, {in.numbers.data(), in.count},
                               imported_));
    device_ = &device;
}

Import::~Import()
{
    if (device_ != nullptr) {
        device_->close_import(place_, imported_);
    }
}

ImportCache::ImportCache(Service& service) : timer_(service, [this] { close_idle(); }) {}

std::shared_ptr<const Import> ImportCache::get(const AllocationName& name, ucs_memory_type_t type,
                                               const Place& place)
{
    std::unique_lock held(mutex_);
    const auto known = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
        return entry.name == name && entry.place == place;
    });
    if (known != entries_.end()) {
        known->idle_checks = known->import ? 0 : known->idle_checks;
        entries_.splice(entries_.begin(), entries_, known);
        return known->import;
    }
    held.unlock();
    std::shared_ptr<const Import> import = open(name, type, place);
    held.lock();
    const bool was_empty = entries_.empty();
    entries_.push_front({name, place, import});
    held.unlock();
    if (was_empty) {
        timer_.start(check_period);
    }
    return import;
}

/// A driver may refuse an import while one of freed memory at the same address is open.
std::shared_ptr<const Import> ImportCache::open(const AllocationName& name, ucs_memory_type_t type,
                                                const Place& place)
{
    std::size_t position = 0;
    evict([&](const Entry& entry) {
        return ++position >= max_imports ||
               (entry.name.process == name.process && entry.name.base == name.base &&
                entry.name.length == name.length && entry.name.id != name.id);
    });
    for (bool may_retry = true;; may_retry = false) {
        try {
            return std::make_shared<Import>(name, type, place);
        } catch (const Error& error) {
            if (!may_retry || error.status() == UCS_ERR_TIMED_OUT ||
                evict([&](const Entry& entry) {
                    return entry.name.process == name.process && entry.import;
                }) == 0) {
                log::diag("the peer's device memory will be staged: %s", error.what());
                return nullptr;
            }
        }
    }
}

/// An import that is still in use closes when its last user lets go.
template <class Predicate>
std::size_t ImportCache::evict(Predicate is_unwanted)
{
    std::list<Entry> evicted;
    const std::lock_guard held(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
        if (const auto entry = next++; is_unwanted(*entry)) {
            evicted.splice(evicted.end(), entries_, entry);
        }
    }
    return evicted.size();
}

void ImportCache::close_idle()
{
    evict([](Entry& entry) {
        entry.idle_checks = entry.import.use_count() > 1 ? 0 : entry.idle_checks + 1;
        return entry.idle_checks > max_idle_checks;
    });
    const std::lock_guard held(mutex_);
    if (!entries_.empty()) {
        timer_.start(check_period);
    }
}

} // namespace weft::uct::gpu
