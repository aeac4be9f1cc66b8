#include "stopped_timers.h"

#include "gtest/api/support/process.h"

#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>

namespace weft::test {
namespace {

struct Alarm {
    int flags;
    itimerspec time;
};

std::atomic<bool> are_timers_stopped;
std::mutex
    alarms_mutex; ///< Taken only while they are stopped, so that a fork never copies it held.
std::map<int, Alarm> postponed_alarms;

int set_alarm(int fd, const Alarm& alarm, itimerspec* previous = nullptr)
{
    return static_cast<int>(syscall(SYS_timerfd_settime, fd, alarm.flags, &alarm.time, previous));
}

} // namespace

StoppedTimers::StoppedTimers()
{
    are_timers_stopped = true;
    // Those that are running, or have gone off unread, will go off as soon as this ends.
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code is_gone;
        if (std::filesystem::read_symlink(entry, is_gone) == "anon_inode:[timerfd]") {
            const int fd = std::stoi(entry.path().filename());
            const std::lock_guard held(alarms_mutex);
            postponed_alarms.try_emplace(fd, Alarm{0, {{}, {0, 1}}});
            set_alarm(fd, {});
        }
    }
    settle_all_threads();
}

StoppedTimers::~StoppedTimers()
{
    const std::lock_guard held(alarms_mutex);
    for (const auto& [fd, alarm] : postponed_alarms)
        set_alarm(fd, alarm);
    postponed_alarms.clear();
    are_timers_stopped = false;
}

} // namespace weft::test

// This takes the place of the C library's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those names are reserved
extern "C" int timerfd_settime(int fd, int flags, const itimerspec* time,
                               itimerspec* previous) noexcept
{
    using namespace weft::test;
    if (are_timers_stopped) {
        const std::lock_guard held(alarms_mutex);
        if (are_timers_stopped) {
            postponed_alarms[fd] = {flags, *time};
            return set_alarm(fd, {}, previous);
        }
    }
    return set_alarm(fd, {flags, *time}, previous);
}
