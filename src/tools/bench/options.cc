#include "tools/bench/options.h"

#include "tools/bench/arguments.h"
#include "ucs/base/text.h"

#include <cstdlib>

namespace weft::bench {
namespace {

using agent::Kind;

constexpr std::uint64_t max_footprint = 1ULL << 44;

/// From --start_NAME, doubling, up to --max_NAME. A default yields to a bound that was given.
std::vector<std::uint64_t> doublings(const Arguments& arguments, const std::string& name,
                                     std::uint64_t limit)
{
    std::uint64_t first = arguments.number("start_" + name, 1, limit);
    std::uint64_t last = arguments.number("max_" + name, 1, limit);
    if (!arguments.has("start_" + name))
        first = std::min(first, last);
    if (!arguments.has("max_" + name))
        last = std::max(first, last);
    if (first > last)
        refuse("--start_" + name + " is above --max_" + name);
    std::vector<std::uint64_t> values;
    for (; first <= last; first *= 2)
        values.push_back(first);
    return values;
}

void read_sweep(const Arguments& arguments, Options& options)
{
    for (const std::uint64_t block : doublings(arguments, "block_size", 1ULL << 38))
        for (const std::uint64_t batch : doublings(arguments, "batch_size", 1 << 24))
            options.points.push_back({block, batch});
    options.iterations = arguments.number("num_iter", 1, 100'000'000);
    options.warmup = arguments.number("warmup_iter", 0, 100'000'000);
    options.large_block_factor = arguments.number("large_blk_iter_ftr", 1, 1 << 20);
    options.threads = arguments.number("num_threads", 1, 256);
    options.pipeline_depth = arguments.number("pipeline_depth", 1, 1024);
    if (options.largest().bytes() > max_footprint / options.slots())
        refuse("the buffers would take over 16 TiB; lower --max_block_size or --max_batch_size");
}

/// DRAM, which is the default, stands for whatever the back end stores in.
Kind target_kind_of(const Arguments& arguments, Backend backend)
{
    constexpr const char* name = "target_seg_type";
    if (backend == Backend::ucx)
        return arguments.choice(name, {"DRAM", "VRAM"}) == 0 ? Kind::dram : Kind::vram;
    if (backend == Backend::posix)
        return arguments.choice(name, {"BLK", "FILE", "DRAM"}) == 0 ? Kind::blk : Kind::file;
    arguments.choice(name, {"OBJ", "DRAM"});
    return Kind::obj;
}

std::optional<Address> address_of(const Arguments& arguments, const std::string& name)
{
    if (!arguments.has(name))
        return std::nullopt;
    const std::string text = arguments.text(name);
    const std::size_t colon = text.rfind(':');
    const auto port = parse_integer<std::uint16_t>(text.substr(colon + 1));
    if (colon == std::string::npos || colon == 0 || !port)
        refuse("--" + name + " must be HOST:PORT, not '" + text + "'");
    const bool has_brackets = text.starts_with('[') && text[colon - 1] == ']';
    return Address{has_brackets ? text.substr(1, colon - 2) : text.substr(0, colon), *port};
}

void read_peers(const Arguments& arguments, Options& options)
{
    options.peer = address_of(arguments, "peer");
    options.listen = address_of(arguments, "listen");
    if (arguments.flag("open_to_all"))
        options.admission = agent::Admission::open_to_all;
    if (options.peer && options.listen)
        refuse("--peer and --listen are the two ends of a run; give each to one process");
    if (options.listen && options.outputs.wants_a_file())
        refuse("--listen has no results to save; give --json, --csv and --plot to the other end");
}

void read_files(const Arguments& arguments, Options& options)
{
    options.path = arguments.text("filepath");
    options.files = arguments.number("num_files", 1, 65536);
    options.direct = arguments.flag("storage_enable_direct");
    options.keep_files = arguments.flag("keep_files");
    constexpr const char* engines[] = {"auto", "uring", "threads"};
    options.agent.posix["engine"] =
        engines[arguments.choice("posix_api_type", {"AUTO", "URING", "THREADS"})];
    if (options.target_kind == Kind::blk && (!arguments.has("filepath") || options.files != 1))
        refuse("--target_seg_type BLK takes one device; name it with --filepath");
    if (options.target_kind == Kind::blk && options.op == agent::Op::read && options.check)
        refuse("a read of a device cannot be checked without overwriting it; check with "
               "--op_type WRITE, which reads back what it writes");
}

void read_objects(const Arguments& arguments, Options& options)
{
    const char* inherited = std::getenv("AWS_DEFAULT_BUCKET");
    options.bucket = arguments.text("obj_bucket_name");
    if (options.bucket.empty() && inherited)
        options.bucket = inherited;
    if (options.bucket.empty())
        refuse("--backend OBJ needs a bucket; name it with --obj_bucket_name");
    options.prefix = arguments.text("obj_prefix");

    agent::Settings& settings = options.agent.obj;
    for (const std::string name : {"region", "access_key", "secret_key", "session_token",
                                   "ca_bundle", "connections", "part_size"})
        settings[name] = arguments.text("obj_" + name);
    std::string& endpoint = settings["endpoint"] = arguments.text("obj_endpoint_override");
    const bool plain = arguments.choice("obj_scheme", {"https", "http"}) == 1;
    if (plain && !endpoint.empty() && endpoint.find("://") == std::string::npos)
        endpoint.insert(0, "http://");
    if (arguments.has("obj_use_virtual_addressing"))
        settings["addressing"] = arguments.flag("obj_use_virtual_addressing") ? "virtual" : "path";
}

} // namespace

Options::Options(const std::vector<std::string>& words)
{
    const Arguments arguments(words);
    help = arguments.flag("help");
    if (help)
        return;
    const std::initializer_list<const char*> backends = {"UCX", "POSIX", "OBJ"};
    const std::size_t chosen = arguments.choice("backend", backends);
    arguments.require_only(backends.begin()[chosen]);
    backend = static_cast<Backend>(chosen);
    op = arguments.choice("op_type", {"READ", "WRITE"}) == 0 ? agent::Op::read : agent::Op::write;
    initiator_kind =
        arguments.choice("initiator_seg_type", {"DRAM", "VRAM"}) == 0 ? Kind::dram : Kind::vram;
    target_kind = target_kind_of(arguments, backend);

    read_sweep(arguments, *this);
    shuffle = arguments.choice("block_order", {"random", "sequential"}) == 0;
    agent_allocates = arguments.choice("allocator", {"user", "agent"}) == 1;
    check = arguments.flag("check_consistency");
    csv = arguments.choice("output", {"table", "csv"}) == 1;
    outputs = {arguments.text("json"), arguments.text("csv"), arguments.text("plot"),
               arguments.text("label")};
    timeout = std::chrono::seconds(arguments.number("timeout", 1, 1'000'000));
    agent.workers = threads;
    agent.progress_thread = arguments.flag("enable_pt");

    if (backend == Backend::ucx)
        read_peers(arguments, *this);
    else if (backend == Backend::posix)
        read_files(arguments, *this);
    else
        read_objects(arguments, *this);
}

} // namespace weft::bench
