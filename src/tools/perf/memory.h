// The only code that touches a payload, so that a kind of memory is added in one place.
#pragma once

#include "ucs/base/bytes.h"

#include <ucs/memory/memory_type.h>

#include <memory>

namespace weft::perf {

class Courier;

/// A view of a buffer that the processor may be unable to load from.
class Memory {
public:
    Memory() = default;
    Memory(void* base, std::size_t length, ucs_memory_type_t type);

    std::byte* address(std::size_t offset) const { return base_ + offset; }

    void write(std::size_t offset, Bytes from) const;
    void read(std::size_t offset, MutableBytes to) const;

    /// Reads a byte that the peer may be writing.
    std::byte poll(std::size_t offset) const
    {
        std::byte value{};
        if (courier_) [[unlikely]]
            read(offset, {&value, 1});
        else
            __atomic_load(address(offset), &value, __ATOMIC_ACQUIRE);
        return value;
    }

    void set(std::size_t offset, std::byte value) const
    {
        if (courier_) [[unlikely]]
            write(offset, {&value, 1});
        else
            *address(offset) = value;
    }

private:
    std::byte* base_ = nullptr;
    std::shared_ptr<const Courier> courier_; ///< Null for host memory.
};

} // namespace weft::perf
