// The settings that all transports share.
#pragma once

#include "uct/base/names.h"

namespace weft::uct::settings {

inline constexpr ListSetting transports{
    "TLS", "all",
    "The transports to use, or after ^ those not to use. self: within one worker. sm or shm: "
    "shared memory. mm, posix or sysv: shared memory without cma, the cross-process copy. tcp: "
    "sockets. cuda_copy: CUDA memory, by staging. cuda_ipc: CUDA memory between local processes. "
    "cuda: both. Known names that this build or machine lacks are skipped.",
    check_transport_names};

inline constexpr ListSetting net_devices{
    "NET_DEVICES", "all", "The network devices to use, such as eth0, or after ^ those not to use."};

inline constexpr TimeSetting connect_timeout{
    "CONNECT_TIMEOUT", "60s", "How long a peer on another host may take to answer a connection.",
    Allow::inf};

inline constexpr const Setting* list[] = {&transports, &net_devices, &connect_timeout};
inline constexpr SettingTable table{"Transports", list};

} // namespace weft::uct::settings
