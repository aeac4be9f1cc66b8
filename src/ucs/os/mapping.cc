#include "ucs/os/mapping.h"

#include "ucs/base/text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace weft {
namespace {

bool always_covers(const Fd& file, std::size_t offset, std::size_t length)
{
    struct stat info = {};
    const int seals = fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &info) != 0) {
        return false;
    }
    const auto size = static_cast<std::size_t>(info.st_size);
    return offset <= size && length <= size - offset;
}

void advise_whole_pages(MutableBytes bytes, int advice)
{
    const std::uint64_t start = round_up(address_of(bytes.data()), page_size());
    const std::uint64_t end = address_of(bytes.data()) + bytes.size();
    madvise(pointer_to(start), (std::max(end, start) - start) / page_size() * page_size(), advice);
}

} // namespace

std::size_t page_size()
{
    return static_cast<std::size_t>(getpagesize());
}

void free_shared_pages(MutableBytes bytes)
{
    advise_whole_pages(bytes, MADV_REMOVE);
}

void discard_pages(MutableBytes bytes)
{
    advise_whole_pages(bytes, MADV_DONTNEED);
}

Fd create_shared_file(const char* name)
{
    Fd file =
        Fd::or_throw(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory");
    if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
        throw_errno("seal shared memory");
    }
    return file;
}

std::size_t max_file_size()
{
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return std::min<std::size_t>(limit.rlim_cur, INT64_MAX);
}

void grow_shared_file(const Fd& file, std::size_t size)
{
    if (size > max_file_size()) { // The kernel would answer with a fatal signal.
        errno = EFBIG;
    } else if (ftruncate(file.get(), static_cast<off_t>(size)) == 0) {
        return;
    }
    throw_errno("grow shared memory");
}

Mapping::Mapping(void* address, std::size_t length, int flags, int file, std::size_t offset)
{
    void* pages =
        mmap(address, length, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
    if (pages == MAP_FAILED) {
        throw_errno("map " + size_text(length));
    }
    bytes_ = {static_cast<std::byte*>(pages), length};
}

Mapping::~Mapping()
{
    if (!bytes_.empty()) {
        munmap(bytes_.data(), bytes_.size());
    }
}

Mapping Mapping::of_zeros(std::size_t length)
{
    return {nullptr, length, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0};
}

void Mapping::ask_for_huge_pages() const
{
    if (size() >= huge_page_size) {
        madvise(data(), size(), MADV_HUGEPAGE);
    }
}

void Mapping::confine_to_reading_here() const
{
    if (madvise(data(), size(), MADV_DONTFORK) != 0 || mprotect(data(), size(), PROT_READ) != 0) {
        throw_errno("protect shared memory");
    }
}

Mapping Mapping::of_file(const Fd& file, std::size_t offset, std::size_t length, void* fixed)
{
    if (!always_covers(file, offset, length)) {
        throw Error(UCS_ERR_SHMEM_SEGMENT, "cannot map shared memory: it is too short or unsealed");
    }
    return {fixed, length, MAP_SHARED | (fixed != nullptr ? MAP_FIXED : 0), file.get(), offset};
}

} // namespace weft
