// What the parts of the stand-in CUDA driver share.
#pragma once

#include "doubles/gpu/allocations.h"
#include "doubles/gpu/streams.h"

#include <cuda.h>

#include <atomic>

/// A handle is reused after its context has gone. An ID is not.
struct CUctx_st : weft::gpu_double::Context {
    unsigned flags = 0;
    CUstream legacy = nullptr;
    std::vector<std::shared_ptr<bool>> kernels = {}; ///< Whether each that spins has ended.
    std::vector<std::shared_ptr<bool>> barrier = {}; ///< Those that all later work waits for.
    std::shared_ptr<bool> frees_sms = std::make_shared<bool>(true); ///< Whether their taker has.
};

struct CUstream_st : weft::gpu_double::Stream {
    bool is_blocking = false;
};

namespace weft::cuda_double {

using namespace gpu_double;

void wait_behind_stalls(std::string_view name);

inline CUresult call(const std::function<void()>& body, Needs needs = Needs::start,
                     const char* name = __builtin_FUNCTION())
{
    const auto in_turn = [&] {
        wait_behind_stalls(name);
        body();
    };
    return static_cast<CUresult>(frame(in_turn, needs, name));
}

void check_device(CUdevice device);

/// The thread's context, which must be usable.
CUcontext current_context();
/// Each destroys what belongs to a dying context.
void destroy_streams(CUcontext context);
void destroy_memory(CUcontext context);
void destroy_modules(CUcontext context);

using StreamWork = std::function<void(CUstream_st&)>;
/// Has `work` enqueue itself: now, or at each launch of the graph that the stream is capturing.
void give(CUstream stream, const StreamWork& work);
/// Each holds up the stream's next work: for a kernel that has every SM, or for a lazy load.
void wait_for_sms(CUstream_st& stream);
void follow_barrier(CUstream_st& stream);

template <class Word>
std::atomic_ref<Word> word_at(std::uint64_t address)
{
    return std::atomic_ref(*reinterpret_cast<Word*>(bytes_behind(address).data()));
}

/// Has `work` done in the stream's order.
void enqueue(CUstream stream, std::function<void()> work);
/// A stream of the thread's context that is not a default one.
CUstream_st& usable(CUstream stream);
CUstream_st& usable_or_legacy(CUstream stream);
/// That of the thread's context.
CUstream_st& legacy_stream();

/// Each ends the call, and invalidates the captures that it conflicts with: those in global mode,
/// unless the thread's own mode exempts it; all in a context; or those on a blocking stream.
void refuse_in_global_capture();
void refuse_in_any_capture(CUcontext context);
void refuse_in_blocking_capture();

/// A kernel that spins has just been given to the stream.
void note_kernel(CUstream_st& stream);
/// Both wait for those that have been launched. A stall holds up other threads' calls meanwhile.
void wait_for_kernels(const Context* context);
void stall_for_kernels(const Context* context);

bool has_sync_memops(const Range& range);
bool is_on_host(const Range& range);
/// Null unless it is stream-ordered memory.
CUmemoryPool pool_of(const Range& range);

/// Ends the call if the types include fabric handles, and the driver lacks that trait.
void check_fabric(unsigned handle_types);
/// As a descriptor or a fabric handle.
void export_physical(const Physical& physical, CUmemAllocationHandleType type, void* where);
std::shared_ptr<Physical> import_physical(void* handle, CUmemAllocationHandleType type);

} // namespace weft::cuda_double
