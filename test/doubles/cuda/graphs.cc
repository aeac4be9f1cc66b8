// Captures, the calls that invalidate them, and graphs of one stream's work.
#include "driver.h"

#include <utility>

struct CUuserObject_st {
    CUuserObject_st(void* given, CUhostFn function) : pointer(given), destroy(function) {}
    CUuserObject_st(const CUuserObject_st&) = delete;
    ~CUuserObject_st() { destroy(pointer); }

    void* pointer;
    CUhostFn destroy;
};

struct CUgraph_st {
    std::vector<weft::cuda_double::StreamWork> nodes;
    std::vector<std::shared_ptr<CUuserObject_st>> objects;
};

struct CUgraphExec_st : CUgraph_st {};

namespace weft::cuda_double {
namespace {

struct Capture {
    bool is_global;
    bool is_valid = true;
    std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();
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

/// Alone among the uses of the legacy stream, this one invalidates nothing.
CUstreamCaptureStatus capture_status(CUstream asked)
{
    for (const auto& [stream, capture] : the<Captures>()) {
        require(asked != CU_STREAM_LEGACY || !captures_legacy_stream(stream),
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        if (stream == asked)
            return capture.is_valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                    : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    }
    return CU_STREAM_CAPTURE_STATUS_NONE;
}

} // namespace

void give(CUstream stream, const StreamWork& work)
{
    CUstream_st& target = usable_or_legacy(stream);
    if (const auto capture = the<Captures>().find(stream); capture != the<Captures>().end())
        capture->second.graph->nodes.push_back(work);
    else
        work(target);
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
        *phGraph = capture.mapped().graph.release();
    });
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus)
{
    return call([&] { *captureStatus = capture_status(hStream); });
}

// Every driver has this version, though newer headers declare only a later one.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream hStream,
                                              CUstreamCaptureStatus* captureStatus_out,
                                              cuuint64_t* /*id_out*/, CUgraph* graph_out,
                                              const CUgraphNode** /*dependencies_out*/,
                                              size_t* /*numDependencies_out*/)
{
    return call([&] {
        *captureStatus_out = capture_status(hStream);
        if (*captureStatus_out == CU_STREAM_CAPTURE_STATUS_ACTIVE)
            *graph_out = the<Captures>()[hStream].graph.get();
    });
}

CUresult cuUserObjectCreate(CUuserObject* object_out, void* ptr, CUhostFn destroy,
                            unsigned initialRefcount, unsigned flags)
{
    return call([&] {
        require(initialRefcount == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        *object_out = new CUuserObject_st(ptr, destroy);
    });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    return call([&] {
        require(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_NOT_SUPPORTED);
        graph->objects.emplace_back(object);
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph,
                                     unsigned long long /*flags*/)
{
    return call([&] { *phGraphExec = new CUgraphExec_st{*hGraph}; });
}

// A launch holds the graph's objects until it has ended.
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    return call([&] {
        for (const StreamWork& work : hGraphExec->nodes)
            work(usable(hStream));
        enqueue(hStream, [held = hGraphExec->objects] {});
    });
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    return call([&] { delete hGraph; });
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return call([&] { delete hGraphExec; });
}
