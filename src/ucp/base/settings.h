// The protocol layer's settings, parsed once for each context.
#pragma once

#include "ucp/select/plan.h"
#include "ucs/config/config.h"
#include "ucs/os/hash.h"

/// What the API calls a configuration.
struct ucp_config : weft::Config {};

namespace weft::ucp {

/// Those of every layer.
Config read_config(const char* env_prefix, const char* filename);

/// What to do about a slow path.
enum class Policy : std::uint8_t { allow, warn, error };

/// The key that a listener's secret stands for in the handshake.
Secret secret_of(std::string_view text);

struct Settings {
    explicit Settings(const Config& config);

    const Overrides& overrides_for(bool local) const { return local ? nearby : far; }

    Overrides nearby;
    Overrides far;
    std::size_t unexpected_budget;
    std::chrono::nanoseconds connect_timeout;
    Secret listener_secret;
    bool has_listener_secret;
    bool encrypts;
    bool prints_tables;
    bool prints_use;
    bool reports_at_exit;
    Policy on_staging;
    Policy on_local_tcp;
};

} // namespace weft::ucp
