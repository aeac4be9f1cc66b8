#include "uct/gpu/exporter.h"

#include "ucs/os/fork.h"
#include "ucs/os/log.h"
#include "ucs/os/socket.h"
#include "ucs/os/spin.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace weft::uct::gpu {
namespace {

using namespace std::chrono_literals;

/// Each holds a descriptor while the driver is busy. A peer that is turned away stages its data.
constexpr std::size_t max_pending = 256;

std::uint64_t ticket_for(const PartName& name, const Secret& secret)
{
    return keyed_hash(secret, bytes_of(std::array{name.base, name.length, name.id}));
}

/// Throws unless the name's memory is still there.
Location locate_export(const PartName& name)
{
    const Location location = locate(pointer_to(name.base), name.length);
    if (location.vendor == nullptr || location.allocation.id != name.id) {
        throw Error(UCS_ERR_INVALID_ADDR, "it has been freed");
    }
    return location;
}

/// Whether the process at the other end has not exited. False too if the kernel cannot say.
bool is_peer_running(const Fd& socket)
{
    const Fd process(
        static_cast<int>(syscall(SYS_pidfd_open, credentials_of_peer(socket.get()).pid, 0)));
    return process && !wait_for(process.get(), POLLIN, 0);
}

} // namespace

std::uint64_t this_process()
{
    static const std::uint64_t salt = random_word();
    return salt + static_cast<std::uint64_t>(getpid());
}

bool make_up(std::span<const PartName> parts, const PartName& whole)
{
    std::uint64_t next = whole.base;
    std::uint64_t id = 0;
    for (const PartName& part : parts) {
        if (part.base != next || part.end() <= part.base) {
            return false;
        }
        id = next == whole.base ? part.id : join_ids(id, part.id);
        next = part.end();
    }
    return !parts.empty() && next == whole.end() && id == whole.id;
}

bool still_exists(const PartName& name)
{
    try {
        locate_export(name);
        return true;
    } catch (const Error&) {
        return false;
    }
}

std::vector<PartName> parts_of(const PartName& whole)
{
    std::vector<PartName> parts;
    for (std::uint64_t next = whole.base; next < whole.end(); next = parts.back().end()) {
        const Location found = locate(pointer_to(next), 1);
        if (found.vendor == nullptr) {
            break;
        }
        parts.push_back({0, found.allocation.base, found.allocation.length, found.allocation.id});
    }
    if (!make_up(parts, whole)) {
        throw Error(UCS_ERR_INVALID_ADDR, "it has been freed");
    }
    return parts;
}

/// A dying process may close its socket before the driver has stopped its copies, so its exit is
/// awaited too. The wait is bounded, since after an exec or an orderly close there is no exit.
bool Importers::Importer::has_gone()
{
    constexpr auto time_to_exit = 2s;
    if (!hung_up_at && has_hung_up(socket.get())) {
        hung_up_at = Clock::now();
    }
    return hung_up_at && (Clock::now() - *hung_up_at > time_to_exit || !is_peer_running(socket));
}

bool Importers::may_write(const Region& region)
{
    const std::lock_guard held(mutex_);
    return std::ranges::any_of(all_, [&](Importer& importer) {
        return importer.counts.as<WriteCount>()[region.key().name.index] != 0 &&
               !importer.has_gone();
    });
}

void Importers::await_writes(const Region& region)
{
    for (Backoff backoff; may_write(region);) {
        backoff.pause_or_sleep(100us);
    }
}

Fd Importers::add(Fd socket)
{
    Fd file = create_shared_file("weft-gpu-writes");
    grow_shared_file(file, write_table_size);
    Importer importer{std::move(socket), Mapping::of_file(file, 0, write_table_size)};
    const std::lock_guard held(mutex_);
    all_.push_back(std::move(importer));
    return file;
}

bool Importers::prune()
{
    const std::lock_guard held(mutex_);
    all_.remove_if([](Importer& importer) { return importer.has_gone(); });
    return !all_.empty();
}

void Importers::dismiss()
{
    const std::lock_guard held(mutex_);
    for (const Importer& importer : all_) {
        shutdown(importer.socket.get(), SHUT_WR);
    }
}

Exporter::Exporter(Service& service, const MemoryDomain& memory)
    : service_(service), memory_(memory),
      check_timer_(
          service, [this] { check_exports(); }, Service::Thread::chores),
      serve_timer_(
          service, [this] { serve_pending(); }, Service::Thread::chores)
{}

Exporter::~Exporter()
{
    fd_server_.reset();
    serve_timer_.stop(); // No session may open after the others have been dismissed.
    importers->dismiss();
}

AllocationName Exporter::name(const Allocation& allocation)
{
    std::call_once(opened_, [this] {
        fd_server_.emplace(service_,
                           [this](Bytes request, const Fd& answer) { enqueue(request, answer); });
    });
    AllocationName name{fd_server_->name(), 0, process_, allocation.base, allocation.length,
                        allocation.id};
    name.ticket = ticket_for(part_name_of(name), secret_);
    return name;
}

