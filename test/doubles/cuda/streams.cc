// Streams, the thread that runs them, and the calls that give them work.
#include "address_space.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <random>
#include <thread>
#include <utility>
#include <vector>

using Clock = std::chrono::steady_clock;

struct CUstream_st {
    struct Work {
        std::function<void()> run;
        Clock::time_point due;
        bool survives_faults;
    };

    CUcontext context = nullptr;
    std::deque<Work> queue = {};
    unsigned waiters = 0;
};

struct CUevent_st {
    CUcontext context = nullptr;
    std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};

/// A module, which is also its one function.
struct CUmod_st {
    CUcontext context = nullptr;
    std::string text = {};
};

namespace weft::cuda_double {
namespace {

/// The objects of one kind. No handle is used twice, so a stale one is always noticed.
template <class Object>
class Table {
public:
    Object* add()
    {
        CUcontext context = current_context();
        return live.emplace_back(&storage_.emplace_back(Object{context}));
    }

    Object& at(Object* handle)
    {
        insist(std::find(live.begin(), live.end(), handle) != live.end(),
               "a stream, event or module that is destroyed or made up");
        return *handle;
    }

    /// Work may only be given to what belongs to the current context.
    Object& in_context(Object* handle)
    {
        require(at(handle).context == current_context(), CUDA_ERROR_INVALID_HANDLE);
        return *handle;
    }

    void remove(Object* handle) { std::erase(live, &at(handle)); }

    void remove_all(CUcontext context)
    {
        std::erase_if(live, [&](const Object* each) { return each->context == context; });
    }

    std::vector<Object*> live;

private:
    std::deque<Object> storage_;
};

using Streams = Table<CUstream_st>;
using Events = Table<CUevent_st>;
using Modules = Table<CUmod_st>;

class Scheduler {
public:
    Scheduler()
    {
        std::thread([this] { run(); }).detach();
    }

    void add(CUstream stream, std::function<void()> work, bool survives_faults)
    {
        const std::chrono::microseconds jitter(random_() % 100);
        if (stream->queue.empty())
            busy_.push_back(stream);
        stream->queue.push_back(
            {std::move(work), Clock::now() + the<Driver>().delay + jitter, survives_faults});
        changed_.notify_one();
    }

    void wait_for(CUstream stream)
    {
        ++stream->waiters;
        changed_.notify_one();
        drained_.wait(the<Driver>().lock, [&] { return stream->queue.empty(); });
        --stream->waiters;
    }

    void wait_for(CUcontext context)
    {
        for (CUstream stream : std::vector(busy_))
            if (stream->context == context)
                wait_for(stream);
    }

private:
    static Clock::time_point due(CUstream stream)
    {
        return stream->waiters > 0 ? Clock::time_point() : stream->queue.front().due;
    }

    [[noreturn]] void run()
    {
        std::mutex& lock = the<Driver>().lock;
        for (;;) {
            const std::lock_guard guard(lock);
            changed_.wait(lock, [this] { return !busy_.empty(); });
            CUstream next = *std::min_element(
                busy_.begin(), busy_.end(), [](CUstream a, CUstream b) { return due(a) < due(b); });
            if (due(next) > Clock::now())
                changed_.wait_until(lock, due(next));
            else
                step(next);
        }
    }

    void step(CUstream stream)
    {
        const CUstream_st::Work& work = stream->queue.front();
        try {
            if (stream->context->fault == CUDA_SUCCESS || work.survives_faults)
                work.run();
        } catch (CUresult fault) {
            stream->context->fault = fault;
        }
        stream->queue.pop_front();
        if (!stream->queue.empty())
            return;
        std::erase(busy_, stream);
        drained_.notify_all();
    }

    std::vector<CUstream> busy_;
    std::minstd_rand random_;
    std::condition_variable_any changed_;
    std::condition_variable_any drained_;
};

CUstream private_stream(CUstream stream)
{
    insist(stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD,
           "a default stream was used", CUDA_ERROR_NOT_SUPPORTED);
    return &the<Streams>().at(stream);
}

CUstream new_stream(unsigned flags)
{
    if (flags != CU_STREAM_NON_BLOCKING)
        offend("a stream that waits for the legacy stream was made");
    return the<Streams>().add();
}

void check_health(CUcontext context)
{
    require(context->fault == CUDA_SUCCESS, context->fault);
}

void check_reach(CUcontext context, Engine engine, std::uint64_t address, std::size_t size)
{
    insist(reaches(context, engine, address, size),
           "a stream touched memory that is freed, pageable or out of its context's reach",
           CUDA_ERROR_ILLEGAL_ADDRESS);
}

struct Copy {
    void check(CUcontext context, Engine engine) const
    {
        check_reach(context, engine, to, length);
        check_reach(context, engine, from, length);
    }

    void run(CUcontext context, Engine engine) const
    {
        require(!std::exchange(the<Driver>().fault_wanted, false), CUDA_ERROR_ILLEGAL_ADDRESS);
        check(context, engine);
        move_bytes(to, from, length);
    }

