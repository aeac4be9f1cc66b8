// Which ancestors count as a process's job, on real trees of processes.
#include "support.h"
#include "uct/shm/job.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

namespace weft::test {
namespace {

using uct::shm::job_in;
using uct::shm::lineage_of;

/// What a process of a chain does before it starts the next.
using Step = void (*)();

void insist(bool has_worked, const char* action)
{
    if (!has_worked)
        throw_errno(action);
}

void stay() {}

void new_group()
{
    insist(setpgid(0, 0) == 0, "start a process group");
}

void new_session()
{
    insist(setsid() > 0, "start a session");
}

void log_in()
{
    new_session();
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    std::array<char, 64> name{};
    insist(master >= 0 && unlockpt(master) == 0 &&
               ptsname_r(master, name.data(), name.size()) == 0 && open(name.data(), O_RDWR) >= 0,
           "take a terminal");
}

void take_odd_name()
{
    prctl(PR_SET_NAME, "a) S 1 (\xff\n) 1 1");
}

void new_user()
{
    constexpr unsigned nobody = 65534;
    insist(setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0,
           "become nobody");
}

bool has_own_mounts()
{
    return unshare(CLONE_NEWNS) == 0 &&
           mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

/// Only seemingly, which leaves the machine's control groups alone.
void new_control_group()
{
    insist(has_own_mounts() &&
               mount("/proc/version", "/proc/self/cgroup", nullptr, MS_BIND, nullptr) == 0,
           "cover a file");
}

/// For its children.
void new_pid_namespace()
{
    insist(unshare(CLONE_NEWPID) == 0, "make a PID namespace");
}

void mount_proc(const char* options)
{
    insist(has_own_mounts() && mount("proc", "/proc", "proc", 0, options) == 0, "mount /proc");
}

template <Step... Steps>
void all_of()
{
    (Steps(), ...);
}

void descend(std::span<const Step> steps, const Channel& report)
{
    steps.front()();
    if (steps.size() == 1) {
        const std::vector<pid_t> lineage = lineage_of(getpid());
        return report.send(bytes_of(job_in(lineage).size()));
    }
    Child([&](const Channel&) { descend(steps.subspan(1), report); }).wait();
}

/// Starts a login shell, and under it a process for each step. Returns how many of them all,
/// from the last upwards, are the last one's job.
std::size_t job_size(std::vector<Step> steps)
{
    steps.insert(steps.begin(), log_in);
    Child shell([&](const Channel& report) { descend(steps, report); });
    const auto size = load<std::size_t>(shell.channel().receive().data());
    EXPECT_EQ(shell.wait(), 0);
    return size;
}

bool works(Step step)
{
    return Child([&](const Channel&) {
               _exit(error_of(step).status() == UCS_OK ? 0 : 1);
           }).wait() == 0;
}

class Job : public testing::Test {
protected:
    void SetUp() override
    {
        if (!works(log_in))
            GTEST_SKIP() << "there are no pseudo-terminals";
    }
};

TEST_F(Job, HasALineageThatStopsShortOfProcessOne)
{
    const std::vector<pid_t> lineage = lineage_of(getpid());
    EXPECT_EQ(std::ranges::count(lineage, 1), 0);
    EXPECT_TRUE(getpid() == 1 || lineage.at(0) == getpid());
    EXPECT_TRUE(getppid() <= 1 || lineage.at(1) == getppid());
    EXPECT_TRUE(lineage_of(1).empty());
    EXPECT_TRUE(job_in(std::array{INT_MAX}).empty());
}

TEST_F(Job, ReachesThroughWrappersToTheShellAndNoFurther)
{
    EXPECT_EQ(job_size({}), 1U);
    EXPECT_EQ(job_size({new_group, new_group, stay, stay}), 5U); // mpirun sh -c
}

TEST_F(Job, ReachesALauncherThatGivesEachRankASession)
{
    EXPECT_EQ(job_size({new_group, new_session}), 3U);         // torchrun
    EXPECT_EQ(job_size({stay, new_session, new_session}), 2U); // Hydra's proxy
    EXPECT_EQ(job_size({new_session, new_session, stay}), 3U); // The same, and a wrapper
}

TEST_F(Job, LeavesOutWhatHandsOutLogins)
{
    EXPECT_EQ(job_size({new_session, log_in, stay}), 2U);             // tmux
    EXPECT_EQ(job_size({new_session, new_session, new_session}), 2U); // sshd, with no terminal
}

TEST_F(Job, IsNotMisledByNames)
{
    EXPECT_EQ(job_size({take_odd_name, all_of<take_odd_name, new_session>, take_odd_name}), 4U);
    EXPECT_EQ(job_size({take_odd_name, all_of<take_odd_name, log_in>}), 1U);
}

TEST_F(Job, HasAnotherUsersProcessOnlyWithinItsSession)
{
    if (!works(new_user))
        GTEST_SKIP() << "only root can become another user";
    EXPECT_EQ(job_size({log_in, all_of<new_group, new_user>}), 2U);        // slurmstepd
    EXPECT_EQ(job_size({new_session, all_of<new_session, new_user>}), 1U); // cron
}

TEST_F(Job, LeavesOutAServiceManager)
{
    if (!works(new_control_group))
        GTEST_SKIP() << "this user may not mount";
    EXPECT_EQ(job_size({new_session, all_of<new_session, new_control_group>, stay}), 2U);
    EXPECT_EQ(job_size({log_in, new_control_group}), 2U); // slurmstepd
}

TEST_F(Job, TrustsOnlyItsOwnProcAndLeavesOutAContainersFirstProcess)
{
    constexpr Step own_proc = [] { mount_proc(""); };
    if (!works(new_pid_namespace) || !works(own_proc))
        GTEST_SKIP() << "this user may not make namespaces";
    EXPECT_EQ(job_size({new_pid_namespace, stay, stay, stay}), 0U);
    EXPECT_EQ(job_size({new_pid_namespace, own_proc, stay, stay}), 2U);
}

TEST_F(Job, HasALauncherThatProcHides)
{
    constexpr Step hide = [] { mount_proc("hidepid=2"); };
    if (!works(new_pid_namespace) || !works(new_user) || !works([] { mount_proc(""); }))
        GTEST_SKIP() << "only root can hide a process";
    // In a namespace, since an old kernel has one set of options for all mounts of a /proc.
    EXPECT_EQ(job_size({new_pid_namespace, hide, stay, stay, new_user}), 2U);
}

} // namespace
} // namespace weft::test
