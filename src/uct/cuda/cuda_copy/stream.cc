#include "uct/cuda/cuda_copy/stream.h"

#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"

namespace weft::uct::cuda {

// At the highest priority, so that the gather kernel goes ahead of the application's queued blocks.
Stream::Stream(const GpuContext& context) : context_(context)
{
    int lowest = 0;
    int highest = 0;
    check(driver.cuCtxGetStreamPriorityRange(&lowest, &highest), "read CUDA's stream priorities");
    check(driver.cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, highest),
          "create a CUDA stream");
}

Stream::~Stream()
{
    if (!is_alive(context_)) {
        return;
    }
    guarded_clean_up([&] {
        const ContextScope scope(context_);
        // These fail only after a fault, which has been reported and has ruined the context.
        for (const Mark& mark : marks_) {
            if (mark.event != nullptr) {
                driver.cuEventDestroy_v2(mark.event);
            }
        }
        driver.cuStreamDestroy_v2(stream_);
    });
}

void Stream::mark(Position position)
{
    if (marked_ - passed_ == marks_.size()) {
        wait_for_next();
    }
    Mark& mark = mark_at(marked_);
    if (mark.event == nullptr) {
        check(driver.cuEventCreate(&mark.event, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
    }
    check(driver.cuEventRecord(mark.event, stream_), "record a CUDA event");
    mark.position = position;
    ++marked_;
}

void Stream::advance()
{
    while (!is_idle() && has_completed(mark_at(passed_).event, "finish a CUDA copy")) {
        reached_ = mark_at(passed_++).position;
    }
}

void Stream::wait_for_next()
{
    const std::uint64_t before = passed_;
    for (Backoff backoff; passed_ == before; backoff.pause()) {
        advance();
    }
}

void Stream::drain(Position position) noexcept
{
    // A stream names its own context. Any error but a refusal means that the GPU has stopped.
    const RelaxedCaptureMode relaxed;
    for (Backoff backoff;
         is_alive(context_) && is_capture_error(driver.cuStreamSynchronize(stream_));) {
        backoff.pause();
    }
    passed_ = marked_;
    reached_ = position;
}

} // namespace weft::uct::cuda
