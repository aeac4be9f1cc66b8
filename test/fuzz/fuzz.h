// What the fuzz targets share. Each defines fuzz(), which stops the process if a property fails.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/error.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace weft::fuzz {

void fuzz(Bytes input);

inline void expect(bool holds, const char* property)
{
    if (!holds) {
        (void)std::fprintf(stderr, "this does not hold: %s\n", property);
        std::abort();
    }
}

/// Takes a record off the input, with zeros for whatever is missing.
template <Record T>
T draw(Bytes& input)
{
    T record{};
    const Bytes part = input.first(std::min(input.size(), sizeof record));
    copy_bytes(reinterpret_cast<std::byte*>(&record), part);
    input = input.subspan(part.size());
    return record;
}

/// No fuzzer can guess a checksum or a proof, so half of the inputs are given the right one.
inline bool draw_flag(Bytes& input)
{
    return draw<std::uint8_t>(input) % 2 != 0;
}

/// Whether `parse` took its input. An Error is the only other way out.
template <class Parse>
bool accepts(Parse parse)
{
    try {
        parse();
        return true;
    } catch (const Error&) {
        return false;
    }
}

} // namespace weft::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size)
{
    weft::fuzz::fuzz(weft::bytes_at(data, size));
    return 0;
}
