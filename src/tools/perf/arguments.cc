#include "tools/perf/arguments.h"

#include "tools/perf/catalog.h"
#include "tools/perf/failure.h"

#include <cstdio>

namespace weft::perf {
namespace {

struct Spelling {
    int key;
    const char* value; ///< Null for a switch.
    const char* help;
    const char* long_name = nullptr;

    cli::Option option() const { return {key, long_name, value}; }
};

struct Section {
    const char* title;
    std::span<const Spelling> options;
};

constexpr Spelling meeting_options[] = {
    {key_pair, nullptr, "start both ends on this host", "pair"},
    {'l', nullptr, "loop back: one process talks to itself"},
    {'p', "PORT", "the server's TCP port (13337); with 0 it picks one and prints it"},
    {'6', nullptr, "meet over IPv6"},
    {'c', "CPU[,CPU...]", "pin to these CPUs"},
    {key_timeout, "SECONDS", "fail when nothing moves for this long (60); 0 never does", "timeout"},
};

constexpr Spelling test_options[] = {
    {'t', "TEST", "the test to run"},
    {'s', "SIZE[,SIZE...]", "message size, or that of each piece (8); 4k:16 is 16 pieces of 4k"},
    {key_sweep, "MIN:MAX[:FACTOR]", "one row for each size, such as 8:4M (factor 2)", "sweep"},
    {'n', "COUNT", "iterations (1000000, or fewer in a sweep)"},
    {'w', "COUNT", "warm-up iterations (a tenth of -n, at most 10000)"},
    {'O', "COUNT", "operations in flight in a bandwidth test (depends on the test)"},
    {'V', nullptr, "validate every payload, which is timed too"},
    {'m', "TYPE[,TYPE]", "sender's and receiver's memory: host, cuda, rocm, ze-device... (host)"},
    {'D', "LAYOUT[,LAYOUT]", "sender's and receiver's: contig or iov; with -x, bcopy or zcopy"},
    {'o', nullptr, "do not progress the target of a one-sided test"},
    {'b', "FILE", "run each line of FILE: a name, then options; several files multiply"},
};

constexpr Spelling ucp_options[] = {
    {'T', "COUNT", "threads, each with a worker of its own (1)"},
    {'M', "MODE", "the workers' thread mode: single, serialized or multi (single)"},

    {'i', "SIZE", "distance between the starts of iov pieces (they touch)"},
    {'C', nullptr, "receive with a wildcard tag"},
    {'U', nullptr, "let tagged messages arrive unexpected, and probe for them"},
    {'r', "MODE", "how streams are received: recv or recv_data (recv)"},
    {'H', "SIZE", "active message header, on top of the message size (0)"},
    {'y', nullptr, "copy eager active messages to the receive buffer"},
    {'z', nullptr, "pass the memory handle with each operation"},
    {'B', nullptr, "map memory with UCP_MEM_MAP_NONBLOCK"},
    {'e', nullptr, "create endpoints with peer error handling"},
    {'I', nullptr, "enable the wake-up feature"},
    {'E', "MODE", "how to wait: poll or sleep (poll)"},
};

constexpr Spelling transport_options[] = {
    {'x', "TRANSPORT", "the transport, as 'ucx_info -d' lists it"},
    {'d', "DEVICE", "its device (any)"},
    {'W', "COUNT", "the same as -O"},
};

constexpr Spelling output_options[] = {
    {'f', nullptr, "print final rows only"},
    {'v', nullptr, "print CSV"},
    {'N', nullptr, "separate thousands"},
    {'R', "RANK", "the percentile to show (50)"},
    {'X', nullptr, "show the protocols and transports that carried the data"},
    {key_json, "FILE", "save the final rows as JSON", "json"},
    {key_csv, "FILE", "save them as CSV", "csv"},
    {key_plot, "FILE", "draw them as SVG; weft-plot draws several saved runs", "plot"},
    {key_label, "TEXT", "what names this run in JSON and in plots", "label"},
    {'q', nullptr, "print no error message"},
    {'h', nullptr, "print this help", "help"},
};

constexpr Section sections[] = {
    {"The two ends", meeting_options},
    {"Any test", test_options},
    {"UCP tests (UCX_TLS and UCX_NET_DEVICES choose the transport)", ucp_options},
    {"Transport tests", transport_options},
    {"Output", output_options},
};

constexpr const char* device_side = "this tool has no kernels that use the device-side API";
constexpr const char* offload = "it needs an offload daemon on a DPU, which Weft does not have";

/// OpenUCX's options that have no meaning here. The help says why.
constexpr Spelling refused_options[] = {
    {'a', "", device_side},
    {'L', "", device_side},
    {'F', "", device_side},
    {'Y', "", device_side},
    {'g', "", offload, "daemon-local"},
    {'G', "", offload, "daemon-remote"},
    {'K', "", "the ends cannot meet through InfiniBand management datagrams; give a host name"},
    {'A', "", "Weft's transports have one kind of background progress; leave it out"},
};

std::vector<cli::Option> all_options()
{
    std::vector<cli::Option> all;
    for (const Spelling& refused : refused_options)
        all.push_back(refused.option());
    for (const Section& section : sections)
        for (const Spelling& spelling : section.options)
            all.push_back(spelling.option());
    return all;
}

void print_tests(Api api, const char* title)
{
    std::printf("\n%s:\n", title);
    for (const Test& test : all_tests())
        if (test.api == api)
            std::printf("  %-14s %s\n", test.name, test.description);
}

void print_section(const Section& section)
{
    std::printf("\n%s:\n", section.title);
    for (const Spelling& spelling : section.options) {
        const std::string form =
            spelling.option().name() + " " + (spelling.value ? spelling.value : "");
        std::printf("  %-25s %s\n", form.c_str(), spelling.help);
    }
}

} // namespace

std::vector<Argument> parse_arguments(std::vector<std::string> words)
{
    const std::vector<cli::Option> known = all_options();
    std::vector<Argument> arguments =
        cli::parse({.options = known, .advice = "; -h lists the options"}, std::move(words));
    for (const Argument& argument : arguments)
        for (const Spelling& refused : refused_options)
            if (argument.option.key == refused.key)
                refuse(argument.option.name() + " is not supported: " + refused.help);
    return arguments;
}

void print_usage()
{
    std::puts("Measures latency, bandwidth and message rate between two processes.\n\n"
              "  ucx_perftest [-p PORT]                       the server\n"
              "  ucx_perftest HOST -t TEST [OPTIONS]          the client, which sets the test\n"
              "  ucx_perftest --pair -t TEST [OPTIONS]        both, on this host\n"
              "  mpirun -n 2 ucx_perftest -t TEST [OPTIONS]   both, as two ranks");
    print_tests(Api::ucp, "Tests of UCP");
    print_tests(Api::transport, "Tests of a bare transport, with -x");
    for (const Section& section : sections)
        print_section(section);
    std::puts("\nExamples:\n"
              "  ucx_perftest --pair -t tag_lat\n"
              "  UCX_TLS=tcp ucx_perftest --pair -t tag_bw --sweep 8:4M --plot tcp.svg\n"
              "  ucx_perftest node1 -t ucp_put_bw -m cuda -s 1M -n 10000 -V -X\n\n"
              "The exit status is 0 if every test passed, and otherwise 1.");
}

} // namespace weft::perf
