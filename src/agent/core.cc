#include "agent/core.h"

#include "agent/stream_post.h"
#include "ucs/os/hash.h"

#include <algorithm>
#include <cinttypes>

namespace weft::agent::detail {
namespace {

constexpr std::size_t max_name = 1024;
/// Posting this many segments takes a good part of the time for which a poll claims a worker.
constexpr std::size_t long_list = 1024;
constexpr std::chrono::seconds explain_timeout{2};

std::string checked_name(std::string name)
{
    require(!name.empty() && name.size() <= max_name, "an agent's name has 1 to 1024 bytes");
    return name;
}

void check_notification(std::string_view message)
{
    if (message.size() > max_notification_bytes) {
        throw Error(Errc::invalid_argument,
                    format("a notification has at most %zu bytes, and this one has %zu; move that "
                           "much with a transfer",
                           max_notification_bytes, message.size()));
    }
}

void check_notification(const Job& job, const std::optional<std::string>& notification)
{
    if (notification) {
        require(!job.awaited, "a receive sends no notification");
        require(is_memory(job.plan->remote_kind),
                "storage cannot be notified; wait for the transfer, and then call notify()");
        check_notification(*notification);
    }
}

std::vector<Access> list_accesses(const Plan& plan, bool are_staged)
{
    std::vector<Access> accesses;
    accesses.reserve(plan.segments.size());
    for (const Slice& slice : plan.slices) {
        for (const weft_segment_t& segment : plan.segments_of(slice)) {
            accesses.push_back({are_staged ? nullptr : static_cast<std::byte*>(segment.local),
                                slice.remote->store, segment.remote, segment.length});
        }
    }
    return accesses;
}

bool has_ended(const Job& job)
{
    return job.state != State::in_progress;
}

std::shared_ptr<const Plan> plan_without_bytes(Op op, std::shared_ptr<const Peer> peer)
{
    return std::make_shared<Plan>(Plan{op, Kind::dram, Kind::dram, std::move(peer)});
}

/// For the holder of the core's lock. The first failure stands for all the runs that overlap.
void count_end(Job& job, std::optional<Error> error)
{
    if (error && (!job.error || job.is_error_reported)) {
        job.error = std::move(error);
        job.is_error_reported = false;
    }
    if (--job.open_runs == 0) {
        const bool is_canceled = job.error && job.error->code() == Errc::canceled;
        job.state = !job.error ? State::done : is_canceled ? State::canceled : State::failed;
    }
}

} // namespace

Job::Job(std::shared_ptr<Core> owner, std::shared_ptr<const Plan> work,
         const TransferOptions& options)
    : core(std::move(owner)), plan(std::move(work)), worker_id(options.worker_id),
      notification(options.notification)
{}

Core::Core(const std::string& name, const Options& options)
    : identity_{checked_name(name), random_word()}, linger_(options.linger),
      context_(open_context(options.ucx)), engine(context_, identity_, options),
      directory(identity_, engine.addresses(), [this] { engine.ask_for_sweep(); }),
      exchange(engine, directory, context_, linger_), responder(engine), stores(options),
      staging_(context_)
{
    engine.start();
}

void Core::require_own() const
{
    if (birthplace.is_inherited()) {
        throw Error(Errc::closed, "a forked child cannot use its parent's agent '" + name() +
                                      "'; make another in the child");
    }
}

void Core::require_open() const
{
    require_own();
    if (is_closed_) {
        throw Error(Errc::closed, "agent '" + name() + "' is closed");
    }
}

/// All waits for peers share one deadline.
void Core::close()
{
    if (birthplace.is_inherited()) {
        return;
    }
    std::call_once(closing_, [this] {
        const Clock::time_point deadline = deadline_after(linger_);
        std::unique_lock held(mutex_);
        is_closed_ = true;
        const auto registrations = registrations_;
        const std::vector<std::shared_ptr<Job>> jobs(running_.begin(), running_.end());
        context_.reset();
        held.unlock();
        responder.close();
        exchange.close();
        drain(jobs, deadline);
        engine.flush(deadline);
        for (const auto& registration : registrations) {
            remove(registration);
        }
        stores.close();
        staging_.close();
        engine.close(deadline);
    });
}

// Regions.

std::shared_ptr<Registration> Core::add_memory(Kind kind, const void* address, std::size_t length,
                                               const MemoryOptions& options)
{
    require(is_memory(kind), "memory is of the kind dram or vram");
    require(length != 0, "a region cannot be empty");
    std::unique_lock held(mutex_);
    require_open();
    const Context context = context_;
    held.unlock();

    auto made = std::make_shared<Registration>();
    made->keep_alive = options.keep_alive;
    made->memory =
        std::make_unique<MappedMemory>(context, kind, address, length, options.read_only);
    made->record->info = {
        kind, made->memory->address(), length, options.device, options.read_only, options.label,
        {}};
    made->record->key = made->memory->packed_key();
    made->record->memory = made->memory->handle();
    return publish(std::move(made));
}

std::shared_ptr<Registration> Core::add_storage(std::shared_ptr<const OpenStore> store,
                                                std::uint64_t offset, std::uint64_t length,
                                                bool read_only)
{
    const std::uint64_t end = std::min<std::uint64_t>(store->size, INT64_MAX);
    require(length != 0, "a region cannot be empty");
    if (offset >= end || (length != unbounded && length > end - offset)) {
        throw Error(Errc::invalid_argument,
                    format("the region at offset %" PRIu64 " runs past the end of %s, at %" PRIu64,
                           offset, store->store.name.c_str(), end));
    }
    auto made = std::make_shared<Registration>();
    made->record->info = {store->store.kind,
                          offset,
                          std::min(length, end - offset),
                          store->device,
                          read_only || store->read_only,
                          store->store.name,
                          {}};
    made->record->store = &store->store;
    made->store = std::move(store);
    return publish(std::move(made));
}

std::shared_ptr<Registration> Core::publish(std::shared_ptr<Registration> registration)
{
    registration->core = shared_from_this();
    const std::lock_guard held(mutex_);
    require_open();
    registrations_.insert(registration);
    directory.add(registration->record);
    return registration;
}

/// `keep_alive` is released last and under no lock, since its deleter is the application's code.
void Core::remove(const std::shared_ptr<Registration>& registration)
{
    if (birthplace.is_inherited()) {
        return;
    }
    std::shared_ptr<const void> kept;
    const std::lock_guard ending(registration->mutex);
    if (registration->record->is_gone) {
        return;
    }
    directory.remove(*registration->record);
    std::unique_lock held(mutex_);
    const std::vector jobs(registration->record->jobs.begin(), registration->record->jobs.end());
    held.unlock();
    drain(jobs, deadline_after(linger_));
    registration->memory.reset();
    registration->store.reset();
    kept = std::move(registration->keep_alive);
    held.lock();
    registrations_.erase(registration);
}

/// Cancels transfers and waits for them. After `deadline` it resets the connections of all that are
/// left, together so that no silent peer delays the next. It repeats that every 100 ms, because a
/// post may not have reached its worker yet.
void Core::drain(const std::vector<std::shared_ptr<Job>>& jobs, Clock::time_point deadline)
{
    for (const auto& job : jobs) {
        cancel(*job);
    }
    for (auto first = jobs.begin(); first != jobs.end();) {
        if (engine.wait([&] { return has_ended(**first); }, deadline, (*first)->wait_target())) {
            ++first;
            continue;
        }
        std::set<std::pair<Worker*, const Peer*>> silent;
        std::for_each(first, jobs.end(), [&](const auto& job) {
            if (!has_ended(*job) && is_memory(job->plan->remote_kind)) {
                silent.emplace(job->worker, job->plan->peer.get());
            }
        });
        for (const auto& [worker, peer] : silent) {
            worker->reset_connection(*peer);
        }
        deadline = deadline_after(std::chrono::milliseconds(100));
    }
}

// Transfers.

/// A notification can still be received when its sender has gone.
void Core::check_current(const Job& job) const
{
    const Plan& plan = *job.plan;
    require_open();
    if (plan.peer->is_gone && !job.awaited) {
        throw plan.peer->gone_error();
    }
    for (const auto& record : plan.regions) {
        if (record->is_gone) {
            throw Error(Errc::not_registered,
                        describe(record->info) + " has been deregistered; prepare the list again");
        }
    }
}

std::shared_ptr<Job> Core::make_job(Op op, const Side& local, const Side& remote,
                                    const TransferOptions& options)
{
    const std::shared_ptr<Peer>& self = directory.self();
    require(local.list.preparer == self->incarnation && remote.list.preparer == self->incarnation,
            "a list of the transfer was prepared by another agent");
    require(local.list.owner == self && is_memory(local.list.kind),
            "the local side of a transfer must be this agent's own dram or vram");
    auto job = std::make_shared<Job>(shared_from_this(),
                                     std::make_shared<Plan>(make_plan(op, local, remote)), options);
    const Plan& plan = *job->plan;
    job->worker = &engine.worker_for(options.worker_id);
    check_notification(*job, options.notification);
    const auto backend =
        is_memory(plan.remote_kind) ? nullptr : stores.backend_for(plan.remote_kind);
    const std::lock_guard held(mutex_); // No store closes meanwhile: remove() has to take it first.
    check_current(*job);
    if (backend) {
        job->is_direct_storage = plan.local_kind == Kind::dram || backend->traits().takes_vram;
        job->accesses =
            std::make_shared<std::vector<Access>>(list_accesses(plan, !job->is_direct_storage));
        backend->check(op, *job->accesses);
        if (op == Op::write && backend->traits().replaces_stores) {
            require_whole_stores(plan);
        }
    }
    return job;
}

std::shared_ptr<Job> Core::make_send(std::string_view peer, const TransferOptions& options)
{
    auto job = std::make_shared<Job>(shared_from_this(),
                                     plan_without_bytes(Op::write, directory.find(peer)), options);
    job->worker = &engine.worker_for(options.worker_id);
    check_notification(*job, options.notification);
    return job;
}

/// A listening agent forgets a caller that has gone, whose notifications may still be here.
std::shared_ptr<Job> Core::make_receive(std::string_view peer, std::string message)
{
    check_notification(message);
    auto awaited =
        std::make_shared<Notification>(Notification{std::string(peer), std::move(message)});
    std::shared_ptr<const Peer> sender;
    try {
        sender = directory.find(peer);
    } catch (const Error&) {
        if (!responder.inbox().holds(*awaited)) {
            throw;
        }
        const auto departed = std::make_shared<Peer>();
        departed->name = peer;
        departed->is_gone = true;
        sender = departed;
    }
    auto job = std::make_shared<Job>(shared_from_this(), plan_without_bytes(Op::read, sender),
                                     TransferOptions{});
    job->awaited = std::move(awaited);
    job->worker = &engine.worker_for({});
    return job;
}

void Core::post(const std::shared_ptr<Job>& job, std::optional<std::string> new_notification)
{
    check_notification(*job, new_notification);
    std::unique_lock held(mutex_);
    check_current(*job);
    if (job->state == State::in_progress) {
        throw Error(Errc::busy, "the transfer is still in progress; wait for it before posting it");
    }
    running_.insert(job);
    for (const auto& record : job->plan->regions) {
        if (record->memory != nullptr || record->store != nullptr) {
            job->uses.emplace_back(record.get(), record->jobs.insert(record->jobs.end(), job));
        }
    }
    if (new_notification) {
        job->notification = std::move(new_notification);
    }
    std::optional<std::string> notification = job->notification;
    const std::uint64_t run = job->runs_ended;
    job->worker = &engine.worker_for(job->worker_id);
    job->error.reset();
    job->is_cancelable = true;
    job->is_canceled = false;
    ++job->open_runs;
    job->state = State::in_progress;
    held.unlock();

    const std::shared_ptr<Operation> operation = start(job, std::move(notification));

    held.lock();
    if (operation && job->runs_ended == run && job->is_cancelable) {
        job->operation = operation;
        const bool is_canceled = job->is_canceled;
        held.unlock();
        if (is_canceled) {
            operation->cancel();
        }
    } else {
        held.unlock();
    }
}

std::shared_ptr<Operation> Core::start(const std::shared_ptr<Job>& job,
                                       std::optional<std::string> notification)
{
    const Plan& plan = *job->plan;
    const auto done = [job](std::optional<Error> error) {
        // end() gets a copy, since it destroys the operation that owns this closure.
        job->core->end(std::shared_ptr(job), std::move(error));
    };
    try {
        if (job->awaited) {
            return responder.receive(*job->awaited, plan.peer, *job->worker, done);
        }
        if (is_memory(plan.remote_kind)) {
            Worker& worker = *job->worker;
            const auto keep_worker = [&] {
                if (plan.segments.size() >= long_list) {
                    Engine::renew_claim(worker);
                }
            };
            keep_worker();
            auto operation = worker.start(job->plan, std::move(notification), done);
            keep_worker();
            return operation;
        }
        if (plan.slices.empty()) {
            done({});
            return nullptr;
        }
        auto backend = stores.backend_for(plan.remote_kind);
        return job->is_direct_storage
                   ? start_on(backend, plan.op, *job->accesses, done)
                   : staging_.start(*job->worker, std::move(backend), job->plan, done);
    } catch (const std::exception&) {
        done(current_error());
        throw;
    }
}

/// The operation is destroyed before the state changes, since close() may then free its back end.
void Core::end(const std::shared_ptr<Job>& job, std::optional<Error> error)
{
    std::unique_lock held(mutex_);
    job->is_cancelable = false;
    std::shared_ptr<Operation> operation = std::move(job->operation);
    held.unlock();
    operation.reset();

    held.lock();
    ++job->runs_ended;
    count_end(*job, std::move(error));
    running_.erase(job);
    for (const auto& [record, entry] : job->uses) {
        record->jobs.erase(entry);
    }
    job->uses.clear();
    held.unlock();
    engine.announce();
}

void Core::cancel(Job& job)
{
    std::unique_lock held(mutex_);
    job.is_canceled = true;
    const std::shared_ptr<Operation> operation = job.operation;
    const std::vector posts(job.stream_posts.begin(), job.stream_posts.end());
    held.unlock();
    if (operation) {
        operation->cancel();
    }
    // The last goes first, or its stream could come to it as soon as an earlier one has ended.
    std::for_each(posts.rbegin(), posts.rend(), [](const std::weak_ptr<StreamPost>& weak) {
        if (const auto post = weak.lock()) {
            post->cancel();
        }
    });
}

std::optional<Error> Core::error_of(Job& job) const
{
    const std::lock_guard held(mutex_);
    job.is_error_reported = job.error.has_value();
    return job.error;
}

// Transfers in streams.

std::shared_ptr<Job> Core::copy_for_stream(Job& job, std::optional<std::string> new_notification)
{
    check_notification(job, new_notification);
    Worker& worker = engine.worker_for(job.worker_id);
    const std::lock_guard held(mutex_);
    check_current(job);
    if (new_notification) {
        job.notification = std::move(new_notification);
    }
    auto copy = std::make_shared<Job>(job.core, job.plan,
                                      TransferOptions{job.notification, worker.index()});
    copy->is_direct_storage = job.is_direct_storage;
    copy->accesses = job.accesses;
    copy->awaited = job.awaited;
    copy->worker = job.worker = &worker;
    return copy;
}

Core::PostEntry Core::attach(Job& job, const std::shared_ptr<StreamPost>& post)
{
    const std::lock_guard held(mutex_);
    return job.stream_posts.insert(job.stream_posts.end(), post);
}

void Core::detach(Job& job, PostEntry entry)
{
    const std::lock_guard held(mutex_);
    job.stream_posts.erase(entry);
}

/// Nobody waits between the runs in a stream, so the next must not wipe out a failure unseen.
void Core::open_run(Job& job)
{
    const std::lock_guard held(mutex_);
    if (job.open_runs++ == 0 && job.is_error_reported) {
        job.error.reset();
    }
    job.state = State::in_progress;
}

void Core::close_run(Job& job, std::optional<Error> error)
{
    {
        const std::lock_guard held(mutex_);
        count_end(job, std::move(error));
    }
    engine.announce();
}

// Peers.

/// A listening agent drops departed callers at any moment, so there an unknown name is no error.
void Core::remove_peer(std::string_view peer_name)
{
    std::shared_ptr<const Peer> peer;
    try {
        peer = directory.find(peer_name);
    } catch (const Error&) {
        if (exchange.is_listening()) {
            return;
        }
        throw;
    }
    require(peer != directory.self(), "agent '" + name() + "' cannot remove itself");
    directory.remove_peer(*peer);
    exchange.close_calls(*peer);
    for (Worker& worker : engine.workers()) {
        worker.reset_connection(*peer);
    }
}

void Core::notify(std::string_view peer, std::string message, std::optional<unsigned> worker_id)
{
    check_notification(message);
    engine.worker_for(worker_id).notify(directory.find(peer), std::move(message));
}

/// UCP would wait for the connection under the worker's lock, and so hold up all other peers.
std::string Core::explain(std::string_view peer, Op op, Kind local, Kind remote,
                          std::optional<unsigned> worker_id)
{
    Worker& worker = engine.worker_for(worker_id);
    const auto known = directory.find(peer);
    std::optional<std::string> text;
    const auto is_explained = [&] {
        return (text = worker.explain(known, op, local, remote)).has_value();
    };
    if (!engine.poll_until(is_explained, deadline_after(explain_timeout))) {
        throw detail::error_of(UCS_ERR_NOT_CONNECTED,
                               "explain the connection to agent '" + known->name + "'");
    }
    return *text;
}

} // namespace weft::agent::detail
