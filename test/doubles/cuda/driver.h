// What the parts of the stand-in driver share. One lock covers all of their state.
#pragma once

#include <cuda.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace weft::cuda_double {

constexpr int device_count = 2;
constexpr std::size_t device_capacity = std::size_t{4} << 30;

/// State that is never destroyed, since the driver's thread outlives main().
template <class State>
State& the()
{
    static State& state = *new State;
    return state;
}

struct Driver {
    std::mutex lock;
    bool started = false;
    bool fabric_allowed = false;
    bool fault_wanted = false;
    std::chrono::milliseconds delay{};
};

/// Ends the call with `result` unless `condition` holds.
void require(bool condition, CUresult result = CUDA_ERROR_INVALID_VALUE);
/// Records something that hardware might let pass, and that no caller should do.
void offend(const std::string& what);
/// Like require(), and failing is an offence.
void insist(bool condition, const char* what, CUresult result = CUDA_ERROR_INVALID_HANDLE);

enum class Needs { nothing, start };

/// The frame of every entry point: it locks, counts, and fails if a test has asked for that.
CUresult call(const std::function<void()>& body, Needs needs = Needs::start,
              const char* name = __builtin_FUNCTION());

void check_device(CUdevice device);

} // namespace weft::cuda_double

/// A handle is reused after its context has gone. An ID is not.
struct CUctx_st {
    bool alive = false;
    CUdevice device = 0;
    std::uint64_t id = 0;
    CUresult fault = CUDA_SUCCESS;
};

namespace weft::cuda_double {

/// The thread's context, which must be usable.
CUcontext current_context();
/// Each destroys what belongs to a dying context.
void destroy_streams(CUcontext context);
void destroy_memory(CUcontext context);

/// Has `work` done in the stream's order.
void enqueue(CUstream stream, std::function<void()> work);

} // namespace weft::cuda_double
