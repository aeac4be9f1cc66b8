#include "tools/bench/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace weft::bench {
namespace {

using agent::Kind;

/// A bijection, so every word differs from the one in its place under any other seed.
std::uint64_t word_at(std::size_t offset, std::uint64_t seed)
{
    const std::uint64_t mixed = (offset + 1 + seed * 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
    return mixed ^ (mixed >> 29);
}

/// Ordinary private memory, aligned for O_DIRECT.
agent::Region register_own(agent::Agent& agent, std::size_t length)
{
    void* memory =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        throw std::runtime_error("cannot allocate a buffer of " + std::to_string(length) +
                                 " bytes; lower --max_block_size or --max_batch_size");
    const std::shared_ptr<void> owner(memory, [length](void* mapped) { munmap(mapped, length); });
    return agent.register_memory(Kind::dram, memory, length, {.keep_alive = owner});
}

} // namespace

void await(agent::Transfer transfer, std::chrono::seconds timeout)
{
    if (!transfer.wait(timeout))
        throw std::runtime_error("a transfer has taken over " + std::to_string(timeout.count()) +
                                 " s; if that is to be expected, raise --timeout");
}

Buffer::Buffer(agent::Agent& agent, Kind kind, std::size_t length, bool agent_allocates,
               std::chrono::seconds timeout)
    : agent_(agent), timeout_(timeout),
      host_(agent_allocates ? agent.allocate(Kind::dram, length) : register_own(agent, length)),
      device_(kind == Kind::vram ? agent.allocate(kind, length) : agent::Region())
{
    fill(reinterpret_cast<std::uintptr_t>(host()), length);
}

void Buffer::fill(std::uint64_t seed, std::size_t length)
{
    std::byte* bytes = host();
    for (std::size_t at = 0; at < length; at += sizeof seed) {
        const std::uint64_t word = word_at(at, seed);
        if (length - at >= sizeof word) // A constant length makes this a single store.
            std::memcpy(bytes + at, &word, sizeof word);
        else
            std::memcpy(bytes + at, &word, length - at);
    }
    copy_device(agent::Op::write, length);
}

std::optional<std::size_t> Buffer::find_difference(std::uint64_t seed, std::size_t length)
{
    copy_device(agent::Op::read, length);
    const std::byte* bytes = host();
    for (std::size_t at = 0; at < length; at += sizeof seed) {
        const std::uint64_t word = word_at(at, seed);
        if (length - at >= sizeof word && std::memcmp(bytes + at, &word, sizeof word) == 0)
            continue;
        const std::byte* end = bytes + std::min(at + sizeof word, length);
        const auto* expected = reinterpret_cast<const std::byte*>(&word);
        if (const std::byte* wrong = std::mismatch(bytes + at, end, expected).first; wrong != end)
            return wrong - bytes;
    }
    return std::nullopt;
}

void Buffer::copy_device(agent::Op op, std::size_t length)
{
    if (!device_.is_registered())
        return;
    const agent::List mirror = agent_.prepare(Kind::dram, host_.info().blocks(length, 1));
    const agent::List device = agent_.prepare(Kind::vram, device_.info().blocks(length, 1));
    await(op == agent::Op::read ? agent_.read(mirror, device) : agent_.write(mirror, device),
          timeout_);
}

} // namespace weft::bench
