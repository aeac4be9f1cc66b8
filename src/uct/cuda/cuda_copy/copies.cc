#include "uct/cuda/cuda_copy/copies.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

#include <algorithm>

namespace weft::uct::cuda {
namespace {

// Single copies, kept on the copy engines.
//
// Processes that share a GPU take turns on its compute engine, and a change of turn costs 135 µs
// (H200, driver 580). The copy engines serve them all at once, in 7 µs for a short copy. Left to
// itself the driver uses the compute engine for up to 24 KiB from the host, and for any copy within
// a GPU, whatever the flags of cuMemcpyBatchAsync say.

constexpr std::size_t max_inlined_length = 24 * kib;

/// The driver gives a rectangle to a copy engine, unless it has only one row.
void start_two_rows(std::uint64_t to, std::uint64_t from, std::size_t width, CUstream stream)
{
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.srcDevice = from;
    rows.dstDevice = to;
    rows.WidthInBytes = rows.srcPitch = rows.dstPitch = width;
    rows.Height = 2;
    check(driver.cuMemcpy2DAsync_v2(&rows, stream), "start a CUDA copy");
}

/// An odd length takes a second rectangle, which repeats one byte. It needs two bytes at least.
void start_as_rows(const Copy& copy, CUstream stream)
{
    start_two_rows(copy.to, copy.from, copy.length / 2, stream);
    if (copy.length % 2 != 0) {
        start_two_rows(copy.to + copy.length - 2, copy.from + copy.length - 2, 1, stream);
    }
}

// Copies with an end in another of this process's contexts, to which the queue's has no access.
//
// A kernel that touched such memory would ruin the application's context, and cuMemcpyAsync finds
// none that is VMM memory. Peer access stays as the application has set it: its own call to enable
// it would fail if Weft had done so.

/// Finds the context through which to reach one end of each copy in a list. It keeps the last
/// answer for that list only, since the application may change peer access at any time.
class ContextFinder {
public:
    explicit ContextFinder(const GpuContext& context) : own_(handle_of(context)) {}

    CUcontext find(std::uint64_t address, std::size_t length)
    {
        for (std::uint64_t next = address; next < address + length; next = last_.end()) {
            if (!last_.covers(next, 1)) {
                last_ = extent_at(next);
                is_accessible_ = is_accessible(last_);
            }
            if (!is_accessible_) {
                return handle_of(classify(address, length).context);
            }
        }
        return own_;
    }

private:
    bool is_accessible(const Extent& extent) const
    {
        if (extent.kind == Kind::pageable) {
            throw Error(UCS_ERR_INVALID_ADDR,
                        "cannot start a CUDA copy: a buffer was freed during a transfer");
        }
        if (extent.kind == Kind::vmm) {
            return has_access(current_device(), extent);
        }
        CUdeviceptr for_kernels = 0;
        return extent.kind != Kind::plain || extent.context == own_ ||
               driver.cuPointerGetAttribute(&for_kernels, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                            extent.base) == CUDA_SUCCESS;
    }

    CUcontext own_;
    Extent last_;
    bool is_accessible_ = false;
};

} // namespace

CUstream create_urgent_stream()
{
    int lowest = 0;
    int highest = 0;
    check(driver.cuCtxGetStreamPriorityRange(&lowest, &highest), "read CUDA's stream priorities");
    CUstream stream = nullptr;
    check(driver.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, highest),
          "create a CUDA stream");
    return stream;
}

void start_copy(const Copy& copy, CUstream stream)
{
    if (copy.length >= 2 && copy.length <= max_inlined_length && extent_at(copy.from).is_host()) {
        start_as_rows(copy, stream);
    } else if (copy.length != 0) {
        check(driver.cuMemcpyAsync(copy.to, copy.from, copy.length, stream), "start a CUDA copy");
    }
}

void start_batch(std::span<const Copy> copies, CUstream stream)
{
    std::vector<CUdeviceptr> to;
    std::vector<CUdeviceptr> from;
    std::vector<std::size_t> lengths;
    for (const Copy& copy : copies) {
        if (driver.memcpy_batch == nullptr) {
            start_copy(copy, stream);
        } else if (copy.length != 0) {
            to.push_back(copy.to);
            from.push_back(copy.from);
            lengths.push_back(copy.length);
        }
    }
    if (!to.empty()) {
        BatchAttributes for_all;
        std::size_t first = 0;
        std::size_t failed = 0;
        check(driver.memcpy_batch(to.data(), from.data(), lengths.data(), to.size(), &for_all,
                                  &first, 1, &failed, stream),
              "start a batch of CUDA copies");
    }
}

std::span<const Copy> start_peer_copies(const GpuContext& context, std::span<const Copy> copies,
                                        CUstream stream, std::vector<Copy>& others)
{
    if (!has_seen_several_contexts()) {
        return copies;
    }
    others.clear();
    ContextFinder targets(context);
    ContextFinder sources(context);
    for (const Copy& copy : copies) {
        CUcontext to = targets.find(copy.to, copy.length);
        CUcontext from = sources.find(copy.from, copy.length);
        if (to == context.handle && from == context.handle) {
            others.push_back(copy);
        } else {
            check(driver.cuMemcpyPeerAsync(copy.to, to, copy.from, from, copy.length, stream),
                  "start a copy between two CUDA contexts");
        }
    }
    return others;
}

bool kernel_reaches(const GpuContext& context, std::span<const Copy> copies)
{
    if (!has_seen_several_contexts()) {
        return true;
    }
    const ContextScope scope(context);
    ContextFinder targets(context);
    ContextFinder sources(context);
    return std::ranges::all_of(copies, [&](const Copy& copy) {
        return targets.find(copy.to, copy.length) == context.handle &&
               sources.find(copy.from, copy.length) == context.handle;
    });
}

} // namespace weft::uct::cuda
