#include "uct/shm/job.h"

#include "ucs/base/bytes.h"
#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <string>

namespace weft::uct::shm {
namespace {

/// Reused numbers could otherwise lead a walk in a circle.
constexpr std::size_t max_lineage = 256;

/// Places in /proc/PID/stat, counted from the end of the name.
enum class Field { parent = 1, terminal = 4 };

std::optional<std::string> read_proc(pid_t pid, const char* name)
{
    TextFile file = read_text_file(format("/proc/%d/%s", pid, name).c_str(), 16 * kib);
    const bool is_whole = file.error == 0 || file.error == EILSEQ; // A name may be any bytes.
    return is_whole ? std::optional(std::move(file.text)) : std::nullopt;
}

std::optional<int> read_field(pid_t pid, Field field)
{
    const std::string text = read_proc(pid, "stat").value_or("");
    const std::size_t name_end = text.rfind(')'); // The name may hold spaces and parentheses.
    if (name_end == std::string::npos) {
        return {};
    }
    const auto fields = split(std::string_view(text).substr(name_end + 1), ' ');
    const auto index = static_cast<std::size_t>(field);
    return index < fields.size() ? parse_integer<int>(fields[index]) : std::nullopt;
}

std::optional<uid_t> user_of(pid_t pid)
{
    struct stat info = {};
    return stat(format("/proc/%d", pid).c_str(), &info) == 0 ? std::optional(info.st_uid)
                                                             : std::nullopt;
}

template <class T>
bool are_known_and_equal(const std::optional<T>& one, const std::optional<T>& other)
{
    return one && one == other;
}

bool is_launcher_of(pid_t child, pid_t parent)
{
    return read_field(child, Field::terminal) == 0 &&
           are_known_and_equal(user_of(child), user_of(parent)) &&
           are_known_and_equal(read_proc(child, "cgroup"), read_proc(parent, "cgroup"));
}

/// How many at the front share a session. getsid answers even for a process that hidepid hides,
/// as it does slurmstepd.
std::size_t count_in_session(std::span<const pid_t> lineage)
{
    const pid_t session = lineage.empty() ? -1 : getsid(lineage.front());
    const auto is_outside = [&](pid_t pid) { return session < 0 || getsid(pid) != session; };
    return static_cast<std::size_t>(std::ranges::find_if(lineage, is_outside) - lineage.begin());
}

} // namespace

bool is_proc_our_own()
{
    std::array<char, 16> text{};
    return readlink("/proc/self", text.data(), text.size() - 1) > 0 &&
           parse_integer<pid_t>(text.data()) == getpid();
}

std::vector<pid_t> lineage_of(pid_t pid)
{
    std::vector<pid_t> lineage;
    if (is_proc_our_own()) {
        for (; pid > 1 && lineage.size() < max_lineage;
             pid = read_field(pid, Field::parent).value_or(0)) {
            lineage.push_back(pid);
        }
    }
    return lineage;
}

std::span<const pid_t> job_in(std::span<const pid_t> lineage)
{
    const std::size_t own = count_in_session(lineage);
    const bool is_launched =
        own != 0 && own < lineage.size() && is_launcher_of(lineage[own - 1], lineage[own]);
    return lineage.first(own + (is_launched ? count_in_session(lineage.subspan(own)) : 0));
}

} // namespace weft::uct::shm
