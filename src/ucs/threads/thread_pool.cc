#include "ucs/threads/thread_pool.h"

#include "ucs/base/text.h"
#include "ucs/config/setting.h"
#include "ucs/containers/id_table.h"
#include "ucs/os/events.h"
#include "ucs/os/fork.h"
#include "ucs/os/log.h"
#include "ucs/os/signals.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

namespace weft {
namespace {

constexpr std::chrono::milliseconds look_period{50};
constexpr std::chrono::seconds pause_after_failure{1};

} // namespace

class ThreadPool::Thread : NonMovable {
public:
    Thread()
    {
        epoll.add(bell_.fd(), EPOLLIN | EPOLLET, 0);
        const SignalsBlocked blocked;
        thread_ = std::thread([this] { run(); });
    }

    ~Thread()
    {
        std::unique_lock held(mutex);
        is_stopping_ = true;
        ring(held);
        thread_.join();
    }

    /// Releases the lock.
    void ring(std::unique_lock<std::mutex>& held)
    {
        const bool was_asleep = std::exchange(is_asleep_, false);
        held.unlock();
        if (was_asleep) {
            bell_.signal();
        }
    }

    void confine_to(const cpu_set_t& mask)
    {
        pthread_setaffinity_np(thread_.native_handle(), sizeof mask, &mask);
    }

    double seconds_used()
    {
        timespec used{};
        if (clockid_t clock{}; pthread_getcpuclockid(thread_.native_handle(), &clock) == 0) {
            clock_gettime(clock, &used);
        }
        return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
    }

    Epoll epoll;
    std::mutex mutex; ///< Guards what follows. No task runs under it.
    IdTable<Task> tasks;
    List<Task> due;
    unsigned sockets = 0;
    const Task* running = nullptr;
    std::condition_variable step_ended;

private:
    void run()
    {
        pthread_setname_np(pthread_self(), "weft-pool");
        for (std::unique_lock held(mutex); !is_stopping_;) {
            if (due.empty() || sockets != 0) {
                take_events(held);
            }
            if (Task* task = due.pop_front()) {
                run_step(*task, held);
            }
        }
    }

    void take_events(std::unique_lock<std::mutex>& held)
    {
        std::array<epoll_event, 32> events; // NOLINT: filled as it is used
        const bool may_sleep = is_asleep_ = due.empty();
        held.unlock();
        const auto ready = epoll.wait(events, may_sleep ? -1 : 0);
        held.lock();
        is_asleep_ = false;
        for (const epoll_event& event : ready) {
            if (Task* task = tasks.find(event.data.u64)) {
                due.include(*task);
            }
        }
    }

    void run_step(Task& task, std::unique_lock<std::mutex>& held)
    {
        running = &task;
        held.unlock();
        const bool has_more = task.run_();
        held.lock();
        running = nullptr;
        if (task.id_ == 0) {
            step_ended.notify_all();
        } else if (has_more) {
            due.include(task);
        }
    }

    EventFd bell_;
    bool is_asleep_ = false;
    bool is_stopping_ = false;
    std::thread thread_;
};

ThreadPool::Task::Task(ThreadPool& pool, unsigned thread, std::function<bool()> run)
    : thread_(*pool.threads_[thread % pool.started_]), run_(std::move(run))
{
    const std::lock_guard held(thread_.mutex);
    id_ = thread_.tasks.add(*this);
}

void ThreadPool::Task::wake()
{
    if (std::unique_lock held(thread_.mutex); id_ != 0) {
        thread_.due.include(*this);
        thread_.ring(held);
    }
}

void ThreadPool::Task::watch(int socket)
{
    const std::lock_guard held(thread_.mutex);
    thread_.epoll.add(socket, EPOLLIN | EPOLLOUT | EPOLLET, id_);
    socket_ = socket;
    ++thread_.sockets;
}

void ThreadPool::Task::stop()
{
    std::unique_lock held(thread_.mutex);
    if (id_ != 0) {
        thread_.tasks.erase(std::exchange(id_, 0));
        unlink();
    }
    if (socket_ >= 0) {
        thread_.epoll.remove(std::exchange(socket_, -1));
        --thread_.sockets;
    }
    thread_.step_ended.wait(held, [this] { return thread_.running != this; });
}

std::shared_ptr<ThreadPool> ThreadPool::of_process()
{
    static constinit ProcessMutex mutex;
    static constinit std::weak_ptr<ThreadPool>* current = nullptr; // Exit handlers may need it.
    const std::lock_guard held(mutex);
    current = current != nullptr ? current : new std::weak_ptr<ThreadPool>;
    std::shared_ptr<ThreadPool> pool = current->lock();
    if (!pool || pool->birthplace_.is_inherited()) {
        *current = pool = std::make_shared<ThreadPool>();
    }
    return pool;
}

ThreadPool::ThreadPool() = default;

ThreadPool::~ThreadPool()
{
    for (std::unique_ptr<Thread>& thread : threads_) {
        if (birthplace_.is_inherited()) { // It does not exist in this process.
            std::ignore = thread.release();
        }
    }
}

unsigned ThreadPool::offer(std::uint64_t setting) noexcept
{
    const unsigned most = ceiling(setting);
    const unsigned wanted = setting == number_auto ? std::min(spare_.load(), most) : most;
    if (wanted > started_) {
        start_threads(wanted);
    }
    return std::min(wanted, started_.load());
}

unsigned ThreadPool::ceiling(std::uint64_t setting) noexcept
{
    if (setting != number_auto) {
        return static_cast<unsigned>(std::min<std::uint64_t>(setting, max_threads));
    }
    if (Clock::now() >= next_look_.load(std::memory_order_relaxed)) {
        refresh();
    }
    return ceiling_;
}

std::string ThreadPool::describe(std::uint64_t setting, unsigned least)
{
    const unsigned most = ceiling(setting);
    if (setting != number_auto) {
        return most >= least ? format("%u, as set", most) : "none, as set";
    }
    return most >= least
               ? format("up to %u as cores are free, which %u are now", most, spare_.load())
               : "none, since the affinity mask or the control group allows too few cores";
}

void ThreadPool::refresh() noexcept
{
    const std::lock_guard held(mutex_);
    const Clock::time_point now = Clock::now();
    if (now < next_look_.load()) {
        return;
    }
    const cpu_set_t mask = affinity_of_process();
    double own_seconds = 0;
    for (const auto& thread : std::span(threads_).first(started_)) {
        own_seconds += thread->seconds_used();
        if (!CPU_EQUAL(&mask, &mask_)) {
            thread->confine_to(mask);
        }
    }
    mask_ = mask;
    try {
        cores_.update(CpuUsage::read(mask), own_seconds);
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the last look stands
    }
    spare_ = std::min(cores_.count(), max_auto_threads);
    ceiling_ = std::min(cores_.ceiling(), max_auto_threads);
    next_look_ = now + look_period;
}

/// The caller may be bound to one core, which a new thread would inherit.
void ThreadPool::start_threads(unsigned count) noexcept
{
    const std::lock_guard held(mutex_);
    try {
        for (; started_ < count && Clock::now() >= next_start_; ++started_) {
            threads_[started_] = std::make_unique<Thread>();
            threads_[started_]->confine_to(affinity_of_process());
        }
    } catch (const std::exception& error) {
        log::diag("transfers make do with %u threads: %s", started_.load(), error.what());
        next_start_ = Clock::now() + pause_after_failure;
    }
}

} // namespace weft
