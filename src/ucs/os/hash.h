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

/// Unpredictable, and never zero.
std::uint64_t random_word();

inline Secret random_secret()
{
    return {random_word(), random_word()};
}

} // namespace weft
