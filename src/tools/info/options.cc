#include "tools/info/options.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <getopt.h>
#include <ucp/api/ucp.h>

#include <array>

namespace weft::info {

const char* const usage = R"(Usage: ucx_info OPTION...
Shows what Weft can do on this machine, with the settings in force.

  -v, --version  the version
  -b             how it was built
  -d             transports, devices and memory types, and why any is unavailable
  -c             the settings, as UCX_NAME=value lines
  -f             the settings with their help
  -C             the settings, with those that are unchanged commented out
  -a             the settings, hidden ones included
  -h, --help     this text

These make a context, and need -u:
  -p             the context
  -w             a worker
  -e             an endpoint to another worker of this process, and its protocols
  -m SIZE[,TYPE] a trial allocation, such as 64k or 1g,host
  -u FEATURES    one or more of t (tags), m (active messages), s (streams),
                 r (put and get), a (atomics), x (exported memory handles) and
                 d (device calls), perhaps with w (wake-up) and e (error handling)

Examples:
  ucx_info -d
  ucx_info -c -f > ucx.conf
  UCX_TLS=tcp ucx_info -e -u t

The exit status is 0, or 1 after a failure, or 2 if the command line is wrong.
)";

namespace {

[[noreturn]] void refuse(const std::string& reason)
{
    throw Error(UCS_ERR_INVALID_PARAM, reason);
}

std::uint64_t feature_of(char letter)
{
    switch (letter) {
    case 't':
        return UCP_FEATURE_TAG;
    case 'm':
        return UCP_FEATURE_AM;
    case 's':
        return UCP_FEATURE_STREAM;
    case 'r':
        return UCP_FEATURE_RMA;
    case 'a':
        return UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    case 'x':
        return UCP_FEATURE_EXPORTED_MEMH;
    case 'd':
        return UCP_FEATURE_DEVICE;
    case 'w':
        return UCP_FEATURE_WAKEUP;
    case 'e':
        return 0;
    default:
        refuse(format("-u has no feature '%c'; expected letters out of tmsraxdwe", letter));
    }
}

void add_features(std::string_view letters, Options& options)
{
    for (const char letter : letters) {
        options.features |= feature_of(letter);
        options.handles_errors = options.handles_errors || letter == 'e';
    }
}

void add_settings(unsigned flags, Options& options)
{
    options.settings = true;
    options.print_flags |= UCS_CONFIG_PRINT_CONFIG | flags;
}

/// `word` is the argument that was read last.
void apply(int letter, const char* word, Options& options)
{
    switch (letter) {
    case 'h':
        options.help = true;
        break;
    case 'v':
        options.version = true;
        break;
    case 'b':
        options.build = true;
        break;
    case 'd':
        options.devices = true;
        break;
    case 'p':
        options.context = true;
        break;
    case 'w':
        options.worker = true;
        break;
    case 'e':
        options.endpoint = true;
        break;
    case 'm':
        options.memory = optarg;
        break;
    case 'u':
        return add_features(optarg, options);
    case 'c':
        return add_settings(0, options);
    case 'f':
        return add_settings(UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC, options);
    case 'C':
        return add_settings(UCS_CONFIG_PRINT_COMMENT_DEFAULT, options);
    case 'a':
        return add_settings(UCS_CONFIG_PRINT_HIDDEN, options);
    case ':':
        refuse(format("-%c needs a value", optopt));
    default:
        refuse("unknown option " + (optopt != 0 ? format("-%c", optopt) : word));
    }
}

void check(const Options& options)
{
    if (options.needs_context() && (options.features & ~std::uint64_t{UCP_FEATURE_WAKEUP}) == 0) {
        refuse("-p, -w, -e and -m need features to use, as in '-u t'");
    }
    if (!options.version && !options.build && !options.devices && !options.settings &&
        !options.needs_context()) {
        refuse("nothing to show; try -v, -d or -c");
    }
}

} // namespace

Options parse_options(int argc, char** argv)
{
    static constexpr std::array<option, 3> long_options{
        {{"help", no_argument, nullptr, 'h'}, {"version", no_argument, nullptr, 'v'}, {}}};
    Options options;
    for (int letter = 0; (letter = getopt_long(argc, argv, ":hvbdcfCapwem:u:", long_options.data(),
                                               nullptr)) != -1;) {
        apply(letter, argv[optind - 1], options);
    }
    if (optind < argc) {
        refuse(format("unexpected argument '%s'", argv[optind]));
    }
    if (!options.help) {
        check(options);
    }
    return options;
}

} // namespace weft::info
