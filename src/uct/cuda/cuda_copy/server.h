// The host's side of weft_serve. Nothing here calls the driver, or takes a lock.
#pragma once

#include "uct/cuda/cuda_copy/kernels.h"
#include "uct/cuda/cuda_copy/pins.h"

#include <deque>
#include <memory>
#include <optional>
#include <vector>

namespace weft::uct::cuda {

/// A submission that weft_serve is to do.
struct ServedBatch {
    std::vector<Copy> copies;
    std::size_t next = 0;                        ///< The first that is not wholly in a command.
    std::atomic<Status> status = UCS_INPROGRESS; ///< Anything else once nothing is under way.
};

/// Pinned room for the lists of a context's commands.
struct CommandLists {
    static constexpr std::size_t count = 8;
    static constexpr std::size_t entries_in_each = 8192;

    explicit CommandLists(const GpuContext& context);
    Copy* entries() const { return pages.mapping().as<Copy>(); }

    const PinnedPages pages;
    std::vector<std::size_t> free; ///< The index of each one's first entry.
};

/// Gives commands to the kernels that share one mailbox, one command at a time.
class Server {
public:
    Server(Mailbox& mailbox, CommandLists& lists) : mailbox_(mailbox), lists_(lists) {}

    bool has_work() const { return !batches_.empty(); }
    bool has_given_any() const { return serial_ != 0; }
    /// Whether a kernel has done the latest command. Any thread may ask.
    bool has_served() const { return mailbox_.served == mailbox_.command; }

    void add(std::shared_ptr<ServedBatch> batch) { batches_.push_back(std::move(batch)); }
    /// Moves all work to `other`. None of it may be in a command.
    void hand_over(Server& other);

    /// Notes the batches that have finished, and returns whether it has given a new command.
    bool advance(bool is_last);
    /// A command that copies nothing.
    void signal(bool is_last) { give(0, 0, is_last); }
    /// Only for a context in which no kernel runs any more, or for work that none has been given.
    void fail(Status status);

private:
    std::size_t fill(std::span<Copy> list);
    void give(std::size_t first, std::size_t count, bool is_last);
    void free_list();

    Mailbox& mailbox_;
    CommandLists& lists_;
    std::uint64_t serial_ = 0;
    std::optional<std::size_t> list_; ///< Of the command that is under way.
    std::deque<std::shared_ptr<ServedBatch>> batches_;
};

} // namespace weft::uct::cuda
