#include "agent/storage/posix/work.h"

#include "ucs/base/text.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace weft::agent::posix {
namespace {

/// Long enough to make the cost of a call vanish, and short enough for a cancel to be prompt.
constexpr std::size_t max_task_length = 1 << 20;

Errc code_of(int error)
{
    switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
        return Errc::no_space;
    case EACCES:
    case EPERM:
    case EROFS:
    case EBADF:
        return Errc::denied;
    default:
        return Errc::io;
    }
}

const char* remedy_for(int error, const Store& store)
{
    if (error == ENOSPC || error == EDQUOT)
        return "; make room on the disk";
    if (error == EFBIG)
        return "; write at a lower offset, or raise the limit with 'ulimit -f'";
    if (error == EINVAL && store.direct)
        return "; align the access for O_DIRECT, or register the file without it";
    return "";
}

std::optional<std::uint64_t> size_of(const Store& store)
{
    struct stat status = {};
    if (fstat(store.fd, &status) != 0 || !S_ISREG(status.st_mode))
        return std::nullopt;
    return status.st_size;
}

} // namespace

Work::Work(Op op, std::span<const Access> accesses, std::shared_ptr<StopFlag> stop)
    : op_(op), rest_(accesses), stop_(std::move(stop))
{}

Work::~Work()
{
    if (!error_ && !rest_.empty())
        error_ = cancellation();
    if (done_)
        done_(std::move(error_));
}

void Work::fail(const Error& error)
{
    std::call_once(failed_, [&] { error_ = error; });
    *stop_ = true;
}

void Task::take_from(WorkQueue& queue)
{
    work_ = queue.front();
    first_ = count_ = length_ = 0;
    const bool stopped = *work_->stop_;
    while (!stopped && extend()) {
    }
    if (stopped || work_->rest_.empty())
        queue.pop_front();
    else
        queue.splice(queue.end(), queue, queue.begin());
}

/// Adds what it can of the work's next access, and returns whether that was anything.
bool Task::extend()
{
    if (work_->rest_.empty() || count_ == pieces_.size())
        return false;
    const Access& access = work_->rest_.front();
    std::size_t& taken = work_->taken_;
    // An access is cut only at multiples of the longest task, which keeps O_DIRECT's alignment.
    const std::size_t length = std::min(access.length - taken, max_task_length);
    if (count_ == 0) {
        store_ = access.store;
        offset_ = access.offset + taken;
    } else if (access.store != store_ || access.offset + taken != offset_ + length_ ||
               length_ + length > max_task_length) {
        return false;
    }
    pieces_[count_++] = {access.host + taken, length};
    length_ += length;
    if ((taken += length) == access.length) {
        work_->rest_ = work_->rest_.subspan(1);
        taken = 0;
    }
    return true;
}

void Task::on_result(std::int64_t result)
{
    if (result > 0)
        return consume(result);
    if (result == -EINTR || result == -EAGAIN)
        return;
    work_->fail(failure(static_cast<int>(-result)));
    first_ = count_;
}

void Task::consume(std::size_t bytes)
{
    offset_ += bytes;
    length_ -= bytes;
    for (; !empty() && bytes >= pieces_[first_].iov_len; first_++)
        bytes -= pieces_[first_].iov_len;
    if (!empty()) {
        iovec& piece = pieces_[first_];
        piece = {static_cast<std::byte*>(piece.iov_base) + bytes, piece.iov_len - bytes};
    }
}

/// An `error` of 0 stands for a call that moved nothing.
Error Task::failure(int error) const
{
    const std::string action = std::string("cannot ") + (is_write() ? "write " : "read ") +
                               std::to_string(length_) + " bytes at offset " +
                               std::to_string(offset_) + " of " + store_->name + ": ";
    // O_DIRECT may answer EINVAL to a read that goes on from an unaligned end of the file.
    if (!is_write() && (error == 0 || error == EINVAL))
        if (const auto size = size_of(*store_); size && *size <= offset_)
            return {Errc::io, action + "the file has only " + std::to_string(*size) + " bytes"};
    if (error == 0)
        return {Errc::io, action + "it ends there"};
    return {code_of(error), action + errno_text(error) + remedy_for(error, *store_)};
}

} // namespace weft::agent::posix
