// Exposing, allocating, pinning and revoking the regions of a memory domain.
#include "support.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <thread>

namespace weft::test {
namespace {

using uct::Key;

class Domain : public testing::Test {
protected:
    Status access(const Key& key, std::uint64_t offset, std::size_t length,
                  std::uint32_t rights = uct::may_read)
    {
        return domain.pin(key.name, key.address + offset, length, rights).status();
    }

    uct::MemoryDomain domain;
    std::array<std::byte, 100> bytes{};
};

TEST_F(Domain, ChecksBoundsAndRights)
{
    const auto region = domain.expose(bytes.data(), 100, uct::may_read);
    const Key key = region->key();
    EXPECT_EQ(access(key, 0, 100), UCS_OK);
    EXPECT_EQ(access(key, 100, 0), UCS_OK);
    EXPECT_EQ(access(key, 1, 100), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(access(key, UINT64_MAX, 2), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(access(key, 2, SIZE_MAX), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(access(key, 0, 1, uct::may_write), UCS_ERR_INVALID_ADDR);
}

TEST_F(Domain, RefusesStaleAndInventedNames)
{
    Key key = domain.expose(bytes.data(), 100, all_rights)->key();
    const auto successor = domain.expose(bytes.data(), 100, all_rights);
    for (const uct::RegionName name : {key.name, {}, {1, 0}, {1, 1}, {UINT64_MAX, 1}}) {
        key.name = name;
        EXPECT_EQ(access(key, 0, 1), UCS_ERR_INVALID_ADDR);
    }
    EXPECT_EQ(access(successor->key(), 0, 1), UCS_OK);
}

TEST_F(Domain, TellsSubscribersOfEachRevocation)
{
    std::vector<std::size_t> revoked;
    {
        const uct::MemoryDomain::Subscription subscription(
            domain, {[&](Bytes region) { revoked.push_back(region.size()); },
                     [](uct::RegionName) { return false; }});
        domain.expose(bytes.data(), 7, all_rights).reset();
    }
    domain.expose(bytes.data(), 8, all_rights).reset();
    EXPECT_EQ(revoked, std::vector<std::size_t>{7});
}

TEST_F(Domain, FindsAllocationsAndFreesTheirPages)
{
    const auto stored_bytes = [&] {
        struct stat info = {};
        fstat(domain.file().get(), &info);
        return static_cast<std::size_t>(info.st_blocks) * 512;
    };
    auto region = domain.allocate(8 * mib + 1, all_rights);
    const MutableBytes pages(pointer_to(region->key().address), region->key().length);
    EXPECT_EQ(pages.back(), std::byte{0});
    std::memset(pages.data(), 1, pages.size());
    EXPECT_EQ(domain.find_allocation(pages.last(1)).value_or(Key{}).name, region->key().name);
    EXPECT_FALSE(domain.find_allocation({pages.data() + 1, pages.size()}));
    EXPECT_FALSE(domain.find_allocation(bytes));
    EXPECT_GT(stored_bytes(), 8 * mib);
    region.reset();
    EXPECT_LT(stored_bytes(), 8 * mib);
    EXPECT_FALSE(domain.find_allocation(pages));
}

TEST_F(Domain, AllocatesAtAFixedAddress)
{
    void* place = mmap(nullptr, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const auto region = domain.allocate(page_size(), all_rights, place);
    EXPECT_EQ(region->key().address, address_of(place));
    EXPECT_EQ(load<int>(place), 0);
}

TEST_F(Domain, AllocatesNothingButNotTooMuch)
{
    EXPECT_EQ(domain.allocate(0, all_rights)->key().length, 0U);
    const Error error = error_of([&] { domain.allocate(SIZE_MAX, all_rights); });
    EXPECT_EQ(error.status(), UCS_ERR_NO_MEMORY);
    EXPECT_TRUE(mentions(error, "more than this machine's memory")) << error.what();
}

using DomainThreads = Domain;

TEST_F(DomainThreads, ARegionOutlivesItsPins)
{
    auto region = domain.expose(bytes.data(), 100, all_rights);
    const Key key = region->key();
    std::atomic<bool> is_gone = false;
    auto pin = domain.pin(key.name, key.address, 1, uct::may_write);
    std::thread remover([&] {
        region.reset();
        is_gone = true;
    });
    EXPECT_TRUE(eventually([&] { return access(key, 0, 1) != UCS_OK; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    EXPECT_FALSE(is_gone);
    pin = {};
    remover.join();
}

} // namespace
} // namespace weft::test
