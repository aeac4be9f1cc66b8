#include "tools/run/watcher.h"

#include "tools/run/environment.h"
#include "tools/run/hosts.h"
#include "ucp/core/usage.h"
#include "ucs/config/text_file.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace weft::run {
namespace {

namespace fs = std::filesystem;

constexpr const char* unused_message =
    "weft-run: no process used Weft to communicate on this host; an MPI library must be built with "
    "UCX, and MPICH needs --nolocal within a host (--quiet drops this note)\n";

/// A file of /proc that holds strings, each ended by a NUL.
Command strings_in(const fs::path& path)
{
    Command strings;
    std::ifstream file(path);
    for (std::string one; std::getline(file, one, '\0');)
        strings.push_back(one);
    return strings;
}

/// The command lines of the living processes that have inherited the name of `file`.
std::vector<Command> processes_of_job(const std::string& file)
{
    const std::string variable = ucp::usage::file_variable + ("=" + file);
    std::vector<Command> commands;
    for (const fs::path& process : fs::directory_iterator("/proc")) {
        const Command environment = strings_in(process / "environ");
        if (std::find(environment.begin(), environment.end(), variable) != environment.end())
            commands.push_back(strings_in(process / "cmdline"));
    }
    return commands;
}

/// Returns false as soon as the job is seen to reach other hosts, as a script's may. It looks less
/// and less often, so that a long job is not disturbed.
bool ends_on_this_host(int pidfd, const std::string& file)
{
    constexpr int longest_wait_ms = 3'600'000;
    pollfd end{pidfd, POLLIN, 0};
    for (int wait_ms = 50; poll(&end, 1, wait_ms) <= 0;
         wait_ms = std::min(wait_ms + wait_ms / 2, longest_wait_ms)) {
        const std::vector<Command> commands = processes_of_job(file);
        if (std::any_of(commands.begin(), commands.end(), may_leave_this_host))
            return false;
    }
    return true;
}

bool all_were_idle(const std::string& file)
{
    const TextFile marks = read_text_file(file.c_str(), std::size_t{1} << 20);
    const auto count = [&](char mark) {
        return std::count(marks.text.begin(), marks.text.end(), mark);
    };
    return marks.error == 0 && count(ucp::usage::started_mark) == count(ucp::usage::idle_mark);
}

/// Lets go of all that could make the job, or whoever reads its output, wait for the watcher.
void detach(int pidfd)
{
    std::vector<int> inherited;
    for (const fs::path& entry : fs::directory_iterator("/proc/self/fd"))
        inherited.push_back(std::stoi(entry.filename()));
    for (const int fd : inherited)
        if (fd != pidfd && fd != STDERR_FILENO)
            close(fd);
    fs::current_path("/");
}

[[noreturn]] void watch(int pidfd, const std::string& file)
{
    bool is_unused = false;
    try {
        detach(pidfd);
        // What the command has left running in the background may yet use Weft.
        is_unused = ends_on_this_host(pidfd, file) && all_were_idle(file) &&
                    processes_of_job(file).empty() && all_were_idle(file);
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): in doubt, it says nothing.
    }
    unlink(file.c_str());
    if (is_unused)
        std::fputs(unused_message, stderr);
    _exit(0);
}

/// Such a process would get the watcher as a child, and might wait for it.
bool adopts_orphans()
{
    int is_subreaper = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return getpid() == 1 || is_subreaper != 0;
}

/// Empty if it cannot be made. A process of the job may run as another user, so all may write it.
std::string make_usage_file()
{
    std::error_code error;
    std::string path = fs::absolute(fs::temp_directory_path(error) / "weft-run.XXXXXX", error);
    const int fd = error ? -1 : mkstemp(path.data());
    if (fd < 0)
        return {};
    fchmod(fd, 0622);
    close(fd);
    return path;
}

/// The watcher's parent exits at once, so that the command has no child that it did not start.
void start_watcher(int pidfd, const std::string& file)
{
    const pid_t child = fork();
    if (child == 0) {
        // It ends with the command, and has a file to remove first.
        for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM})
            std::signal(signal, SIG_IGN);
        setsid();
        const pid_t watcher = fork();
        if (watcher == 0)
            watch(pidfd, file);
        if (watcher < 0)
            unlink(file.c_str());
        _exit(0);
    }
    if (child < 0)
        unlink(file.c_str());
    else
        waitpid(child, nullptr, 0);
}

} // namespace

fs::path watch_for_use(const Command& command)
{
    const bool is_watched = std::getenv(ucp::usage::file_variable) != nullptr;
    if (is_watched || is_part_of_larger_job() || may_leave_this_host(command) || adopts_orphans())
        return {};
    const auto pidfd = static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0));
    if (pidfd < 0)
        return {};
    fs::path file = make_usage_file();
    if (!file.empty()) {
        start_watcher(pidfd, file);
        set_variable(ucp::usage::file_variable, file);
    }
    close(pidfd);
    return file;
}

} // namespace weft::run
