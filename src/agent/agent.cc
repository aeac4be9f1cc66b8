// The public handles, each a thin wrapper of a class in core.h.
#include "agent/core.h"
#include "agent/stream_post.h"

namespace weft::agent {
namespace {

using detail::Core;

template <class T>
T& checked(const std::shared_ptr<T>& self, const char* type)
{
    if (!self) {
        throw Error(Errc::invalid_argument,
                    format("the %s is empty: it was never made, or was moved from", type));
    }
    return *self;
}

Core& open(const std::shared_ptr<Core>& self)
{
    checked(self, "Agent").require_open();
    return *self;
}

detail::Job& own(const std::shared_ptr<detail::Job>& self)
{
    checked(self, "Transfer").core->require_own();
    return *self;
}

Core* make_core(const std::string& name, const Options& options)
try {
    return new Core(name, options);
} catch (const weft::Error&) {
    throw detail::current_error();
}

void destroy_unless_inherited(const Core* core)
{
    if (!core->birthplace.is_inherited()) {
        delete core;
    }
}

/// Runs `call`, and throws Errc::closed if another thread has closed the agent meanwhile. The close
/// takes away regions and connections, so the call's own result or error would be misleading.
template <class Call>
auto while_open(const std::shared_ptr<Core>& self, const Call& call)
{
    Core& core = open(self);
    try {
        auto result = call(core);
        core.require_open();
        return result;
    } catch (const Error&) {
        core.require_open();
        throw;
    }
}

} // namespace

std::vector<Descriptor> RegionInfo::blocks(std::uint64_t size, std::size_t count) const
{
    if (size == 0 || count > length / size) {
        throw Error(Errc::invalid_argument, detail::describe(*this) + " does not hold " +
                                                std::to_string(count) + " blocks of " +
                                                std::to_string(size) + " bytes");
    }
    std::vector<Descriptor> all(count);
    for (std::size_t i = 0; i < count; ++i) {
        all[i] = at(i * size, size);
    }
    return all;
}

Region& Region::operator=(Region&& other) noexcept
{
    if (this != &other) {
        deregister();
        self_ = std::move(other.self_);
    }
    return *this;
}

Region::~Region()
{
    deregister();
}

const RegionInfo& Region::info() const
{
    return checked(self_, "Region").record->info;
}

bool Region::is_registered() const noexcept
{
    return self_ && !self_->record->is_gone && !self_->core->birthplace.is_inherited();
}

void Region::deregister() noexcept
{
    if (self_) {
        self_->core->remove(self_);
    }
}

std::size_t List::size() const noexcept
{
    return self_ ? self_->size : 0;
}

Kind List::kind() const
{
    return checked(self_, "List").kind;
}

const std::string& List::owner() const
{
    return checked(self_, "List").owner->name;
}

void Transfer::post()
{
    own(self_).core->post(self_, {});
}

void Transfer::post(std::string notification)
{
    own(self_).core->post(self_, std::move(notification));
}

void Transfer::post_on(void* stream)
{
    own(self_);
    detail::StreamPost::enqueue(self_, stream, {});
}

void Transfer::post_on(void* stream, std::string notification)
{
    own(self_);
    detail::StreamPost::enqueue(self_, stream, std::move(notification));
}

State Transfer::poll()
{
    const detail::Job& job = own(self_);
    if (job.state == State::in_progress) {
        job.core->engine.drive(job.wait_target());
    }
    return job.state;
}

bool Transfer::wait(Duration timeout)
{
    const detail::Job& job = own(self_);
    if (job.state == State::idle) {
        throw Error(Errc::invalid_argument, "the transfer has not been posted, or no launch of its "
                                            "graph has come to it");
    }
    const bool is_over = job.core->engine.wait([&] { return job.state != State::in_progress; },
                                               detail::deadline_after(timeout), job.wait_target());
    if (const std::optional<Error> failure = is_over ? error() : std::nullopt) {
        throw Error(*failure);
    }
    return is_over;
}

void Transfer::cancel()
{
    own(self_).core->cancel(*self_);
}

std::optional<Error> Transfer::error() const
{
    return own(self_).core->error_of(*self_);
}

std::uint64_t Transfer::bytes() const
{
    return checked(self_, "Transfer").plan->bytes;
}

Agent::Agent(std::string name, const Options& options) // NOLINT(performance-*): public
    : self_(make_core(name, options), destroy_unless_inherited)
{}

Agent& Agent::operator=(Agent&& other) noexcept
{
    if (this != &other) {
        close();
        self_ = std::move(other.self_);
    }
    return *this;
}

Agent::~Agent()
{
    close();
}

void Agent::close() noexcept
{
    if (self_) {
        self_->close();
    }
}

const std::string& Agent::name() const
{
    return checked(self_, "Agent").name();
}

unsigned Agent::workers() const
{
    return checked(self_, "Agent").engine.workers().size();
}

Region Agent::register_memory(Kind kind, const void* address, std::size_t length,
                              const MemoryOptions& options)
{
    if (address == nullptr && length != 0) {
        throw Error(Errc::invalid_argument, "cannot register a null pointer");
    }
    Region region;
    region.self_ = open(self_).add_memory(kind, address, length, options);
    return region;
}

Region Agent::allocate(Kind kind, std::size_t length, const MemoryOptions& options)
{
    Region region;
    region.self_ = open(self_).add_memory(kind, nullptr, length, options);
    return region;
}

Region Agent::register_file(const FileSpec& file)
{
    Core& core = open(self_);
    Region region;
    region.self_ = core.add_storage(core.stores.open(file), file.offset, file.length, false);
    return region;
}

Region Agent::register_object(const ObjectSpec& object)
{
    Core& core = open(self_);
    Region region;
    region.self_ = core.add_storage(core.stores.open(object), 0, object.length, object.read_only);
    return region;
}

std::string Agent::metadata() const
{
    return while_open(self_, [](Core& core) { return core.directory.metadata(); });
}

std::string Agent::add_peer(std::string_view metadata)
{
    return while_open(self_, [&](Core& core) { return core.exchange.add_peer(metadata)->name; });
}

void Agent::remove_peer(std::string_view peer)
{
    open(self_).remove_peer(peer);
}

std::vector<std::string> Agent::peers() const
{
    return open(self_).directory.peer_names();
}

std::vector<RegionInfo> Agent::regions(std::string_view owner) const
{
    return while_open(self_, [&](Core& core) { return core.directory.regions(owner); });
}

std::uint16_t Agent::listen(const std::string& host, std::uint16_t port, Admission admission)
{
    return while_open(self_,
                      [&](Core& core) { return core.exchange.listen(host, port, admission); });
}

std::string Agent::connect(const std::string& host, std::uint16_t port, Duration timeout,
                           Admission admission)
{
    return while_open(
        self_, [&](Core& core) { return core.exchange.connect(host, port, timeout, admission); });
}

List Agent::prepare(Kind kind, std::span<const Descriptor> descriptors)
{
    return prepare(name(), kind, descriptors);
}

List Agent::prepare(std::string_view owner, Kind kind, std::span<const Descriptor> descriptors)
{
    List list;
    list.self_ = while_open(
        self_, [&](Core& core) { return core.directory.prepare(owner, kind, descriptors); });
    return list;
}

List Agent::prepare(const RegionInfo& region, std::span<const Descriptor> descriptors)
{
    List list;
    list.self_ =
        while_open(self_, [&](Core& core) { return core.directory.prepare(region, descriptors); });
    return list;
}

Transfer Agent::make_transfer(Op op, Selection local, Selection remote,
                              const TransferOptions& options)
{
    Transfer transfer;
    transfer.self_ =
        open(self_).make_job(op, {checked(local.list.self_, "List"), local.indices},
                             {checked(remote.list.self_, "List"), remote.indices}, options);
    return transfer;
}

Transfer Agent::read(Selection local, Selection remote, const TransferOptions& options)
{
    Transfer transfer = make_transfer(Op::read, local, remote, options);
    transfer.post();
    return transfer;
}

Transfer Agent::write(Selection local, Selection remote, const TransferOptions& options)
{
    Transfer transfer = make_transfer(Op::write, local, remote, options);
    transfer.post();
    return transfer;
}

std::string Agent::explain(std::string_view peer, Op op, Kind local, Kind remote,
                           std::optional<unsigned> worker_id)
{
    return open(self_).explain(peer, op, local, remote, worker_id);
}

void Agent::notify(std::string_view peer, std::string message, std::optional<unsigned> worker_id)
{
    open(self_).notify(peer, std::move(message), worker_id);
}

std::vector<Notification> Agent::notifications(Duration timeout)
{
    Core& core = open(self_);
    std::vector<Notification> taken =
        core.responder.take_notifications(detail::deadline_after(timeout));
    if (taken.empty()) {
        core.require_open();
    }
    return taken;
}

Transfer Agent::make_send(std::string_view peer, std::string message,
                          std::optional<unsigned> worker_id)
{
    Transfer transfer;
    transfer.self_ = open(self_).make_send(peer, {std::move(message), worker_id});
    return transfer;
}

Transfer Agent::make_receive(std::string_view peer, std::string message)
{
    Transfer transfer;
    transfer.self_ = open(self_).make_receive(peer, std::move(message));
    return transfer;
}

bool Agent::progress()
{
    return open(self_).engine.drive({});
}

bool Agent::arm()
{
    return while_open(self_, [](Core& core) { return core.engine.arm_event_loop(); });
}

int Agent::event_fd() const
{
    return open(self_).engine.event_fd();
}

} // namespace weft::agent
