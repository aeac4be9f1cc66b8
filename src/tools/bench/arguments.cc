#include "tools/bench/arguments.h"

#include <algorithm>
#include <cstdio>

namespace weft::bench {
namespace {

struct Option {
    std::string_view backend; ///< Empty if it is for all of them.
    const char* name;
    const char* value; ///< Empty for a flag.
    const char* fallback;
    const char* help;
};

// clang-format off
constexpr Option table[] = {
    {"", "backend", "UCX|POSIX|OBJ", "UCX", "a peer, files or S3"},
    {"", "op_type", "READ|WRITE", "WRITE", "the direction"},
    {"", "initiator_seg_type", "DRAM|VRAM", "DRAM", "this side's memory"},
    {"", "target_seg_type", "TYPE", "DRAM", "DRAM or VRAM of a peer; FILE, BLK or OBJ"},
    {"", "start_block_size", "BYTES", "4K", "the first block size"},
    {"", "max_block_size", "BYTES", "64M", "it doubles up to this"},
    {"", "start_batch_size", "N", "1", "the first number of blocks in a transfer"},
    {"", "max_batch_size", "N", "1", "it doubles up to this"},
    {"", "num_iter", "N", "1000", "timed transfers for each row, over all threads"},
    {"", "warmup_iter", "N", "16", "untimed transfers before them"},
    {"", "large_blk_iter_ftr", "N", "16", "divides both for blocks over 1 MiB"},
    {"", "num_threads", "N", "1", "threads, each with a worker of its own"},
    {"", "pipeline_depth", "N", "1", "transfers that each thread keeps in flight"},
    {"", "block_order", "random|sequential", "random", "of a batch's blocks in the target"},
    {"", "allocator", "user|agent", "user", "register DRAM, or let the agent allocate it"},
    {"", "enable_pt", "", "", "run the agent's progress thread"},
    {"", "check_consistency", "", "", "check every byte of every transfer"},
    {"", "timeout", "SECONDS", "60", "give up on a transfer or a peer after this"},
    {"", "output", "table|csv", "table", "the report's form"},
    {"", "json", "FILE", "", "save the rows as JSON"},
    {"", "csv", "FILE", "", "save them as CSV"},
    {"", "plot", "FILE", "", "draw them as SVG; weft-plot draws several runs"},
    {"", "label", "TEXT", "", "what names this run in JSON and in plots"},
    {"", "help", "", "", "print this"},
    {"UCX", "listen", "HOST:PORT", "", "be the target of one run"},
    {"UCX", "peer", "HOST:PORT", "", "use that target, and start none"},
    {"UCX", "open_to_all", "", "", "with --listen and --peer: use no secret"},
    {"POSIX", "filepath", "DIR", ".", "where to make files; for BLK, the device"},
    {"POSIX", "num_files", "N", "1", "files to spread the blocks over"},
    {"POSIX", "keep_files", "", "", "reuse and keep DIR/weft-bench.0 and so on"},
    {"POSIX", "storage_enable_direct", "", "", "use O_DIRECT"},
    {"POSIX", "posix_api_type", "AUTO|URING|THREADS", "AUTO", "the engine"},
    {"OBJ", "obj_bucket_name", "NAME", "", "or AWS_DEFAULT_BUCKET"},
    {"OBJ", "obj_prefix", "TEXT", "weft-bench/", "objects under it are overwritten"},
    {"OBJ", "obj_endpoint_override", "URL", "", "or AWS_ENDPOINT_URL"},
    {"OBJ", "obj_scheme", "https|http", "https", "for an endpoint that names none"},
    {"OBJ", "obj_region", "NAME", "", "or AWS_REGION"},
    {"OBJ", "obj_access_key", "KEY", "", "or AWS_ACCESS_KEY_ID"},
    {"OBJ", "obj_secret_key", "KEY", "", "or AWS_SECRET_ACCESS_KEY, which ps does not show"},
    {"OBJ", "obj_session_token", "TOKEN", "", "or AWS_SESSION_TOKEN"},
    {"OBJ", "obj_use_virtual_addressing", "", "", "name the bucket in the host"},
    {"OBJ", "obj_ca_bundle", "FILE", "", "or AWS_CA_BUNDLE"},
    {"OBJ", "obj_connections", "N", "16", "requests in flight"},
    {"OBJ", "obj_part_size", "BYTES", "8M", "of uploads and ranged reads"},
};
// clang-format on

cli::Option syntax_of(const Option& option)
{
    const int key = cli::first_long_key + static_cast<int>(&option - table);
    return {option.name == std::string_view("help") ? 'h' : key, option.name,
            *option.value ? option.value : nullptr};
}

/// A secret may have run into its option's name, so only what looks like a name is shown.
std::string describe_unknown(const std::string& word)
{
    const std::string name = word.substr(0, word.find('='));
    if (!name.starts_with("--"))
        return "options start with --";
    std::string shown = name.substr(0, name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_-"));
    for (const char* secret : {"--obj_secret_key", "--obj_session_token"})
        if (shown.starts_with(secret))
            shown = secret;
    return "there is no option " + shown + (shown == name ? "" : "...");
}

} // namespace

Arguments::Arguments(const std::vector<std::string>& words)
{
    std::vector<cli::Option> known(std::size(table));
    std::transform(std::begin(table), std::end(table), known.begin(), syntax_of);
    const cli::Grammar grammar{known, cli::Style::gflags, describe_unknown, "; see --help"};
    std::string place = "the first argument";
    for (const auto& [option, value] : cli::parse(grammar, words)) {
        if (option.key == cli::operand) // It is not repeated, since it may be a stray secret.
            refuse(place + " is not an option; options start with --, and a flag takes no value");
        given_[option.long_name] = value;
        place = "the argument after " + option.name();
    }
}

cli::Argument Arguments::argument(const std::string& name) const
{
    for (const Option& option : table)
        if (name == option.name)
            return {syntax_of(option), has(name) ? given_.at(name) : option.fallback};
    throw std::logic_error("--" + name + " is missing from the table of options");
}

std::string Arguments::text(const std::string& name) const
{
    return argument(name).value;
}

bool Arguments::flag(const std::string& name) const
{
    return has(name) && choice(name, {"false", "true", "0", "1"}) % 2 == 1;
}

std::uint64_t Arguments::number(const std::string& name, std::uint64_t min, std::uint64_t max) const
{
    return argument(name).number(min, max, count_units);
}

std::size_t Arguments::choice(const std::string& name,
                              std::initializer_list<const char*> choices) const
{
    return argument(name).choice(choices);
}

void Arguments::require_only(std::string_view backend) const
{
    for (const Option& option : table)
        if (has(option.name) && !option.backend.empty() && option.backend != backend)
            refuse(std::string("--") + option.name + " needs --backend " +
                   std::string(option.backend));
}

void print_usage()
{
    std::puts("Usage: weft-bench [OPTION]...\n"
              "Measures the transfer agent over a sweep of block and batch sizes.\n");
    std::string_view section;
    for (const Option& option : table) {
        if (option.backend != section)
            std::printf("\nWith --backend %s:\n", std::string(section = option.backend).c_str());
        const std::string syntax = std::string(option.name) + ' ' + option.value;
        const std::string fallback =
            *option.fallback ? std::string(" [") + option.fallback + ']' : "";
        std::printf("  --%-34s %s%s\n", syntax.c_str(), option.help, fallback.c_str());
    }
    std::puts("\nExamples:\n"
              "  weft-bench --max_block_size 64K --max_batch_size 256\n"
              "  weft-bench --backend POSIX --filepath /mnt/nvme --storage_enable_direct\n"
              "  weft-bench --peer node2:7000 --target_seg_type VRAM\n\n"
              "The exit status is 0, or 1 after a failure, or 2 if the command line is wrong.");
}

} // namespace weft::bench
