// The settings of the verbs transport, parsed once for each context.
#pragma once

#include "ucs/config/config.h"
#include "ucs/memory/rcache.h"

#include <optional>

namespace weft::uct::ib {

constexpr std::size_t max_rails = 4;

extern const SettingTable setting_table;

struct Options {
    explicit Options(const Config& config);

    NameList devices;
    bool allows_verbs;
    bool allows_mlx5;
    bool allows_sockets;
    bool allows_rdmacm;
    std::size_t rails;
    std::optional<unsigned> gid_index;
    std::uint8_t service_level;
    std::uint8_t traffic_class;
    std::uint8_t timeout; ///< As the adapter takes it: a power of two, times 4.096 µs.
    std::uint8_t retries;
    std::size_t receive_buffers;
    Ternary caching;
    RegistrationCache::Limits cache;
    std::chrono::nanoseconds keepalive;
    std::chrono::nanoseconds connect_timeout;
};

} // namespace weft::uct::ib
