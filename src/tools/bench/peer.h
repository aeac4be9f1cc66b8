// Another process as the target. The two ends talk in notifications:
//
//     initiator: allocate LENGTH IS-VRAM AGENT-ALLOCATES
//     target:    ready ADDRESS DEVICE METADATA   or   failed REASON
//     initiator: bye
#pragma once

#include "tools/bench/target.h"

#include <sys/types.h>

namespace weft::bench {

/// A name that no other end of a run has.
std::string unique_name(const std::string& role);

/// Is the target of one run, for whoever connects to `options.listen`.
void serve(const Options& options);

/// A target that this process starts for itself. It forks, so it comes before any agent or thread.
class OwnPeer {
public:
    explicit OwnPeer(const Options& options);
    OwnPeer(const OwnPeer&) = delete;
    OwnPeer& operator=(const OwnPeer&) = delete;
    /// Kills it, unless join() has seen it end.
    ~OwnPeer();

    /// Exchanges metadata over a private socket, and returns the peer's name.
    std::string introduce(agent::Agent& agent) const;
    /// Waits for it to end, and throws if it failed.
    void join();

private:
    std::chrono::seconds timeout_;
    pid_t process_ = -1;
    int socket_ = -1;
};

std::unique_ptr<Target> open_peer(agent::Agent& agent, std::string name, const Options& options);

} // namespace weft::bench
