#include "ucs/threads/cpu_usage.h"

#include "ucs/base/bytes.h"
#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <unistd.h>

#include <algorithm>

namespace weft {
namespace {

std::string text_of(const std::string& path)
{
    return read_text_file(path.c_str(), 256 * kib).text;
}

/// 0 unless that word is a whole number.
double number_at(std::string_view line, std::size_t index)
{
    const std::vector<std::string_view> words = split(line.substr(0, line.find('\n')), ' ');
    return static_cast<double>(
        index < words.size() ? parse_integer<std::uint64_t>(words[index]).value_or(0) : 0);
}

double idle_seconds_of(const cpu_set_t& mask, std::string_view stat)
{
    constexpr std::size_t idle = 4;
    constexpr std::size_t waiting_for_io = 5;
    double ticks = 0;
    for (std::string_view line; consume_prefix(line = take_line(stat), "cpu");) {
        const auto cpu = parse_integer<std::size_t>(line.substr(0, line.find(' ')));
        if (cpu && CPU_ISSET(*cpu, &mask)) {
            ticks += number_at(line, idle) + number_at(line, waiting_for_io);
        }
    }
    return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

/// `cores` is not above 0 if there is no limit.
CpuQuota quota_in(const std::string& folder, bool is_unified)
{
    if (is_unified) {
        const std::string limit = text_of(folder + "/cpu.max");
        const double cores = number_at(limit, 0) / std::max(number_at(limit, 1), 1.0);
        return {cores, cores > 0 ? number_at(text_of(folder + "/cpu.stat"), 1) / 1e6 : 0};
    }
    const auto number_in = [&](const char* name) { return number_at(text_of(folder + name), 0); };
    return {number_in("/cpu.cfs_quota_us") / std::max(number_in("/cpu.cfs_period_us"), 1.0),
            number_in("/cpuacct.usage") / 1e9};
}

/// Every ancestor's limit applies. In a container the group itself is usually the mount's root.
std::vector<CpuQuota> read_quotas(const std::string& root)
{
    std::vector<CpuQuota> quotas;
    const std::string groups = text_of(root + "/proc/self/cgroup");
    for (std::string_view line : split(groups, '\n')) { // ID:CONTROLLERS:PATH
        line.remove_prefix(line.find(':') + 1);
        const std::string_view controllers = line.substr(0, line.find(':'));
        const bool is_unified = controllers.empty();
        if (!is_unified && !is_one_of("cpu", controllers, ',')) {
            continue;
        }
        const auto add = [&](const std::string& folder) {
            if (const CpuQuota quota = quota_in(folder, is_unified); quota.cores > 0) {
                quotas.push_back(quota);
            }
        };
        std::string folder = root + (is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
        add(folder);
        for (const std::string_view name : split(line.substr(line.find(':') + 1), '/')) {
            add(folder.append("/").append(name));
        }
    }
    return quotas;
}

} // namespace

cpu_set_t affinity_of_process()
{
    cpu_set_t mask{};
    sched_getaffinity(getpid(), sizeof mask, &mask);
    return mask;
}

CpuUsage CpuUsage::read(const cpu_set_t& mask, const std::string& root)
{
    CpuUsage usage{Clock::now(), static_cast<unsigned>(CPU_COUNT(&mask))};
    if (usage.cores > 1) { // A rank that is bound to one core need ask no more.
        const std::string load = text_of(root + "/proc/loadavg");
        const double runnable = number_at(std::string_view(load).substr(0, load.find('/')), 3);
        usage.runnable = runnable > 0 ? static_cast<unsigned>(runnable) : usage.cores;
        usage.idle_seconds = idle_seconds_of(mask, text_of(root + "/proc/stat"));
        usage.quotas = read_quotas(root);
    }
    return usage;
}

unsigned CpuUsage::allowed() const
{
    double most = cores;
    for (const CpuQuota& quota : quotas) {
        most = std::min(most, quota.cores);
    }
    return std::max(static_cast<unsigned>(most), 1U);
}

} // namespace weft
