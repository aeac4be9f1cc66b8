// Secrets, proofs of holding them, and checksums.
#pragma once

#include "ucs/base/bytes.h"

#include <array>

namespace weft {

using Secret = std::array<std::uint64_t, 2>;

/// SipHash-2-4. Only a holder of `key` can compute it.
std::uint64_t keyed_hash(const Secret& key, Bytes data);

inline std::uint64_t checksum(Bytes data)
{
    return keyed_hash({}, data);
}

/// A place in a table of `size` entries. Addresses with a regular stride are spread evenly.
inline std::size_t index_by_address(const void* address, std::size_t size)
{
    return (address_of(address) / cache_line * 0x9e3779b97f4a7c15 >> 32) * size >> 32;
}

/// Unpredictable, and never zero.
std::uint64_t random_word();

inline Secret random_secret()
{
    return {random_word(), random_word()};
}

} // namespace weft
