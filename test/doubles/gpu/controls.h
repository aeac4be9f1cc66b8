// What a test can ask of each stand-in GPU driver. Calls are named without their version:
// "cuMemAlloc". Each stand-in has these functions and a state of its own.
#pragma once

#include <cstdint>

extern "C" {

/// How often a call has been made in this process. "dmabuf" counts the exports of a DMA-BUF.
std::uint64_t gpu_double_calls(const char* name);
/// How many threads are waiting in calls that are blocked.
unsigned gpu_double_blocked();
/// The offences since the last call, a line each. The text lasts until the next.
const char* gpu_double_take_offences();

/// Has a call return `result` and do nothing, once `after` more have succeeded.
void gpu_double_fail(const char* name, int result, unsigned after);
/// Has the next copy or kernel fault when it runs, which ruins its context for good.
void gpu_double_fault();
/// Has new work on a stream take this long, unless a thread synchronises the stream.
void gpu_double_delay(unsigned milliseconds);
/// Gives the driver one of the traits that its README lists. So does GPU_DOUBLE_TRAITS=A,B.
void gpu_double_add_trait(const char* name);
/// Has other threads than this one wait at the start of a call, for up to a minute.
void gpu_double_block(const char* name);
/// Undoes the five above.
void gpu_double_reset();

/// Only for CUDA: how many contexts are alive.
unsigned gpu_double_contexts();
/// Only for Level Zero, which has no such call: the bytes that are free on the first device.
std::uint64_t gpu_double_free_memory();
}
