#include "ucs/memory/memtype_cache.h"

#include "ucs/base/text.h"
#include "ucs/os/fd.h"
#include "ucs/os/fork.h"

#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <mutex>

namespace weft {
namespace {

struct Registrations {
    ProcessMutex mutex;
    std::multimap<std::uint64_t, std::size_t> lengths; ///< By start.
    std::atomic<std::size_t> count = 0;
    std::atomic<std::uint64_t> epoch = 1; ///< Changes when one ends.
};

/// Never destroyed, since registrations may outlive static destructors.
Registrations& registrations()
{
    static Registrations& the_one = *new Registrations;
    return the_one;
}

/// The field start_brk of proc(5), or else an address that nothing is above.
std::uint64_t find_heap_start()
{
    constexpr std::size_t field_after_name = 47 - 3;
    std::array<char, 2048> text{};
    const Fd file(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
    const ssize_t length = file ? read(file.get(), text.data(), text.size()) : 0;
    const std::string_view line(text.data(),
                                static_cast<std::size_t>(std::max<ssize_t>(length, 0)));
    const std::vector<std::string_view> fields = split(line.substr(line.rfind(')') + 1), ' ');
    std::uint64_t start = 0;
    if (fields.size() > field_after_name) {
        std::from_chars(fields[field_after_name].begin(), fields[field_after_name].end(), start);
    }
    return start != 0 ? start : UINT64_MAX;
}

} // namespace

MemtypeCache::Registration::Registration(Bytes memory)
{
    const std::lock_guard held(registrations().mutex);
    entry_ = registrations().lengths.emplace(address_of(memory.data()), memory.size());
    ++registrations().count;
}

MemtypeCache::Registration::~Registration()
{
    const std::lock_guard held(registrations().mutex);
    registrations().lengths.erase(entry_);
    --registrations().count;
    ++registrations().epoch;
}

MemtypeCache::MemtypeCache()
{
    static const Fixed found = find_fixed_ranges();
    fixed_ = found;
}

MemtypeCache::Fixed MemtypeCache::find_fixed_ranges()
{
    Fixed fixed{find_heap_start(), {}, {}};
    // The kernel maps nothing where the stack may grow, and puts the random bytes near its top.
    if (rlimit limit{}; getrlimit(RLIMIT_STACK, &limit) == 0 && getauxval(AT_RANDOM) != 0) {
        const std::uint64_t depth = std::min<std::uint64_t>(limit.rlim_cur, 8 * mib) / 2;
        fixed.stack = {getauxval(AT_RANDOM) - depth, depth};
    }
    const auto note_first_object = [](dl_phdr_info* object, std::size_t /*size*/, void* range) {
        for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
            if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0) {
                *static_cast<Range*>(range) = {object->dlpi_addr + segment.p_vaddr,
                                               segment.p_memsz};
            }
        }
        return 1;
    };
    visit_libraries(note_first_object, &fixed.executable);
    return fixed;
}

/// Where registrations nest it may miss one, which only costs a question to the driver.
bool MemtypeCache::is_registered_host(const void* pointer)
{
    Registrations& all = registrations();
    const std::uint64_t address = address_of(pointer);
    if (last_hit_.holds(address) && last_epoch_ == all.epoch) {
        return true;
    }
    if (all.count.load(std::memory_order_relaxed) == 0) {
        return false;
    }
    const std::lock_guard held(all.mutex);
    auto after = all.lengths.upper_bound(address);
    if (after == all.lengths.begin()) {
        return false;
    }
    --after;
    last_hit_ = {after->first, after->second};
    last_epoch_ = all.epoch;
    return last_hit_.holds(address);
}

} // namespace weft
