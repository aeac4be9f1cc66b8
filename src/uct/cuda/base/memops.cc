#include "uct/cuda/base/memops.h"

#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

namespace weft::uct::cuda {
namespace {

using namespace std::chrono_literals;

/// CU_CTX_SYNC_MEMOPS, which headers before 12.1 lack.
constexpr unsigned sync_memops_flag = 0x80;

/// Work that outlasts these is assumed to be a kernel that waits for the transfer.
constexpr auto default_stream_timeout = 3s;
constexpr auto idle_context_timeout = 1ms;

bool set_attribute(const Allocation& allocation)
{
    const ContextScope scope(allocation.context);
    const unsigned on = 1;
    return driver.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, allocation.base) ==
           CUDA_SUCCESS;
}

void set_flag_for_registration(unsigned flags)
{
    if (driver.cuCtxSetFlags != nullptr) {
        return check(driver.cuCtxSetFlags(flags | sync_memops_flag),
                     "make cudaMemcpy and cudaMemset synchronous for pool or VMM memory");
    }
    static std::once_flag warned;
    std::call_once(warned, log, UCS_LOG_LEVEL_WARN,
                   "this driver cannot make cudaMemcpy and cudaMemset synchronous for registered "
                   "pool or VMM memory; install one for CUDA 12.1 or newer");
}

/// An event in the current context.
class Event : NonMovable {
public:
    explicit Event(const GpuContext& context) : context_(context)
    {
        check(driver.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
    }

    ~Event()
    {
        if (is_alive(context_)) {
            driver.cuEventDestroy_v2(event_);
        }
    }

    CUevent get() const { return event_; }

    bool completes_within(std::chrono::milliseconds timeout) const
    {
        const auto deadline = std::chrono::steady_clock::now() + timeout;
        for (Backoff backoff;; backoff.pause()) {
            const bool is_last_look = std::chrono::steady_clock::now() >= deadline;
            if (has_completed(event_, "wait for CUDA's default stream")) {
                return true;
            }
            if (is_last_look) {
                return false;
            }
        }
    }

private:
    GpuContext context_;
    CUevent event_ = nullptr;
};

/// By context: the end of default-stream work that a transfer has given up waiting for.
using OverdueWork = kit::LockedMap<std::shared_ptr<const Event>>;

/// Returns whether the default streams had work, all of which has now finished. The legacy stream
/// stands for them all, since it waits for every blocking stream, the threads' own included.
bool follow_default_streams(const GpuContext& context)
{
    auto& [mutex, ends] = kit::singleton<OverdueWork>();
    std::unique_lock held(mutex);
    const auto overdue = ends.find(context.id);
    const bool was_overdue = overdue != ends.end();
    if (was_overdue) {
        if (!overdue->second->completes_within(0ms)) {
            return false;
        }
        ends.erase(overdue);
    }
    held.unlock();

    // While a blocking stream is capturing, any other use of the legacy stream would end that.
    CUstreamCaptureStatus unused{};
    if (driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &unused) != CUDA_SUCCESS) {
        return false;
    }
    if (driver.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS) {
        return was_overdue;
    }
    const auto end = std::make_shared<const Event>(context);
    check(driver.cuEventRecord(end->get(), CU_STREAM_LEGACY), "mark CUDA's default stream");
    if (end->completes_within(default_stream_timeout)) {
        return true;
    }
    log(UCS_LOG_LEVEL_WARN,
        "a transfer of CUDA pool or VMM memory goes ahead of default-stream work that has not "
        "ended in 3 s; register such memory with ucp_mem_map first, and no transfer will wait");
    held.lock();
    ends[context.id] = end;
    return false;
}

/// The IDs of contexts that have had the flag, plus 1. A collision costs only a look at the flag.
constinit std::array<std::atomic<std::uint64_t>, 64> flagged{};

void synchronize_context(const GpuContext& context, Exposure exposure, bool may_deadlock)
{
    std::atomic<std::uint64_t>& known = flagged[context.id % flagged.size()];
    if (may_deadlock && known == context.id + 1) {
        return;
    }
    const ContextScope scope(context);
    unsigned flags = 0;
    check(driver.cuCtxGetFlags(&flags), "read a CUDA context's flags");
    if ((flags & sync_memops_flag) == 0 && exposure == Exposure::registration) {
        set_flag_for_registration(flags);
        check(driver.cuCtxGetFlags(&flags), "read a CUDA context's flags");
    }
    if ((flags & sync_memops_flag) != 0) {
        known.store(context.id + 1, std::memory_order_relaxed);
    }
    if ((flags & sync_memops_flag) != 0 || exposure == Exposure::registration) {
        return;
    }
    // A program that keeps its default streams busy would lose its overlap with transfers, so it
    // gets the flag as soon as that waits for nothing.
    if (follow_default_streams(context) && driver.cuCtxRecordEvent != nullptr) {
        const Event end(context);
        if (driver.cuCtxRecordEvent(handle_of(context), end.get()) == CUDA_SUCCESS &&
            end.completes_within(idle_context_timeout)) {
            driver.cuCtxSetFlags(flags | sync_memops_flag);
        }
    }
}

} // namespace

/// Pool and VMM memory belongs to no context, so the thread's own may have been writing it too.
void synchronize_memops(const Allocation& allocation, Exposure exposure, bool may_deadlock)
{
    if (extent_at(allocation.base).kind == Kind::plain && set_attribute(allocation)) {
        return;
    }
    synchronize_context(allocation.context, exposure, may_deadlock);
    if (const std::optional<GpuContext> own = current_context();
        own && *own != allocation.context) {
        synchronize_context(*own, exposure, may_deadlock);
    }
}

} // namespace weft::uct::cuda
