#include "uct/shm/ptracer.h"

#include "ucs/base/text.h"
#include "ucs/os/fork.h"
#include "ucs/os/log.h"
#include "uct/shm/job.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace weft::uct::shm {
namespace {

/// What one side finds when it tries the other, and all that it says in a trial.
enum class Access : std::uint8_t {
    unwanted, ///< The copy is off, or no grant would help it.
    open,
    closed,
};

/// The kernel checks the right before the address, so this needs none and reads nothing.
bool is_refused(pid_t pid)
{
    char byte = 0;
    const iovec local{&byte, 1};
    const iovec nowhere{nullptr, 1};
    return process_vm_readv(pid, &local, 1, &nowhere, 1, 0) < 0 && errno != EFAULT;
}

/// 0 for a peer of another user, or one that this process cannot see.
pid_t peer_of_same_user(int socket)
{
    const ucred peer = credentials_of_peer(socket);
    return peer.uid == geteuid() ? peer.pid : 0;
}

Access try_access(pid_t peer)
{
    if (!is_refused(peer)) {
        return Access::open;
    }
    return is_refused(getpid()) ? Access::unwanted : Access::closed; // Only seccomp refuses that.
}

/// 0 names nobody.
bool set_ptracer(pid_t pid)
{
    return prctl(PR_SET_PTRACER, static_cast<unsigned long>(pid), 0UL, 0UL, 0UL) == 0;
}

bool is_among(std::span<const pid_t> pids, pid_t pid)
{
    return std::ranges::find(pids, pid) != pids.end();
}

/// The process's one ptracer. A process gains no ancestor in its life, so a number that is found in
/// its lineage twice has not been reused in between.
class Grant {
public:
    /// A forked child begins afresh, as it does in the kernel. Use it under `mutex`.
    static Grant& instance()
    {
        static Grant grant;
        if (grant.birthplace_.is_inherited()) {
            grant = {};
        }
        return grant;
    }

    void add_share() { ++shares_; }
    void drop_share();
    void admit(pid_t peer, int socket, Access access);

    static constinit inline ProcessMutex mutex;

private:
    void widen(std::span<const pid_t> job, pid_t ancestor);
    void name_ptracer();

    Birthplace birthplace_;
    unsigned shares_ = 0;
    pid_t needed_ = 0;       ///< Covers every peer so far, whoever let it in.
    pid_t named_ = 0;        ///< By this library, which may therefore withdraw it.
    bool is_pinned_ = false; ///< A peer depends on a grant that none within the job can replace.
};

void Grant::drop_share()
{
    if (--shares_ != 0) {
        return;
    }
    if (named_ != 0) {
        set_ptracer(0);
        log::diag("the grant to trace this process is withdrawn");
    }
    *this = {};
}

/// A peer that is in already counts too, since a later grant must not shut it out.
void Grant::admit(pid_t peer, int socket, Access access)
{
    const std::vector<pid_t> theirs = lineage_of(peer);
    const std::vector<pid_t> ours = lineage_of(getpid());
    // An ancestor needs no grant, and the number of a peer that has gone may be another's by now.
    if (peer == 1 || peer == getpid() || is_among(ours, peer) || has_hung_up(socket)) {
        return;
    }
    const std::span<const pid_t> job = job_in(ours);
    const auto common = std::ranges::find_first_of(job, theirs);
    if (common != job.end()) {
        widen(job, *common);
    } else if (access == Access::open) {
        is_pinned_ = true;
    }
    if (access == Access::open) {
        return;
    }
    if (common != job.end() && !is_pinned_) {
        return name_ptracer();
    }
    log::diag("Yama keeps process %d from copying this one's memory: %s", peer,
              common == job.end() ? "the two have no ancestor in common within this one's job"
                                  : "letting it in could shut out another peer");
}

void Grant::widen(std::span<const pid_t> job, pid_t ancestor)
{
    const auto before = std::ranges::find(job, needed_);
    if (before != job.end()) {
        needed_ = *std::max(before, std::ranges::find(job, ancestor));
    } else if (needed_ != 0 && getsid(needed_) >= 0) {
        is_pinned_ = true; // This process has been orphaned, and its peers have not.
    } else {
        needed_ = ancestor;
    }
}

void Grant::name_ptracer()
{
    if (!set_ptracer(needed_)) {
        return log::diag("cannot name process %d as this one's ptracer: %s", needed_,
                         errno_text(errno).c_str());
    }
    const pid_t before = std::exchange(named_, needed_);
    if (named_ == before) {
        return;
    }
    // It may have ended since the walk, and left its number to a stranger.
    if (!is_among(lineage_of(getpid()), named_)) {
        named_ = is_among(lineage_of(getpid()), before) ? before : 0;
        set_ptracer(named_);
        return;
    }
    log::diag("for the cross-process copy, process %d and its descendants of this user may now "
              "read, write and trace this process; UCX_SHM_PTRACER=n refuses that",
              needed_);
}

} // namespace

