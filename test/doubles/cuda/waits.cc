// The calls that wait for an application's kernels, or for its copies on the default stream.
#include "driver.h"

#include <set>
#include <thread>

namespace weft::cuda_double {
namespace {

struct Waits {
    unsigned stalls = 0; ///< Calls that are waiting, and that hold up all others meanwhile.
    std::set<std::uint64_t> synchronous;                       ///< Ranges, by their IDs.
    std::map<std::uint64_t, std::shared_ptr<bool>> last_memop; ///< Likewise.
};

void sleep_until(const std::function<bool()>& condition)
{
    while (!condition()) {
        the<Driver>().lock.unlock();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        the<Driver>().lock.lock();
    }
}

/// Pool memory heeds its attribute for a fill, but not for a copy within the device.
void finish_memop(std::initializer_list<std::uint64_t> addresses)
{
    const std::shared_ptr<bool> end = end_of(legacy_stream());
    bool waits = (current_context()->flags & CU_CTX_SYNC_MEMOPS) != 0;
    for (const std::uint64_t address : addresses) {
        const Range& range = range_around(address);
        the<Waits>().last_memop[range.id] = end;
        waits = waits || is_on_host(range) ||
                (has_sync_memops(range) && (range.kind != Kind::pooled || addresses.size() == 1));
    }
    sleep_until([&] { return *end || !waits; });
}

} // namespace

void wait_behind_stalls(std::string_view name)
{
    const auto needs_no_lock = [&] {
        return name.starts_with("cuPointerGet") || name.starts_with("cuCtxGet") ||
               name.starts_with("cuDeviceGet") || name.starts_with("cuMemGetAccess");
    };
    sleep_until([&] { return the<Waits>().stalls == 0 || needs_no_lock(); });
}

void note_kernel(CUstream_st& stream)
{
    auto& kernels = static_cast<CUcontext>(stream.context)->kernels;
    std::erase_if(kernels, [](const auto& has_ended) { return *has_ended; });
    kernels.push_back(end_of(stream));
}

void wait_for_kernels(const Context* context)
{
    for (const auto& has_ended : std::vector(static_cast<const CUctx_st*>(context)->kernels))
        sleep_until([&] { return *has_ended; });
}

void stall_for_kernels(const Context* context)
{
    ++the<Waits>().stalls;
    wait_for_kernels(context);
    --the<Waits>().stalls;
}

bool has_sync_memops(const Range& range)
{
    return range.kind == Kind::managed || the<Waits>().synchronous.contains(range.id);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    return call([&] {
        enqueue(legacy_stream(), [=, context = current_context()] {
            check_reach(context, Engine::kernel, dstDevice, N);
            for (std::size_t done = 0; done < N;) {
                const auto rest = bytes_behind(dstDevice + done);
                const std::size_t count = std::min(rest.size(), N - done);
                std::memset(rest.data(), uc, count);
                done += count;
            }
        });
        finish_memop({dstDevice});
    });
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    return call([&] {
        enqueue_copy(legacy_stream(), {dst, src, ByteCount});
        finish_memop({dst, src});
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return call([&] {
        refuse_in_global_capture();
        const Range& range = range_around(ptr);
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
                *static_cast<const unsigned*>(value) == 1);
        require(range.kind != Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
        the<Waits>().synchronous.insert(range.id);
        const std::shared_ptr<bool> end = the<Waits>().last_memop[range.id];
        if (end && range.kind == Kind::plain)
            sleep_until([&] { return *end; });
    });
}

CUresult cuCtxGetFlags(unsigned* flags)
{
    return call([&] { *flags = current_context()->flags; });
}

CUresult cuCtxSetFlags(unsigned flags)
{
    return call([&] {
        CUcontext context = current_context();
        if (flags != context->flags) {
            refuse_in_any_capture(context);
            stall_for_kernels(context);
            wait_for(legacy_stream());
            context->flags = flags;
        }
    });
}