    std::uint64_t to;
    std::uint64_t from;
    std::uint64_t length;
};

void enqueue_copy(CUstream stream, const Copy& copy)
{
    CUcontext context = current_context();
    copy.check(context, Engine::copy);
    enqueue(stream, [=] { copy.run(context, Engine::copy); });
}

/// Blocks run in no promised order, so these run backwards.
void gather(CUcontext context, std::uint64_t list, unsigned blocks)
{
    check_reach(context, Engine::kernel, list, blocks * sizeof(Copy));
    while (blocks-- > 0) {
        Copy copy{};
        std::memcpy(&copy, bytes_behind(list + blocks * sizeof(Copy)).data(), sizeof(copy));
        copy.run(context, Engine::kernel);
    }
}

void run_unlocked(const std::function<void()>& callback)
{
    the<Driver>().lock.unlock();
    callback();
    the<Driver>().lock.lock();
}

} // namespace

void enqueue(CUstream stream, std::function<void()> work)
{
    the<Scheduler>().add(&the<Streams>().in_context(private_stream(stream)), std::move(work),
                         false);
}

void destroy_streams(CUcontext context)
{
    the<Scheduler>().wait_for(context);
    the<Streams>().remove_all(context);
    the<Events>().remove_all(context);
    the<Modules>().remove_all(context);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuStreamCreate(CUstream* phStream, unsigned Flags)
{
    return call([&] { *phStream = new_stream(Flags); });
}

CUresult cuStreamCreateWithPriority(CUstream* phStream, unsigned flags, int /*priority*/)
{
    return call([&] { *phStream = new_stream(flags); });
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return call([&] { the<Streams>().remove(hStream); });
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return call([&] {
        the<Scheduler>().wait_for(private_stream(hStream));
        check_health(hStream->context);
    });
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void* userData,
                             unsigned flags)
{
    const auto work = [=] {
        const CUresult status = hStream->context->fault;
        run_unlocked([&] { callback(hStream, status, userData); });
    };
    return call([&] {
        require(flags == 0);
        the<Scheduler>().add(&the<Streams>().in_context(private_stream(hStream)), work, true);
    });
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData)
{
    return call([&] { enqueue(hStream, [=] { run_unlocked([&] { fn(userData); }); }); });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    return call([&] { enqueue_copy(hStream, {dst, src, ByteCount}); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* pCopy, CUstream hStream)
{
    return call([&, &c = *pCopy] {
        require(c.srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
                    c.dstMemoryType == CU_MEMORYTYPE_UNIFIED,
                CUDA_ERROR_NOT_SUPPORTED);
        require(c.srcPitch >= c.WidthInBytes && c.dstPitch >= c.WidthInBytes);
        for (std::size_t row = 0; row < c.Height; ++row)
            enqueue_copy(hStream, {c.dstDevice + (c.dstY + row) * c.dstPitch + c.dstXInBytes,
                                   c.srcDevice + (c.srcY + row) * c.srcPitch + c.srcXInBytes,
                                   c.WidthInBytes});
    });
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    return call([&] { enqueue_copy(CU_STREAM_LEGACY, {dst, src, ByteCount}); });
}

// Events

CUresult cuEventCreate(CUevent* phEvent, unsigned /*Flags*/)
{
    return call([&] { *phEvent = the<Events>().add(); });
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return call([&] { the<Events>().remove(hEvent); });
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return call([&] {
        CUevent_st& event = the<Events>().in_context(hEvent);
        auto reached = std::make_shared<bool>(false);
        enqueue(hStream, [reached] { *reached = true; });
        event.reached = reached;
    });
}

CUresult cuEventQuery(CUevent hEvent)
{
    bool reached = false;
    const CUresult result = call([&] {
        check_health(the<Events>().at(hEvent).context);
        reached = *hEvent->reached;
    });
    return result == CUDA_SUCCESS && !reached ? CUDA_ERROR_NOT_READY : result;
}

// The kernel

CUresult cuModuleLoadData(CUmodule* module, const void* image)
{
    return call([&] {
        *module = the<Modules>().add();
        (*module)->text = static_cast<const char*>(image);
    });
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name)
{
    return call([&] {
        const std::string& text = the<Modules>().at(hmod).text;
        require(name == std::string_view("weft_gather") &&
                    text.find(".entry weft_gather") != std::string::npos,
                CUDA_ERROR_NOT_FOUND);
        *hfunc = reinterpret_cast<CUfunction>(hmod);
    });
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned /*sharedMemBytes*/, CUstream hStream, void** kernelParams,
                        void** /*extra*/)
{
    return call([&] {
        CUcontext context = the<Modules>().in_context(reinterpret_cast<CUmodule>(f)).context;
        const unsigned threads = blockDimX * blockDimY * blockDimZ;
        require(gridDimX > 0 && gridDimY == 1 && gridDimZ == 1 && threads > 0 && threads <= 1024);
        const auto list = *static_cast<const std::uint64_t*>(kernelParams[0]);
        enqueue(hStream, [=] { gather(context, list, gridDimX); });
    });
}
