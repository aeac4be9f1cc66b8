// Registered memory, and the pattern that is put in it.
#pragma once

#include <weft/agent.hpp>

namespace weft::bench {

/// Waits for a transfer, and throws if it takes longer than `timeout`.
void await(agent::Transfer transfer, std::chrono::seconds timeout);

/// Host or GPU memory. The agent's own copies reach the latter, so no vendor's library is needed.
class Buffer {
public:
    /// Every page is written here, so that none is first touched while the clock runs.
    Buffer(agent::Agent& agent, agent::Kind kind, std::size_t length, bool agent_allocates,
           std::chrono::seconds timeout);

    const agent::RegionInfo& info() const
    {
        return (device_.is_registered() ? device_ : host_).info();
    }

    /// Fills the first `length` bytes with a pattern that depends on their offset and on `seed`.
    void fill(std::uint64_t seed, std::size_t length);
    /// The first offset at which they are not that pattern.
    std::optional<std::size_t> find_difference(std::uint64_t seed, std::size_t length);

private:
    std::byte* host() const { return reinterpret_cast<std::byte*>(host_.info().address); }
    void copy_device(agent::Op op, std::size_t length);

    agent::Agent& agent_;
    std::chrono::seconds timeout_;
    agent::Region host_; ///< For vram, a mirror.
    agent::Region device_;
};

} // namespace weft::bench
