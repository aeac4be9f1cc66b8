// Work that the application has put in its own streams, and the thread that does it.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/api/device.h"

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

namespace weft::uct::gpu {

/// As weft_task_t. None of its functions throws.
class StreamTask {
public:
    virtual ~StreamTask() = default;

    /// The caller's thread calls this one, before any of the others.
    virtual void on_enqueued(bool is_captured) = 0;
    virtual void start() = 0;
    /// True once the stream may go on.
    virtual bool poll() = 0;
    /// The GPU has failed while it runs, so what it still waits for may never come.
    virtual void give_up(Status /*cause*/) {}
    virtual void end(Status status) = 0;
};

/// One worker's.
class StreamTasks : NonMovable {
public:
    explicit StreamTasks(Device& device);
    /// Lets the streams go on that stop() has left waiting, and ends every task.
    ~StreamTasks();

    /// Any thread may call it. If it throws, the task is never called.
    void enqueue(void* stream, std::unique_ptr<StreamTask> task);

    /// Ends the thread. Streams will pass the tasks that have not started, but still wait for those
    /// that have, whose operations may be using their buffers.
    void stop();

private:
    struct DestroyGate {
        void operator()(StreamGate* gate) const { gate->destroy(); }
    };
    struct Entry {
        enum class State : std::uint8_t { waiting, running, releasing };

        std::unique_ptr<StreamGate, DestroyGate> gate;
        std::unique_ptr<StreamTask> task;
        State state = State::waiting;
        bool is_new = true;
        bool has_run = false;
        std::atomic<bool> is_enqueued = false; ///< Until then, the caller's thread is using it.
        std::atomic<Status> failure = UCS_OK;
    };
    enum class Step : std::uint8_t { idle, busy, over };

    void run();
    bool admit(std::chrono::nanoseconds idle_time);
    static Step advance(Entry& entry);
    void check_health();

    Device& device_;
    std::list<Entry> entries_; ///< The thread's own.

    std::mutex mutex_;
    std::condition_variable has_news_;
    std::list<Entry> fresh_;
    bool is_stopping_ = false;
    std::atomic<bool> is_wanted_ = false; ///< One of those two has changed.
    std::thread thread_;
};

} // namespace weft::uct::gpu
