// The detour that the kernel's copy takes round a slow string move.
#include "support.h"
#include "uct/shm/skew.h"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

using uct::Segment;

TEST(SkewedGet, PutsEveryByteInItsPlaceAndNoOther)
{
    const std::array<Fd, 2> sockets = open_socket_pair();
    const uct::shm::Process itself(sockets[0].get(), uct::shm::probe_address());
    if (!itself.can_read()) {
        GTEST_SKIP() << itself.limit().text();
    }
    const ByteVector source = pattern(mib, 1);
    for (const std::size_t count : {1, 32, 33, 64}) {
        ByteVector target = pattern(mib, 2);
        ByteVector wanted = target;
        std::vector<Segment> list;
        for (std::size_t i = 0, at = 3; i < count; ++i) {
            const std::size_t length = i % 4 == 1 ? 250 + i : 5000 + 61 * i;
            list.push_back({address_of(&target[at]), address_of(&source[at + 5]), length});
            copy_bytes(&wanted[at], {&source[at + 5], length});
            at += length + i % 3;
        }
        EXPECT_EQ(uct::shm::get_skewed(itself, list), UCS_OK);
        EXPECT_TRUE(target == wanted) << count;
    }
}

} // namespace
} // namespace weft::test
