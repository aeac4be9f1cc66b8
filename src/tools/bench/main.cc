// weft-bench: measures the transfer agent, through its public interface alone.
#include "tools/bench/arguments.h"
#include "tools/bench/peer.h"
#include "tools/bench/report.h"
#include "ucs/base/text.h"

#include <cstdio>

namespace weft::bench {
namespace {

std::unique_ptr<Target> open_target(agent::Agent& agent, const Options& options,
                                    const OwnPeer* own_peer)
{
    if (own_peer)
        return open_peer(agent, own_peer->introduce(agent), options);
    if (options.peer)
        return open_peer(agent,
                         agent.connect(options.peer->host, options.peer->port, options.timeout,
                                       options.admission),
                         options);
    return (options.backend == Backend::posix ? open_files : open_objects)(agent, options);
}

void initiate(const Options& options, const OwnPeer* own_peer)
{
    agent::Agent agent(unique_name("initiator"), options.agent);
    const auto target = open_target(agent, options, own_peer);
    Sweep sweep(agent, *target, options);
    Report report(options);
    for (const Point& point : options.points) {
        report.begin(point);
        report.add(sweep.measure(point));
    }
    report.save();
    if (options.check && !options.csv)
        std::puts("The consistency check passed.");
}

void run(const Options& options)
{
    if (options.help)
        return print_usage();
    if (options.listen)
        return serve(options);
    options.outputs.check();
    if (options.backend != Backend::ucx || options.peer)
        return initiate(options, nullptr);
    OwnPeer own_peer(options);
    initiate(options, &own_peer);
    own_peer.join();
}

int give_up(const std::exception& error, int status)
{
    std::fflush(stdout);
    std::fprintf(stderr, "weft-bench: %s\n", printable(error.what()).c_str());
    return status;
}

} // namespace
} // namespace weft::bench

int main(int argc, char** argv)
{
    using namespace weft::bench;
    try {
        run(Options({argv + 1, argv + argc}));
    } catch (const weft::cli::UsageError& error) {
        return give_up(error, 2);
    } catch (const std::exception& error) {
        return give_up(error, 1);
    }
}
