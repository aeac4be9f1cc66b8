// One call of Transfer::post_on(): a task in the application's stream, or in its graph.
#pragma once

#include "agent/core.h"

namespace weft::agent::detail {

/// The work is done by a job of its own, which is posted when the stream comes to it. So until then
/// it holds up no other transfer and no deregistration. The handle's job only counts the runs.
class StreamPost : NonMovable {
public:
    /// If it throws, the stream has been given nothing.
    static void enqueue(const std::shared_ptr<Job>& job, void* stream,
                        std::optional<std::string> new_notification);

    StreamPost(std::shared_ptr<Job> job, std::shared_ptr<Job> copy);
    ~StreamPost();

    void cancel();

private:
    enum class Phase : std::uint8_t {
        dormant, ///< It is being enqueued, or is in a graph between launches.
        queued,
        running,
        over
    };

    static ucs_status_t give_to_stream(const std::shared_ptr<StreamPost>& self, void* stream);

    // As in weft_task_t.
    void start() noexcept;
    bool poll() noexcept;
    void end(ucs_status_t status) noexcept;

    // For the holder of the lock.
    void count_run();
    void end_run(std::optional<Error> error);

    Core& core_;
    const std::shared_ptr<Job> job_;
    const std::shared_ptr<Job> copy_;
    std::optional<Core::PostEntry> entry_;
    int is_captured_ = 0; ///< UCP sets it before the post leaves its first phase.

    std::mutex mutex_;
    Phase phase_ = Phase::dormant;
    std::shared_ptr<void> reservation_; ///< Of a receive's notification.
};

} // namespace weft::agent::detail
