// What keeps a fleet together when a later release describes memory in a new way.
#include "ucp/mem/descriptor.h"

#include <gtest/gtest.h>

namespace weft::ucp {
namespace {

ByteVector packed(const Descriptor& descriptor)
{
    std::array<std::byte, Descriptor::max_packed> room{};
    return {room.data(), descriptor.pack(room.data())};
}

ByteVector part(std::uint32_t tag, Bytes body)
{
    ByteVector bytes;
    append(bytes, bytes_of(std::array{tag, static_cast<std::uint32_t>(body.size())}));
    append(bytes, body);
    return bytes;
}

constexpr std::uint32_t address_tag = 3;
constexpr std::array<std::uint64_t, 2> two_words{0x1122, 0x3344};

TEST(Descriptor, LeavesOutWhatItLacks)
{
    Descriptor descriptor;
    EXPECT_TRUE(packed(descriptor).empty());
    descriptor.address = two_words[0];
    EXPECT_EQ(packed(descriptor), part(address_tag, bytes_of(two_words[0])));
}

TEST(Descriptor, KeepsEveryPartAndPassesOverUnknownOnes)
{
    Descriptor sent{
        {{1, 2}, 3, 4, 5, 6, 7, {8, 9, 10, 11, 12, 13}, {{14}, 15, 16, 17}}, 18, {19, 20}};
    sent.fragments = {{21, 22}, 23, 24, 25, 26, 27};
    ByteVector bytes = part(1000, bytes_of(two_words));
    append(bytes, packed(sent));
    append(bytes, part(77, {}));
    Descriptor got;
    ASSERT_TRUE(got.unpack(bytes));
    EXPECT_TRUE(std::ranges::equal(bytes_of(got), bytes_of(sent)));
}

TEST(Descriptor, TakesAPartThatHasGrownButNotOneThatIsCutShort)
{
    const ByteVector grown = part(address_tag, bytes_of(two_words));
    Descriptor got;
    ASSERT_TRUE(got.unpack(grown));
    EXPECT_EQ(got.address, two_words[0]);
    EXPECT_FALSE(got.unpack(part(address_tag, bytes_of(std::uint32_t{1}))));
    for (std::size_t length = 1; length < grown.size(); ++length) {
        EXPECT_FALSE(got.unpack(Bytes(grown).first(length))) << length;
    }
}

} // namespace
} // namespace weft::ucp
