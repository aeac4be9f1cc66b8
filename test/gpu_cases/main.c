/* Faults and slow paths that one real NVIDIA GPU can show in a UCP library.
 *
 * "gpu-cases list" names the cases. "gpu-cases NAME" runs one under an alarm, and its last line has
 * the outcome and the figures, even of a case that the alarm has cut short. */
#include "cases.h"
#include "verdict.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct gpu_case {
    const char* name;
    void (*run)(void);
} cases[] = {
    {"default-stream", default_stream},
    {"capture-quiet", capture_quiet},
    {"capture-thread", capture_thread},
    {"spin-cold", spin_cold},
    {"spin-idle-close", spin_idle_close},
    {"busy-initiator", busy_initiator},
    {"busy-target", busy_target},
    {"kernel-put", kernel_put},
    {"kernel-put-other", kernel_put_with_other_headers},
    {"stream-loop", stream_loop},
    {"stream-graph", stream_graph},
    {"stream-blocked", stream_blocked},
    {"stream-killed", stream_killed},
    {"late-writes", late_writes},
    {"free-returns", free_returns},
    {"plain", plain_memory},
    {"pool", pool_memory},
    {"pool-fd", shareable_pool_memory},
    {"vmm-fd", shareable_vmm_memory},
    {"vmm-none", private_vmm_memory},
    {"vmm-host", host_vmm_memory},
    {"managed", managed_memory},
    {"two-contexts", two_contexts},
    {NULL, NULL},
};

static void interrupt_the_wait(int signal)
{
    (void)signal;
}

/* Gives rank 0's wait status, or false if it is late. No process of the case is left after it. */
static bool run_within(const struct gpu_case* chosen, unsigned seconds, int* status,
                       bool* has_reason)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    const pid_t group = fork();
    if (group < 0) {
        perror("fork");
        exit(FAILED);
    }
    setpgid(group, group);
    if (group == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        chosen->run();
        conclude();
    }
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt_the_wait}, NULL);
    alarm(seconds);
    const bool has_ended = waitpid(group, status, 0) == group;
    /* What the kill does to either rank is no reason. */
    *has_reason = atomic_exchange(&verdict->is_stopped, true);
    kill(-group, SIGKILL);
    alarm(1);
    while (wait(NULL) > 0) {
    }
    return has_ended;
}

static enum outcome supervise(const struct gpu_case* chosen)
{
    const char* given = getenv("WEFT_CASE_SECONDS");
    const unsigned long limit = given != NULL ? strtoul(given, NULL, 10) : 7;
    verdict =
        mmap(NULL, sizeof *verdict, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (verdict == MAP_FAILED || limit == 0) {
        puts(limit == 0 ? "FAIL WEFT_CASE_SECONDS must be a positive number" : "FAIL no memory");
        return FAILED;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    int status = 0;
    bool has_reason = false;
    const bool has_ended = run_within(chosen, limit, &status, &has_reason);
    if (has_reason) {
        printf("%s %s", verdict->outcome == SKIPPED ? "SKIP" : "FAIL", verdict->reason);
    } else if (!has_ended) {
        printf("FAIL not done after %lu s", limit);
    } else if (WIFSIGNALED(status)) {
        printf("FAIL rank 0 ended with signal %d", WTERMSIG(status));
    } else if (status != 0) {
        printf("FAIL rank 0 ended with status %d", WEXITSTATUS(status));
    } else {
        printf("PASS %s\n", verdict->figures);
        return PASSED;
    }
    printf("%s%s\n", *verdict->figures != '\0' ? "; " : "", verdict->figures);
    return verdict->outcome == SKIPPED ? SKIPPED : FAILED;
}

int main(int argc, char** argv)
{
    const bool is_listing = argc == 2 && strcmp(argv[1], "list") == 0;
    for (const struct gpu_case* each = cases; argc == 2 && each->name != NULL; each++) {
        if (is_listing) {
            puts(each->name);
        } else if (strcmp(argv[1], each->name) == 0) {
            return supervise(each);
        }
    }
    if (!is_listing) {
        fprintf(stderr, "no such case; '%s list' names them\n", argv[0]);
    }
    return is_listing ? 0 : 2;
}
