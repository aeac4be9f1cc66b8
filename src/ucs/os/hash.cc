#include "ucs/os/hash.h"

#include "ucs/os/fd.h"

#include <sys/random.h>

#include <bit>
#include <cerrno>

namespace weft {
namespace {

struct SipState {
    void absorb(std::uint64_t word)
    {
        d ^= word;
        mix(2);
        a ^= word;
    }

    void mix(int rounds)
    {
        while (rounds-- > 0) {
            a += b;
            c += d;
            b = std::rotl(b, 13) ^ a;
            d = std::rotl(d, 16) ^ c;
            a = std::rotl(a, 32) + d;
            c += b;
            b = std::rotl(b, 17) ^ c;
            d = std::rotl(d, 21) ^ a;
            c = std::rotl(c, 32);
        }
    }

    std::uint64_t a, b, c, d;
};

} // namespace

std::uint64_t keyed_hash(const Secret& key, Bytes data)
{
    SipState state{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                   key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
    std::uint64_t last = std::uint64_t{data.size()} << 56;
    for (std::uint64_t word = 0; take(data, word);) {
        state.absorb(word);
    }
    for (std::size_t i = 0; i < data.size(); ++i) {
        last |= std::to_integer<std::uint64_t>(data[i]) << (8 * i);
    }
    state.absorb(last);
    state.c ^= 0xff;
    state.mix(4);
    return state.a ^ state.b ^ state.c ^ state.d;
}

std::uint64_t random_word()
{
    std::uint64_t word = 0;
    while (word == 0) {
        if (getrandom(&word, sizeof word, 0) < 0 && errno != EINTR) {
            throw_errno("get random bytes");
        }
    }
    return word;
}

} // namespace weft
