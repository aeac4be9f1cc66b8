#include "uct/ib/common/path.h"

#include "ucs/base/text.h"
#include "ucs/os/hash.h"
#include "ucs/os/socket.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <tuple>

namespace weft::uct::ib {
namespace {

constexpr std::chrono::seconds memory_of_failure{10};

/// Where GIDs are IP addresses, a longer common prefix suggests a shared subnet. Elsewhere only the
/// first half names one.
int common_prefix(const Path& path)
{
    const bool is_ip =
        path.local.kind == PortAddress::roce_ipv4 || path.local.kind == PortAddress::roce_ipv6;
    const std::size_t length = is_ip ? 16 : 8;
    for (std::size_t i = 0; i < length; ++i) {
        if (const auto difference =
                static_cast<std::uint8_t>(path.local.gid[i] ^ path.remote.gid[i])) {
            return static_cast<int>(8 * i) + std::countl_zero(difference);
        }
    }
    return static_cast<int>(8 * length);
}

auto rank_of(const Path& path)
{
    return std::tuple(-path.speed(), path.local.adapter, path.local.kind, -common_prefix(path));
}

} // namespace

bool PortAddress::is_sane() const
{
    return kind != none && kind <= roce_v1 && adapter < max_adapters && mtu >= IBV_MTU_256 &&
           mtu <= IBV_MTU_4096 && max_message >= 16 * kib;
}

std::string PortAddress::text() const
{
    return kind == infiniband ? format("LID %u", lid)
                              : SocketAddress::of_ip(bytes_of(gid), 0).host_text();
}

Paths candidates_between(const PortTable& local, const PortTable& remote)
{
    Paths candidates;
    for (const PortAddress& ours : local) {
        for (const PortAddress& theirs : remote) {
            if (theirs.is_sane() && ours.kind == theirs.kind) {
                candidates.push_back({ours, theirs});
            }
        }
    }
    std::ranges::stable_sort(candidates, {}, rank_of);
    return candidates;
}

std::optional<Paths> PathCache::find(const PortTable& peer)
{
    const std::lock_guard held(mutex_);
    const auto entry = known_.find(checksum(bytes_of(peer)));
    if (entry == known_.end()) {
        return {};
    }
    const auto& [paths, since] = entry->second;
    const bool is_old = std::chrono::steady_clock::now() - since > memory_of_failure;
    return paths.empty() && is_old ? std::nullopt : std::optional(paths);
}

void PathCache::remember(const PortTable& peer, const Paths& paths)
{
    const std::lock_guard held(mutex_);
    known_[checksum(bytes_of(peer))] = {paths};
}

void PathCache::invalidate(const Path& path)
{
    const std::lock_guard held(mutex_);
    std::erase_if(known_, [&](const auto& entry) {
        return std::ranges::any_of(
            entry.second.paths, [&](const Path& one) { return one.remote.gid == path.remote.gid; });
    });
}

} // namespace weft::uct::ib
