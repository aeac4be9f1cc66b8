// The pool of threads, and how it finds the cores that are free.
#include "ucs/base/text.h"
#include "ucs/config/setting.h"
#include "ucs/os/socket.h"
#include "ucs/threads/copy_threads.h"
#include "waiting.h"

#include <gtest/gtest.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

/// A machine on which a second passes at each look.
class LoadedHost {
public:
    explicit LoadedHost(unsigned cores, unsigned runnable = 1, double quota = 0)
        : usage_{{}, cores, 0, runnable}
    {
        if (quota != 0) {
            usage_.quotas.push_back({quota, 0});
        }
        spare.update(usage_, 0);
    }

    /// `others` cores are busy with other threads than the pool's, which use all they may.
    unsigned after(double others)
    {
        const double cores = usage_.cores;
        const double own = cores * spare.count() / std::max(cores, others + spare.count());
        usage_.time += 1s;
        usage_.idle_seconds += std::max(cores - others - own, 0.0);
        for (CpuQuota& quota : usage_.quotas) {
            quota.used_seconds += others + own;
        }
        spare.update(usage_, own_seconds_ += own);
        return spare.count();
    }

    unsigned settled(double others)
    {
        for (int look = 0; look < 20; ++look) {
            after(others);
        }
        return std::max(after(others), after(others));
    }

    SpareCores spare;

private:
    CpuUsage usage_;
    double own_seconds_ = 0;
};

TEST(SpareCores, AreNoneOnOneCoreOrUnderAQuotaOfOne)
{
    EXPECT_EQ(LoadedHost(1).settled(0), 0U);
    EXPECT_EQ(LoadedHost(64, 1, 1.5).settled(1), 0U);
}

TEST(SpareCores, AreNoneFromTheStartWhenAllAreBusy)
{
    LoadedHost machine(16, 16);
    EXPECT_EQ(machine.spare.count(), 0U);
    EXPECT_EQ(machine.settled(16), 0U);
}

TEST(SpareCores, GrowToWhatIsIdleAndAreGivenUpWhenOthersWantIt)
{
    LoadedHost machine(16, 10);
    EXPECT_EQ(machine.spare.count(), 3U);
    EXPECT_EQ(machine.settled(10), 6U);
    EXPECT_EQ(machine.settled(16), 0U);
    EXPECT_EQ(machine.settled(1), 15U);
}

TEST(SpareCores, KeepWithinWhatTheGroupHasLeftOfItsQuota)
{
    LoadedHost machine(64, 1, 8);
    EXPECT_EQ(machine.spare.ceiling(), 7U);
    EXPECT_EQ(machine.settled(5), 3U);
    EXPECT_EQ(machine.settled(8), 0U);
}

class CpuFiles : public testing::Test {
protected:
    void SetUp() override
    {
        write("/proc/loadavg", "0.20 0.18 0.12 3/80 11206\n");
        write("/proc/stat", format("cpu  9 9 9 9999 9\ncpu0 1 2 3 %ld 0\ncpu1 1 2 3 %ld %ld\n"
                                   "cpu2 1 2 3 7777 0\nintr 1 2 3 4 5\n",
                                   tick, 2 * tick, 4 * tick));
        CPU_SET(0, &mask);
        CPU_SET(1, &mask);
    }
    void TearDown() override { std::filesystem::remove_all(root); }

    void write(const std::string& path, const std::string& text) const
    {
        std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
        std::ofstream(root + path) << text;
    }

    const long tick = sysconf(_SC_CLK_TCK);
    const std::string root = testing::TempDir() + "weft-cpu-" + std::to_string(getpid());
    cpu_set_t mask{};
};

TEST_F(CpuFiles, CountOnlyTheCoresInTheMask)
{
    const CpuUsage usage = CpuUsage::read(mask, root);
    EXPECT_EQ(usage.allowed(), 2U);
    EXPECT_EQ(usage.runnable, 3U);
    EXPECT_DOUBLE_EQ(usage.idle_seconds, 7);
}

