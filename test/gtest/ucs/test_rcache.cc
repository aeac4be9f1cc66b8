#include "ucs/base/error.h"
#include "ucs/memory/rcache.h"
#include "ucs/memory/unmap_watcher.h"
#include "waiting.h"

#include <gtest/gtest.h>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <random>

namespace weft::test {
namespace {

using Ref = RegistrationCache::Ref;

constexpr unsigned reading = 1;
constexpr unsigned writing = 2;
constexpr RegistrationCache::Limits roomy{1000, 1024 * mib};
const std::size_t page = getpagesize();

/// Counts registrations, and refuses them as a real adapter would.
struct Adapter {
    std::atomic<unsigned> made = 0;
    std::atomic<std::size_t> locked = 0;
    std::size_t limit = SIZE_MAX;
    AddressRange read_only;
};

struct Pin : RegistrationCache::Handle, NonMovable {
    Pin(Adapter& adapter, Bytes range, unsigned rights)
        : adapter(adapter), extent(AddressRange::of(range)), rights(rights)
    {
        if ((rights & writing) != 0 && extent.overlaps(adapter.read_only)) {
            throw Error(UCS_ERR_INVALID_ADDR, "read-only");
        }
        if (adapter.locked + range.size() > adapter.limit) {
            throw Error(UCS_ERR_EXCEEDS_LIMIT, "the locked-memory limit");
        }
        adapter.locked += range.size();
        serial = ++adapter.made;
    }
    ~Pin() override { adapter.locked -= extent.size(); }

    Adapter& adapter;
    AddressRange extent;
    unsigned rights;
    unsigned serial;
};

const Pin& pin(const Ref& ref)
{
    return static_cast<const Pin&>(*ref);
}

void* map_pages(void* at, std::size_t count, int flags)
{
    return mmap(at, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1,
                0);
}

Bytes pages_of(const Mapping& mapping, std::size_t first, std::size_t count)
{
    return {mapping.data() + first * page, count * page};
}

class Rcache : public ::testing::Test {
protected:
    void limit_to(RegistrationCache::Limits limits)
    {
        cache = std::make_unique<RegistrationCache>(limits);
    }

    Ref get(Bytes range, unsigned rights = reading, std::uint64_t device_id = 0)
    {
        Ref ref = cache->get(range, rights, device_id, registrar);
        EXPECT_TRUE(pin(ref).extent.holds(AddressRange::of(range)));
        EXPECT_EQ(pin(ref).rights & rights, rights);
        return ref;
    }

    unsigned serial(Bytes range, unsigned rights = reading, std::uint64_t device_id = 0)
    {
        return pin(get(range, rights, device_id)).serial;
    }

    Bytes pages(std::size_t first, std::size_t count) const
    {
        return pages_of(memory, first, count);
    }

    Adapter adapter;
    RegistrationCache::Registrar registrar = [this](Bytes range, unsigned rights) {
        return std::make_unique<Pin>(adapter, range, rights);
    };
    std::unique_ptr<RegistrationCache> cache = std::make_unique<RegistrationCache>(roomy);
    Mapping memory = Mapping::of_zeros(64 * page);
};

class RcacheWatching : public Rcache {
protected:
    void SetUp() override
    {
        // Only the kernel's refusal is an excuse.
        const std::string reason = cache->why_not();
        if (reason.starts_with("cannot use userfaultfd") || reason.starts_with("cannot watch")) {
            GTEST_SKIP() << reason;
        }
        ASSERT_TRUE(cache->can_watch()) << reason;
    }

