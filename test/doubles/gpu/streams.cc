#include "doubles/gpu/streams.h"

#include <condition_variable>
#include <random>
#include <thread>
#include <utility>

namespace weft::gpu_double {
namespace {

using Clock = std::chrono::steady_clock;

class Scheduler {
public:
    Scheduler()
    {
        std::thread([this] { run(); }).detach();
    }

    void add(Stream* stream, std::function<void()> work, bool survives_faults)
    {
        const std::chrono::microseconds jitter(random_() % 100);
        if (stream->queue.empty())
            busy_.push_back(stream);
        stream->queue.push_back(
            {std::move(work), Clock::now() + the<Driver>().delay + jitter, survives_faults});
        changed_.notify_one();
    }

    void wait_for(Stream* stream)
    {
        ++stream->waiters;
        changed_.notify_one();
        drained_.wait(the<Driver>().lock, [&] { return stream->queue.empty(); });
        --stream->waiters;
    }

    void wait_for(const Context* context)
    {
        for (Stream* stream : std::vector(busy_))
            if (stream->context == context)
                wait_for(stream);
    }

private:
    static Clock::time_point due(Stream* stream)
    {
        const Stream::Work& work = stream->queue.front();
        return stream->waiters > 0 && !work.is_ready ? Clock::time_point() : work.due;
    }

    [[noreturn]] void run()
    {
        std::mutex& lock = the<Driver>().lock;
        for (;;) {
            const std::lock_guard guard(lock);
            changed_.wait(lock, [this] { return !busy_.empty(); });
            Stream* next = *std::min_element(busy_.begin(), busy_.end(),
                                             [](Stream* a, Stream* b) { return due(a) < due(b); });
            if (due(next) > Clock::now())
                changed_.wait_until(lock, due(next));
            else
                step(next);
        }
    }

    void step(Stream* stream)
    {
        Stream::Work& work = stream->queue.front();
        try {
            if (work.is_ready && stream->context->fault == 0 && !work.is_ready()) {
                work.due = Clock::now() + std::chrono::microseconds(200);
                return;
            }
            if (stream->context->fault == 0 || work.survives_faults)
                work.run();
        } catch (const Refusal& fault) {
            stream->context->fault = fault.result;
        }
        stream->queue.pop_front();
        if (!stream->queue.empty())
            return;
        std::erase(busy_, stream);
        drained_.notify_all();
    }

    std::vector<Stream*> busy_;
    std::minstd_rand random_;
    std::condition_variable_any changed_;
    std::condition_variable_any drained_;
};

} // namespace

void enqueue(Stream& stream, std::function<void()> work, bool survives_faults)
{
    the<Scheduler>().add(&stream, std::move(work), survives_faults);
}

void enqueue_callback(Stream& stream, const std::function<void(int fault)>& callback,
                      bool survives_faults)
{
    const auto unlocked = [callback, context = stream.context] {
        const int fault = context->fault;
        the<Driver>().lock.unlock();
        callback(fault);
        the<Driver>().lock.lock();
    };
    enqueue(stream, unlocked, survives_faults);
}

void enqueue_wait(Stream& stream, std::function<bool()> is_ready)
{
    enqueue(stream, [] {});
    stream.queue.back().is_ready = std::move(is_ready);
}

void wait_for(Stream& stream)
{
    the<Scheduler>().wait_for(&stream);
}

void wait_for(const Context& context)
{
    the<Scheduler>().wait_for(&context);
}

void Event::record(Stream& stream)
{
    reached = std::make_shared<bool>(false);
    enqueue(stream, [flag = reached] { *flag = true; });
}

std::shared_ptr<bool> end_of(Stream& stream)
{
    Event end;
    end.record(stream);
    return end.reached;
}

void check_health(const Context* context)
{
    require(context->fault == 0, context->fault);
}

void fault_if_wanted()
{
    require(!std::exchange(the<Driver>().fault_wanted, false), vendor.illegal_address);
}

void check_reach(const Context* context, Engine engine, std::uint64_t address, std::size_t size)
{
    insist(reaches(context, engine, address, size),
           "a stream touched memory that is freed, pageable or out of its context's reach",
           vendor.illegal_address);
}

void Copy::check(const Context* context, Engine engine) const
{
    check_reach(context, engine, to, length);
    check_reach(context, engine, from, length);
}

void Copy::run(const Context* context, Engine engine) const
{
    fault_if_wanted();
    check(context, engine);
    move_bytes(to, from, length);
}

void enqueue_copy(Stream& stream, const Copy& copy)
{
    copy.check(stream.context, Engine::copy);
    enqueue(stream, [copy, context = stream.context] { copy.run(context, Engine::copy); });
}

} // namespace weft::gpu_double
