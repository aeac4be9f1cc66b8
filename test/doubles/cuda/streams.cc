// The calls that make streams and give them work.
#include "driver.h"

#include <cstring>
#include <utility>

struct CUevent_st : weft::gpu_double::Event {};

/// A module, which is also its one function.
struct CUmod_st {
    weft::gpu_double::Context* context = nullptr;
    std::string text;
    std::string function;
};

namespace weft::cuda_double {
namespace {

using Streams = Table<CUstream_st>;
using Events = Table<CUevent_st>;
using Modules = Table<CUmod_st>;

CUstream private_stream(CUstream stream)
{
    insist(stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD,
           "a default stream was used", CUDA_ERROR_NOT_SUPPORTED);
    return &the<Streams>().at(stream);
}

CUstream new_stream(unsigned flags)
{
    CUstream stream = the<Streams>().add(current_context());
    stream->is_blocking = flags != CU_STREAM_NON_BLOCKING;
    return stream;
}

CUstream_st& usable_or_legacy(CUstream stream)
{
    return stream == CU_STREAM_LEGACY ? legacy_stream() : usable(stream);
}

/// The tests' kernel, which runs until a word of pinned memory is not zero.
void spin(CUstream_st& stream, std::uint64_t word)
{
    enqueue_wait(stream, [word] {
        return __atomic_load_n(static_cast<unsigned*>(pointer_to(word)), __ATOMIC_ACQUIRE) != 0;
    });
    note_kernel(stream);
}

/// Blocks run in no promised order, so these run backwards.
void gather(const Context* context, std::uint64_t list, unsigned blocks)
{
    check_reach(context, Engine::kernel, list, blocks * sizeof(Copy));
    while (blocks-- > 0) {
        Copy copy{};
        std::memcpy(&copy, bytes_behind(list + blocks * sizeof(Copy)).data(), sizeof(copy));
        copy.run(context, Engine::kernel);
    }
}

struct Capture {
    bool is_global;
    bool is_valid = true;
};

using Captures = std::map<CUstream, Capture>;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/// Ends the call with `result` if it conflicts with any capture, which it then invalidates.
void refuse_conflicts(const std::function<bool(CUstream, const Capture&)>& conflicts, int result)
{
    bool has_conflict = false;
    for (auto& [stream, capture] : the<Captures>()) {
        if (conflicts(stream, capture)) {
            capture.is_valid = false;
            has_conflict = true;
        }
    }
    require(!has_conflict, result);
}

bool captures_legacy_stream(CUstream stream)
{
    return stream->is_blocking && stream->context == current_context();
}

} // namespace

CUstream_st& usable(CUstream stream)
{
    private_stream(stream);
    return the<Streams>().in(current_context(), stream);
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
    the<Modules>().remove_all(context);
}

void refuse_in_global_capture()
{
    refuse_conflicts(
        [](CUstream, const Capture& capture) {
            return capture.is_global && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        },
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void refuse_in_any_capture(CUcontext context)
{
    refuse_conflicts([&](CUstream stream, const Capture&) { return stream->context == context; },
                     CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void refuse_in_blocking_capture()
{
    refuse_conflicts([](CUstream stream, const Capture&) { return captures_legacy_stream(stream); },
                     CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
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
    return call([&] { enqueue_copy(usable(hStream), {dst, src, ByteCount}); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* pCopy, CUstream hStream)
{
    return call([&, &c = *pCopy] {
        require(c.srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
                    c.dstMemoryType == CU_MEMORYTYPE_UNIFIED,
                CUDA_ERROR_NOT_SUPPORTED);
        require(c.srcPitch >= c.WidthInBytes && c.dstPitch >= c.WidthInBytes);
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

// Kernels

CUresult cuModuleLoadData(CUmodule* module, const void* image)
{
    return call([&] {
        stall_for_kernels(current_context());
        *module = the<Modules>().add(current_context());
        (*module)->text = static_cast<const char*>(image);
    });
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return call([&] {
        refuse_in_global_capture();
        const Context* context = the<Modules>().at(hmod).context;
        the<Modules>().remove(hmod);
        wait_for_kernels(context);
    });
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name)
{
    return call([&] {
        const std::string& text = the<Modules>().at(hmod).text;
        require(text.find(std::string(".entry ") + name) != std::string::npos,
                CUDA_ERROR_NOT_FOUND);
        hmod->function = name;
        *hfunc = reinterpret_cast<CUfunction>(hmod);
    });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned /*sharedMemBytes*/, CUstream hStream, void** kernelParams,
                        void** /*extra*/)
{
    return call([&] {
        const Context* context = current_context();
        const CUmod_st& module = the<Modules>().in(context, reinterpret_cast<CUmodule>(f));
        const unsigned threads = blockDimX * blockDimY * blockDimZ;
        require(gridDimX > 0 && gridDimY == 1 && gridDimZ == 1 && threads > 0 && threads <= 1024);
        const auto list = *static_cast<const std::uint64_t*>(kernelParams[0]);
        if (module.function == "test_spin")
            return spin(usable_or_legacy(hStream), list);
        insist(module.function == "weft_gather", "a kernel that the double lacks");
        enqueue(hStream, [=] { gather(context, list, gridDimX); });
    });
}

// Graph captures, as far as other calls can invalidate them. No graph is made.

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode)
{
    return call([&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    return call(
        [&] { the<Captures>()[&usable(hStream)] = {mode == CU_STREAM_CAPTURE_MODE_GLOBAL}; });
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph)
{
    return call([&] {
        *phGraph = nullptr;
        const auto capture = the<Captures>().extract(hStream);
        require(!capture.empty(), CUDA_ERROR_ILLEGAL_STATE);
        require(capture.mapped().is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

// Alone among the uses of the legacy stream, this one invalidates nothing.
CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus)
{
    return call([&] {
        for (const auto& [stream, capture] : the<Captures>())
            require(hStream != CU_STREAM_LEGACY || !captures_legacy_stream(stream),
                    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        *captureStatus = the<Captures>().contains(hStream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                           : CU_STREAM_CAPTURE_STATUS_NONE;
    });
}