    /// `change` must cost the first 4 pages their registration, and not the pages beyond them.
    void expect_invalidation(const std::function<void(std::byte* second_page)>& change)
    {
        const Ref old = get(pages(0, 4));
        const unsigned bystander = serial(pages(4, 4));
        change(memory.data() + page);
        EXPECT_NE(get(pages(0, 4)), old);
        EXPECT_EQ(serial(pages(4, 4)), bystander);
        EXPECT_EQ(cache->stats().invalidations, 1U);
        EXPECT_EQ(cache->stats().regions, 2U);
    }
};

TEST_F(RcacheWatching, RegistersWholePagesOnceAndServesWhatIsInside)
{
    const Ref first = get(pages(1, 3).subspan(100, 2 * page));
    EXPECT_EQ(pin(first).extent, AddressRange::of(pages(1, 3)));
    EXPECT_EQ(get(pages(2, 1)), first);
    EXPECT_EQ(get(pages(1, 3)), first);
    const auto stats = cache->stats();
    EXPECT_EQ(stats.hits, 2U);
    EXPECT_EQ(stats.misses, 1U);
    EXPECT_EQ(stats.bytes, 3 * page);
}

TEST_F(RcacheWatching, MergesOverlappingRegionsAndTheirRights)
{
    Ref held = get(pages(0, 4), writing);
    get(pages(6, 4));
    const Ref merged = get(pages(3, 4));
    EXPECT_EQ(pin(merged).extent, AddressRange::of(pages(0, 10)));
    EXPECT_EQ(pin(merged).rights, reading | writing);
    EXPECT_EQ(cache->stats().regions, 1U);
    EXPECT_EQ(adapter.locked, 14 * page);
    held.reset();
    EXPECT_EQ(adapter.locked, 10 * page);
}

TEST_F(RcacheWatching, AWalkAlongAnArrayDoesNotRegisterItAgainAtEachStep)
{
    const auto walk = [&] {
        for (std::size_t step = 0; step < 60; ++step) {
            EXPECT_LE(pin(get(pages(step, 2))).extent.size(), 8 * page);
        }
    };
    walk();
    const unsigned made = adapter.made;
    walk();
    EXPECT_EQ(adapter.made, made);
}

TEST_F(RcacheWatching, MoreRightsNeedANewRegistration)
{
    const unsigned read_only = serial(pages(0, 32));
    const unsigned both = serial(pages(1, 1), writing);
    EXPECT_NE(both, read_only);
    EXPECT_EQ(serial(pages(0, 32), reading | writing), both);
}

TEST_F(RcacheWatching, AMergeThatFailsFallsBackToTheRequest)
{
    adapter.read_only = AddressRange::of(pages(0, 2));
    get(pages(0, 4));
    const Ref plain = get(pages(3, 2), writing);
    EXPECT_EQ(pin(plain).extent, AddressRange::of(pages(3, 2)));
    EXPECT_EQ(get(pages(3, 2), writing), plain);
    EXPECT_THROW(get(pages(1, 2), writing), Error);
}

TEST_F(RcacheWatching, EvictsTheLeastRecentlyUsedUnderEitherLimit)
{
    for (const RegistrationCache::Limits limits : {decltype(roomy){2, mib * 64}, {9, 2 * page}}) {
        limit_to(limits);
        const unsigned first = serial(pages(0, 1));
        const unsigned second = serial(pages(1, 1));
        get(pages(0, 1));
        get(pages(2, 1));
        EXPECT_EQ(cache->stats().evictions, 1U);
        EXPECT_EQ(adapter.locked, 2 * page);
        EXPECT_EQ(serial(pages(0, 1)), first);
        EXPECT_NE(serial(pages(1, 1)), second);
    }
}

TEST_F(RcacheWatching, WhatHasNoRoomEndsWithItsReference)
{
    limit_to({1, 4 * page});
    const Ref held = get(pages(0, 1));
    get(pages(1, 1));
    get(pages(8, 5));
    EXPECT_EQ(adapter.locked, page);
    EXPECT_EQ(cache->stats().uncached, 2U);
    EXPECT_EQ(get(pages(0, 1)), held);
}

TEST_F(RcacheWatching, TheLockedMemoryLimitEvictsAndRetries)
{
    adapter.limit = 8 * page;
    const Ref held = get(pages(0, 2));
    get(pages(2, 4));
    get(pages(8, 6));
    EXPECT_EQ(cache->stats().evictions, 1U);
    try {
        get(pages(16, 7));
        ADD_FAILURE() << "registered beyond the limit";
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), UCS_ERR_EXCEEDS_LIMIT);
    }
    EXPECT_FALSE(cache->evict_unused());
    get(pages(2, 4));
    EXPECT_TRUE(cache->evict_unused());
    EXPECT_EQ(adapter.locked, 2 * page);
}

TEST_F(RcacheWatching, AReferenceOutlivesTheCache)
{
    Ref held = get(pages(0, 1));
    get(pages(1, 1));
    cache.reset();
    EXPECT_EQ(adapter.locked, page);
    held.reset();
    EXPECT_EQ(adapter.locked, 0U);
}

