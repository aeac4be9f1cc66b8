// The io_uring engine. Each ring lives and dies on a thread of its own, since the kernel interrupts
// any thread that has touched a ring, and cancels the requests of one that exits.
#include "agent/storage/posix/work.h"

#ifdef WEFT_HAVE_LIBURING

#include "agent/thread.h"
#include "ucs/base/text.h"
#include "ucs/os/fd.h"

#include <liburing.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <future>

namespace weft::agent::posix {
namespace {

void require(int result)
{
    if (result < 0)
        throw Error(Errc::unsupported,
                    "cannot use io_uring: " + errno_text(-result) +
                        "; allow it on this machine, or set the POSIX setting 'engine' to 'auto'");
}

/// The kernel's queues.
class Uring : NonMovable {
public:
    explicit Uring(unsigned entries)
    {
#ifdef IORING_SETUP_DEFER_TASKRUN
        // From Linux 6.1, completions can wait for the thread to ask, and need not interrupt it.
        if (io_uring_queue_init(entries, &ring_,
                                IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN) == 0)
            return;
#endif
        require(io_uring_queue_init(entries, &ring_, 0));
    }

    ~Uring()
    {
        io_uring_queue_exit(&ring_);
    }

    /// There is always room, since the ring has an entry for each task and one for wake-ups.
    void queue(Task& task)
    {
        io_uring_sqe* entry = io_uring_get_sqe(&ring_);
        const auto pieces = task.pieces();
        if (pieces.size() == 1)
            io_uring_prep_rw(task.is_write() ? IORING_OP_WRITE : IORING_OP_READ, entry, task.fd(),
                             pieces[0].iov_base, pieces[0].iov_len, task.offset());
        else
            io_uring_prep_rw(task.is_write() ? IORING_OP_WRITEV : IORING_OP_READV, entry, task.fd(),
                             pieces.data(), pieces.size(), task.offset());
        io_uring_sqe_set_data(entry, &task);
    }

    /// Queues a read of the eventfd. That is the one completion with no task.
    void listen_to(int wakeup)
    {
        io_uring_sqe* entry = io_uring_get_sqe(&ring_);
        io_uring_prep_read(entry, wakeup, &wakeups_, sizeof wakeups_, 0);
        io_uring_sqe_set_data(entry, nullptr);
    }

    int submit_and_wait()
    {
        return io_uring_submit_and_wait(&ring_, 1);
    }

    template <class Handler>
    void reap(const Handler& handle)
    {
        for (io_uring_cqe* completion = nullptr; io_uring_peek_cqe(&ring_, &completion) == 0;) {
            auto* task = static_cast<Task*>(io_uring_cqe_get_data(completion));
            const int result = completion->res;
            io_uring_cqe_seen(&ring_, completion);
            handle(task, result);
        }
    }

private:
    io_uring ring_{};
    eventfd_t wakeups_ = 0;
};

/// Wakes a ring's thread, and starts out readable for the probe. It cannot be an EventFd, which
/// never blocks: the ring's read of that would fail at once instead of waiting.
Fd make_wakeup()
{
    Fd wakeup(eventfd(1, EFD_CLOEXEC));
    require(wakeup ? 0 : -errno);
    return wakeup;
}

class Ring {
public:
    explicit Ring(unsigned depth) : tasks_(depth)
    {
        for (Task& task : tasks_)
            free_.push_back(&task);
        taken_.reserve(depth);
        thread_ = start_thread("weft-uring", [this] { run(); });
        opened_.get_future().get();
    }

    ~Ring()
    {
        closing_ = true;
        eventfd_write(wakeup_.get(), 1);
    }

    void submit(WorkQueue work) noexcept
    {
        {
            const std::lock_guard lock(mutex_);
            queue_.splice(queue_.end(), work);
            busy_ = true;
        }
        eventfd_write(wakeup_.get(), 1);
    }

    bool busy() const { return busy_; }

private:
    void run()
    {
        std::optional<Uring> uring;
        try {
            probe(uring.emplace(tasks_.size() + 1));
        } catch (...) {
            return opened_.set_exception(std::current_exception());
        }
        uring->listen_to(wakeup_.get());
        opened_.set_value();
        while (listening_ || busy_)
            turn(*uring);
    }

    /// A sandbox may allow a ring to be made and not to be used, and old kernels lack plain reads.
    void probe(Uring& uring)
    {
        uring.listen_to(wakeup_.get());
        require(uring.submit_and_wait());
        uring.reap([](Task*, int result) { require(result); });
    }

    void turn(Uring& uring)
    {
        // What the kernel had no memory to accept stays in the ring for the next turn.
        if (const int result = uring.submit_and_wait(); result < 0 && result != -EINTR)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        uring.reap([&](Task* task, int result) {
            if (task) {
                task->on_result(result);
                issue(uring, *task);
            } else if ((listening_ = !closing_)) {
                uring.listen_to(wakeup_.get());
            }
        });
        while (take())
            for (Task* task : taken_)
                issue(uring, *task);
    }

    /// Fills free tasks from the queue, and returns whether there were any.
    bool take()
    {
        taken_.clear();
        const std::lock_guard lock(mutex_);
        for (; !queue_.empty() && !free_.empty(); free_.pop_back())
            taken_.emplace_back(free_.back())->take_from(queue_);
        busy_ = free_.size() != tasks_.size();
        return !taken_.empty();
    }

    void issue(Uring& uring, Task& task)
    {
        if (!task.empty())
            return uring.queue(task);
        task.release();
        free_.push_back(&task);
    }

    std::mutex mutex_;
    WorkQueue queue_;
    std::atomic<bool> busy_ = false;
    std::atomic<bool> closing_ = false;
    const Fd wakeup_ = make_wakeup();
    std::promise<void> opened_;

    // The thread's own.
    std::vector<Task> tasks_;
    std::vector<Task*> free_;
    std::vector<Task*> taken_;
    bool listening_ = true;

    std::jthread thread_;
};

/// A read from the page cache is a copy by the ring's thread, so concurrent transfers are spread.
class Rings : public Engine {
public:
    Rings(unsigned count, unsigned depth)
    {
        while (rings_.size() < count)
            rings_.push_back(std::make_unique<Ring>(depth));
    }

    void submit(WorkQueue work) noexcept override
    {
        const auto idle =
            std::find_if(rings_.begin(), rings_.end(), [](auto& ring) { return !ring->busy(); });
        (idle != rings_.end() ? *idle : rings_[next_++ % rings_.size()])->submit(std::move(work));
    }

private:
    std::vector<std::unique_ptr<Ring>> rings_;
    std::atomic<std::size_t> next_ = 0;
};

} // namespace

std::unique_ptr<Engine> make_ring_engine(unsigned rings, unsigned depth)
{
    return std::make_unique<Rings>(rings, depth);
}

} // namespace weft::agent::posix

#else

std::unique_ptr<weft::agent::posix::Engine> weft::agent::posix::make_ring_engine(unsigned, unsigned)
{
    throw Error(Errc::unsupported,
                "cannot use io_uring: Weft was built without liburing; configure it with "
                "--with-liburing, or set the POSIX setting 'engine' to 'auto'");
}

#endif