TEST_F(CpuFiles, ShowTheQuotaOfAnAncestorInTheUnifiedHierarchy)
{
    write("/proc/self/cgroup", "0::/pod/job\n");
    write("/sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    write("/sys/fs/cgroup/pod/cpu.stat", "usage_usec 2500000\nuser_usec 1\n");
    write("/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    const CpuUsage usage = CpuUsage::read(mask, root);
    ASSERT_EQ(usage.quotas.size(), 1U);
    EXPECT_DOUBLE_EQ(usage.quotas[0].cores, 1.5);
    EXPECT_DOUBLE_EQ(usage.quotas[0].used_seconds, 2.5);
    EXPECT_EQ(usage.allowed(), 1U);
}

TEST_F(CpuFiles, ShowAContainersOwnQuotaInTheOldHierarchy)
{
    write("/proc/self/cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n");
    write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    EXPECT_EQ(CpuUsage::read(mask, root).allowed(), 1U);
    write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    EXPECT_EQ(CpuUsage::read(mask, root).allowed(), 2U);
}

TEST_F(CpuFiles, ThatAreMissingLeaveNoCoreFree)
{
    SpareCores spare;
    spare.update(CpuUsage::read(mask, root + "/nowhere"), 0);
    EXPECT_EQ(spare.count(), 0U);
}

std::size_t count_threads()
{
    const std::filesystem::directory_iterator threads("/proc/self/task");
    return static_cast<std::size_t>(std::ranges::count_if(threads, [](const auto& thread) {
        std::string name;
        std::ifstream(thread.path() / "comm") >> name;
        return name == "weft-pool";
    }));
}

TEST(ThreadPool, StartsThreadsOnlyWhenAskedAndEndsThemWithItsLastUser)
{
    auto pool = ThreadPool::of_process();
    EXPECT_EQ(ThreadPool::of_process(), pool);
    EXPECT_EQ(pool->offer(0), 0U);
    EXPECT_EQ(count_threads(), 0U);
    EXPECT_EQ(pool->offer(3), 3U);
    EXPECT_EQ(pool->offer(2), 2U);
    EXPECT_TRUE(eventually([] { return count_threads() == 3; }));
    pool.reset();
    EXPECT_TRUE(eventually([] { return count_threads() == 0; }));
}

TEST(ThreadPool, OffersNoneToAProcessThatIsBoundToOneCore)
{
    const cpu_set_t before = affinity_of_process();
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    ThreadPool pool;
    EXPECT_EQ(pool.offer(number_auto), 0U);
    EXPECT_EQ(pool.describe(number_auto).find("none, since the affinity mask"), 0U);
    sched_setaffinity(0, sizeof before, &before);
}

TEST(ThreadPool, DescribesFewerThreadsThanAreOfUseAsNone)
{
    ThreadPool pool;
    EXPECT_EQ(pool.describe(2, 2), "2, as set");
    EXPECT_EQ(pool.describe(1, 2), "none, as set");
    EXPECT_TRUE(pool.describe(number_auto, pool.ceiling(number_auto) + 1).starts_with("none"));
}

TEST(ThreadPool, RunsATaskForEachWakeUpAndEventUntilItIsStopped)
{
    ThreadPool pool;
    ASSERT_EQ(pool.offer(1), 1U);
    const std::array<Fd, 2> ends = open_socket_pair();
    std::atomic<unsigned> steps = 0;
    std::atomic<unsigned> bytes = 0;
    ThreadPool::Task task(pool, 0, [&] {
        char byte = 0;
        bytes += recv(ends[0].get(), &byte, 1, MSG_DONTWAIT) == 1 ? 1 : 0;
        return ++steps < 5;
    });
    task.wake();
    EXPECT_TRUE(eventually([&] { return steps == 5; }));
    task.watch(ends[0].get());
    for (unsigned sent = 1; sent <= 3; ++sent) {
        ASSERT_EQ(send(ends[1].get(), "x", 1, 0), 1);
        EXPECT_TRUE(eventually([&] { return bytes == sent; }));
    }
    task.stop();
    const unsigned at_stop = steps;
    task.wake();
    ASSERT_EQ(send(ends[1].get(), "x", 1, 0), 1);
    std::this_thread::sleep_for(5ms);
    EXPECT_EQ(steps, at_stop);
}

TEST(ThreadPool, StoppingWaitsForTheStepAndLetsOtherTasksGoOn)
{
    ThreadPool pool;
    ASSERT_EQ(pool.offer(1), 1U);
    std::atomic<bool> is_in_step = false;
    std::atomic<unsigned> other_steps = 0;
    ThreadPool::Task other(pool, 0, [&] { return ++other_steps != 0; });
    ThreadPool::Task task(pool, 0, [&] {
        is_in_step = true;
        std::this_thread::sleep_for(2ms);
        is_in_step = false;
        return true;
    });
    task.wake();
    other.wake();
    ASSERT_TRUE(eventually([&] { return is_in_step && other_steps > 1; }));
    task.stop();
    EXPECT_FALSE(is_in_step);
}

TEST(CopyThreads, EachThatIsWorthCallingCopiesUntilNothingIsLeft)
{
    const CopyThreads::Source source{std::make_shared<ThreadPool>(), 3};
    std::array<std::atomic<int>, 3> left{5, 5, 5};
    CopyThreads threads(source, [&](unsigned thread) {
        const bool has_any = left[thread] > 0;
        left[thread] -= has_any ? 1 : 0;
        return has_any;
    });
    EXPECT_FALSE(threads.call(CopyThreads::bytes_for_each - 1));
    EXPECT_TRUE(threads.call(2 * CopyThreads::bytes_for_each));
    EXPECT_TRUE(eventually([&] { return threads.chunks_copied() == 10; }));
    EXPECT_EQ(left[2], 5);
}

} // namespace
} // namespace weft::test
