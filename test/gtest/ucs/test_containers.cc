// The containers against simple models, and the helpers for raw bytes.
#include "ucs/containers/block_pool.h"
#include "ucs/containers/id_table.h"
#include "ucs/containers/keyed_queues.h"
#include "ucs/os/hash.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>

namespace weft {
namespace {

struct Item : Hook<Item> {
    std::uint64_t key = 0;
};

using Items = std::deque<Item*>;

Items contents(List<Item>& list)
{
    Items items;
    for (Item& item : list) {
        items.push_back(&item);
    }
    return items;
}

TEST(List, FollowsAModel)
{
    std::mt19937 random(1);
    std::array<Item, 12> items;
    List<Item> list;
    Items model;
    for (int step = 0; step < 5000; ++step) {
        Item& item = items[random() % items.size()];
        const bool is_in = std::count(model.begin(), model.end(), &item) != 0;
        ASSERT_EQ(item.is_linked(), is_in);
        if (const auto choice = random() % 4; choice == 0) {
            list.include(item);
            model.insert(model.end(), is_in ? 0 : 1, &item);
        } else if (choice == 1 && !is_in) {
            list.push_front(item);
            model.push_front(&item);
        } else if (choice == 2) {
            Item* first = list.pop_front();
            ASSERT_EQ(first, model.empty() ? nullptr : model.front());
            std::erase(model, first);
        } else {
            List<Item>::erase(item);
            std::erase(model, &item);
        }
        ASSERT_EQ(contents(list), model);
    }
}

TEST(List, DrainsOnceWhileTheVisitorChangesIt)
{
    Item first;
    Item erased;
    Item last;
    List<Item> list;
    for (Item* item : {&first, &erased, &last}) {
        list.push_back(*item);
    }
    Items visited;
    list.drain([&](Item& item) {
        visited.push_back(&item);
        List<Item>::erase(erased);
        list.push_front(item);
    });
    EXPECT_EQ(visited, (Items{&first, &last}));
    EXPECT_EQ(contents(list), (Items{&last, &first}));
}

/// The parameter is the number of keys: few make long queues, and many make the table grow.
class KeyedQueuesModel : public testing::TestWithParam<std::uint64_t> {
protected:
    void toggle(Item& item, std::uint64_t new_key)
    {
        if (!item.is_linked()) {
            queues.push_back(item.key = new_key, item);
            model[new_key].push_back(&item);
            return;
        }
        queues.erase(item.key, item);
        if (std::erase(model[item.key], &item); model[item.key].empty()) {
            model.erase(item.key);
            EXPECT_EQ(queues.front(item.key), nullptr);
        }
    }

    void expect_same_fronts()
    {
        EXPECT_EQ(queues.empty(), model.empty());
        for (const auto& [key, queue] : model) {
            ASSERT_EQ(queues.front(key), queue.front());
        }
    }

