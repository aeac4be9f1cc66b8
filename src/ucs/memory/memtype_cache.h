// What is known of an address without asking a GPU driver. It holds only facts that cannot go
// stale, so nothing has to watch the process's allocations.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/non_movable.h"

#include <map>

extern "C" void* __curbrk; // NOLINT: the C library's record of the heap's end

namespace weft {

/// One thread's view of the process-wide cache.
class MemtypeCache {
public:
    /// Host memory that the application has registered, and so must keep, while this lives.
    class Registration : NonMovable {
    public:
        explicit Registration(Bytes memory);
        ~Registration();

    private:
        std::multimap<std::uint64_t, std::size_t>::iterator entry_;
    };

    MemtypeCache();

    /// Whether it is in the heap below the break, the main stack or the executable's data.
    [[gnu::always_inline]] bool is_always_host(const void* pointer) const
    {
        const std::uint64_t address = address_of(pointer);
        return (address >= fixed_.heap_start && address < heap_end()) ||
               fixed_.stack.holds(address) || fixed_.executable.holds(address);
    }

    bool is_registered_host(const void* pointer);

private:
    struct Range {
        std::uint64_t start = 0;
        std::uint64_t length = 0;

        bool holds(std::uint64_t address) const { return address - start < length; }
    };

    struct Fixed {
        std::uint64_t heap_start;
        Range stack;
        Range executable;
    };

    static Fixed find_fixed_ranges();
    static std::uint64_t heap_end()
    {
        return address_of(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
    }

    Fixed fixed_;
    Range last_hit_;
    std::uint64_t last_epoch_ = 0;
};

} // namespace weft
