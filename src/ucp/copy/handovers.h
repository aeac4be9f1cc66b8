// Copies that the peer does in this side's place, because the application's kernels have all the
// SMs here. The GPU gives another process a turn within milliseconds, however long those run.
//
// The peer may be as busy, or make no call at all. So it is asked under a grant that can be
// revoked, and once it has no copy left under that, this side does what remains and waits for its
// kernels.
#pragma once

#include "ucp/copy/grants.h"

namespace weft::ucp {

class GpuIpcEngine;
class Handovers;

/// What it takes to do a copy again after it has been recalled.
struct Recallable final : CopyRecord, Hook<Recallable> {
    Recallable(Handovers& of_peer, Copy& of_copy, const RemoteMemory& remote)
        : handovers(of_peer), copy(of_copy), import(remote.import()), guard(remote.guard)
    {}
    ~Recallable() override;

    std::span<const uct::Segment> segments() const { return all.empty() ? copy.segments : all; }

    Handovers& handovers;
    Copy& copy;
    const std::shared_ptr<const uct::gpu::Import> import;
    const uct::RegionName guard;
    std::vector<uct::Segment> all; ///< Once other operations have joined the copy.
    bool is_hasty =
        false; ///< It is not even launched, and so does not show that the SMs are taken.

    // From the handover on.
    Clock::time_point handed_at;
    std::uint64_t ticket = 0;
    uct::AllocationName buffer_name{};
    uct::RegionName grant{};
    std::size_t segments_asked = 0;
    std::size_t undone = 0; ///< Its messages of which the peer has yet to report success.
};

class Handovers : NonMovable {
public:
    struct Counts {
        std::uint64_t done = 0;       ///< By the peer.
        std::uint64_t taken_back = 0; ///< A burst that went as one copy counts once.
    };

    Handovers(GpuIpcEngine& engine, Grants& grants);
    ~Handovers();

    /// How long a copy should wait for the SMs before it is recalled, or 0 if it must not be. One
    /// that the peer could then do gets its Recallable.
    std::chrono::microseconds patience_for(Copy& copy, const RemoteMemory& remote);
    Counts counts() const { return counts_; }

    // These may run callbacks.
    /// For a copy that has been recalled.
    void hand_over(Recallable& record);
    bool on_done(const CopyDone& done);
    /// For deferred work.
    void check_waits()
    {
        if (state_) {
            check_waits_now();
        }
    }

private:
    friend Recallable;
    struct State;

    bool is_open() const;
    bool would_take(const Copy& copy, const RemoteMemory& remote) const;
    bool add(Recallable& record);
    void note_life();
    void ask_more();
    bool ask(Recallable& record);
    void check_waits_now();
    bool is_overdue();
    void try_taking_back();

    GpuIpcEngine& engine_;
    Grants& grants_;
    Counts counts_;
    std::unique_ptr<State> state_; ///< From the first handover.
};

} // namespace weft::ucp
