#include "uct/cuda/cuda_copy/dmabuf.h"

#include "ucs/base/text.h"
#include "ucs/os/mapping.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

#include <fcntl.h>

namespace weft::uct::cuda {
namespace {

void require(bool condition, Status status, const char* otherwise)
{
    if (!condition) {
        throw Error(status, format("cannot export CUDA memory as a DMA-BUF: %s", otherwise));
    }
}

} // namespace

int export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                  std::uint64_t& offset)
{
    const Extent whole{.base = allocation.base, .length = allocation.length};
    require(length != 0 && whole.covers(address, length), UCS_ERR_INVALID_PARAM,
            "the range is empty or outside its allocation");
    require(allocation.type == UCS_MEMORY_TYPE_CUDA, UCS_ERR_UNSUPPORTED, "it is managed memory");
    const ContextScope scope(allocation.context);
    require(supports(current_device(), CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED), UCS_ERR_UNSUPPORTED,
            "that needs a data-centre GPU, NVIDIA's open kernel modules and Linux 5.12");
    require_unchanged(allocation);

    offset = address % page_size();
    int descriptor = -1;
    check(driver.cuMemGetHandleForAddressRange(&descriptor, address - offset,
                                               round_up(offset + length, page_size()),
                                               CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
          "export CUDA memory as a DMA-BUF");
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
}

} // namespace weft::uct::cuda