    KeyedQueues<Item> queues;
    std::map<std::uint64_t, Items> model;
};

TEST_P(KeyedQueuesModel, IsFollowed)
{
    std::mt19937_64 random(GetParam());
    std::vector<Item> items(500);
    for (int step = 0; step < 20000 && !HasFailure(); ++step) {
        Item& item = items[random() % items.size()];
        toggle(item, (random() % GetParam()) << (step % 2 * 40));
        ASSERT_EQ(queues.front(item.key) != nullptr, model.contains(item.key));
        if (step % 50 == 0) {
            expect_same_fronts();
        }
    }
    while (!model.empty()) {
        toggle(*model.begin()->second.front(), 0);
    }
    expect_same_fronts();
}

INSTANTIATE_TEST_SUITE_P(Keys, KeyedQueuesModel, testing::Values(1, 7, 200, 1000000));

TEST(IdTable, FindsOnlyLiveIds)
{
    std::mt19937 random(1);
    std::array<Item, 50> items;
    IdTable<Item> table;
    std::set<std::uint64_t> issued{0};
    for (int step = 0; step < 2000; ++step) {
        if (Item& item = items[random() % items.size()]; item.key == 0) {
            item.key = table.add(item);
            ASSERT_TRUE(issued.insert(item.key).second);
            ASSERT_LT(item.key & UINT32_MAX, items.size()) << "entries are reused";
        } else {
            table.erase(std::exchange(item.key, 0));
        }
    }
    issued.insert(UINT64_MAX);
    for (Item& item : items) {
        if (item.key != 0) {
            EXPECT_EQ(table.find(item.key), &item);
            issued.erase(item.key);
        }
    }
    for (const std::uint64_t stale : issued) {
        EXPECT_EQ(table.find(stale), nullptr);
    }
}

TEST(BlockPool, RoundsUpByAtMostAnEighthAndReuses)
{
    BlockPool pool;
    for (std::size_t size = 0; size <= 4 * mib; size += size / 19 + 1) {
        BlockPool::Block block = pool.get(size);
        const std::size_t given = BlockPool::size_of(block);
        ASSERT_GE(given, size);
        ASSERT_LE(given, std::max<std::size_t>(128, size + size / 8));
        std::memset(block.get(), 1, given);
        const std::uint64_t address = address_of(block.get());
        block.reset();
        ASSERT_EQ(BlockPool::size_of(block), 0U);
        if (size <= 256 * kib) {
            ASSERT_EQ(address_of(pool.get(given).get()), address);
        }
    }
}

TEST(BlockPool, TrimsOnlyLongBlocksThatHaveRested)
{
    static std::vector<std::size_t> freed;
    const auto note = [](MutableBytes block) { freed.push_back(block.size()); };
    freed.clear();
    BlockPool pool;
    for (const std::size_t size : {kib, 64 * kib, 256 * kib}) {
        pool.get(size);
    }
    pool.trim(note);
    EXPECT_TRUE(freed.empty());
    pool.get(256 * kib);
    pool.trim(note);
    EXPECT_EQ(freed, std::vector{64 * kib});
    pool.trim(note);
    EXPECT_EQ(freed, (std::vector{64 * kib, 256 * kib}));
    EXPECT_FALSE(pool.may_keep_long_blocks());
}

TEST(BlockPool, NeverHandsOutABlockTwice)
{
    std::mt19937 random(1);
    BlockPool pool;
    std::vector<BlockPool::Block> blocks(64);
    for (int step = 0; step < 3000; ++step) {
        const std::size_t at = random() % blocks.size();
        BlockPool::Block& block = blocks[at];
        if (block) {
            ASSERT_EQ(block.get()[0], static_cast<std::byte>(at));
            ASSERT_EQ(block.get()[BlockPool::size_of(block) - 1], static_cast<std::byte>(at));
        }
        block = pool.get(random() % (std::size_t{4} << random() % 21));
        block.get()[0] = block.get()[BlockPool::size_of(block) - 1] = static_cast<std::byte>(at);
    }
}

ByteVector counting(std::size_t length)
{
    ByteVector bytes(length);
    for (std::size_t i = 0; i < length; ++i) {
        bytes[i] = static_cast<std::byte>(i);
    }
    return bytes;
}

TEST(Bytes, CopyExactlyWhatIsAsked)
{
    for (std::size_t length = 0; length < 40; ++length) {
        ByteVector to(length + 1, std::byte{0xff});
        EXPECT_EQ(*copy_bytes(to.data(), counting(length)), std::byte{0xff});
        to.pop_back();
        EXPECT_EQ(to, counting(length));
    }
}

TEST(Bytes, TakeStopsAtTheEnd)
{
    ByteVector bytes(1);
    append(bytes, bytes_of(std::uint32_t{77}));
    bytes.resize(8);
    Bytes rest = Bytes(bytes).subspan(1);
    std::uint32_t value = 0;
    EXPECT_TRUE(take(rest, value));
    EXPECT_FALSE(take(rest, value));
    EXPECT_EQ(value, 77U);
    EXPECT_EQ(rest.size(), 3U);
}

TEST(KeyedHash, MatchesThePublishedSipHashVectors)
{
    const std::pair<std::size_t, std::uint64_t> vectors[] = {
        {0, 0x726fdb47dd0e0e31},  {1, 0x74f839c593dc67fd}, {2, 0x0d6c8009d9a94f5a},
        {3, 0x85676696d7fb7e2d},  {7, 0xab0200f58b01d137}, {8, 0x93f5f5799a932462},
        {15, 0xa129ca6149be45e5}, {63, 0x958a324ceb064572}};
    for (const auto& [length, hash] : vectors) {
        EXPECT_EQ(keyed_hash({0x0706050403020100, 0x0f0e0d0c0b0a0908}, counting(length)), hash)
            << length;
    }
}

} // namespace
} // namespace weft
