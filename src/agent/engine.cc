#include "agent/engine.h"

#include "agent/thread.h"

#include <algorithm>
#include <future>

namespace weft::agent::detail {
namespace {

using namespace std::chrono_literals;

/// How long a thread polls after the last work. Falling asleep and waking cost about 50 µs.
constexpr Duration spin_time = 300us;

/// How long the progress thread leaves alone a worker that the application has polled. Two threads
/// on one worker would only take cores from each other, and from the peer.
constexpr Duration poller_grace = 500us;
constexpr Duration tight_loop = 20us;
constexpr Duration longest_renewal = 5ms;

/// When this thread last claimed workers by polling.
Clock::time_point& last_claim()
{
    thread_local Clock::time_point time;
    return time;
}

/// Without a progress thread, waiters share descriptors, and one can take another's wake-up.
constexpr Duration longest_shared_sleep = 10ms;

constexpr Duration longest_poll_pause = 20ms;

/// What UCP gets to shut down in when a silent peer has used up all of `linger`.
constexpr Duration shutdown_grace = 250ms;

constexpr std::size_t max_remembered_streams = 1024;

/// Threads are numbered as they come, which spreads them evenly over the workers.
unsigned thread_number()
{
    static std::atomic<unsigned> count = 0;
    thread_local const unsigned number = count++;
    return number;
}

} // namespace

Engine::Engine(const Context& context, const Identity& agent, const Options& options)
    : has_thread_(options.progress_thread)
{
    if (options.workers == 0 || options.workers > max_workers) {
        throw Error(Errc::invalid_argument, format("an agent has 1 to %u workers, and not %u",
                                                   max_workers, options.workers));
    }
    for (unsigned index = 0; index < options.workers; ++index) {
        const Worker& worker =
            workers_.emplace_back(context, index, agent, work_wakeup_, abandoned_);
        if (!has_thread_) {
            events_.add(worker.fd(), EPOLLIN, 0);
        }
    }
    events_.add(loop_wakeup_.fd(), EPOLLIN, 0);
    if (!has_thread_) {
        events_.add(work_wakeup_.fd(), EPOLLIN, 0);
    }
}

void Engine::start()
{
    if (has_thread_) {
        thread_ = start_thread("weft-agent", [this] { run(); });
    }
}

void Engine::stop()
{
    is_stopping_ = true;
    work_wakeup_.signal();
    if (thread_.joinable()) {
        thread_.join();
    }
}

void Engine::flush(Clock::time_point deadline)
{
    for (Worker& worker : workers_) {
        worker.retry_notifications();
    }
    const auto is_flushed = [this] {
        return std::none_of(workers_.begin(), workers_.end(),
                            [](Worker& worker) { return worker.has_unconfirmed(); });
    };
    poll_until(is_flushed, deadline);
}

/// The UCP workers are destroyed on a thread of their own, which is left behind at the deadline,
/// since UCP may wait for a silent peer for longer than `linger` allows.
void Engine::close(Clock::time_point deadline)
{
    stop();
    auto remains = std::make_shared<std::vector<std::shared_ptr<void>>>();
    for (Worker& worker : workers_) {
        remains->push_back(worker.close());
    }
    std::packaged_task<void()> shutdown([remains] { remains->clear(); });
    const std::future<void> is_down = shutdown.get_future();
    try {
        std::jthread thread = start_thread("weft-agent", std::move(shutdown));
        const Clock::time_point limit = std::max(deadline, deadline_after(shutdown_grace));
        is_down.wait_until(limit) == std::future_status::ready ? thread.join() : thread.detach();
    } catch (const Error&) {
        remains->clear(); // There is no thread to be had.
    }
}

std::vector<std::string> Engine::addresses() const
{
    std::vector<std::string> all;
    all.reserve(workers_.size());
    for (const Worker& worker : workers_) {
        all.push_back(worker.address());
    }
    return all;
}

Worker& Engine::worker_for(std::optional<unsigned> id)
{
    if (id && *id >= workers_.size()) {
        throw Error(Errc::invalid_argument,
                    format("there is no worker %u: the agent has %zu, numbered from 0", *id,
                           workers_.size()));
    }
    return workers_[id ? *id : thread_number() % workers_.size()];
}

void Engine::run()
{
    Clock::time_point last_work{};
    while (!is_stopping_) {
        const Clock::time_point now = Clock::now();
        bool has_worked = false;
        bool has_any = false;
        for (Worker& worker : workers_) {
            if (now - worker.last_polled() >= poller_grace) {
                has_any = true;
                has_worked = worker.progress() || has_worked;
            }
        }
        if (has_worked) {
            last_work = Clock::now();
        } else if (has_any && now - last_work < spin_time) {
            std::this_thread::yield();
        } else {
            sleep_in_thread();
        }
    }
}

void Engine::sleep_in_thread()
{
    work_wakeup_.reset();
    is_sleep_partial_ = true;
    std::vector<int> fds{work_wakeup_.fd()};
    bool may_sleep = !is_stopping_;
    for (Worker& worker : workers_) {
        if (Clock::now() - worker.last_polled() >= poller_grace) {
            may_sleep = may_sleep && worker.arm();
            fds.push_back(worker.fd());
        }
    }
    const bool watches_all = fds.size() > workers_.size();
    is_sleep_partial_ = !watches_all;
    if (may_sleep) {
        wait_readable(fds, watches_all ? forever : poller_grace);
    } else {
        std::this_thread::yield();
    }
    is_sleep_partial_ = false;
}

/// Gives all workers back to the progress thread at once, because the caller is about to sleep.
void Engine::hand_over()
{
    last_claim() = {};
    for (Worker& worker : workers_) {
        worker.note_polled({});
    }
    if (is_sleep_partial_) {
        work_wakeup_.signal();
    }
}

void Engine::ask_for_sweep()
{
    for (Worker& worker : workers_) {
        worker.ask_for_sweep();
    }
}

/// Asking UCP each time would take the workers' locks, which a waiting stream keeps busy.
ucs_status_t Engine::prepare_stream(void* stream, std::uint64_t device, bool is_forced)
{
    std::unique_lock held(streams_mutex_);
    if (!is_forced && prepared_streams_.contains({stream, device})) {
        return UCS_OK;
    }
    held.unlock();
    for (Worker& worker : workers_) {
        if (const ucs_status_t status = worker.prepare_stream(stream); status != UCS_OK) {
            return status;
        }
    }
    held.lock();
    if (prepared_streams_.size() == max_remembered_streams) {
        prepared_streams_.clear();
    }
    prepared_streams_.emplace(stream, device);
    return UCS_OK;
}

/// Only a caller that polls in a tight loop claims the workers. One that polls now and then must
/// not keep the progress thread away from them.
bool Engine::drive(WaitTarget target)
{
    thread_local Clock::time_point last_return;
    const bool has_worked = drive(target, Clock::now() - last_return < tight_loop);
    last_return = Clock::now();
    return has_worked;
}

bool Engine::drive(WaitTarget target, bool claims_workers)
{
    if (has_thread_ && target.is_storage) {
        return false;
    }
    const Clock::time_point now = Clock::now();
    bool has_worked = false;
    for (Worker& worker : workers_) {
        if (!has_thread_ || target.worker == nullptr || target.worker == &worker) {
            if (claims_workers) {
                worker.note_polled(last_claim() = now);
            }
            has_worked = worker.progress() || has_worked;
        }
    }
    return has_worked;
}

/// The progress thread would find nothing to do, and ask a GPU for a wake-up. That stalls the queue
/// of copies, and a GPU that is shared gives the turn to another process.
void Engine::renew_claim(Worker& worker)
{
    if (const Clock::time_point now = Clock::now(); now - last_claim() < longest_renewal) {
        worker.note_polled(now);
    }
}

bool Engine::wait(const std::function<bool()>& is_over, Clock::time_point deadline,
                  WaitTarget target)
{
    Clock::time_point last_work = Clock::now();
    while (!is_over()) {
        const bool has_worked = last_work >= deadline ? drive(target) : drive(target, true);
        const Clock::time_point now = Clock::now();
        if (now >= deadline) {
            return is_over();
        }
        if (has_worked) {
            last_work = now;
        } else if (!target.is_storage && now - last_work < spin_time) {
            std::this_thread::yield();
        } else {
            ++sleepers_;
            has_thread_ ? sleep_beside_thread(is_over, deadline) : sleep_alone(is_over, deadline);
            --sleepers_;
        }
    }
    return true;
}

bool Engine::poll_until(const std::function<bool()>& is_over, Clock::time_point deadline)
{
    for (Duration pause = 50us; !is_over(); pause = std::min(2 * pause, longest_poll_pause)) {
        if (Clock::now() >= deadline) {
            return false;
        }
        wait([] { return false; }, std::min(deadline, deadline_after(pause)), {});
    }
    return true;
}

void Engine::sleep_beside_thread(const std::function<bool()>& is_over, Clock::time_point deadline)
{
    hand_over();
    std::unique_lock held(mutex_);
    announced_.wait_until(held, std::min(deadline, Clock::now() + 1h), is_over);
}

void Engine::sleep_alone(const std::function<bool()>& is_over, Clock::time_point deadline)
{
    std::vector<int> fds{work_wakeup_.fd()};
    for (const Worker& worker : workers_) {
        fds.push_back(worker.fd());
    }
    if (arm_workers() && !is_over()) {
        wait_readable(fds, std::min<Duration>(deadline - Clock::now(), longest_shared_sleep));
    }
    if (is_loop_armed_.exchange(false)) {
        loop_wakeup_.signal(); // This wait may have consumed the event loop's wake-up.
    }
}

bool Engine::arm_workers()
{
    work_wakeup_.reset();
    bool may_sleep = true;
    for (Worker& worker : workers_) {
        may_sleep = may_sleep && worker.arm();
    }
    return may_sleep;
}

void Engine::announce()
{
    if (is_loop_armed_ && is_loop_armed_.exchange(false)) {
        loop_wakeup_.signal();
    }
    if (sleepers_ != 0 && has_thread_) {
        const std::lock_guard held(mutex_);
        announced_.notify_all();
    } else if (sleepers_ != 0) {
        work_wakeup_.signal();
    }
}

bool Engine::arm_event_loop()
{
    const bool has_worked = drive({}, false);
    loop_wakeup_.reset();
    is_loop_armed_ = true;
    if (has_thread_) {
        hand_over();
        return true;
    }
    return !has_worked && arm_workers();
}

} // namespace weft::agent::detail
