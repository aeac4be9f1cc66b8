// The only code that touches a payload, so that a kind of memory is added in one place.
#pragma once

#include "ucs/base/bytes.h"

#include <ucs/memory/memory_type.h>

namespace weft::perf {

/// A view of a buffer that the processor may be unable to load from.
class Memory {
public:
    Memory() = default;
    /// Throws if the tool cannot reach this type of memory.
    Memory(void* base, ucs_memory_type_t type);

    std::byte* address(std::size_t offset) const { return base_ + offset; }

    void write(std::size_t offset, Bytes from) const;
    void read(std::size_t offset, MutableBytes to) const;

    /// Reads a byte that the peer may be writing.
    std::byte poll(std::size_t offset) const
    {
        return std::byte{
            __atomic_load_n(reinterpret_cast<unsigned char*>(address(offset)), __ATOMIC_ACQUIRE)};
    }

    void set(std::size_t offset, std::byte value) const { *address(offset) = value; }

private:
    std::byte* base_ = nullptr;
};

} // namespace weft::perf
