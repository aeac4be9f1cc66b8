#include "tools/perf/affinity.h"

#include "tools/perf/failure.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

namespace weft::perf {
namespace {

cpu_set_t current_affinity()
{
    cpu_set_t set{};
    sched_getaffinity(0, sizeof set, &set);
    return set;
}

bool leads_its_core(int cpu)
{
    std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                           "/topology/thread_siblings_list");
    int lowest = 0;
    return !(siblings >> lowest) || lowest == cpu;
}

} // namespace

void pin(const Cpus& cpus)
{
    if (cpus.empty())
        return;
    cpu_set_t wanted{};
    for (const int cpu : cpus)
        CPU_SET(cpu, &wanted);
    // The kernel drops from the set what it cannot give, and objects only if nothing is left.
    const bool some = sched_setaffinity(0, sizeof wanted, &wanted) == 0;
    const cpu_set_t granted = current_affinity();
    for (const int cpu : cpus)
        if (!some || !CPU_ISSET(cpu, &granted))
            refuse("cannot run on CPU " + std::to_string(cpu) +
                   ": it is absent or not allowed to this process; choose another with -c");
}

Cpus allowed_cpus()
{
    const cpu_set_t allowed = current_affinity();
    Cpus cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &allowed))
            cpus.push_back(cpu);
    std::stable_partition(cpus.begin(), cpus.end(), leads_its_core);
    return cpus;
}

Cpus share_of(const Cpus& cpus, unsigned threads, bool client)
{
    if (cpus.size() < 2 * std::size_t{threads})
        return cpus;
    const auto first = cpus.begin() + (client ? 0 : threads);
    return {first, first + threads};
}

} // namespace weft::perf
