// Payloads that show a lost, misplaced or stray byte.
#pragma once

#include "base.h"

#include <cstdint>
#include <span>

namespace weft::test {

using Bytes = std::span<uint8_t>;
using ConstBytes = std::span<const uint8_t>;

/// Writes the pattern of `seed`, which has no zero byte, starting `offset` bytes into it.
void fill(Bytes bytes, uint64_t seed, size_t offset = 0);
void blank(Bytes bytes);
testing::AssertionResult holds(ConstBytes bytes, uint64_t seed, size_t offset = 0);
testing::AssertionResult is_blank(ConstBytes bytes);

inline Bytes bytes_at(void* data, size_t size)
{
    return {static_cast<uint8_t*>(data), size};
}

template <typename T>
Bytes bytes_of(T& value)
{
    return bytes_at(&value, sizeof(value));
}

inline uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

/// Heap memory between guard bytes, which are checked on destruction.
class Buffer {
public:
    explicit Buffer(size_t size = 0);
    Buffer(size_t size, uint64_t seed);
    Buffer(Buffer&&) noexcept = default;
    ~Buffer();

    uint8_t* data() { return storage_.data() + guard_size; }
    size_t size() const { return storage_.size() - 2 * guard_size; }
    Bytes bytes() { return {data(), size()}; }
    operator ConstBytes() const { return {storage_.data() + guard_size, size()}; }

private:
    static constexpr size_t guard_size = 48;

    std::vector<uint8_t> storage_;
};

} // namespace weft::test
