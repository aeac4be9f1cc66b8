// weft-run: runs a program that is already built on Weft.
#include "tools/cli/command_line.h"
#include "tools/run/environment.h"
#include "tools/run/mca.h"
#include "tools/run/watcher.h"
#include "tools/run/wheels.h"
#include "ucs/base/text.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

namespace weft::run {
namespace {

constexpr const char* usage = R"(Usage: weft-run [OPTION]... [--] COMMAND [ARGUMENT]...
Runs COMMAND, and every program that it starts, on Weft in place of OpenUCX.

  --report       when a process exits, print the operations and bytes that each
                 transport and protocol carried (sets UCX_REPORT=y)
  --nolocal      have MPICH use Weft within a host too. Each rank is then a host
                 of its own: its local rank is 0, and shared windows do not work
  -q, --quiet    do not say at the end if no process used Weft
  --keep-ucs     replace libucp only, for programs that use the internals of
                 OpenUCX's libucs or libuct: UCC and OpenUCX's own tools;
                 implied if Open MPI is told to use UCC
  --wheels       for PyPI's nixl and ucxx, which load an OpenUCX of their own;
                 implied if COMMAND names a Python, or a script, that has them
  -h, --help     print this text
  -V, --version  print Weft's version

weft-run preloads Weft's libraries, has Open MPI prefer UCP unless your
environment chooses otherwise, and has mpirun pass the preload and your UCX_*
settings to other hosts. Weft must be at the same path on each of them.

Examples:
  weft-run --report mpirun -n 4 ./app
  UCX_TLS=tcp,self weft-run --nolocal mpiexec -n 2 python3 job.py
  weft-run -q env     # shows all that weft-run sets

The exit status is COMMAND's, or 125 if weft-run itself fails, 126 if COMMAND
cannot be run, and 127 if it is not found.
)";

// As env(1) and timeout(1) have them.
constexpr int exit_own_failure = 125;
constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

constexpr std::array<std::string_view, 4> libraries{"libucp.so.0", "libucs.so.0", "libuct.so.0",
                                                    "libucm.so.0"};

/// A wheel's OpenUCX would bind to the link-only names of Weft's libucs, and stop as it loads.
/// UCXX still needs a few names from somewhere, which OpenUCX's libucp would have brought along.
constexpr std::array<std::string_view, 2> libraries_for_wheels{"libucp.so.0", "libweft_ucs.so.0"};

struct Options {
    bool wheels = false;
    bool keep_ucs = false;
    bool report = false;
    bool nolocal = false;
    bool quiet = false;
    const char* text = nullptr; ///< What to print instead of running a command.
    Command command;
};

/// Without what follows an equals sign, which in a misplaced setting may be a secret.
std::string shown(const std::string& word)
{
    const std::size_t equals = word.find('=');
    return printable(equals == std::string::npos ? word : word.substr(0, equals) + "=...");
}

enum Key { key_keep_ucs = cli::first_long_key, key_wheels, key_report, key_nolocal };

constexpr cli::Option known_options[] = {{key_keep_ucs, "keep-ucs"},
                                         {key_wheels, "wheels"},
                                         {key_report, "report"},
                                         {key_nolocal, "nolocal"},
                                         {'q', "quiet"},
                                         {'h', "help"},
                                         {'V', "version"}};

constexpr cli::Grammar grammar{
    known_options, cli::Style::wrapper,
    [](const std::string& word) { return "unknown option '" + shown(word) + "'"; },
    "; see 'weft-run --help'"};

Options parse(const std::vector<std::string>& words)
{
    Options options;
    for (const auto& [option, value] : cli::parse(grammar, words)) {
        switch (option.key) {
        // clang-format off
        case key_keep_ucs: options.keep_ucs = true; break;
        case key_wheels: options.wheels = true; break;
        case key_report: options.report = true; break;
        case key_nolocal: options.nolocal = true; break;
        case 'q': options.quiet = true; break;
        case 'h': options.text = usage; break;
        case 'V': options.text = "weft-run (Weft) " WEFT_VERSION "\n"; break;
        default: options.command.push_back(value);
            // clang-format on
        }
    }
    if (options.command.empty() && options.text == nullptr)
        cli::refuse(std::string("no command to run") + grammar.advice);
    return options;
}

std::filesystem::path library_directory()
{
    const std::filesystem::path self = std::filesystem::canonical("/proc/self/exe");
    return (self.parent_path() / WEFT_BIN_TO_LIB).lexically_normal();
}

bool enables_ucc(const Command& command)
{
    const auto is_on = [&](const char* name) {
        const std::string value = mca_value(command, name);
        return !value.empty() && value != "0";
    };
    return is_on("coll_ucc_enable") || is_on("scoll_ucc_enable");
}

std::span<const std::string_view> libraries_for(const Options& options)
{
    if (options.wheels || uses_wheels_with_openucx(options.command))
        return libraries_for_wheels;
    return {libraries.data(),
            options.keep_ucs || enables_ucc(options.command) ? 1 : libraries.size()};
}

/// Returns only if the command did not start.
int execute(Command& command)
{
    std::vector<char*> arguments;
    for (std::string& word : command)
        arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(command[0].c_str(), arguments.data());
    const int error = errno;
    const bool is_setting = command[0].find('=') != std::string::npos;
    std::fprintf(stderr, "weft-run: cannot run '%s': %s%s\n", shown(command[0]).c_str(),
                 std::strerror(error), is_setting ? "; put settings before weft-run" : "");
    return error == ENOENT ? exit_not_found : exit_cannot_run;
}

int run(Options options)
{
    if (options.text != nullptr)
        return std::fputs(options.text, stdout) < 0 ? exit_own_failure : 0;
    if (options.report)
        set_variable("UCX_REPORT", "y");
    preload(library_directory(), libraries_for(options));
    prefer_ucp(options.command);
    if (options.nolocal)
        force_ucp_in_mpich();
    forward_to_remote_ranks(options.command);
    const std::filesystem::path usage_file = options.quiet ? "" : watch_for_use(options.command);
    const int status = execute(options.command);
    unlink(usage_file.c_str());
    return status;
}

} // namespace
} // namespace weft::run

int main(int argc, char** argv)
{
    try {
        return weft::run::run(weft::run::parse({argv + 1, argv + argc}));
    } catch (const std::exception& error) {
        std::fprintf(stderr, "weft-run: %s\n", error.what());
        return weft::run::exit_own_failure;
    }
}
