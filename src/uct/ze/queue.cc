#include "uct/ze/queue.h"

#include "ucs/os/signals.h"
#include "ucs/os/spin.h"
#include "uct/gpu/kit/mappings.h"
#include "uct/gpu/kit/marked_queue.h"
#include "uct/ze/machine.h"

#include <sys/eventfd.h>

#include <condition_variable>
#include <deque>
#include <optional>
#include <thread>

namespace weft::uct::ze {
namespace {

constexpr std::size_t max_marks = 64;

using CommandList =
    std::unique_ptr<_ze_command_list_handle_t, DestroyWith<&Loader::zeCommandListDestroy>>;
using EventPool =
    std::unique_ptr<_ze_event_pool_handle_t, DestroyWith<&Loader::zeEventPoolDestroy>>;
using Event = std::unique_ptr<_ze_event_handle_t, DestroyWith<&Loader::zeEventDestroy>>;

CommandList create_list(const Gpu& gpu)
{
    auto description = blank<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    description.ordinal = gpu.copy_group;
    description.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    ze_command_list_handle_t list = nullptr;
    check(loader.zeCommandListCreateImmediate(gpu.platform.context(), gpu.handle, &description,
                                              &list),
          "create a Level Zero command list");
    return CommandList(list);
}

EventPool create_pool(const Gpu& gpu, std::uint32_t count)
{
    auto description = blank<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    description.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    description.count = count;
    ze_device_handle_t device = gpu.handle;
    ze_event_pool_handle_t pool = nullptr;
    check(loader.zeEventPoolCreate(gpu.platform.context(), &description, 1, &device, &pool),
          "create a pool of Level Zero events");
    return EventPool(pool);
}

/// Its scope has the GPU flush its caches, so that the host and every engine see the bytes.
Event create_event(const EventPool& pool, std::uint32_t index)
{
    auto description = blank<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
    description.index = index;
    description.signal = description.wait = ZE_EVENT_SCOPE_FLAG_HOST;
    ze_event_handle_t event = nullptr;
    check(loader.zeEventCreate(pool.get(), &description, &event), "create a Level Zero event");
    return Event(event);
}

/// Level Zero calls nobody back, so it takes a thread to turn an event into a wake-up. Only a queue
/// whose worker sleeps has one.
class Alarm : NonMovable {
public:
    Alarm()
    {
        const SignalsBlocked inherited;
        thread_ = std::thread([this] { run(); });
    }

    ~Alarm()
    {
        std::unique_lock held(mutex_);
        is_ending_ = true;
        held.unlock();
        changed_.notify_one();
        thread_.join();
    }

    /// Has the eventfd written once the event is signalled, or the GPU has failed.
    void set(ze_event_handle_t event, int eventfd)
    {
        const std::lock_guard held(mutex_);
        wake_ups_.push_back({event, eventfd});
        changed_.notify_one();
    }

    /// Writes the eventfds of the signalled events. Call it before a reset, or a signal is lost.
    /// `is_all_due` is for a drained queue, whose events may never be signalled.
    void wake(bool is_all_due)
    {
        const std::lock_guard held(mutex_);
        wake_locked(is_all_due);
    }

private:
    /// The driver's own wait may spin, which would cost the core that the worker's sleep saves.
    static constexpr std::chrono::microseconds period{20};

    struct WakeUp {
        ze_event_handle_t event;
        int eventfd;
    };

    void run()
    {
        std::unique_lock held(mutex_);
        while (!is_ending_) {
            wake_locked(false);
            if (wake_ups_.empty()) {
                changed_.wait(held);
            } else {
                changed_.wait_for(held, period);
            }
        }
    }

    void wake_locked(bool is_all_due)
    {
        while (!wake_ups_.empty() &&
               (is_all_due ||
                loader.zeEventQueryStatus(wake_ups_.front().event) != ZE_RESULT_NOT_READY)) {
            eventfd_write(wake_ups_.front().eventfd, 1);
            wake_ups_.pop_front();
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<WakeUp> wake_ups_;
    bool is_ending_ = false;
    std::thread thread_;
};

/// A list's commands may overtake each other, so each mark is a barrier.
class Queue final : public kit::MarkedQueue {
public:
    explicit Queue(const Gpu& gpu)
        : MarkedQueue(max_marks), context_(gpu.platform.context()),
          pool_(create_pool(gpu, max_marks + 1)), end_(create_event(pool_, max_marks)),
          list_(create_list(gpu))
    {}

    Result signal_when_idle(int eventfd) override
    {
        return kit::guarded([&] {
            if (is_idle()) {
                eventfd_write(eventfd, 1);
            } else {
                (alarm_ ? *alarm_ : alarm_.emplace()).set(marks_[last_slot()].get(), eventfd);
            }
        });
    }

private:
    void start(std::span<const Copy> copies) override
    {
        for (const Copy& copy : copies) {
            kit::for_each_piece(
                copy, [this](std::uint64_t address) { return range_at(address); },
                [this](const Copy& piece) { append(piece); });
        }
        mark();
    }

    kit::AddressRange range_at(std::uint64_t address) const
    {
        kit::AddressRange range;
        const ze_result_t result =
            loader.zeMemGetAddressRange(context_, pointer_to(address), &range.base, &range.length);
        return result == ZE_RESULT_SUCCESS ? range : kit::AddressRange{};
    }

    void append(const Copy& copy)
    {
        check(loader.zeCommandListAppendMemoryCopy(list_.get(), pointer_to(copy.to),
                                                   pointer_to(copy.from), copy.length, nullptr, 0,
                                                   nullptr),
              "start a Level Zero copy");
    }

    void record(std::size_t slot) override
    {
        Event& event = marks_[slot];
        if (alarm_) {
            alarm_->wake(false);
        }
        if (event) {
            check(loader.zeEventHostReset(event.get()), "reset a Level Zero event");
        } else {
            event = create_event(pool_, slot);
        }
        check(loader.zeCommandListAppendBarrier(list_.get(), event.get(), 0, nullptr),
              "mark the end of a Level Zero copy");
    }

    bool has_completed(std::size_t slot) override
    {
        const ze_result_t result = loader.zeEventQueryStatus(marks_[slot].get());
        if (result != ZE_RESULT_NOT_READY) {
            check(result, "finish a Level Zero copy");
        }
        return result == ZE_RESULT_SUCCESS;
    }

    /// Any failure but a lack of memory means that the GPU has stopped.
    void drain() noexcept override
    {
        ze_result_t result = mark_end();
        for (Backoff backoff; result == ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY ||
                              result == ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
             backoff.pause()) {
            result = mark_end();
        }
        if (result == ZE_RESULT_SUCCESS) {
            loader.zeEventHostSynchronize(end_.get(), UINT64_MAX);
        }
        if (alarm_) {
            alarm_->wake(true);
        }
    }

    ze_result_t mark_end()
    {
        const ze_result_t result = loader.zeEventHostReset(end_.get());
        return result != ZE_RESULT_SUCCESS
                   ? result
                   : loader.zeCommandListAppendBarrier(list_.get(), end_.get(), 0, nullptr);
    }

    ze_context_handle_t context_;
    EventPool pool_;
    Event end_;
    std::array<Event, max_marks> marks_;
    CommandList list_;
    std::optional<Alarm> alarm_;
};

} // namespace

DeviceQueue* open_queue(const GpuContext& context)
{
    return new Queue(Gpu::at(context));
}

} // namespace weft::uct::ze
