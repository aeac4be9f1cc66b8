#include "uct/gpu/stream_tasks.h"

#include "ucs/os/clock.h"
#include "ucs/os/log.h"
#include "ucs/os/signals.h"
#include "uct/gpu/vendor.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

using namespace std::chrono_literals;

// A stream cannot wake the thread without the driver, which costs tens of microseconds. So the
// thread polls, and after a quiet spell naps for a small part of the time that it has waited.
constexpr auto time_to_spin = 2ms;
constexpr int naps_in_a_wait = 100;
constexpr auto longest_nap = 1ms;

constexpr auto health_period = 100ms;

} // namespace

StreamTasks::StreamTasks(Device& device) : device_(device)
{
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
}

StreamTasks::~StreamTasks()
{
    stop();
    for (Entry& entry : entries_) {
        entry.task->end(UCS_ERR_CANCELED);
    }
}

/// The thread has the task before the stream has the gate. Another thread's cudaFree could
/// otherwise wait for the first half of the gate, and hold up the second.
void StreamTasks::enqueue(void* stream, std::unique_ptr<StreamTask> task)
{
    std::list<Entry> alone(1);
    Entry& entry = alone.front();
    StreamGate* gate = nullptr;
    check(device_.make_gate(stream, gate));
    entry.gate.reset(gate);
    entry.task = std::move(task);
    entry.task->on_enqueued(gate->is_captured());
    {
        const std::lock_guard held(mutex_);
        fresh_.splice(fresh_.end(), alone);
        is_wanted_ = true;
    }
    has_news_.notify_one();
    if (const Result result = gate->enqueue(); result.status != UCS_OK) {
        log::error("%s", result.reason);
        entry.failure = result.status;
    }
    entry.is_enqueued = true;
}

void StreamTasks::stop()
{
    if (!thread_.joinable()) {
        return;
    }
    {
        const std::lock_guard held(mutex_);
        is_wanted_ = is_stopping_ = true;
    }
    has_news_.notify_one();
    thread_.join();
    entries_.remove_if([](Entry& entry) {
        if (entry.state == Entry::State::running) {
            return false;
        }
        const bool has_run = entry.has_run && !entry.gate->is_captured();
        entry.gate.reset();
        entry.task->end(has_run ? UCS_OK : UCS_ERR_CANCELED);
        return true;
    });
}

void StreamTasks::run()
{
    pthread_setname_np(pthread_self(), "weft-stream");
    Clock::time_point busy_at = Clock::now();
    Clock::time_point checked_at = busy_at;
    for (Clock::time_point now = busy_at; admit(now - busy_at); now = Clock::now()) {
        entries_.remove_if([&](Entry& entry) {
            const Step step = advance(entry);
            busy_at = step != Step::idle ? now : busy_at;
            return step == Step::over;
        });
        if (now - checked_at > health_period) {
            checked_at = now;
            check_health();
        }
    }
}

/// Pauses, and takes on new tasks. False if it is time to stop.
bool StreamTasks::admit(std::chrono::nanoseconds idle_time)
{
    if (!is_wanted_ && idle_time < time_to_spin) {
        std::this_thread::yield();
        return true;
    }
    std::unique_lock held(mutex_);
    const auto is_wanted = [this] { return is_wanted_.load(); };
    if (entries_.empty()) {
        has_news_.wait(held, is_wanted);
    } else {
        has_news_.wait_for(held, std::min<Clock::duration>(idle_time / naps_in_a_wait, longest_nap),
                           is_wanted);
    }
    is_wanted_ = false;
    entries_.splice(entries_.end(), fresh_);
    return !is_stopping_;
}

StreamTasks::Step StreamTasks::advance(Entry& entry)
{
    using State = Entry::State;
    if (entry.state == State::waiting) {
        const Status failure = entry.failure;
        const auto event = failure != UCS_OK ? StreamGate::Event::over : entry.gate->poll();
        if (event == StreamGate::Event::over && entry.is_enqueued) {
            entry.gate.reset();
            entry.task->end(failure);
            return Step::over;
        }
        if (event != StreamGate::Event::arrived) {
            return std::exchange(entry.is_new, false) ? Step::busy : Step::idle;
        }
        entry.state = State::running;
        entry.task->start();
    }
    if (entry.state == State::running && entry.task->poll()) {
        entry.state = State::releasing;
        entry.has_run = true;
    }
    if (entry.state == State::releasing && entry.gate->release()) {
        entry.state = State::waiting;
    }
    return Step::busy;
}

void StreamTasks::check_health()
{
    for (Entry& entry : entries_) {
        if (const Result result = entry.gate->check_health(); result.status != UCS_OK) {
            if (entry.failure.exchange(result.status) == UCS_OK) {
                log::diag("%s", result.reason);
            }
            if (entry.state == Entry::State::running) {
                entry.task->give_up(result.status);
            }
        }
    }
}

} // namespace weft::uct::gpu