TEST_F(RcacheWatching, NoticesMunmap)
{
    expect_invalidation([](std::byte* at) {
        ASSERT_EQ(munmap(at, page), 0);
        ASSERT_EQ(map_pages(at, 1, MAP_FIXED_NOREPLACE), at);
    });
}

TEST_F(RcacheWatching, NoticesAMappingOnTop)
{
    expect_invalidation([](std::byte* at) { ASSERT_EQ(map_pages(at, 1, MAP_FIXED), at); });
}

TEST_F(RcacheWatching, NoticesDontNeed)
{
    expect_invalidation([](std::byte* at) { ASSERT_EQ(madvise(at, page, MADV_DONTNEED), 0); });
}

TEST_F(RcacheWatching, NoticesPagesMovedAway)
{
    expect_invalidation([](std::byte* at) {
        const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
        ASSERT_EQ(mremap(at, page, page, flags, at + 32 * page), at + 32 * page);
    });
}

TEST_F(RcacheWatching, NoticesPagesMovedOnTop)
{
    expect_invalidation([](std::byte* at) {
        ASSERT_EQ(mremap(map_pages(nullptr, 1, 0), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, at),
                  at);
    });
}

TEST_F(RcacheWatching, NoticesTheHeapShrinking)
{
    const auto size = static_cast<std::intptr_t>(4 * page);
    void* const start = sbrk(size);
    const Bytes top{pointer_to(round_up(address_of(start), page)), 2 * page};
    const unsigned before = serial(top);
    if (sbrk(0) != static_cast<std::byte*>(start) + size) {
        GTEST_SKIP() << "malloc moved the break";
    }
    sbrk(-size);
    ASSERT_EQ(sbrk(size), start);
    EXPECT_NE(serial(top), before);
    EXPECT_EQ(cache->stats().invalidations, 1U);
}

TEST_F(RcacheWatching, AnUnmapDuringTheRegistrationIsNotMissed)
{
    get(pages(0, 2));
    cache->get(pages(1, 2), reading, 0, [&](Bytes range, unsigned rights) {
        auto handle = registrar(range, rights);
        map_pages(memory.data(), 1, MAP_FIXED);
        EXPECT_TRUE(eventually([&] { return cache->stats().invalidations == 1; }));
        return handle;
    });
    EXPECT_EQ(serial(pages(0, 1)), 3U);
}

TEST_F(RcacheWatching, FallingBehindTheJournalForgetsEverything)
{
    const unsigned before = serial(pages(0, 1));
    map_pages(memory.data(), 1, MAP_FIXED);
    for (std::size_t turn = 0; turn < UnmapWatcher::journal_length; ++turn) {
        madvise(memory.data() + page, page, MADV_DONTNEED);
    }
    EXPECT_NE(serial(pages(0, 1)), before);
}

TEST_F(RcacheWatching, TwoCachesBothHearOfAnUnmap)
{
    RegistrationCache other(roomy);
    const Ref theirs = other.get(pages(0, 4), reading, 0, registrar);
    EXPECT_EQ(other.get(pages(0, 4), reading, 0, registrar), theirs);
    expect_invalidation([](std::byte* at) { map_pages(at, 1, MAP_FIXED); });
    EXPECT_NE(other.get(pages(0, 4), reading, 0, registrar), theirs);
}

TEST_F(RcacheWatching, WatchedMemoryStillServesSystemCallsAndMremap)
{
    get(pages(8, 8));
    const Fd zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
    EXPECT_EQ(read(zeros.get(), memory.data() + 8 * page, page), static_cast<ssize_t>(page));
    const Mapping target = Mapping::of_zeros(65 * page);
    EXPECT_EQ(mremap(memory.data(), memory.size(), target.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                     target.data()),
              target.data());
    map_pages(memory.data(), 64, MAP_FIXED_NOREPLACE);
}

