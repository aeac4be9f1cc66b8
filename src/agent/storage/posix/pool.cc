// The engine that works everywhere: threads that each make one blocking call at a time.
#include "agent/storage/posix/work.h"
#include "agent/thread.h"

#include <cerrno>
#include <condition_variable>

namespace weft::agent::posix {
namespace {

std::int64_t call(const Task& task)
{
    const auto pieces = task.pieces();
    const ssize_t result = (task.is_write() ? pwritev : preadv)(
        task.fd(), pieces.data(), static_cast<int>(pieces.size()), task.offset());
    return result < 0 ? -errno : result;
}

class Pool : public Engine {
public:
    ~Pool() override
    {
        const std::lock_guard lock(mutex_);
        closing_ = true;
        changed_.notify_all();
    }

    void add_thread()
    {
        threads_.emplace_back() = start_thread("weft-file", [this] { serve(); });
    }

    void submit(WorkQueue work) noexcept override
    {
        {
            const std::lock_guard lock(mutex_);
            queue_.splice(queue_.end(), work);
        }
        changed_.notify_one();
    }

private:
    void serve()
    {
        for (Task task; take(task); task.release())
            while (!task.empty())
                task.on_result(call(task));
    }

    bool take(Task& task)
    {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return closing_ || !queue_.empty(); });
        if (queue_.empty())
            return false;
        task.take_from(queue_);
        // Each thread wakes the next, so a small transfer wakes no more of them than it can use.
        const bool more = !queue_.empty();
        lock.unlock();
        if (more)
            changed_.notify_one();
        return true;
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    WorkQueue queue_;
    bool closing_ = false;
    std::vector<std::jthread> threads_;
};

} // namespace

std::unique_ptr<Engine> make_pool_engine(unsigned threads)
{
    auto pool = std::make_unique<Pool>();
    while (threads-- > 0)
        pool->add_thread();
    return pool;
}

} // namespace weft::agent::posix
