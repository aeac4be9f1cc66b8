// The kernel's copy between the memories of two processes.
#pragma once

#include "uct/api/mover.h"

#include <sys/types.h>
#include <sys/uio.h>

#include <array>

namespace weft::uct::shm {

constexpr std::size_t max_segments = 64;

/// Where a peer may try its rights on this process.
std::uint64_t probe_address();

/// Whether `proof` can only have come from reading this process's memory.
bool is_proof_of_access(std::uint64_t proof);

/// The list of the peer's addresses that the kernel reads when a copy begins. The first entry is
/// the tripwire: it is empty, and a copy that finds it otherwise fails before it has moved a byte.
using RemoteRuns = std::array<iovec, 1 + max_segments>;

class Process {
public:
    /// The one at the other end of a Unix socket. It is probed at `probe`, unless that is 0
    /// because one side has turned the copy off.
    Process(int socket, std::uint64_t probe);

    pid_t pid() const { return pid_; }
    bool is_own() const { return is_own_; }
    bool can_read() const { return proof_ != 0; }
    bool can_write() const { return can_write_; }
    /// Why either of those is false.
    RejectReason limit() const { return limit_; }
    /// What this side read in the probe, to be shown to the peer.
    std::uint64_t proof() const { return proof_; }

    /// At most max_segments. It fills in `runs` after the tripwire.
    [[nodiscard]] Status copy(std::span<const Segment> segments, bool is_put,
                              RemoteRuns& runs) const;

    /// For a get that needs no tripwire.
    [[nodiscard]] Status get(std::span<const Segment> segments) const;

    /// Whether a signal, a debugger or its control group has halted every thread, so that none is
    /// inside a copy. False if that cannot be seen.
    bool is_stopped() const;

private:
    pid_t pid_ = 0;
    bool is_own_ = false;
    std::uint64_t proof_ = 0;
    bool can_write_ = false;
    RejectReason limit_;
};

} // namespace weft::uct::shm
