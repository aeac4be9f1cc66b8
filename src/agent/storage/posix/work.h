// How lists of accesses are cut into system calls, and shared among the threads that make them.
#pragma once

#include "agent/backend.h"
#include "ucs/base/non_movable.h"

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <list>
#include <mutex>

namespace weft::agent::posix {

using StopFlag = std::atomic<bool>;

/// One Operation's accesses. Its queue and its tasks own it, and the last to let go reports the
/// end, which therefore cannot come while the kernel has a buffer.
class Work : NonMovable {
public:
    Work(Op op, std::span<const Access> accesses, std::shared_ptr<StopFlag> stop);
    ~Work();

    /// Called once starting cannot throw, since a failed start must not call `done`.
    void report_to(Done done) noexcept { done_ = std::move(done); }
    /// Keeps the first error, and stops the rest of the work.
    void fail(const Error& error);

private:
    friend class Task;

    const Op op_;
    std::span<const Access> rest_;
    std::size_t taken_ = 0; ///< Of the first in `rest_`.
    std::shared_ptr<StopFlag> stop_;
    std::once_flag failed_;
    std::optional<Error> error_;
    Done done_;
};

/// Work that waits for a thread. The queue's owner guards it with a lock.
using WorkQueue = std::list<std::shared_ptr<Work>>;

/// One vectored read or write: accesses that follow each other in a file, or part of a long one.
class Task {
public:
    /// Takes the next task of the first work, which then goes to the back so that a long transfer
    /// does not hold up short ones. The task is empty if that work has been stopped.
    void take_from(WorkQueue& queue);

    bool empty() const { return first_ == count_; }
    bool is_write() const { return work_->op_ == Op::write; }
    int fd() const { return store_->fd; }
    std::uint64_t offset() const { return offset_; }
    std::span<const iovec> pieces() const { return {pieces_.data() + first_, count_ - first_}; }

    /// Takes a call's result: a count of bytes, or a negated errno. Unless the task is then empty,
    /// the call is to be made again for the rest.
    void on_result(std::int64_t result);

    /// This may report the end of the work, so no lock may be held.
    void release() { work_.reset(); }

private:
    bool extend();
    void consume(std::size_t bytes);
    Error failure(int error) const;

    std::shared_ptr<Work> work_;
    const Store* store_ = nullptr;
    std::uint64_t offset_ = 0;
    std::size_t length_ = 0;
    std::size_t first_ = 0;
    std::size_t count_ = 0;
    std::array<iovec, 256> pieces_;
};

/// Threads that carry out tasks. It finishes all its work before it is destroyed.
class Engine {
public:
    virtual ~Engine() = default;
    virtual void submit(WorkQueue work) noexcept = 0;
};

std::unique_ptr<Engine> make_pool_engine(unsigned threads);
/// Throws Errc::unsupported where io_uring is missing or forbidden.
std::unique_ptr<Engine> make_ring_engine(unsigned rings, unsigned depth);

} // namespace weft::agent::posix
