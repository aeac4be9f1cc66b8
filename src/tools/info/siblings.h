// Two children of this process, joined by a line.
#pragma once

#include "tools/info/line.h"

namespace weft::info {

/// Runs each in a child, so that they are related as the ranks of a job are, and returns what
/// `asker` does. No other thread may be running.
std::string ask_siblings(const std::function<std::string(const Line&)>& asker,
                         const std::function<void(const Line&)>& answerer);

} // namespace weft::info
