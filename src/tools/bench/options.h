// The command line. Where nixlbench has an option for the same purpose, this has its name.
#pragma once

#include "tools/report/outputs.h"

#include <weft/agent.hpp>

namespace weft::bench {

enum class Backend { ucx, posix, obj };

struct Address {
    std::string host;
    std::uint16_t port;
};

/// One row of the report.
struct Point {
    std::uint64_t block_size;
    std::uint64_t batch_size;

    std::uint64_t bytes() const { return block_size * batch_size; }
};

struct Options {
    /// Throws cli::UsageError for what the user has to correct.
    explicit Options(const std::vector<std::string>& words);

    /// How many transfers can be in flight. Each has a slot: its own buffer, and its own place in
    /// the target.
    std::size_t slots() const { return threads * pipeline_depth; }
    const Point& largest() const { return points.back(); }

    bool help = false;
    Backend backend = Backend::ucx;
    agent::Op op = agent::Op::write;
    agent::Kind initiator_kind = agent::Kind::dram;
    agent::Kind target_kind = agent::Kind::dram;

    std::vector<Point> points;
    std::uint64_t iterations = 0;
    std::uint64_t warmup = 0;
    std::uint64_t large_block_factor = 0;
    std::size_t threads = 0;
    std::size_t pipeline_depth = 0;
    bool shuffle = true;
    bool agent_allocates = false;
    bool check = false;
    bool csv = false;
    report::Outputs outputs;
    std::chrono::seconds timeout{};

    std::optional<Address> peer;
    std::optional<Address> listen;
    agent::Admission admission = agent::Admission::by_secret;

    std::string path;
    std::size_t files = 0;
    bool direct = false;
    bool keep_files = false;

    std::string bucket;
    std::string prefix;

    agent::Options agent;
};

} // namespace weft::bench
