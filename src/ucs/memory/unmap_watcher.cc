#include "ucs/memory/unmap_watcher.h"

#include "ucs/base/text.h"
#include "ucs/os/signals.h"
#include "ucs/os/spin.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <system_error>

namespace weft {
namespace {

using namespace std::chrono_literals;

/// UFFD_USER_MODE_ONLY, which needs no privilege. It came with Linux 5.11, by when fork() had also
/// learnt to leave pinned pages with the parent, so a fork costs the parent nothing.
constexpr int user_mode_only = 1;
constexpr auto longest_settling = 5ms;
constexpr auto nap = 10us;

/// One of the kernel's mappings.
struct Vma {
    AddressRange extent;
    bool is_private_anonymous = false;
};

/// Reads a line of /proc/self/maps.
std::optional<Vma> next_vma(std::FILE* maps)
{
    AddressRange extent;
    char sharing = 0;
    std::uint64_t inode = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them
    if (std::fscanf(maps, "%" SCNx64 "-%" SCNx64 " %*3c%c %*s %*s %" SCNu64 "%*[^\n]",
                    &extent.start, &extent.end, &sharing, &inode) != 4) {
        return std::nullopt;
    }
    return Vma{extent, sharing == 'p' && inode == 0};
}

/// PROCMAP_QUERY, which came with Linux 6.11, and spares reading a line for every lower mapping.
struct VmaQuery {
    static constexpr std::uint64_t shared = 0x08;

    std::uint64_t size = sizeof(VmaQuery);
    std::uint64_t options = 0;
    std::uint64_t address = 0;
    AddressRange extent{};
    std::uint64_t flags = 0;
    std::uint64_t page_size_and_offset[2]{};
    std::uint64_t inode = 0;
    std::uint64_t device_and_names[4]{};
};

/// Successive calls must ask for rising addresses.
std::optional<Vma> vma_at(std::FILE* maps, std::uint64_t address)
{
    VmaQuery query{.address = address};
    if (ioctl(fileno(maps), _IOWR('f', 17, VmaQuery), &query) == 0) {
        return Vma{query.extent, (query.flags & VmaQuery::shared) == 0 && query.inode == 0};
    }
    std::optional<Vma> vma = next_vma(maps);
    while (vma && vma->extent.end <= address) {
        vma = next_vma(maps);
    }
    return vma && vma->extent.start <= address ? vma : std::nullopt;
}

/// The whole of the mappings that hold `pages`, or else the first that is of the wrong kind.
Vma vmas_around(AddressRange pages)
{
    const auto close = [](std::FILE* file) { std::fclose(file); };
    const std::unique_ptr<std::FILE, decltype(close)> maps(std::fopen("/proc/self/maps", "re"));
    AddressRange found{pages.start, pages.start};
    while (found.end < pages.end) {
        const std::optional<Vma> vma = maps ? vma_at(maps.get(), found.end) : std::nullopt;
        if (!vma || !vma->is_private_anonymous) {
            return vma.value_or(Vma{});
        }
        found = found.joined(vma->extent);
    }
    return {found, true};
}

} // namespace

UnmapWatcher& UnmapWatcher::instance()
{
    static UnmapWatcher& the_one = *new UnmapWatcher;
    return the_one;
}

UnmapWatcher::UnmapWatcher()
{
    try {
        open();
        start_thread();
        probe();
        started_ = true;
    } catch (const Error& error) {
        failure_ = error;
    }
}

void UnmapWatcher::open()
{
    Fd events(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only)));
    uffdio_api api{UFFD_API,
                   UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE,
                   0};
    if (!events || ioctl(events.get(), UFFDIO_API, &api) != 0) {
        throw Error(UCS_ERR_UNSUPPORTED, "cannot use userfaultfd: " + errno_text(errno),
                    "it needs Linux 5.11, and a seccomp profile that allows it");
    }
    idle_page_ = Mapping::of_zeros(page_size());
    wiped_page_ = Mapping::of_zeros(page_size());
    if (madvise(wiped_page_.data(), wiped_page_.size(), MADV_WIPEONFORK) != 0) {
        throw_errno("arrange to notice a fork");
    }
    in_first_process_ = new (wiped_page_.data()) bool(true);
    events_ = std::move(events);
}