TEST_F(RcacheWatching, FilesAndSharedMemoryAreNotCached)
{
    const Fd file = create_shared_file("rcache");
    grow_shared_file(file, page);
    const std::pair<int, int> kinds[] = {
        {MAP_SHARED, file.get()}, {MAP_PRIVATE, file.get()}, {MAP_SHARED | MAP_ANONYMOUS, -1}};
    for (const auto& [flags, fd] : kinds) {
        std::byte* const at = memory.data() + page;
        ASSERT_EQ(mmap(at, page, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0), at);
        limit_to(roomy);
        get(pages(0, 3));
        get(pages(1, 1));
        EXPECT_EQ(adapter.locked, 0U);
        EXPECT_EQ(cache->stats().uncached, 2U);
        EXPECT_EQ(serial(pages(2, 1)), serial(pages(2, 1)));
    }
    map_pages(memory.data() + page, 1, MAP_FIXED);
    EXPECT_TRUE(eventually([&] { return serial(pages(0, 3)) == serial(pages(0, 3)); }));
}

TEST_F(RcacheWatching, AForkedChildCachesNothingAndLeavesTheParentsRegistrations)
{
    const unsigned before = serial(pages(0, 1));
    const pid_t child = fork();
    if (child == 0) {
        const bool bypasses = !cache->can_watch() && serial(pages(0, 1)) != before &&
                              cache->why_not().find("forked") != std::string::npos;
        memory = {};
        cache.reset();
        _exit(bypasses && adapter.locked == page ? 0 : 1);
    }
    int status = -1;
    ASSERT_TRUE(eventually([&] { return waitpid(child, &status, WNOHANG) == child; }));
    EXPECT_EQ(status, 0);
    EXPECT_EQ(serial(pages(0, 1)), before);
}

Bytes device_range(std::uint64_t offset, std::size_t length)
{
    return {pointer_to(0x7000'0000'0000 + offset), length};
}

TEST_F(Rcache, ADeviceRegionLastsWhileItsAllocationDoes)
{
    const unsigned first = serial(device_range(10, 100), reading, 7);
    EXPECT_EQ(adapter.locked, 100U);
    EXPECT_EQ(serial(device_range(20, 50), reading, 7), first);
    EXPECT_EQ(pin(get(device_range(100, 100), reading, 7)).extent.size(), 190U);
    EXPECT_EQ(pin(get(device_range(20, 50), reading, 8)).extent.size(), 50U);
    EXPECT_EQ(cache->stats().invalidations, 1U);
    EXPECT_EQ(adapter.locked, 50U);
}

TEST_F(Rcache, IdleDeviceRegionsExpire)
{
    get(device_range(0, 1), reading, 1);
    get(device_range(10, 2), reading, 2);
    Ref held = get(device_range(20, 4), reading, 3);
    cache->expire_devices();
    EXPECT_EQ(adapter.locked, 7U);
    get(device_range(10, 2), reading, 2);
    cache->expire_devices();
    EXPECT_EQ(adapter.locked, 6U);
    held.reset();
    cache->expire_devices();
    EXPECT_EQ(cache->stats().regions, 1U);
    cache->expire_devices();
    EXPECT_EQ(cache->stats().regions, 0U);
    EXPECT_EQ(adapter.locked, 0U);
}

/// The watcher starts once in a process, so each of these has a new one.
class RcacheAfresh : public Rcache {
protected:
    void SetUp() override { ::testing::FLAGS_gtest_death_test_style = "threadsafe"; }

    [[noreturn]] void use_and_exit()
    {
        const auto count_threads = [] {
            return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
        };
        const auto threads = count_threads();
        get(pages(0, 1));
        get(pages(0, 1));
        std::fprintf(stderr, "%s\n", cache->why_not().c_str());
        const bool bypassed = !cache->can_watch() && adapter.made == 2 && adapter.locked == 0;
        _exit(bypassed && count_threads() == threads && !HasFailure() ? 0 : 1);
    }
};

