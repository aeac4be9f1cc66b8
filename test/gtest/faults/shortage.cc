#include "shortage.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <link.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <map>
#include <span>
#include <stdexcept>
#include <string_view>

// NOLINTBEGIN(performance-no-int-to-ptr)
namespace weft::test {
namespace {

std::atomic<long> calls_left = LONG_MAX;
std::atomic<bool> is_lasting = false;
std::atomic<const char*> first_victim = nullptr;
std::atomic<long> closed = 0; ///< Descriptors given back during the shortage, and not yet reused.
std::atomic<long> blocks = 0;
std::atomic<long> mapped = 0;

bool fails(const char* name, int error)
{
    const long left = calls_left--;
    if (left > 0 || (left < 0 && !is_lasting))
        return false;
    if (left < 0 && error == EMFILE && closed > 0)
        return --closed < 0;
    if (left == 0)
        first_victim = name;
    errno = error;
    return true;
}

void* counted(void* block)
{
    blocks += block != nullptr ? 1 : 0;
    return block;
}

template <typename... Arguments>
void* failing_new(size_t size, Arguments... rest)
{
    if (fails("operator new", ENOMEM))
        throw std::bad_alloc();
    return ::operator new(size, rest...);
}

void* failing_mmap(void* at, size_t length, int rights, int flags, int fd, off_t offset)
{
    void* pages = fails("mmap", ENOMEM) ? MAP_FAILED : mmap(at, length, rights, flags, fd, offset);
    mapped += pages != MAP_FAILED ? static_cast<long>(length) : 0;
    return pages;
}

int counted_munmap(void* at, size_t length)
{
    mapped -= static_cast<long>(length);
    return munmap(at, length);
}

int counted_close(int fd)
{
    closed += calls_left < 0 ? 1 : 0;
    return close(fd);
}

void counted_free(void* block)
{
    blocks -= block != nullptr ? 1 : 0;
    free(block);
}

template <typename Function>
void* erased(Function* function)
{
    return reinterpret_cast<void*>(function);
}

// A macro, since each needs both the name and the function.
#define FAILING(name, error, parameters, ...)                                                      \
    {                                                                                              \
#name, erased(+[] parameters { return fails(#name, error) ? -1 : name(__VA_ARGS__); })     \
    }

std::map<std::string_view, void*> replacements()
{
    return {
        {"malloc", erased(+[](size_t size) {
             return fails("malloc", ENOMEM) ? nullptr : counted(malloc(size));
         })},
        {"aligned_alloc", erased(+[](size_t alignment, size_t size) {
             return fails("aligned_alloc", ENOMEM) ? nullptr
                                                   : counted(aligned_alloc(alignment, size));
         })},
        {"realpath", erased(+[](const char* path, char* room) {
             char* result = fails("realpath", ENOMEM) ? nullptr : realpath(path, room);
             return room == nullptr ? counted(result) : result;
         })},
        {"pthread_create", erased(+[](pthread_t* thread, const pthread_attr_t* how,
                                      void* (*body)(void*), void* with) {
             return fails("pthread_create", 0) ? EAGAIN : pthread_create(thread, how, body, with);
         })},
        {"_Znwm", erased(failing_new<>)},
        {"_ZnwmSt11align_val_t", erased(failing_new<std::align_val_t>)},
        {"close", erased(counted_close)},
        {"free", erased(counted_free)},
        {"mmap", erased(failing_mmap)},
        {"munmap", erased(counted_munmap)},
        FAILING(socket, EMFILE, (int a, int b, int c), a, b, c),
        FAILING(socketpair, EMFILE, (int a, int b, int c, int* d), a, b, c, d),
        FAILING(accept4, EMFILE, (int a, sockaddr* b, socklen_t* c, int d), a, b, c, d),
        FAILING(open, EMFILE, (const char* a, int b, int c), a, b, c),
        FAILING(memfd_create, EMFILE, (const char* a, unsigned b), a, b),
        FAILING(eventfd, EMFILE, (unsigned a, int b), a, b),
        FAILING(epoll_create1, EMFILE, (int a), a),
        FAILING(timerfd_create, EMFILE, (int a, int b), a, b),
        FAILING(inotify_init1, EMFILE, (int a), a),
        FAILING(getifaddrs, EMFILE, (ifaddrs * *a), a),
        FAILING(ftruncate, ENOSPC, (int a, off_t b), a, b),
        {"epoll_ctl", erased(+[](int set, int change, int fd, epoll_event* event) {
             return change == EPOLL_CTL_ADD && fails("epoll_ctl", ENOMEM)
                        ? -1
                        : epoll_ctl(set, change, fd, event);
         })},
    };
}

/// A loaded object's dynamic section, whose addresses the loader has already relocated.
struct Dynamic {
    ElfW(Xword) operator[](ElfW(Sxword) tag) const
    {
        for (const ElfW(Dyn)* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry)
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
        return 0;
    }

    std::span<const ElfW(Rela)> relocations(ElfW(Sxword) start, ElfW(Sxword) size) const
    {
        return {reinterpret_cast<const ElfW(Rela)*>((*this)[start]),
                (*this)[size] / sizeof(ElfW(Rela))};
    }

    std::string_view symbol_of(const ElfW(Rela) & relocation) const
    {
        const auto* symbols = reinterpret_cast<const ElfW(Sym)*>((*this)[DT_SYMTAB]);
        return reinterpret_cast<const char*>((*this)[DT_STRTAB]) +
               symbols[ELF64_R_SYM(relocation.r_info)].st_name;
    }

    const link_map& object;
};

void overwrite(uintptr_t slot, void* function)
{
    const auto page = static_cast<uintptr_t>(getpagesize());
    if (mprotect(reinterpret_cast<void*>(slot - slot % page), page, PROT_READ | PROT_WRITE) != 0)
        throw std::runtime_error("cannot make libucp's imports writable");
    *reinterpret_cast<void**>(slot) = function;
}

bool redirect_imports()
{
    link_map* object = nullptr;
    void* library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &object) != 0)
        throw std::runtime_error("libucp.so.0 is not loaded");
    const Dynamic dynamic{*object};
    const std::map<std::string_view, void*> table = replacements();
    for (const auto& [start, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}})
        for (const ElfW(Rela) & relocation : dynamic.relocations(start, size))
            if (const auto found = table.find(dynamic.symbol_of(relocation)); found != table.end())
                overwrite(object->l_addr + relocation.r_offset, found->second);
    return true;
}

} // namespace

Shortage::Shortage(size_t allowed, Length length)
{
    [[maybe_unused]] static const bool once = redirect_imports();
    first_victim = nullptr;
    closed = 0;
    is_lasting = length == Length::lasting;
    calls_left = static_cast<long>(allowed);
}

Shortage::~Shortage()
{
    calls_left = LONG_MAX;
}

const char* Shortage::victim()
{
    return first_victim;
}

long Shortage::blocks_held()
{
    return blocks;
}

long Shortage::bytes_mapped()
{
    return mapped;
}

} // namespace weft::test
// NOLINTEND(performance-no-int-to-ptr)
