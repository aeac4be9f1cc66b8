// Learns from the kernel, through userfaultfd, when a range is unmapped, moved or emptied.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/mapping.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

namespace weft {

/// The addresses from `start` up to, and without, `end`.
struct AddressRange {
    std::uint64_t start = 0;
    std::uint64_t end = 0;

    static AddressRange of(Bytes range)
    {
        return {address_of(range.data()), address_of(range.data()) + range.size()};
    }

    std::size_t size() const { return end - start; }
    Bytes bytes() const { return {pointer_to(start), size()}; }
    bool holds(AddressRange other) const { return start <= other.start && other.end <= end; }
    bool overlaps(AddressRange other) const { return start < other.end && other.start < end; }
    AddressRange joined(AddressRange other) const
    {
        return {std::min(start, other.start), std::max(end, other.end)};
    }

    bool operator==(const AddressRange&) const = default;
};

/// A range is watched in write-protect mode with nothing protected, so no access to it ever waits
/// or fails. But whoever unmaps it, perhaps inside free(), sleeps until the watcher's thread has
/// read the event. That thread therefore takes no lock and allocates nothing: it only appends to a
/// journal, which each reader follows at its own pace.
///
/// A process has one watcher, since a range can belong to only one userfaultfd. It is never
/// stopped: a forked child may hold the descriptor open, and an unmap would then sleep for ever.
class UnmapWatcher : NonMovable {
public:
    /// A place in the journal.
    using Mark = std::uint64_t;
    static constexpr std::size_t journal_length = 4096;

    struct WatchResult {
        bool is_watched;
        AddressRange obstacle; ///< After a failure: the mapping that cannot be watched, if known.
    };

    /// The first call starts it.
    static UnmapWatcher& instance();

    bool works() const { return started_ && *in_first_process_ && !abandoned_; }
    /// Empty if it works.
    RejectReason why_not() const;

    /// Watches these pages, which the caller keeps mapped meanwhile, until they are unmapped.
    /// All must be private and anonymous: a file can lose its pages with no event.
    WatchResult watch(AddressRange pages) const;

    /// Waits until the journal has every unmap that has taken effect. The kernel frees an address
    /// before it reports that, so another thread may already have it again. False if it cannot
    /// tell, because unmaps keep coming.
    bool settle() const;

    Mark now() const { return written_; }

    /// Visits what was lost since `mark`, and returns the new mark. A reader that has fallen too
    /// far behind is told that everything was.
    template <class Visitor>
    Mark replay(Mark mark, Visitor visit) const
    {
        for (const Mark end = now(); mark != end; ++mark) {
            const Slot& slot = journal_[mark % journal_length];
            const AddressRange lost{slot.start, slot.end};
            if (now() - mark >= journal_length) {
                visit(AddressRange{0, UINT64_MAX});
                return end;
            }
            visit(lost);
        }
        return mark;
    }

private:
    struct Slot {
        std::atomic<std::uint64_t> start;
        std::atomic<std::uint64_t> end;
    };

    UnmapWatcher();

    void open();
    void start_thread();
    void probe() const;
    bool register_with_kernel(AddressRange pages) const;
    bool wait_for_unmaps() const;
    void run();
    bool read_events();
    void record(AddressRange lost);

    Fd events_;
    Mapping idle_page_; ///< Watched, and never touched.
    Mapping wiped_page_;
    const bool* in_first_process_ = nullptr; ///< In `wiped_page_`, which a child sees as zeros.
    bool started_ = false;
    std::optional<Error> failure_;
    std::atomic<bool> abandoned_ = false;

    std::atomic<std::uint64_t> turn_ = 0; ///< Odd while events may be read but not yet recorded.
    std::atomic<Mark> written_ = 0;
    std::array<Slot, journal_length> journal_{};
};

} // namespace weft
