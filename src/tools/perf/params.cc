#include "tools/perf/params.h"

#include "tools/perf/failure.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace weft::perf {
namespace {

constexpr std::uint64_t max_iterations = std::uint64_t{1} << 48;
constexpr std::size_t max_pieces = 1 << 20;

// Each is in the order of its enumeration.
constexpr const char* layout_names[] = {"contig", "iov", "short", "bcopy", "zcopy"};
constexpr const char* thread_mode_names[] = {"single", "serialized", "multi"};

constexpr const char* wait_names[] = {"poll", "sleep"};
constexpr const char* stream_names[] = {"recv", "recv_data"};

constexpr std::pair<char, bool Params::*> switches[] = {
    {'V', &Params::validate},     {'o', &Params::passive_target}, {'C', &Params::wildcard},
    {'U', &Params::unexpected},   {'y', &Params::am_copy},        {'z', &Params::pass_memh},
    {'B', &Params::map_nonblock}, {'e', &Params::error_handling}, {'I', &Params::wakeup},
};

const Test* read_test(const Argument& argument)
{
    std::vector<const char*> names;
    for (const Test& test : all_tests())
        names.push_back(test.name);
    return &all_tests()[argument.choice(names)];
}

std::vector<std::size_t> read_pieces(const Argument& argument)
{
    std::vector<std::size_t> pieces;
    for (const Argument& entry : argument.split(',')) {
        const auto parts = entry.split(':', 2);
        const std::size_t count = parts.size() == 2 ? parts[1].number(1, max_pieces) : 1;
        pieces.insert(pieces.end(), count, parts[0].number(0, max_message_size));
        if (pieces.size() > max_pieces)
            argument.reject("at most " + std::to_string(max_pieces) + " pieces");
    }
    return pieces;
}

unsigned read_threads(const Argument& argument)
{
    if (argument.value.find(':') != std::string::npos)
        argument.reject("a number of threads alone, since no test uses the device-side API");
    return argument.number(1, max_threads);
}

/// Reads "SEND[,RECV]", where one name stands for both.
template <class Enum>
void read_both(const Argument& argument, std::span<const char* const> names, Enum& send, Enum& recv)
{
    const auto parts = argument.split(',', 2);
    send = static_cast<Enum>(parts.front().choice(names));
    recv = static_cast<Enum>(parts.back().choice(names));
}

void check_sizes(const Params& params)
{
    const Test& test = *params.test;
    const std::string name = test.name;
    if (params.size() > max_message_size)
        refuse("the pieces of -s add up to more than 1024G");
    if (test.atomic() && params.size() != 4 && params.size() != 8)
        refuse(name + " works on 4 or 8 bytes, not " + std::to_string(params.size()) +
               "; give -s 4 or -s 8");
    const bool polled = test.operation == Operation::put && test.ping_pong();
    if (params.size() == 0 && (polled || test.operation == Operation::stream))
        refuse(name + " cannot see an empty message arrive; give a size of 1 or more");
    const std::size_t largest = *std::max_element(params.pieces.begin(), params.pieces.end());
    if (params.stride != 0 && params.stride < largest)
        refuse("pieces of " + std::to_string(largest) + " bytes overlap with -i " +
               std::to_string(params.stride) + "; raise -i");
}

void check_ucp(const Params& params)
{
    const std::string name = params.test->name;
    if (!params.transport.empty() || !params.device.empty())
        refuse("-x and -d are for transport tests; choose the path of " + name +
               " with UCX_TLS and UCX_NET_DEVICES");
    if (params.send.layout > Layout::iov || params.recv.layout > Layout::iov)
        refuse(name + " takes -D contig or iov; the other layouts are for transport tests");
    if (params.test->atomic() && params.send.layout == Layout::iov)
        refuse(name + " works on one word; leave out -D iov");
}

void check_transport(const Params& params)
{
    const std::string name = params.test->name;
    if (params.transport.empty())
        refuse(name + " runs on a bare transport; name one with -x, such as -x shm or -x tcp");
    if (params.send.layout == Layout::iov || params.recv.layout == Layout::iov)
        refuse(name + " takes -D short, bcopy or zcopy; iov is for UCP tests");
    if (params.am_header != 0)
        refuse(name + " sends no separate header; leave out -H, and add its size to -s");
    if (!params.test->one_sided() &&
        (params.send.memory != UCS_MEMORY_TYPE_HOST || params.recv.memory != UCS_MEMORY_TYPE_HOST))
        refuse(name + " moves host memory only; other types are for put_bw, get_bw and UCP tests");
    if (params.threads > 1 || params.sleep)
        refuse(name + " polls in one thread; -T and -E sleep are for UCP tests");
}

} // namespace

