// ucx_perftest: works out which end this process is, and how it meets the other.
#include "tools/perf/affinity.h"
#include "tools/perf/failure.h"
#include "tools/perf/launcher.h"
#include "tools/perf/session.h"
#include "ucs/os/socket.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

namespace weft::perf {
namespace {

constexpr Role client{true, false};
constexpr Role server{false, true};
constexpr Role loopback{true, true};

void lead(Fd socket, Role role, const Options& options, const std::vector<Job>& jobs)
{
    Control control(std::move(socket), role, options.timeout);
    guarded([&] { run_client(control, options, jobs); });
}

void follow(Fd socket, const Options& options, bool announce)
{
    Control control(std::move(socket), server, options.timeout);
    guarded([&] { run_server(control, options, announce); });
}

/// Plays one of two ends that share a command line and a terminal.
void play_end(bool is_client, Fd socket, const Cpus& cpus, const Options& options,
              const std::vector<Job>& jobs)
{
    unsigned threads = 1;
    for (const Job& job : jobs)
        threads = std::max(threads, job.params.threads);
    pin(share_of(cpus, threads, is_client));
    if (is_client)
        return lead(std::move(socket), client, options, jobs);
    silence_failures(); // The client prints them.
    follow(std::move(socket), options, false);
}

void run_pair(const Options& options, const std::vector<Job>& jobs)
{
    pin(options.cpus);
    const Cpus cpus = options.cpus.empty() ? allowed_cpus() : options.cpus;
    auto [near, far] = make_socket_pair();
    const pid_t child = fork();
    if (child < 0)
        throw_errno("start the server");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); // Even a stopped server must not outlive its client.
        near = Fd();
        return play_end(false, std::move(far), cpus, options, jobs);
    }
    far = Fd();
    play_end(true, std::move(near), cpus, options, jobs);
    if (int status = 0; waitpid(child, &status, 0) == child && status != 0)
        fail("the server failed while it was exiting");
}

void run_rank(const Options& options, const std::vector<Job>& jobs)
{
    Rank rank = connect_ranks(options);
    play_end(rank.first, std::move(rank.socket), options.cpus, options, jobs);
}

Fd await_client(const Options& options)
{
    const Listener listener(options.port, options.ipv6);
    if (options.port == 0)
        std::printf("Listening on port %u\n", listener.port());
    std::puts("Waiting for connection...");
    std::fflush(stdout);
    Fd socket = listener.accept(0);
    std::printf("Accepted connection from %s\n",
                SocketAddress::peer_of(socket.get()).text().c_str());
    return socket;
}

void serve(const Options& options)
{
    if (options.outputs.wants_a_file())
        refuse("the server has no results to save; give --json, --csv and --plot to the client");
    follow(await_client(options), options, true);
}

void run(const Options& options)
{
    if (options.help)
        return print_usage();
    if (options.pair)
        return run_pair(options, plan_jobs(options));
    if (options.host.empty() && !options.loopback && launched_as_rank())
        return run_rank(options, plan_jobs(options));
    pin(options.cpus);
    if (options.host.empty() && !options.loopback)
        return serve(options);
    const auto jobs = plan_jobs(options);
    if (options.loopback)
        return lead(Fd(), loopback, options, jobs);
    lead(connect_to({options.host}, options.port, options.ipv6), client, options, jobs);
}

} // namespace
} // namespace weft::perf

int main(int argc, char** argv)
{
    using namespace weft::perf;
    guarded([&] { run(Options({argv + 1, argv + argc})); });
}