void UnmapWatcher::start_thread()
{
    try {
        const SignalsBlocked blocked;
        std::thread([this] { run(); }).detach();
    } catch (const std::system_error& error) {
        throw Error(UCS_ERR_NO_RESOURCE, format("cannot start a thread: %s", error.what()),
                    "see 'ulimit -u'");
    }
    // A thread that is still starting may need the allocator's lock, which an unmap can hold.
    for (Backoff backoff; turn_ == 0;) {
        backoff.pause_or_sleep(nap);
    }
}

void UnmapWatcher::probe() const
{
    if (!register_with_kernel(AddressRange::of(idle_page_.bytes()))) {
        throw_errno("watch memory in userfaultfd's write-protect mode");
    }
    if (!watch(AddressRange::of(Mapping::of_zeros(page_size()).bytes())).is_watched) {
        throw Error(UCS_ERR_UNSUPPORTED, "cannot tell kinds of memory apart", "mount /proc");
    }
    if (!settle() || now() == 0) {
        throw Error(UCS_ERR_UNSUPPORTED, "this kernel's userfaultfd does not report unmapping");
    }
}

RejectReason UnmapWatcher::why_not() const
{
    if (!started_ || works()) {
        return failure_ ? failure_->reason() : RejectReason{};
    }
    return {abandoned_ ? "the program has closed the userfaultfd descriptor"
                       : "this process is a forked child",
            {}};
}

UnmapWatcher::WatchResult UnmapWatcher::watch(AddressRange pages) const
{
    // Watching part of a mapping would split it, and the program's mremap() of it would then fail.
    // That is the last resort, for when another thread has just changed the rest.
    const Vma whole = vmas_around(pages);
    return {whole.is_private_anonymous &&
                (register_with_kernel(whole.extent) || register_with_kernel(pages)),
            whole.extent};
}

bool UnmapWatcher::register_with_kernel(AddressRange pages) const
{
    uffdio_register request{{pages.start, pages.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

bool UnmapWatcher::settle() const
{
    if (!wait_for_unmaps()) {
        return false;
    }
    // An unmap returns as soon as its event is read, which is before it is in the journal.
    const std::uint64_t turn = turn_;
    for (Backoff backoff; turn % 2 != 0 && turn_ == turn;) {
        backoff.pause_or_sleep(nap);
    }
    return true;
}

/// The kernel answers EAGAIN to a change of protection from when an unmap begins until its event is
/// read, so an empty change that succeeds shows that no unmap is unreported.
bool UnmapWatcher::wait_for_unmaps() const
{
    uffdio_writeprotect nothing{{address_of(idle_page_.data()), idle_page_.size()},
                                UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    std::optional<std::chrono::steady_clock::time_point> began;
    for (Backoff backoff; ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0;) {
        const bool is_busy = errno == EAGAIN;
        const auto time = std::chrono::steady_clock::now();
        began = began.value_or(time);
        if (!is_busy || time - *began > longest_settling) {
            return false;
        }
        backoff.pause_or_sleep(nap);
    }
    return true;
}

void UnmapWatcher::run()
{
    pthread_setname_np(pthread_self(), "weft-unmaps");
    while (read_events()) {
        wait_for(events_.get(), POLLIN, -1);
    }
    abandoned_ = true;
}

bool UnmapWatcher::read_events()
{
    std::array<uffd_msg, 16> batch{};
    ++turn_;
    const ssize_t length = read(events_.get(), batch.data(), sizeof batch);
    const bool is_open = length > 0 || (length < 0 && would_block());
    const std::size_t count = length > 0 ? static_cast<std::size_t>(length) / sizeof batch[0] : 0;
    for (const uffd_msg& message : std::span(batch).first(count)) {
        if (message.event == UFFD_EVENT_REMAP) {
            record({message.arg.remap.from, message.arg.remap.from + message.arg.remap.len});
        } else {
            record({message.arg.remove.start, message.arg.remove.end});
        }
    }
    ++turn_;
    return is_open;
}

void UnmapWatcher::record(AddressRange lost)
{
    Slot& slot = journal_[written_ % journal_length];
    slot.start = lost.start;
    slot.end = lost.end;
    ++written_;
}

} // namespace weft
