// Which of a process's ancestors belong to its job, and which stand for everybody.
#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

namespace weft::uct::shm {

/// /proc may be that of another PID namespace, whose numbers name other processes.
bool is_proc_our_own();

/// A process and its ancestors, nearest first, as far as /proc shows them and short of process 1.
std::vector<pid_t> lineage_of(pid_t pid);

/// The start of a lineage that is the first process's job: the ancestors in its session. Launchers
/// such as torchrun and Hydra give each rank a session, so the job goes on through one more session
/// if it was entered in their manner: with no new terminal, user or control group. A login, a
/// terminal multiplexer and a service manager each change one of those.
std::span<const pid_t> job_in(std::span<const pid_t> lineage);

} // namespace weft::uct::shm
