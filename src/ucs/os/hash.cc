#include "ucs/os/hash.h"

#include "ucs/os/fd.h"

#include <sys/random.h>

#include <bit>
#include <cerrno>

namespace weft {
namespace {

class SipState {
public:
    explicit SipState(const Secret& key)
        : a_(key[0] ^ 0x736f6d6570736575), b_(key[1] ^ 0x646f72616e646f6d),
          c_(key[0] ^ 0x6c7967656e657261), d_(key[1] ^ 0x7465646279746573)
    {}

    void absorb(std::uint64_t word)
    {
        d_ ^= word;
        mix(2);
        a_ ^= word;
    }

    std::uint64_t finish()
    {
        c_ ^= 0xff;
        mix(4);
        return a_ ^ b_ ^ c_ ^ d_;
    }

private:
    void mix(int rounds)
    {
        while (rounds-- > 0) {
            a_ += b_;
            c_ += d_;
            b_ = std::rotl(b_, 13) ^ a_;
            d_ = std::rotl(d_, 16) ^ c_;
            a_ = std::rotl(a_, 32) + d_;
            c_ += b_;
            b_ = std::rotl(b_, 17) ^ c_;
            d_ = std::rotl(d_, 21) ^ a_;
            c_ = std::rotl(c_, 32);
        }
    }

    std::uint64_t a_, b_, c_, d_;
};

} // namespace

std::uint64_t keyed_hash(const Secret& key, Bytes data)
{
    SipState state(key);
    std::uint64_t last = std::uint64_t{data.size()} << 56;
    for (std::uint64_t word = 0; take(data, word);) {
        state.absorb(word);
    }
    for (std::size_t i = 0; i < data.size(); ++i) {
        last |= std::to_integer<std::uint64_t>(data[i]) << (8 * i);
    }
    state.absorb(last);
    return state.finish();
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
