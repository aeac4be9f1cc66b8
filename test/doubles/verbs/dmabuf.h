#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::verbs_double {

inline std::size_t page_size()
{
    return static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

/// A GPU double's DMA-BUF is a memfd whose file position is where the exported range begins. This
/// maps the pages that hold `length` bytes at `offset`, or returns nothing and sets errno.
inline std::span<std::byte> map_dmabuf(int fd, std::uint64_t offset, std::size_t length,
                                       std::uint64_t iova)
{
    struct stat file {};
    const off_t origin = lseek(fd, 0, SEEK_CUR);
    if (origin < 0 || fstat(fd, &file) != 0) {
        return {};
    }
    const std::uint64_t start = static_cast<std::uint64_t>(origin) + offset;
    const std::size_t lead = start % page_size();
    if (length == 0 || iova % page_size() != lead ||
        start + length > static_cast<std::uint64_t>(file.st_size)) {
        errno = EINVAL;
        return {};
    }
    void* pages = mmap(nullptr, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                       static_cast<off_t>(start - lead));
    if (pages == MAP_FAILED) {
        return {};
    }
    return {static_cast<std::byte*>(pages), lead + length};
}

} // namespace weft::verbs_double
