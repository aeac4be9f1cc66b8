// --explain and --serve: a real endpoint between two processes, and what each end says of it.
#pragma once

#include "tools/info/line.h"

#include <weft/ext.h>

#include <optional>

namespace weft::info {

/// Without a peer it starts one. No other thread may be running.
void print_explanation(const weft_question_t& question, const std::optional<Place>& peer);

/// Is the peer of one explanation.
void serve(const Place& place);

} // namespace weft::info
