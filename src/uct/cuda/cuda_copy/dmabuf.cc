#include "uct/cuda/cuda_copy/dmabuf.h"

#include "ucs/os/mapping.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

namespace weft::uct::cuda {

kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool /*is_vouched_for*/)
{
    if (allocation.type != UCS_MEMORY_TYPE_CUDA) {
        kit::refuse_dmabuf("it is managed memory");
    }
    const ContextScope scope(allocation.context);
    if (!supports(current_device(), CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
        kit::refuse_dmabuf(
            "that needs a data-centre GPU, NVIDIA's open kernel modules and Linux 5.12");
    }
    require_unchanged(allocation);

    const std::uint64_t address = address_of(range.data());
    kit::DmaBuf made{.offset = address % page_size()};
    check(driver.cuMemGetHandleForAddressRange(&made.descriptor, address - made.offset,
                                               round_up(made.offset + range.size(), page_size()),
                                               CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
          "export CUDA memory as a DMA-BUF");
    return made;
}

} // namespace weft::uct::cuda
