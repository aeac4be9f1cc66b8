// The command line of ucx_info.
#pragma once

#include "tools/info/line.h"

#include <weft/ext.h>

#include <optional>

namespace weft::info {

extern const char* const usage;

struct Options {
    bool help = false;
    bool version = false;
    bool build = false;
    bool devices = false;
    bool settings = false;
    bool context = false;
    bool worker = false;
    bool endpoint = false;
    std::optional<std::string> memory; ///< What to allocate.

    unsigned print_flags = 0;   ///< For ucp_config_print.
    std::uint64_t features = 0; ///< For ucp_init.
    bool handles_errors = false;

    bool doctor = false;
    bool explain = false;
    bool serve = false;
    weft_question_t question{};
    std::optional<Place> place; ///< Of the peer, or where to serve.

    bool shows_machine() const
    {
        return version || build || devices || settings || needs_context();
    }
    bool needs_context() const { return context || worker || endpoint || memory.has_value(); }
};

/// Throws if the command line is wrong, or asks for nothing.
Options parse_options(const std::vector<std::string>& words);

} // namespace weft::info
