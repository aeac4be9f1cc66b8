// The far side of the transfers.
#pragma once

#include "tools/bench/options.h"

namespace weft::bench {

/// Numbered places for blocks. There are enough for the largest batch of every slot.
class Target {
public:
    virtual ~Target() = default;

    /// The name of the agent that has the regions.
    virtual std::string owner() const = 0;
    virtual agent::Descriptor place(std::uint64_t number, std::uint64_t block_size) const = 0;
};

std::unique_ptr<Target> open_files(agent::Agent& agent, const Options& options);
std::unique_ptr<Target> open_objects(agent::Agent& agent, const Options& options);

} // namespace weft::bench
