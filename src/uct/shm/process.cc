#include "uct/shm/process.h"

#include "ucs/os/hash.h"
#include "ucs/os/socket.h"
#include "uct/shm/job.h"
#include "uct/shm/ptracer.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string_view>

namespace weft::uct::shm {
namespace {

constexpr RejectReason turned_off{"UCX_TLS leaves out cma on one side",
                                  "name sm or cma in it on both"};
constexpr RejectReason another_namespace{"the peer is in another PID namespace",
                                         "start both in one, as with 'docker run --pid'"};
constexpr RejectReason refused{"the kernel refuses the cross-process copy",
                               "run both as one user, with a seccomp profile that allows "
                               "process_vm_readv"};
constexpr RejectReason not_granted{
    "the kernel refuses the cross-process copy, and kernel.yama.ptrace_scope is 1",
    "start both from one launcher or shell that is not process 1, as one user, with "
    "UCX_SHM_PTRACER=y and a seccomp profile that allows process_vm_readv"};
constexpr RejectReason forbidden{
    "the kernel refuses the cross-process copy, and kernel.yama.ptrace_scope is above 1",
    "run 'sysctl kernel.yama.ptrace_scope=1', or if it is 3, boot with that"};

RejectReason why_refused()
{
    const int scope = ptrace_scope();
    return scope == 0 ? refused : scope == 1 ? not_granted : forbidden;
}

struct Probe {
    std::uint64_t cookie;  ///< Peers read this,
    std::uint64_t scratch; ///< and write this.
};

Probe& own_probe()
{
    static Probe probe{random_word(), 0};
    return probe;
}

/// Runs of memory, joined where they touch: the kernel pins each remote run separately.
class Runs {
public:
    explicit Runs(iovec* room) : runs_(room) {}

    void add(std::uint64_t address, std::size_t length)
    {
        if (count_ != 0 && address == end_) {
            runs_[count_ - 1].iov_len += length;
        } else {
            runs_[count_++] = {pointer_to(address), length};
        }
        end_ = address + length;
    }

    std::size_t size() const { return count_; }

private:
    iovec* runs_;
    std::size_t count_ = 0;
    std::uint64_t end_ = 0;
};

using ProcText = std::array<char, 128>;

/// The start of one of a thread's files, or nothing.
std::string_view read_start(pid_t pid, const char* thread, const char* name, ProcText& text)
{
    std::snprintf(text.data(), text.size(), "/proc/%d/task/%.20s/%s", pid, thread, name);
    const Fd file(open(text.data(), O_RDONLY | O_CLOEXEC));
    const ssize_t length = read(file.get(), text.data(), text.size());
    return {text.data(), length > 0 ? static_cast<std::size_t>(length) : 0};
}

/// A frozen thread shows as asleep, as does one that waits for a page in the middle of a copy. Only
/// the place where it sleeps tells them apart.
bool is_halted(pid_t pid, const char* thread)
{
    ProcText text{};
    const std::string_view status = read_start(pid, thread, "stat", text);
    const std::size_t name_end = status.rfind(") ");
    if (name_end == std::string_view::npos) {
        return false;
    }
    if (const std::string_view state = status.substr(name_end + 2, 1); state != "S") {
        return state == "T" || state == "t" || state == "Z";
    }
    const std::string_view place = read_start(pid, thread, "wchan", text);
    return place == "do_freezer_trap" || place == "get_signal";
}

} // namespace

std::uint64_t probe_address()
{
    return address_of(&own_probe());
}

bool is_proof_of_access(std::uint64_t proof)
{
    return proof == own_probe().cookie;
}

Process::Process(int socket, std::uint64_t probe)
    : pid_(credentials_of_peer(socket).pid), is_own_(pid_ == getpid())
{
    if (probe == 0 || pid_ == 0) {
        limit_ = probe == 0 ? turned_off : another_namespace;
        return;
    }
    std::uint64_t word = 0;
    const Segment cookie{address_of(&word), probe + offsetof(Probe, cookie), sizeof word};
    const Segment scratch{address_of(&word), probe + offsetof(Probe, scratch), sizeof word};
    RemoteRuns runs{};
    proof_ = copy({&cookie, 1}, false, runs) == UCS_OK ? word : 0;
    can_write_ = copy({&scratch, 1}, true, runs) == UCS_OK;
    limit_ = can_read() && can_write() ? RejectReason{} : why_refused();
}

Status Process::copy(std::span<const Segment> segments, bool is_put, RemoteRuns& runs) const
{
    std::array<iovec, max_segments> own_runs; // NOLINT: filled as it is used
    Runs local(own_runs.data());
    Runs remote(&runs[1]);
    std::size_t total = 0;
    for (const Segment& segment : segments) {
        local.add(segment.local, segment.length);
        remote.add(segment.remote, segment.length);
        total += segment.length;
    }
    const ssize_t copied = (is_put ? process_vm_writev : process_vm_readv)(
        pid_, own_runs.data(), local.size(), runs.data(), 1 + remote.size(), 0);
    if (copied == static_cast<ssize_t>(total)) {
        return UCS_OK;
    }
    if (copied >= 0 || errno == EFAULT) {
        return UCS_ERR_INVALID_ADDR;
    }
    return errno == ESRCH   ? UCS_ERR_CONNECTION_RESET
           : errno == EPERM ? permission_lost
                            : UCS_ERR_IO_ERROR;
}

Status Process::get(std::span<const Segment> segments) const
{
    RemoteRuns runs; // NOLINT: filled as it is used
    runs.front() = {};
    return copy(segments, false, runs);
}

bool Process::is_stopped() const
{
    ProcText path{};
    std::snprintf(path.data(), path.size(), "/proc/%d/task", pid_);
    const std::unique_ptr<DIR, int (*)(DIR*)> threads(opendir(path.data()), closedir);
    if (!threads) {
        return false;
    }
    bool has_threads = false;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own
    while (const dirent* entry = readdir(threads.get())) {
        const bool is_thread = entry->d_name[0] != '.';
        if (is_thread && !is_halted(pid_, entry->d_name)) {
            return false;
        }
        has_threads = has_threads || is_thread;
    }
    return has_threads && is_proc_our_own();
}

} // namespace weft::uct::shm
