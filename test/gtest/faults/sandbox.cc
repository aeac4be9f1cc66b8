#include "sandbox.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace weft::test {
namespace {

void become_host(const Furnishing& furnish)
{
    enter_namespaces(CLONE_NEWNET);
    run("ip link set lo up");
    furnish();
}

void raise_link(const Channel& channel, const std::string& address)
{
    const size_t before = running_devices();
    run("ip address add " + address + "/24 dev link0; ip link set link0 up");
    await_devices(before + 1);
    meet(channel);
}

} // namespace

void in_pid_namespace(const std::function<void()>& body)
{
    enter_namespaces(CLONE_NEWPID);
    in_own_process([&] {
        EXPECT_EQ(getpid(), 1);
        body();
    });
}

void mount_empty(const char* directory, const char* size)
{
    enter_namespaces(CLONE_NEWNS);
    must_syscall(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
    must_syscall(mount("none", directory, "tmpfs", 0, (std::string("size=") + size).c_str()));
}

/// Only the real root can become another user. One of a user namespace just loses its capabilities.
void drop_privileges()
{
    constexpr unsigned nobody = 65534;
    if (setgroups(0, nullptr) == 0 && setgid(nobody) == 0)
        must_syscall(setuid(nobody));
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    must_syscall(syscall(SYS_capset, &header, none.data()));
    must_syscall(prctl(PR_SET_DUMPABLE, 1)); // As after an exec.
}

void forbid(const std::vector<long>& calls)
{
    std::vector<sock_filter> code{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const long call : calls) {
        code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 1));
        code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM));
    }
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
    must_syscall(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    must_syscall(
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
}

void on_two_hosts(const std::function<void(Child& far)>& near, const Part& far,
                  const Furnishing& furnish)
{
    in_own_process([&] {
        enter_namespaces(CLONE_NEWNET); // So that both hosts are in one user namespace.
        Child other([&](const Channel& channel) {
            become_host(furnish);
            channel.send();
            compute_until_told(channel);
            raise_link(channel, "192.0.2.2");
            far(channel);
        });
        become_host(furnish);
        compute_until_told(other);
        run("ip link add link0 type veth peer name link0 netns " + std::to_string(other.pid()));
        other.send();
        raise_link(other, "192.0.2.1");
        near(other);
        EXPECT_TRUE(other.succeeds());
    });
}

} // namespace weft::test
