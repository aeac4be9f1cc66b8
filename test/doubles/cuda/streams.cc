// The calls that make streams and give them work.
#include "driver.h"

#include <cstring>
#include <utility>

struct CUevent_st : weft::gpu_double::Event {};

namespace weft::cuda_double {
namespace {

using Streams = Table<CUstream_st>;
using Events = Table<CUevent_st>;

CUstream private_stream(CUstream stream)
{
    insist(stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD,
           "a default stream was used", CUDA_ERROR_NOT_SUPPORTED);
    return &the<Streams>().at(stream);
}

bool is_within_gpu(std::uint64_t to, std::uint64_t from)
{
    const Range& one = range_around(to);
    const Range& other = range_around(from);
    return one.physical && other.physical && !is_on_host(one) && !is_on_host(other) &&
           one.physical->gpu == other.physical->gpu;
}

void enqueue_step(CUstream_st& stream, const CUstreamBatchMemOpParams& step)
{
    const auto& write = step.writeValue;
    if (step.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64) {
        require(step.waitValue.flags == CU_STREAM_WAIT_VALUE_AND, CUDA_ERROR_NOT_SUPPORTED);
        enqueue_wait(stream, [wait = step.waitValue] {
            return (word_at<std::uint64_t>(wait.address) & wait.value64) != 0;
        });
        return note_kernel(stream);
    }
    require(write.flags == 0 && (step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64 ||
                                 step.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32),
            CUDA_ERROR_NOT_SUPPORTED);
    gpu_double::enqueue(stream, [write] {
        if (write.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
            word_at<std::uint64_t>(write.address) = write.value64;
        else
            word_at<std::uint32_t>(write.address) = write.value;
    });
}

CUstream new_stream(unsigned flags)
{
    CUstream stream = the<Streams>().add(current_context());
    stream->is_blocking = flags != CU_STREAM_NON_BLOCKING;
    return stream;
}

} // namespace

CUstream_st& usable(CUstream stream)
{
    private_stream(stream);
    return the<Streams>().in(current_context(), stream);
}

CUstream_st& usable_or_legacy(CUstream stream)
{
    return stream == CU_STREAM_LEGACY ? legacy_stream() : usable(stream);
}

CUstream_st& legacy_stream()
{
    refuse_in_blocking_capture();
    CUstream& legacy = current_context()->legacy;
    if (legacy == nullptr)
        legacy = new_stream(CU_STREAM_DEFAULT);
    return *legacy;
}

void enqueue(CUstream stream, std::function<void()> work)
{
    gpu_double::enqueue(usable(stream), std::move(work));
}

void destroy_streams(CUcontext context)
{
    wait_for(*context);
    the<Streams>().remove_all(context);
    the<Events>().remove_all(context);
    destroy_modules(context);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuStreamCreate(CUstream* phStream, unsigned Flags)
{
    return call([&] { *phStream = new_stream(Flags); });
}

CUresult cuStreamCreateWithPriority(CUstream* phStream, unsigned flags, int /*priority*/)
{
    return call([&] {
        if (flags != CU_STREAM_NON_BLOCKING)
            offend("a stream that waits for the legacy stream was made");
        *phStream = new_stream(flags);
    });
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return call([&] { the<Streams>().remove(hStream); });
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return call([&] {
        refuse_in_global_capture();
        wait_for(*private_stream(hStream));
        check_health(hStream->context);
    });
}

CUresult cuStreamQuery(CUstream hStream)
{
    return call([&] {
        refuse_in_global_capture();
        require(usable_or_legacy(hStream).queue.empty(), CUDA_ERROR_NOT_READY);
    });
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void* userData,
                             unsigned flags)
{
    const auto work = [=](int fault) { callback(hStream, static_cast<CUresult>(fault), userData); };
    return call([&] {
        require(flags == 0);
        enqueue_callback(usable(hStream), work, true);
    });
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData)
{
    return call([&] {
        enqueue_callback(
            usable(hStream), [=](int) { fn(userData); }, false);
    });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    return call([&] {
        give(private_stream(hStream), [=](CUstream_st& stream) {
            follow_barrier(stream);
            if (is_within_gpu(dst, src))
                wait_for_sms(stream);
            enqueue_copy(stream, {dst, src, ByteCount});
        });
    });
}

// The version of CUDA 12.8. A batch's copies run in no promised order.
extern "C" CUresult batch_of_12_8(CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,
                                  const int* attrs, const size_t* attrsIdxs, size_t numAttrs,
                                  size_t* /*failIdx*/, CUstream hStream) asm("cuMemcpyBatchAsync");

CUresult batch_of_12_8(CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,
                       const int* attrs, const size_t* attrsIdxs, size_t numAttrs,
                       size_t* /*failIdx*/, CUstream hStream)
{
    constexpr int in_stream_order = 1;
    return call(
        [&] {
            require(count != 0 && numAttrs == 1 && *attrsIdxs == 0 && *attrs == in_stream_order);
            CUstream_st& stream = usable(hStream);
            follow_barrier(stream);
            while (count-- > 0) {
                require(sizes[count] != 0);
                if (is_within_gpu(dsts[count], srcs[count]))
                    wait_for_sms(stream);
                enqueue_copy(stream, {dsts[count], srcs[count], sizes[count]});
            }
        },
        Needs::start, "cuMemcpyBatchAsync");
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* pCopy, CUstream hStream)
{
    return call([&, &c = *pCopy] {
        require(c.srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
                    c.dstMemoryType == CU_MEMORYTYPE_UNIFIED,
                CUDA_ERROR_NOT_SUPPORTED);
        require(c.srcPitch >= c.WidthInBytes && c.dstPitch >= c.WidthInBytes);
        follow_barrier(usable(hStream));
        for (std::size_t row = 0; row < c.Height; ++row)
            enqueue_copy(usable(hStream),
                         {c.dstDevice + (c.dstY + row) * c.dstPitch + c.dstXInBytes,
                          c.srcDevice + (c.srcY + row) * c.srcPitch + c.srcXInBytes,
                          c.WidthInBytes});
    });
}

// It needs no peer access: each end is reached from the context that the caller names for it.
CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    const auto check = [=] {
        check_reach(dstContext, Engine::kernel, dstDevice, ByteCount);
        check_reach(srcContext, Engine::kernel, srcDevice, ByteCount);
    };
    return call([&] {
        require(dstContext != nullptr && srcContext != nullptr, CUDA_ERROR_INVALID_CONTEXT);
        check();
        enqueue(hStream, [=] {
            fault_if_wanted();
            check();
            move_bytes(dstDevice, srcDevice, ByteCount);
        });
    });
}

// Events

CUresult cuEventCreate(CUevent* phEvent, unsigned /*Flags*/)
{
    return call([&] { *phEvent = the<Events>().add(current_context()); });
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return call([&] { the<Events>().remove(hEvent); });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return call(
        [&] { the<Events>().in(current_context(), hEvent).record(usable_or_legacy(hStream)); });
}

// Of the context's work, only the kernels that spin count.
CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    return call([&] {
        refuse_in_any_capture(hCtx);
        auto& reached = the<Events>().in(hCtx, hEvent).reached = std::make_shared<bool>(true);
        for (const auto& has_ended : hCtx->kernels)
            reached = *has_ended ? reached : has_ended;
    });
}

CUresult cuEventQuery(CUevent hEvent)
{
    bool reached = false;
    const CUresult result = call([&] {
        refuse_in_global_capture();
        check_health(the<Events>().at(hEvent).context);
        reached = *hEvent->reached;
    });
    return result == CUDA_SUCCESS && !reached ? CUDA_ERROR_NOT_READY : result;
}

// Words of memory

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* paramArray,
                            unsigned flags)
{
    return call([&] {
        require(flags == 0 && count > 0 && count < 256);
        for (const CUstreamBatchMemOpParams& step : std::span(paramArray, count)) {
            check_reach(current_context(), Engine::kernel, step.writeValue.address, 4);
            give(stream, [step](CUstream_st& to) { enqueue_step(to, step); });
        }
    });
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx)
{
    return call([&] { *pctx = static_cast<CUcontext>(private_stream(hStream)->context); });
}
