#include "uct/shm/process.h"

#include "ucs/base/hash.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>

namespace weft::uct::shm {
namespace {

struct Probe {
    std::uint64_t cookie;  ///< Peers read this,
    std::uint64_t scratch; ///< and write this.
};

Probe& own_probe()
{
    static Probe probe{random_word(), 0};
    return probe;
}

/// 0 if the peer is in a PID namespace that this process cannot see.
pid_t peer_pid(int socket)
{
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 ? peer.pid : 0;
}

/// Runs of memory, joined where they touch: the kernel pins each remote run separately.
class Runs {
public:
    void add(std::uint64_t address, std::size_t length)
    {
        if (count_ != 0 && address == end_) {
            runs_[count_ - 1].iov_len += length;
        } else {
            runs_[count_++] = {pointer_to(address), length};
        }
        end_ = address + length;
    }

    const iovec* data() const { return runs_.data(); }
    std::size_t size() const { return count_; }

private:
    std::array<iovec, max_segments> runs_; // NOLINT: filled as it is used
    std::size_t count_ = 0;
    std::uint64_t end_ = 0;
};

} // namespace

std::uint64_t probe_address()
{
    return address_of(&own_probe());
}

bool is_proof_of_access(std::uint64_t proof)
{
    return proof == own_probe().cookie;
}

Process::Process(int socket, std::uint64_t probe) : pid_(peer_pid(socket))
{
    if (probe == 0 || pid_ == 0) {
        limit_ = probe == 0 ? "UCX_TLS leaves out cma on one side; name sm or cma in it on both"
                            : "the peer is in another PID namespace; start both in one, as with "
                              "'docker run --pid'";
        return;
    }
    std::uint64_t word = 0;
    const Segment cookie{address_of(&word), probe + offsetof(Probe, cookie), sizeof word};
    const Segment scratch{address_of(&word), probe + offsetof(Probe, scratch), sizeof word};
    proof_ = copy({&cookie, 1}, false) == UCS_OK ? word : 0;
    can_write_ = copy({&scratch, 1}, true) == UCS_OK;
    limit_ = "the kernel refuses the cross-process copy; run both as one user, with "
             "kernel.yama.ptrace_scope=0 and a seccomp profile that allows process_vm_readv";
}

Status Process::copy(std::span<const Segment> segments, bool is_put) const
{
    Runs local;
    Runs remote;
    std::size_t total = 0;
    for (const Segment& segment : segments) {
        local.add(segment.local, segment.length);
        remote.add(segment.remote, segment.length);
        total += segment.length;
    }
    const ssize_t copied = (is_put ? process_vm_writev : process_vm_readv)(
        pid_, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (copied == static_cast<ssize_t>(total)) {
        return UCS_OK;
    }
    if (copied >= 0 || errno == EFAULT) {
        return UCS_ERR_INVALID_ADDR;
    }
    return errno == ESRCH ? UCS_ERR_CONNECTION_RESET : UCS_ERR_IO_ERROR;
}

} // namespace weft::uct::shm
