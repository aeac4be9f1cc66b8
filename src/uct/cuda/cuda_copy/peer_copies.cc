#include "uct/cuda/cuda_copy/peer_copies.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

namespace weft::uct::cuda {
namespace {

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

} // namespace weft::uct::cuda
