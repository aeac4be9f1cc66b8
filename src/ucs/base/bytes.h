// Views of raw memory, and plain records read from and written to them at any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace weft {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;
using ByteVector = std::vector<std::byte>;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr std::size_t cache_line = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/// A record without padding, so that sending it leaks nothing and hashing it is repeatable.
template <class T>
concept Record = std::has_unique_object_representations_v<T>;

template <Record T>
Bytes bytes_of(const T& record)
{
    return {reinterpret_cast<const std::byte*>(&record), sizeof record};
}

inline Bytes bytes_at(const void* data, std::size_t length)
{
    return {static_cast<const std::byte*>(data), length};
}

inline std::uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<std::uintptr_t>(pointer);
}

inline bool lies_in(const void* byte, Bytes region)
{
    return address_of(byte) - address_of(region.data()) < region.size();
}

inline std::byte* pointer_to(std::uint64_t address)
{
    return reinterpret_cast<std::byte*>(address); // NOLINT(performance-no-int-to-ptr)
}

/// Like memcpy, but inline for short runs, and valid for an empty one at a null pointer.
[[gnu::always_inline]] inline std::byte* copy_bytes(std::byte* to, Bytes from)
{
    const std::size_t length = from.size();
    if (length >= 8 && length <= 16) {
        std::memcpy(to, from.data(), 8);
        std::memcpy(to + length - 8, from.data() + length - 8, 8);
    } else if (length != 0) {
        std::memcpy(to, from.data(), length);
    }
    return to + length;
}

/// For up to 48 bytes. It calls nothing, so its caller need save no registers.
[[gnu::always_inline]] inline void copy_few_bytes(std::byte* to, Bytes from)
{
    const std::size_t length = from.size();
    const auto copy_ends = [&]<std::size_t size>() __attribute__((always_inline))
    {
        std::memcpy(to, from.data(), size);
        std::memcpy(to + length - size, from.data() + length - size, size);
    };
    if (length == 8) {
        std::memcpy(to, from.data(), 8);
    } else if (length >= 32) {
        copy_ends.operator()<32>();
    } else if (length >= 16) {
        copy_ends.operator()<16>();
    } else if (length >= 8) {
        copy_ends.operator()<8>();
    } else if (length >= 4) {
        copy_ends.operator()<4>();
    } else if (length != 0) {
        copy_ends.operator()<1>();
        to[length / 2] = from[length / 2];
    }
}

/// Writes a record, and returns the place after it.
template <Record T>
std::byte* store(std::byte* to, const T& record)
{
    std::memcpy(to, &record, sizeof record);
    return to + sizeof record;
}

template <Record T>
T load(const void* from)
{
    T record;
    std::memcpy(&record, from, sizeof record);
    return record;
}

/// Moves a record off the front of `from`. False if `from` is too short.
template <Record T>
[[nodiscard]] bool take(Bytes& from, T& record)
{
    if (from.size() < sizeof record) {
        return false;
    }
    record = load<T>(from.data());
    from = from.subspan(sizeof record);
    return true;
}

inline void append(ByteVector& to, Bytes bytes)
{
    const std::size_t end = to.size();
    to.resize(end + bytes.size());
    copy_bytes(to.data() + end, bytes);
}

} // namespace weft
