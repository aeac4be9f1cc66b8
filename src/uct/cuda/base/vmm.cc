#include "uct/cuda/base/vmm.h"

#include "ucs/base/text.h"

namespace weft::uct::cuda {

VmmHandle::VmmHandle(const CUmemAllocationProp& properties, std::size_t length)
{
    const char* kind = properties.requestedHandleTypes == fabric_handle ? "fabric" : "VMM";
    check(driver.cuMemCreate(&handle_, length, &properties, 0),
          format("allocate %s of CUDA %s memory", size_text(length).c_str(), kind));
}

VmmHandle::VmmHandle(std::uint64_t address)
{
    check(driver.cuMemRetainAllocationHandle(&handle_, pointer_to(address)),
          "find the handle of CUDA VMM memory");
}

VmmHandle::VmmHandle(void* shared, CUmemAllocationHandleType type)
{
    check(driver.cuMemImportFromShareableHandle(&handle_, shared, type),
          "import a peer's CUDA VMM memory");
}

VmmHandle::~VmmHandle()
{
    warn_on_failure(driver.cuMemRelease(handle_), "release a CUDA VMM handle");
}

VmmRange::VmmRange(std::size_t length) : length_(length)
{
    check(driver.cuMemAddressReserve(&base_, length, 0, 0, 0), "reserve CUDA addresses");
}

VmmRange::~VmmRange()
{
    if (mapped_ != 0) {
        warn_on_failure(driver.cuMemUnmap(base_, mapped_), "unmap CUDA VMM memory");
    }
    if (length_ != 0) {
        warn_on_failure(driver.cuMemAddressFree(base_, length_), "free CUDA addresses");
    }
}

void VmmRange::append(const VmmHandle& memory, std::size_t length)
{
    check(driver.cuMemMap(base_ + mapped_, length, 0, memory.get(), 0), "map CUDA VMM memory");
    mapped_ += length;
}

void VmmRange::open_to(CUdevice device)
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    check(driver.cuMemSetAccess(base_, mapped_, &access, 1),
          "give a GPU access to CUDA VMM memory");
}

} // namespace weft::uct::cuda
