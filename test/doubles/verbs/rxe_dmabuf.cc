// Preloaded, this gives DMA-BUF registration to Soft-RoCE, which has none. The pages of a GPU
// double's descriptor are mapped elsewhere, and registered under their device address.
#include "dmabuf.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, size_t length, std::uint64_t iova,
                          int fd, int access)
{
    const std::span<std::byte> pages = weft::verbs_double::map_dmabuf(fd, offset, length, iova);
    if (pages.empty()) {
        return nullptr;
    }
    // Found by name, so that this also works where the program opens the library with RTLD_LOCAL.
    static auto* const enrol = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(
        dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2"));
    ibv_mr* region = enrol(pd, pages.last(length).data(), length, iova, access);
    const int error = errno;
    // The kernel holds the pages now. Soft-RoCE reaches them without this mapping.
    munmap(pages.data(), pages.size());
    errno = error;
    return region;
}
