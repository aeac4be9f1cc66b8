// What a test can ask of the stand-in driver. Calls are named without their version: "cuMemAlloc".
#pragma once

#include <cstdint>

extern "C" {

/// How often a call has been made in this process.
std::uint64_t cuda_double_calls(const char* name);
/// How many contexts are alive.
unsigned cuda_double_contexts();
/// The offences since the last call, a line each. The text lasts until the next.
const char* cuda_double_take_offences();

/// Has a call return `result` and do nothing, once `after` more have succeeded.
void cuda_double_fail(const char* name, int result, unsigned after);
/// Has the next copy or kernel fault when it runs, which ruins its context for good.
void cuda_double_fault();
/// Has new work on a stream take this long, unless a thread synchronises the stream.
void cuda_double_delay(unsigned milliseconds);
void cuda_double_allow_fabric(bool allowed);
/// Undoes the four above.
void cuda_double_reset();
}
