// Owned memory mappings, and the nameless files that processes share through them.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/os/fd.h"

namespace weft {

std::size_t page_size();
/// Of a transparent huge page, where pages are 4 KiB.
constexpr std::size_t huge_page_size = 2 * mib;

/// Frees the pages that lie wholly within part of a shared mapping. They then read as zeros.
void free_shared_pages(MutableBytes bytes);

/// The same for private memory, which free() might otherwise keep resident.
void discard_pages(MutableBytes bytes);

/// An empty file in memory that can grow but never shrink, so that no mapping of it can fault.
Fd create_shared_file(const char* name);
/// The most that a file may grow to, which 'ulimit -f' may have set.
std::size_t max_file_size();
void grow_shared_file(const Fd& file, std::size_t size);

/// Readable and writable pages, which cost nothing until they are touched.
class Mapping {
public:
    Mapping() = default;
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    ~Mapping();

    Mapping& operator=(Mapping other) noexcept
    {
        std::swap(bytes_, other.bytes_);
        return *this;
    }

    static Mapping of_zeros(std::size_t length);

    /// Maps part of a shared file, after checking that it is one and is long enough: it may come
    /// from a peer. With `fixed`, the mapping replaces whatever is at that address.
    static Mapping of_file(const Fd& file, std::size_t offset, std::size_t length,
                           void* fixed = nullptr);

    MutableBytes bytes() const { return bytes_; }
    std::byte* data() const { return bytes_.data(); }
    std::size_t size() const { return bytes_.size(); }

    template <class T>
    T* as() const
    {
        return reinterpret_cast<T*>(data());
    }

    /// Only advice, for one that is long enough. The kernel heeds it for a shared file if
    /// transparent_hugepage/shmem_enabled allows, and if its offset is a multiple of their size.
    void ask_for_huge_pages() const;

    /// Makes it read-only, and leaves it out of a forked child.
    void confine_to_reading_here() const;

private:
    Mapping(void* address, std::size_t length, int flags, int file, std::size_t offset);

    MutableBytes bytes_;
};

} // namespace weft