/// As a container's default profile does.
void deny_userfaultfd()
{
    sock_filter program[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                             BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
                             BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                             BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(program), program};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

TEST_F(RcacheAfresh, WithoutUserfaultfdEachUseRegisters)
{
    if (prctl(PR_GET_SECCOMP) < 0) {
        GTEST_SKIP() << "this kernel cannot filter system calls";
    }
    EXPECT_EXIT((deny_userfaultfd(), use_and_exit()), ::testing::ExitedWithCode(0),
                "userfaultfd: Operation not permitted.*seccomp");
}

TEST_F(RcacheAfresh, TurnedOffItStartsNothing)
{
    limit_to({0, mib});
    EXPECT_EXIT(use_and_exit(), ::testing::ExitedWithCode(0), "turned off");
}

class RcacheThreads : public RcacheWatching {
protected:
    /// Each body runs `turns` times, or for two seconds on a slow machine.
    static void in_threads(unsigned count, unsigned turns,
                           const std::function<void(unsigned, std::mt19937&)>& body)
    {
        const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
        std::vector<std::jthread> threads;
        threads.reserve(count);
        for (unsigned index = 0; index < count; ++index) {
            threads.emplace_back([&, index] {
                std::mt19937 random(::testing::FLAGS_gtest_random_seed + index);
                for (unsigned turn = 0; turn < turns && !HasFailure(); ++turn) {
                    body(index, random);
                    if (turn > 100 && std::chrono::steady_clock::now() > end) {
                        break;
                    }
                }
            });
        }
    }
};

/// munmap frees the address and then sleeps until its event is read. Another thread takes the
/// address in between, and must not be given the registration of the old pages.
TEST_F(RcacheThreads, AnAddressReusedBeforeMunmapReturnsIsRegisteredAfresh)
{
    // Far from where the kernel puts other mappings, which would otherwise fill the hole.
    void* const at = pointer_to(0x3000'0000);
    ASSERT_EQ(map_pages(at, 1, MAP_FIXED_NOREPLACE), at);
    std::atomic<bool> wanted = false;
    const std::jthread unmapper([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            if (wanted.exchange(false)) {
                syscall(SYS_munmap, at, page);
            }
            std::this_thread::yield();
        }
    });
    in_threads(1, 2000, [&](unsigned, std::mt19937&) {
        const Ref old = get(bytes_at(at, page));
        wanted = true;
        ASSERT_TRUE(eventually([&] { return map_pages(at, 1, MAP_FIXED_NOREPLACE) == at; }));
        ASSERT_NE(get(bytes_at(at, page)), old);
    });
    munmap(at, page);
    EXPECT_GT(cache->stats().invalidations, 0U);
}

/// Each thread owns every fourth run of 4 pages, and notes when it last replaced each page. A
/// registration from before then is stale. References are released by whichever thread comes next.
TEST_F(RcacheThreads, LookupReleaseUnmapAndEviction)
{
    constexpr unsigned thread_count = 4;
    limit_to({12, 32 * page});
    std::array<unsigned, 64> replaced_after{};
    std::mutex shelf_mutex;
    std::array<Ref, 4> shelf;
    in_threads(thread_count, 3000, [&](unsigned index, std::mt19937& random) {
        const std::size_t first = (random() % 4 * thread_count + index) * 4 + random() % 3;
        const std::size_t count = 1 + random() % 2;
        const unsigned action = random() % 32;
        if (action == 0) {
            cache->evict_unused();
        } else if (action < 6) {
            replaced_after.at(first) = adapter.made;
            std::byte* const at = memory.data() + first * page;
            ASSERT_TRUE(action < 3 ? madvise(at, page, MADV_DONTNEED) == 0
                                   : map_pages(at, 1, MAP_FIXED) == at);
        } else {
            Ref ref = get(pages(first, count), 1 + random() % 3);
            ASSERT_GT(pin(ref).serial, replaced_after.at(first));
            ASSERT_GT(pin(ref).serial, replaced_after.at(first + count - 1));
            const std::lock_guard held(shelf_mutex);
            shelf.at(random() % shelf.size()).swap(ref);
        }
    });
    const auto stats = cache->stats();
    EXPECT_TRUE(stats.hits != 0 && stats.evictions != 0 && stats.invalidations != 0);
    EXPECT_LE(stats.regions, 12U);
    EXPECT_LE(stats.bytes, 32 * page);
    shelf = {};
    cache->evict_unused();
    EXPECT_EQ(cache->stats().bytes, 0U);
    EXPECT_EQ(adapter.locked, 0U);
}

/// free() unmaps and trims while it holds the allocator's locks, which the cache also needs.
TEST_F(RcacheThreads, FreeingWatchedMemoryNeverDeadlocks)
{
    in_threads(4, 300, [&](unsigned, std::mt19937& random) {
        const ByteVector buffer(page + random() % (256 * kib));
        get(buffer);
    });
    EXPECT_GT(cache->stats().misses, 0U);
}

} // namespace
} // namespace weft::test
