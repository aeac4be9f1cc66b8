// ROCm 6.3, which can also export DMA-BUF.
#include "doubles/rocm/release.h"

#include "doubles/gpu/allocations.h"

using namespace weft::gpu_double;

const weft::rocm_double::Release weft::rocm_double::release{.version = 60'342'131,
                                                            .unknown_type = 0,
                                                            .host_type = 1,
                                                            .device_type = 2,
                                                            .managed_type = 3,
                                                            .lazy_peer_access = 1,
                                                            .has_mappings = true};

extern "C" int hsa_amd_portable_export_dmabuf(const void* address, std::size_t size, int* dmabuf,
                                              std::uint64_t* offset)
{
    const auto body = [&] {
        const Range& range = range_around(address_of(address));
        require(range.kind == Kind::plain && size > 0 && size <= range.end() - address_of(address));
        count_dmabuf();
        *dmabuf = range.physical->share();
        *offset = address_of(address) - range.base;
    };
    return frame(body, Needs::start, __func__);
}
