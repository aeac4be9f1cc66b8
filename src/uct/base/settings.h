// The settings that all transports share.
#pragma once

#include "ucs/config/config.h"
#include "ucs/threads/copy_threads.h"
#include "uct/base/names.h"

namespace weft::uct::settings {

inline constexpr ListSetting transports{
    "TLS", "all",
    "The transports to use, or after ^ those not to use. self: within one worker. sm or shm: "
    "shared memory. mm, posix or sysv: shared memory without cma, the cross-process copy. tcp: "
    "sockets. rc or ib: InfiniBand and RoCE, as rc_v (verbs) or rc_x (mlx5); the ud and dc names "
    "mean the same. cuda_copy: CUDA memory, by staging. cuda_ipc: CUDA memory between local "
    "processes, and over NVLink between hosts. cuda: both. rocm_copy, rocm_ipc and rocm: the same "
    "for ROCm. ze_copy, ze_ipc and "
    "ze: the same for Level Zero. Known names that this build or machine lacks are skipped.",
    check_transport_names};

inline constexpr ListSetting net_devices{
    "NET_DEVICES", "all",
    "The network devices to use, such as eth0 or mlx5_0:1, or after ^ those not to use. Workers "
    "and listeners take calls only on these and on loopback, and call other hosts only by these. "
    "RDMA handshakes keep to them too, unless none of them has an IP address."};

inline constexpr TimeSetting connect_timeout{
    "CONNECT_TIMEOUT", "60s", "How long a peer on another host may take to answer a connection.",
    Allow::inf};

inline constexpr TimeSetting keepalive_interval{
    "KEEPALIVE_INTERVAL", "20s",
    "How soon a connection notices that its peer's host is gone or cut off. TCP needs at least 3s.",
    Allow::both};

inline constexpr NumberSetting copy_threads{
    "COPY_THREADS",
    "auto",
    "How many threads join the worker's own in a long copy within the host. auto takes up to 8, as "
    "far as the process's cores are idle.",
    0,
    ThreadPool::max_threads,
    Allow::automatic};

inline CopyThreads::Source copy_threads_of(const Config& config)
{
    return {ThreadPool::of_process(), config.get(copy_threads)};
}

enum class Encryption { none, all, sockets };

inline constexpr EnumSetting encrypt{
    "TCP_ENCRYPT", "n",
    "y: all that leaves the host is encrypted with TLS 1.3, so RDMA is not used and a listener "
    "needs a secret. It holds for a connection if either side sets it. sockets: the same, but RDMA "
    "is used where it can be, with its handshake encrypted and its payloads in the clear.",
    "n|y|sockets"};

inline constexpr RejectReason rules_out_rdma{
    "UCX_TCP_ENCRYPT=y rules out RDMA, whose payloads are clear",
    "set it to 'sockets' if the fabric is trusted"};

inline Encryption encryption_of(const Config& config)
{
    return static_cast<Encryption>(config.get(encrypt));
}

inline bool encrypts(const Config& config)
{
    return encryption_of(config) != Encryption::none;
}

inline constexpr const Setting* list[] = {&transports,         &net_devices,  &connect_timeout,
                                          &keepalive_interval, &copy_threads, &encrypt};
inline constexpr SettingTable table{"Transports", list};

/// With "auto" resolved. It may be time_inf.
inline std::chrono::nanoseconds keepalive_of(const Config& config)
{
    const std::chrono::nanoseconds given = config.get(keepalive_interval);
    return given != time_auto ? given : keepalive_interval.parse(keepalive_interval.default_text());
}

} // namespace weft::uct::settings
