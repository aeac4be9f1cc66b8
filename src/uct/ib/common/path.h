// The addresses of RDMA ports, and which pairs of them are worth trying.
#pragma once

#include "uct/api/registry.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace weft::uct::ib {

/// One GID of one port. It crosses the wire.
struct PortAddress {
    /// Best first. Two ports can talk only if they are of one kind.
    enum Kind : std::uint8_t { none, infiniband, roce_ipv4, roce_ipv6, roce_link_local, roce_v1 };

    std::array<std::uint8_t, 16> gid;
    std::uint32_t max_message;
    std::uint16_t lid;
    Kind kind;
    std::uint8_t adapter; ///< The index among its context's adapters.
    std::uint8_t port;
    std::uint8_t gid_index;
    std::uint8_t mtu;       ///< An ibv_mtu.
    std::uint8_t max_reads; ///< How many reads it serves at once on a queue pair.
    std::uint16_t needs_grh;
    std::uint16_t speed; ///< In Gb/s, or 0 if unknown.

    bool operator==(const PortAddress&) const = default;
    /// For one that came from a peer.
    bool is_sane() const;
    std::string text() const;
};

/// A context's addresses, nearest adapter first. Those after the last are of no kind.
using PortTable = std::array<PortAddress, 32>;

struct Path {
    PortAddress local;
    PortAddress remote;

    int speed() const { return std::min(local.speed, remote.speed); }
};

/// One for each rail. Messages take the first.
using Paths = std::vector<Path>;

inline bool has_bit(std::uint32_t bits, std::size_t index)
{
    return (bits >> index & 1) != 0;
}

/// The pairs that might work: the fastest first, then by local adapter, and then the likeliest.
Paths candidates_between(const PortTable& local, const PortTable& remote);

/// What probes have found out about other hosts. Any thread may call it, under any lock.
class PathCache {
public:
    /// Nothing if a probe is needed, and no path if all failed a moment ago.
    std::optional<Paths> find(const PortTable& peer);
    void remember(const PortTable& peer, const Paths& paths);
    /// The next connection that would have used `path` probes again.
    void invalidate(const Path& path);

private:
    struct Entry {
        Paths paths;
        std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now();
    };

    std::mutex mutex_;
    std::map<std::uint64_t, Entry> known_; ///< By the checksum of the peer's table.
};

} // namespace weft::uct::ib