/// The answerer says what it found, and the caller acts on that and replies in kind.
class Ptracer::Trial final : public PathProbe {
public:
    Trial(const Ptracer& ptracer, const Fd& socket, bool is_caller, Done done)
        : ptracer_(ptracer), socket_(socket.get()), is_caller_(is_caller), done_(std::move(done)),
          peer_(ptracer.allows_copy_ ? peer_of_same_user(socket.get()) : 0),
          watch_(ptracer.service_, socket.get(), EPOLLIN, [this] { on_readable(); })
    {
        if (!is_caller_) {
            report();
        }
    }

private:
    void report() const
    {
        const Access found = peer_ != 0 ? try_access(peer_) : Access::unwanted;
        send_with_fd(socket_, bytes_of(found), -1);
    }

    void act_on(Access access) const
    {
        const bool is_wanted = access == Access::open || access == Access::closed;
        // A process that is not dumpable stays closed, whomever it names.
        if (is_wanted && peer_ != 0 && ptracer_.may_grant_ && prctl(PR_GET_DUMPABLE) == 1 &&
            (access == Access::open || ptrace_scope() == 1)) {
            try {
                const std::lock_guard held(Grant::mutex);
                Grant::instance().admit(peer_, socket_, access);
            } catch (const std::bad_alloc&) {
                log::diag("no memory is left to let process %d copy this one's", peer_);
            }
        }
    }

    /// A trial never fails, so it ends even with no memory left. If the peer has gone, the next
    /// step of the handshake finds that.
    void on_readable()
    {
        Access access = Access::unwanted;
        if (recv(socket_, &access, sizeof access, MSG_DONTWAIT) < 0 && would_block()) {
            return;
        }
        act_on(access);
        if (is_caller_) {
            report();
        }
        std::exchange(done_, {})({});
    }

    const Ptracer& ptracer_;
    int socket_;
    bool is_caller_;
    Done done_;
    pid_t peer_;
    Service::Watch watch_;
};

int ptrace_scope()
{
    const Fd file(open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC));
    char digit = 0;
    return file && read(file.get(), &digit, 1) == 1 ? digit - '0' : 0;
}

Ptracer::Ptracer(Service& service, bool allows_copy, bool may_grant)
    : service_(service), allows_copy_(allows_copy), may_grant_(may_grant)
{
    const std::lock_guard held(Grant::mutex);
    Grant::instance().add_share();
}

Ptracer::~Ptracer()
{
    if (!birthplace_.is_inherited()) {
        const std::lock_guard held(Grant::mutex);
        Grant::instance().drop_share();
    }
}

std::unique_ptr<PathProbe> Ptracer::start_trial(const Fd& socket, bool is_caller,
                                                const PathProbe::Done& done) const
{
    return std::make_unique<Trial>(*this, socket, is_caller, done);
}

} // namespace weft::uct::shm
