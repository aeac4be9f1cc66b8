// What the handles of one agent share. It lives as long as any of them, but close() empties it.
//
// Locks are taken in this order: a registration's or a stream post's, a worker's, and then any one
// of the others.
#pragma once

#include "agent/exchange.h"
#include "agent/responder.h"
#include "agent/staging.h"
#include "agent/stores.h"
#include "ucs/os/birthplace.h"

#include <set>

namespace weft::agent::detail {

class StreamPost;

/// The state behind a Transfer handle. The core's lock guards all that changes.
class Job : NonMovable {
public:
    Job(std::shared_ptr<Core> owner, std::shared_ptr<const Plan> work,
        const TransferOptions& options);

    /// A notification may come to any worker.
    Engine::WaitTarget wait_target() const
    {
        return {awaited ? nullptr : worker.load(), is_direct_storage};
    }

    const std::shared_ptr<Core> core;
    const std::shared_ptr<const Plan> plan;
    const std::optional<unsigned> worker_id;
    bool is_direct_storage = false; ///< The back end uses the buffers, with no staging.
    std::shared_ptr<const std::vector<Access>> accesses; ///< For storage.
    std::shared_ptr<const Notification> awaited;         ///< For a receive.

    std::optional<std::string> notification;
    std::atomic<State> state = State::idle;
    std::atomic<Worker*> worker = nullptr;
    std::atomic<std::uint64_t> runs_ended = 0;
    std::optional<Error> error;
    std::shared_ptr<Operation> operation;
    /// While it is in progress: its entries in the `jobs` of this agent's regions.
    std::vector<std::pair<const RegionRecord*, std::list<std::shared_ptr<Job>>::iterator>> uses;
    bool is_cancelable = false; ///< From its post until its back end has finished.
    bool is_canceled = false;

    std::size_t open_runs = 0; ///< A plain post's, and those in streams.
    bool is_error_reported = false;
    std::list<std::weak_ptr<StreamPost>> stream_posts;
};

/// What a region of this agent holds while it is registered.
class Registration : NonMovable {
public:
    std::shared_ptr<Core> core;
    const std::shared_ptr<RegionRecord> record = std::make_shared<RegionRecord>();

    std::mutex mutex; ///< Held while the region is being deregistered.
    std::shared_ptr<const void> keep_alive;
    std::unique_ptr<MappedMemory> memory;
    std::shared_ptr<const OpenStore> store;
};

class Core : public std::enable_shared_from_this<Core>, NonMovable {
public:
    Core(const std::string& name, const Options& options);

    const std::string& name() const { return directory.self()->name; }
    void require_own() const;
    void require_open() const;
    void close();

    /// With a null `address` it allocates.
    std::shared_ptr<Registration> add_memory(Kind kind, const void* address, std::size_t length,
                                             const MemoryOptions& options);
    std::shared_ptr<Registration> add_storage(std::shared_ptr<const OpenStore> store,
                                              std::uint64_t offset, std::uint64_t length,
                                              bool read_only);
    void remove(const std::shared_ptr<Registration>& registration);

    std::shared_ptr<Job> make_job(Op op, const Side& local, const Side& remote,
                                  const TransferOptions& options);
    std::shared_ptr<Job> make_send(std::string_view peer, const TransferOptions& options);
    std::shared_ptr<Job> make_receive(std::string_view peer, std::string message);
    void post(const std::shared_ptr<Job>& job, std::optional<std::string> new_notification);
    void cancel(Job& job);
    std::optional<Error> error_of(Job& job) const;

    // What a StreamPost does to the job of its handle.
    using PostEntry = std::list<std::weak_ptr<StreamPost>>::iterator;
    /// Checks it as post() does, and returns a job of its own that does the same work.
    std::shared_ptr<Job> copy_for_stream(Job& job, std::optional<std::string> new_notification);
    PostEntry attach(Job& job, const std::shared_ptr<StreamPost>& post);
    void detach(Job& job, PostEntry entry);
    void open_run(Job& job);
    void close_run(Job& job, std::optional<Error> error);

    void remove_peer(std::string_view peer_name);
    void notify(std::string_view peer, std::string message, std::optional<unsigned> worker_id);
    std::string explain(std::string_view peer, Op op, Kind local, Kind remote,
                        std::optional<unsigned> worker_id);

private:
    std::shared_ptr<Registration> publish(std::shared_ptr<Registration> registration);
    void check_current(const Job& job) const;
    std::shared_ptr<Operation> start(const std::shared_ptr<Job>& job,
                                     std::optional<std::string> notification);
    void end(const std::shared_ptr<Job>& job, std::optional<Error> error);
    void drain(const std::vector<std::shared_ptr<Job>>& jobs, Clock::time_point deadline);

    const Identity identity_;
    const Duration linger_;
    Context context_; ///< `mutex_` guards it.

public:
    /// A forked child has none of the agent's threads, finds locks held that nobody will release,
    /// and shares every descriptor with its parent. So it neither uses nor frees an agent that it
    /// has inherited.
    const Birthplace birthplace;
    Engine engine;
    Directory directory;
    Exchange exchange;
    Responder responder;
    Stores stores;

private:
    Staging staging_;
    std::once_flag closing_;
    std::atomic<bool> is_closed_ = false;

    mutable std::mutex mutex_;
    std::set<std::shared_ptr<Registration>> registrations_;
    std::set<std::shared_ptr<Job>> running_;
};

} // namespace weft::agent::detail
