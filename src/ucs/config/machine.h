// The facts about a machine that a section of a ucx.conf can depend on, by OpenUCX's names.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft {

struct Machine {
    std::string cpu_vendor;
    std::string cpu_model;
    std::string product_name;

    static Machine detect();

    /// From the texts of /proc/cpuinfo, the system-on-chip ID and the firmware's product name.
    static Machine describe(std::string_view cpuinfo, std::string_view soc_id,
                            std::string_view product);

    /// Whether the fact, such as "CPU model", fits a shell pattern. Nothing if it is no fact.
    std::optional<bool> matches(std::string_view fact, std::string_view pattern) const;
};

} // namespace weft
