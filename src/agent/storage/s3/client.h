// The thread that runs requests: a few at a time, and again after a pause if they fail in passing.
#pragma once

#include "agent/storage/s3/attempt.h"
#include "ucs/os/clock.h"

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <random>
#include <thread>

namespace weft::agent::s3 {

using StopFlag = std::atomic<bool>;

struct Call {
    Request request;
    /// Gets the last attempt's reply, on the client's thread.
    std::function<void(Reply)> then = {};
    /// Once this is set and sweep() is called, the call is destroyed without an answer.
    std::shared_ptr<const StopFlag> stop = {};
    /// If there is one, an attempt that is under way when the call is stopped runs on, and this
    /// gets its reply. The request must then point to no memory of the application.
    std::function<void(Reply)> undo = {};

    // Only the client touches these. `attempt` is last, so that it is destroyed before the buffers
    // that `then` owns.
    unsigned attempts = 0;
    Clock::time_point due = {};
    std::unique_ptr<Attempt> attempt = {};
};

using Calls = std::list<Call>;

class Client {
public:
    explicit Client(const Settings& settings);
    /// Gives the calls that remain, which only clean up, the timeout to finish.
    ~Client();

    const Config& config() const { return config_; }

    // Any thread may call these.
    void send(Calls calls) noexcept;
    void sweep() noexcept;

private:
    void run();
    void turn();
    bool has_calls();
    void drop_stopped();
    void launch();
    void launch_first();
    void collect();
    void conclude(Calls one, Reply reply);
    Clock::duration pause_after(const Call& call, const Reply& reply);
    int sleep_limit_ms() const;

    const Config config_;
    std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_;
    std::mutex mutex_;
    Calls inbox_;
    std::atomic<bool> must_sweep_ = false;
    std::atomic<bool> closing_ = false;

    // The thread's own.
    Calls ready_;
    Calls running_;
    Calls pausing_; ///< In the order that they are due.
    std::minstd_rand jitter_{std::random_device()()};

    std::jthread thread_;
};

} // namespace weft::agent::s3
