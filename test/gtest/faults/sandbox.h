// The confinements of containers. Each changes the calling process for good.
#pragma once

#include "../api/support/namespaces.h"
#include "rig.h"

namespace weft::test {

/// Runs `body` as the first process of a new PID namespace.
void in_pid_namespace(const std::function<void()>& body);
/// In a mount namespace of this process's own.
void mount_empty(const char* directory, const char* size = "1m");
void drop_privileges();
/// Has seccomp refuse these system calls to every thread.
void forbid(const std::vector<long>& calls);

/// What a host does once it has a network namespace, and before it is joined to the other.
using Furnishing = std::function<void()>;
using Part = std::function<void(const Channel&)>;

/// Two network namespaces that are joined only by the device `link0`, on 192.0.2.0/24.
/// `near` is given the far host's process, which must end by itself.
void on_two_hosts(
    const std::function<void(Child& far)>& near, const Part& far,
    const Furnishing& furnish = [] {});

/// In a namespace that the test made, there is no harm in using every device.
inline const Options on_all_devices{.settings = {{"NET_DEVICES", "all"}}};

} // namespace weft::test
