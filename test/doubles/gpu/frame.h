// What every stand-in GPU driver's calls share. One lock covers all of a driver's state.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>

namespace weft::gpu_double {

constexpr int device_count = 8; ///< Of the node. A process may see fewer.
constexpr std::size_t device_capacity = std::size_t{4} << 30;

/// What the shared parts must know of a driver. Each stand-in defines `vendor`.
struct Vendor {
    const char* name;
    int index;              ///< Keeps its addresses apart from those of the others.
    const char* visibility; ///< The variable that lists the GPUs that a process sees.
    bool can_reorder;       ///< Whether that list gives their order too.
    // Its results.
    int invalid_value;
    int invalid_handle;
    int out_of_memory;
    int not_started;
    int illegal_address;
};
extern const Vendor vendor;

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
    bool fault_wanted = false;
    std::chrono::milliseconds delay{};
};

/// Where work runs, and what a fault ruins.
struct Context {
    bool alive = false;
    int device = 0;
    std::uint64_t id = 0;
    int fault = 0;
    unsigned peers = 0; ///< A bit for each device whose plain memory its kernels may use.
};

/// Thrown to end a call.
struct Refusal {
    int result;
};

/// Ends the call with `result` unless `condition` holds.
void require(bool condition, int result = vendor.invalid_value);
/// Records something that hardware might let pass, and that no caller should do.
void offend(const std::string& what);
/// Like require(), and failing is an offence.
void insist(bool condition, const char* what, int result = vendor.invalid_handle);

/// Counts an export as a call of "dmabuf", whatever the driver names it.
void count_dmabuf();
bool has_trait(const std::string& name);

/// After this, a forked child gets only errors.
void start();

/// Lets go of the driver's lock, which the caller holds, between looks at the condition.
void sleep_until(const std::function<bool()>& condition);

enum class Needs { nothing, start };

/// The frame of every entry point: it locks, counts, and fails if a test has asked for that.
int frame(const std::function<void()>& body, Needs needs, const char* name);

template <class Value>
void store(void* where, Value value)
{
    std::memcpy(where, &value, sizeof(Value)); // NOLINT(bugprone-sizeof-expression)
}

inline std::uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<std::uint64_t>(pointer);
}

inline void* pointer_to(std::uint64_t address)
{
    return reinterpret_cast<void*>(address);
}

} // namespace weft::gpu_double
