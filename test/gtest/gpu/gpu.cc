#include "gpu.h"

#include <dlfcn.h>
#include <sys/mman.h>

namespace weft::test {
namespace {

void* must_find(void* library, const char* function)
{
    void* found = library != nullptr ? dlsym(library, function) : nullptr;
    if (found == nullptr)
        give_up(std::string("the driver does not export ") + function);
    return found;
}

/// It fits the pinned pages, and crosses no border between two mappings.
size_t piece_at(uint64_t address, size_t left)
{
    return std::min(mib - address % mib, left);
}

} // namespace

Pages::Pages(size_t size, uint64_t address)
{
    void* first = mmap(reinterpret_cast<void*>(address), size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (first == MAP_FAILED)
        give_up("cannot map memory");
    bytes = bytes_at(first, size);
}

Pages::~Pages()
{
    munmap(bytes.data(), bytes.size());
}

void* Gpu::library()
{
    for (const char* file : libraries)
        if (library_ == nullptr)
            library_ = dlopen(file, RTLD_NOW);
    return library_;
}

std::string Gpu::why_absent()
{
    return library() != nullptr ? start() : std::string("this machine has no ") + libraries[0];
}

void* Gpu::find(const char* function)
{
    return must_find(library(), function);
}

bool Gpu::exports(const char* function)
{
    return dlsym(library(), function) != nullptr;
}

void* Gpu::find_control(const char* function)
{
    return must_find(controls(), function);
}

bool Gpu::is_double()
{
    return controls() != nullptr && dlsym(controls(), NAME_OF(gpu_double_reset)) != nullptr;
}

void Gpu::upload(uint64_t address, ConstBytes bytes)
{
    const std::lock_guard guard(copying_);
    for (size_t done = 0, size = 0; done < bytes.size(); done += size) {
        size = piece_at(address + done, bytes.size() - done);
        memcpy(pages.bytes.data(), &bytes[done], size);
        copy(address + done, pages.address(), size);
    }
}

void Gpu::download(uint64_t address, Bytes bytes)
{
    const std::lock_guard guard(copying_);
    for (size_t done = 0, size = 0; done < bytes.size(); done += size) {
        size = piece_at(address + done, bytes.size() - done);
        copy(pages.address(), address + done, size);
        memcpy(&bytes[done], pages.bytes.data(), size);
    }
}

void break_call(const char* name, int result, unsigned after)
{
    CONTROL(gpu_double_fail)(name, result, after);
}

void break_copies()
{
    for (const char* call : gpu().copying)
        break_call(call);
}

void slow_down(unsigned milliseconds)
{
    if (on_double())
        CONTROL(gpu_double_delay)(milliseconds);
}

uint64_t submissions()
{
    uint64_t total = 0;
    for (const char* call : gpu().submitting)
        total += CONTROL(gpu_double_calls)(call);
    return total;
}

} // namespace weft::test
