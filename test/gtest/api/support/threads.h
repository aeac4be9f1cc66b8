// Tests of streams and copy threads, which a machine of two cores would not otherwise use.
#pragma once

#include "counters.h"
#include "request.h"

namespace weft::test {

constexpr unsigned stream_count = 3;

/// With so many streams, and two copy threads.
Options with_threads(Options options = {});

std::string explanation_of(ucp_ep_h ep);
/// The explanation's account of what streams or copy threads have carried. Empty if nothing.
std::string work_of_threads(ucp_ep_h ep);

/// Calls `send_long`, which sends a long message on `ep`, until streams carry some.
void open_streams(ucp_ep_h ep, const std::function<void()>& send_long, Caller caller = Caller());
/// The same for both ways of a pair.
void open_streams(Pair& pair, Caller caller = Caller());

constexpr ucp_tag_t opening_tag = 1;
/// For the peer of a process that opens streams: takes its `large` messages, and then a shorter
/// one.
void receive_until_striped(const Node& node);

} // namespace weft::test
