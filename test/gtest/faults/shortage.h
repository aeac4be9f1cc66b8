// Makes libucp's own calls for memory and descriptors fail.
//
// It rewrites that library's table of imports, so the test and libc are untouched and the product
// needs no hook. Use it in a process of its own.
#pragma once

#include <cstddef>

namespace weft::test {

class Shortage {
public:
    /// In a lasting one, only a descriptor that the library closes can be had again.
    enum class Length { one_call, lasting };
    static constexpr size_t never = size_t{1} << 62;

    /// Lets `allowed` calls succeed first, on whichever threads.
    Shortage(size_t allowed, Length length);
    Shortage(const Shortage&) = delete;
    ~Shortage();

    /// The first function that was made to fail, or null.
    static const char* victim();

    /// What the library has taken and not given back since the first Shortage. Under a sanitizer it
    /// shares libstdc++'s allocations, and the blocks mean nothing.
    static long blocks_held();
    static long bytes_mapped();
};

} // namespace weft::test
