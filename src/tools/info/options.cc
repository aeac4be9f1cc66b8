#include "tools/info/options.h"

#include "tools/cli/command_line.h"
#include "ucs/base/text.h"
#include "ucs/config/secret.h"
#include "ucs/memory/type_names.h"

#include <ucp/api/ucp.h>

#include <algorithm>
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

Why is this slow?
  --explain OPERATION [LOCAL [REMOTE]]
                 the path for each size, and for each faster one why it is not
                 taken and what would enable it. OPERATION is send, receive, put,
                 get or atomic. LOCAL and REMOTE are memory types, such as host or
                 cuda: LOCAL is host by default, and REMOTE is like LOCAL
  --peer HOST[:PORT]
                 explain the way to a 'ucx_info --serve' there, and not to another
                 process on this host
  --scattered    explain it for data that is not contiguous
  --allocated    explain it for host memory that ucp_mem_map has allocated
  --serve [HOST][:PORT]
                 be the peer of one --explain, on all IPv4 addresses and port 13338
                 by default; with port 0 it picks one and prints it
  --doctor       check this machine, and give the remedy for each finding

Examples:
  ucx_info --doctor
  ucx_info --explain put cuda host --peer node2
  ucx_info -d
  ucx_info -c -f > ucx.conf
  UCX_TLS=tcp ucx_info -e -u t

The exit status is 0, or 1 after a failure, 2 if the command line is wrong, and 3
if --doctor finds a problem.
)";

namespace {

using cli::refuse;

enum Key {
    key_explain = cli::first_long_key,
    key_peer,
    key_scattered,
    key_allocated,
    key_serve,
    key_doctor
};

// clang-format off
constexpr cli::Option known_options[] = {
    {'h', "help"}, {'v', "version"}, {'b'}, {'d'}, {'c'}, {'f'}, {'C'}, {'a'},
    {'p'}, {'w'}, {'e'}, {'m', nullptr, "SIZE[,TYPE]"}, {'u', nullptr, "FEATURES"},
    {key_explain, "explain"}, {key_peer, "peer", "HOST[:PORT]"}, {key_scattered, "scattered"},
    {key_allocated, "allocated"}, {key_serve, "serve"}, {key_doctor, "doctor"},
};
// clang-format on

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

void apply(const cli::Argument& argument, Options& options, std::vector<std::string>& operands)
{
    switch (argument.option.key) {
    // clang-format off
    case 'h': options.help = true; break;
    case 'v': options.version = true; break;
    case 'b': options.build = true; break;
    case 'd': options.devices = true; break;
    case 'p': options.context = true; break;
    case 'w': options.worker = true; break;
    case 'e': options.endpoint = true; break;
    case 'm': options.memory = argument.value; break;
    case 'u': add_features(argument.value, options); break;
    case 'c': add_settings(0, options); break;
    case 'f': add_settings(UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC, options); break;
    case 'C': add_settings(UCS_CONFIG_PRINT_COMMENT_DEFAULT, options); break;
    case 'a': add_settings(UCS_CONFIG_PRINT_HIDDEN, options); break;
    case key_explain: options.explain = true; break;
    case key_peer: options.place = Place::parse(argument.value); break;
    case key_scattered: options.question.flags |= WEFT_QUESTION_SCATTERED; break;
    case key_allocated: options.question.flags |= WEFT_QUESTION_ALLOCATED; break;
    case key_serve: options.serve = true; break;
    case key_doctor: options.doctor = true; break;
    default: operands.push_back(argument.value);
        // clang-format on
    }
}

weft_operation_t parse_operation(std::string_view name)
{
    constexpr std::array<std::pair<const char*, weft_operation_t>, 9> names{
        {{"send", WEFT_OP_SEND},
         {"tag", WEFT_OP_SEND},
         {"am", WEFT_OP_SEND},
         {"stream", WEFT_OP_SEND},
         {"receive", WEFT_OP_RECEIVE},
         {"recv", WEFT_OP_RECEIVE},
         {"put", WEFT_OP_PUT},
         {"get", WEFT_OP_GET},
         {"atomic", WEFT_OP_ATOMIC}}};
    for (const auto& [known, operation] : names) {
        if (equals_ignoring_case(name, known)) {
            return operation;
        }
    }
    refuse("--explain needs an operation: send, receive, put, get or atomic");
}

void apply_operands(const std::vector<std::string>& words, Options& options)
{
    if (options.explain) {
        weft_question_t& question = options.question;
        question.operation = parse_operation(words.empty() ? "" : words[0]);
        question.local_memory = parse_memory_type(words.size() > 1 ? words[1] : "host");
        question.remote_memory = parse_memory_type(words.size() > 1 ? words.back() : "host");
    } else if (!words.empty()) {
        options.place = Place::parse(words[0]);
    }
}

void check(const Options& options)
{
    if (options.needs_context() && (options.features & ~std::uint64_t{UCP_FEATURE_WAKEUP}) == 0) {
        refuse("-p, -w, -e and -m need features to use, as in '-u t'");
    }
    if (!options.explain && (options.place || options.question.flags != 0)) {
        refuse("--peer, --scattered and --allocated go with --explain");
    }
    if (options.place && options.place->host.empty()) {
        refuse("--peer needs a host");
    }
    const std::array jobs{options.shows_machine(), options.explain, options.serve, options.doctor};
    if (const auto count = std::count(jobs.begin(), jobs.end(), true); count != 1) {
        refuse(count == 0 ? "nothing to show; try -v, -d, -c or --doctor"
                          : "--explain, --serve and --doctor each run alone");
    }
}

} // namespace

Options parse_options(const std::vector<std::string>& words)
{
    if (std::any_of(words.begin(), words.end(), holds_secret)) {
        refuse(
            "an argument looks like a secret, so it is not shown; settings go in the environment");
    }
    Options options;
    std::vector<std::string> operands;
    for (const cli::Argument& argument : cli::parse({known_options}, words)) {
        apply(argument, options, operands);
    }
    if (!options.help) {
        const std::size_t most = options.explain ? 3 : options.serve ? 1 : 0;
        if (operands.size() > most) {
            refuse("unexpected argument '" + operands[most] + "'");
        }
        check(options);
        apply_operands(operands, options);
    }
    return options;
}

} // namespace weft::info
