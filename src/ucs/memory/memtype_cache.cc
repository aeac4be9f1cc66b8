#include "ucs/memory/memtype_cache.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"
#include "ucs/os/fork.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <mutex>

namespace weft {
namespace {

struct Registrations {
    ProcessMutex mutex;
    std::multimap<std::uint64_t, std::size_t> lengths; ///< By start.
    std::atomic<std::size_t> count = 0;
    std::atomic<std::uint64_t> epoch = 1; ///< Rises when a registration ends.
};

/// Never destroyed, since registrations may outlive static destructors.
Registrations& registrations()
{
    static Registrations& the_one = *new Registrations;
    return the_one;
}

/// The field start_brk of proc(5). If it is unknown, the result puts no address in the heap.
std::uint64_t find_heap_start()
{
    constexpr std::size_t field_after_name = 47 - 3;
    const std::string line = read_text_file("/proc/self/stat", 2 * kib).text;
    const auto fields = split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
    const std::string_view field = fields.size() > field_after_name ? fields[field_after_name] : "";
    const std::uint64_t start = parse_integer<std::uint64_t>(field).value_or(0);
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

/// Where registrations nest, the search may miss the outer one. That only costs a driver call.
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
