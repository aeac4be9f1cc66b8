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

std::uint64_t ticket_for(const AllocationName& name, const Secret& secret)
{
    return keyed_hash(secret, bytes_of(std::array{name.base, name.length, name.id}));
}

/// Throws unless the name's memory is still there.
Location locate_export(const AllocationName& name)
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
    name.ticket = ticket_for(name, secret_);
    return name;
}

/// It runs on the service thread, which must not wait for a driver.
void Exporter::enqueue(Bytes bytes, const Fd& answer)
{
    ExportRequest request{};
    if (!take(bytes, request) || request.name.ticket != ticket_for(request.name, secret_)) {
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
    if (request.kind != ExportRequest::session) {
        return export_to(answer, request);
    }
    const int socket = answer.get();
    const Fd counts = importers->add(std::move(answer));
    for (const int file : {memory_.file().get(), table_file_.get(), counts.get()}) {
        send_with_fd(socket, bytes_of(std::uint64_t{0}), file);
    }
}

void Exporter::export_to(const Fd& answer, const ExportRequest& request)
{
    const Location location = locate_export(request.name);
    const std::size_t slot = slot_for(request.name);
    SharedParts out;
    if (request.kind == ExportRequest::parts) {
        check(location.vendor->load().export_memory(location.allocation, out.parts, out.numbers,
                                                    out.count));
    }
    for (std::size_t i = 0; i < out.count; ++i) {
        out.owned[i] = Fd(out.numbers[i]);
    }
    const ExportReply reply{slot, table_.as<ExportSerial>()[slot], out.count};
    send_with_fd(answer.get(), bytes_of(reply), -1);
    for (std::size_t i = 0; i < out.count; ++i) {
        if (send_with_fd(answer.get(), bytes_of(out.parts[i]), out.numbers[i]) < 0) {
            return;
        }
    }
}

/// An older export at the same addresses has probably been freed. It is checked at once, so that a
/// program which allocates and frees in a loop leaves no pile of freed memory with its peers.
std::size_t Exporter::slot_for(const AllocationName& name)
{
    const auto index_of = [&](const AllocationName& wanted) {
        return static_cast<std::size_t>(std::ranges::find(exports_, wanted) - exports_.begin());
    };
    if (const std::size_t known = index_of(name); known != exports_.size()) {
        return known;
    }
    for (std::size_t slot = 0; slot < exports_.size(); ++slot) {
        const AllocationName& other = exports_[slot];
        if (other.base < name.base + name.length && name.base < other.base + other.length) {
            vacate_if_freed(slot);
        }
    }
    const std::size_t slot = index_of({});
    if (slot == max_exports) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT, "this context has exported too many allocations");
    }
    exports_.resize(std::max(exports_.size(), slot + 1));
    exports_[slot] = name;
    table_.as<ExportSerial>()[slot] = ++last_serial_;
    return slot;
}

void Exporter::vacate_if_freed(std::size_t slot)
{
    try {
        locate_export(exports_[slot]);
    } catch (const Error&) {
        exports_[slot] = {};
        table_.as<ExportSerial>()[slot] = 0;
    }
}

void Exporter::check_exports()
{
    is_checking_ = importers->prune();
    if (!is_checking_) {
        return exports_.clear();
    }
    check_timer_.start(free_check_period);
    for (std::size_t slot = 0; slot < exports_.size(); ++slot) {
        if (exports_[slot] != AllocationName{}) {
            vacate_if_freed(slot);
        }
    }
}

} // namespace weft::uct::gpu