void Params::set(const Argument& argument)
{
    if (!set_switch(argument.option.key))
        set_value(argument);
    encoded_ += static_cast<char>(argument.option.key) + argument.value + '\0';
}

bool Params::set_switch(int key)
{
    for (const auto& [letter, member] : switches)
        if (letter == key)
            return this->*member = true;
    return false;
}

void Params::set_value(const Argument& argument)
{
    switch (argument.option.key) {
    // clang-format off
    case 't': test = read_test(argument); break;
    case 's': pieces = read_pieces(argument); break;
    case 'i': stride = argument.number(0, 1 << 30); break;
    case 'n': given_iterations = argument.number(1, max_iterations); break;
    case 'w': given_warmup = argument.number(0, max_iterations); break;
    case 'O':
    case 'W': given_window = argument.number(0, 1 << 20); break;
    case 'T': threads = read_threads(argument); break;
    case 'M': thread_mode = ucs_thread_mode_t(argument.choice(thread_mode_names)); break;
    case 'H': am_header = argument.number(0, 1 << 20); break;
    case 'm': read_both(argument, memory_type_names, send.memory, recv.memory); break;
    case 'D': read_both(argument, layout_names, send.layout, recv.layout); break;
    case 'E': sleep = argument.choice(wait_names) == 1; break;
    case 'r': stream_recv_data = argument.choice(stream_names) == 1; break;
    case 'x': transport = argument.value; break;
    case 'd': device = argument.value; break;
    case key_host: refuse("'" + argument.value + "' is not an option");
    default: refuse(argument.option.name() + " applies to the whole run, not to one test; "
                    "give it on the command line");
        // clang-format on
    }
}

void Params::check() const
{
    if (!test)
        refuse("no test was named; give one with -t, such as -t tag_lat (-h lists them)");
    check_sizes(*this);
    if (test->api == Api::ucp)
        check_ucp(*this);
    else
        check_transport(*this);
}

std::size_t Params::size() const
{
    return std::accumulate(pieces.begin(), pieces.end(), std::size_t{0});
}

std::uint64_t Params::warmup() const
{
    return given_warmup.value_or(std::min<std::uint64_t>(10000, (iterations() + 9) / 10));
}

std::size_t Params::wanted_window() const
{
    return given_window == 0 || test->ping_pong() ? test->default_window : given_window;
}

std::size_t Params::window() const
{
    // One slot is being filled while the others are in flight.
    return validate ? std::min(wanted_window(), slots() - 1) : wanted_window();
}

std::size_t Params::slots() const
{
    if (!validate)
        return 1;
    const std::size_t footprint = std::max(size(), stride * pieces.size()) + am_header + 1;
    std::size_t wanted = wanted_window() + 1;
    // A one-sided stream stops for the target's check when its slots run out: make that rare.
    if (test->one_sided() && !test->ping_pong())
        wanted = std::max(wanted, std::min<std::size_t>(4096, (4 << 20) / footprint));
    const std::size_t affordable = std::bit_floor((256 << 20) / footprint);
    return std::max<std::size_t>(2, std::min(std::bit_ceil(wanted), affordable));
}

Params Params::decode(const std::string& encoded)
{
    Params params;
    for (const Argument& entry : Argument{{}, encoded}.split('\0'))
        if (!entry.value.empty())
            params.set({{static_cast<unsigned char>(entry.value[0])}, entry.value.substr(1)});
    params.check();
    return params;
}

const char* layout_name(Layout layout)
{
    return layout_names[static_cast<int>(layout)];
}

} // namespace weft::perf
