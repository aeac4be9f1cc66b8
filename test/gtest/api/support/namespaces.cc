#include "namespaces.h"

#include "process.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include <thread>

namespace weft::test {
namespace {

void write_file(const char* path, const std::string& text)
{
    must_syscall(write(Descriptor(open(path, O_WRONLY)).get(), text.data(), text.size()));
}

bool succeeds(const std::string& script)
{
    const std::string whole = "set -e; PATH=$PATH:/usr/sbin:/sbin; " + script;
    return std::system(whole.c_str()) == 0; // NOLINT(cert-env33-c,concurrency-mt-unsafe)
}

} // namespace

bool may_make_namespaces()
{
    static const bool may = succeeds("for option in '' --map-root-user; do"
                                     "  unshare $option --net --mount ip link set lo up && exit;"
                                     "done 2>/dev/null; false");
    return may;
}

void enter_namespaces(int kinds)
{
    if (unshare(kinds) == 0)
        return;
    const std::string user = "0 " + std::to_string(geteuid()) + " 1";
    const std::string group = "0 " + std::to_string(getegid()) + " 1";
    must_syscall(unshare(kinds | CLONE_NEWUSER));
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user);
    write_file("/proc/self/gid_map", group);
}

bool has_program(const std::string& name)
{
    return succeeds("command -v " + name + " >/dev/null");
}

void run(const std::string& script, Caller caller)
{
    if (!succeeds(script))
        give_up("this failed: " + script, caller);
}

size_t running_devices()
{
    ifaddrs* first = nullptr;
    must_syscall(getifaddrs(&first));
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    size_t count = 0;
    for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next)
        if (one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET)
            count += (one->ifa_flags & IFF_RUNNING) != 0 ? 1 : 0;
    return count;
}

void await_devices(size_t count)
{
    wait_until([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        return running_devices() >= count;
    });
}

} // namespace weft::test
