// Which processors each end runs on.
#pragma once

#include <vector>

namespace weft::perf {

using Cpus = std::vector<int>;

/// Confines this thread, and those it starts from now on. An empty list changes nothing.
void pin(const Cpus& cpus);

/// The processors that this process may use, with one of each core before any second one.
Cpus allowed_cpus();

/// The part of `cpus` for one of two ends that have `threads` threads each: processors of its own
/// if there are enough, and otherwise all.
Cpus share_of(const Cpus& cpus, unsigned threads, bool client);

} // namespace weft::perf