/// It runs on the service thread, which must not wait for a driver.
void Exporter::enqueue(Bytes bytes, const Fd& answer)
{
    ExportRequest request;
    const auto is_ours = [&](const PartName& name) {
        return name.ticket == ticket_for(name, secret_);
    };
    if (!take(bytes, request) || request.count == 0 || request.count > request.parts.size() ||
        !std::ranges::all_of(std::span(request.parts).first(request.count), is_ours)) {
        return;
    }
    Fd kept = unshared_socket([&] { return fcntl(answer.get(), F_DUPFD_CLOEXEC, 0); });
    if (const std::lock_guard held(pending_mutex_); kept && pending_.size() < max_pending) {
        pending_.push_back({request, std::move(kept)});
    } else {
        log::diag("cannot export device memory to a peer: no descriptor is left for its request");
    }
    serve_timer_.fire();
}

void Exporter::serve_pending()
{
    std::unique_lock held(pending_mutex_);
    std::list<Pending> batch = std::exchange(pending_, {});
    held.unlock();
    for (; !batch.empty(); batch.pop_front()) {
        try {
            serve(batch.front().request, std::move(batch.front().answer));
        } catch (const Error& error) {
            log::diag("cannot export device memory to a peer: %s", error.what());
        }
    }
}

void Exporter::serve(const ExportRequest& request, Fd answer)
{
    if (table_.data() == nullptr) {
        table_file_ = create_shared_file("weft-gpu-exports");
        grow_shared_file(table_file_, export_table_size);
        table_ = Mapping::of_file(table_file_, 0, export_table_size);
    }
    if (!std::exchange(is_checking_, true)) {
        check_timer_.start(free_check_period);
    }
    if (request.kind == ExportRequest::layout) {
        return describe_to(answer, request.parts.front());
    }
    if (request.kind != ExportRequest::session) {
        return export_to(answer, request);
    }
    const int socket = answer.get();
    const Fd counts = importers->add(std::move(answer));
    for (const int file : {memory_.file().get(), table_file_.get(), counts.get()}) {
        send_with_fd(socket, bytes_of(std::uint64_t{0}), file);
    }
}

void Exporter::describe_to(const Fd& answer, const PartName& whole) const
{
    std::vector<PartName> parts = parts_of(whole);
    Fd file;
    if (parts.size() > 1) {
        for (PartName& part : parts) {
            part.ticket = ticket_for(part, secret_);
        }
        const std::size_t size = parts.size() * sizeof(PartName);
        file = create_shared_file("weft-gpu-layout");
        grow_shared_file(file, size);
        const Mapping names = Mapping::of_file(file, 0, size);
        std::ranges::copy(parts, names.as<PartName>());
    }
    send_with_fd(answer.get(), bytes_of(std::uint64_t{parts.size()}), file.get());
}

/// All the slots come first, so that the first answer tells of every older export that has ended.
void Exporter::export_to(const Fd& answer, const ExportRequest& request)
{
    std::vector<std::pair<Location, std::size_t>> found;
    for (const PartName& name : std::span(request.parts).first(request.count)) {
        const Location location = locate_export(name);
        found.emplace_back(location, slot_for(name));
    }
    for (const auto& [location, slot] : found) {
        ExportReply reply{slot, table_.as<ExportSerial>()[slot], {location.allocation.length, {}}};
        int descriptor = -1;
        if (request.kind == ExportRequest::handles) {
            check(
                location.vendor->load().export_memory(location.allocation, reply.part, descriptor));
        }
        const Fd owned(descriptor);
        if (send_with_fd(answer.get(), bytes_of(reply), descriptor) < 0) {
            return;
        }
    }
}

/// An older export at the same addresses has been freed. It ends at once, so that a program which
/// allocates and frees in a loop leaves no pile of freed memory with its peers.
std::size_t Exporter::slot_for(const PartName& name)
{
    for (auto other = exports_.upper_bound(name.base);
         other != exports_.end() && other->second.name.base < name.end(); other = vacate(other)) {
        if (const PartName& known = other->second.name;
            known.base == name.base && known.length == name.length && known.id == name.id) {
            return other->second.slot;
        }
    }
    if (exports_.size() == max_exports) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "this context has exported too many allocations");
    }
    const std::size_t slot = vacant_slots_.empty() ? exports_.size() : vacant_slots_.back();
    exports_.emplace(name.end(), Export{name, slot});
    if (!vacant_slots_.empty()) {
        vacant_slots_.pop_back();
    }
    table_.as<ExportSerial>()[slot] = ++last_serial_;
    return slot;
}

Exporter::Exports::iterator Exporter::vacate(Exports::iterator gone)
{
    vacant_slots_.push_back(gone->second.slot);
    table_.as<ExportSerial>()[gone->second.slot] = 0;
    return exports_.erase(gone);
}

void Exporter::check_exports()
{
    is_checking_ = importers->prune();
    if (!is_checking_) {
        vacant_slots_.clear();
        return exports_.clear();
    }
    check_timer_.start(free_check_period);
    auto next = exports_.upper_bound(checked_to_);
    for (std::size_t left = std::min(exports_.size(), max_checks_per_period); left != 0; --left) {
        next = next != exports_.end() ? next : exports_.begin();
        checked_to_ = next->first;
        next = still_exists(next->second.name) ? std::next(next) : vacate(next);
    }
}

} // namespace weft::uct::gpu
