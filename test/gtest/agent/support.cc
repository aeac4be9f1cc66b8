#include "support.h"

#include <weft/ext.h>

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace weft::test::agents {

testing::AssertionResult throws(const std::function<void()>& call, Errc code,
                                const std::string& text)
{
    try {
        call();
    } catch (const agent::Error& error) {
        if (error.code() == code)
            return contains(error.what(), text);
        return testing::AssertionFailure()
               << "the code is " << static_cast<int>(error.code()) << ": " << error.what();
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

agent::Options over(const Transport& transport, bool progress_thread)
{
    return {.progress_thread = progress_thread, .ucx = {{"TLS", transport.tls}}};
}

void introduce(Agent& one, Agent& other)
{
    EXPECT_EQ(one.add_peer(other.metadata()), other.name());
    EXPECT_EQ(other.add_peer(one.metadata()), one.name());
}

Indices shuffled(size_t count)
{
    Indices indices(count);
    for (size_t i = 0; i < count; ++i)
        indices[i] = (i * 37 + 1) % count;
    return indices;
}

void finish(Transfer transfer, Caller caller)
{
    if (!transfer.wait(deadline))
        give_up("the transfer is still in progress at the deadline", caller);
}

std::vector<std::string> messages(Agent& agent, size_t count, Caller caller)
{
    std::vector<std::string> all;
    while (all.size() < count) {
        const auto taken = agent.notifications(deadline);
        if (taken.empty())
            give_up("no notification came", caller);
        for (const agent::Notification& one : taken)
            all.push_back(one.message);
    }
    return all;
}

uint64_t bytes_started(const std::string& transport, const std::string& protocol)
{
    std::array<weft_counter_t, 128> counters{};
    const size_t count = weft_process_counters(counters.data(), counters.size());
    uint64_t bytes = 0;
    for (const weft_counter_t& counter : std::span(counters).first(count)) {
        if (counter.transport == transport && std::string(counter.protocol).starts_with(protocol))
            bytes += counter.bytes;
    }
    return bytes;
}

Dram::Dram(Agent& owner, size_t size, uint64_t seed, const agent::MemoryOptions& options)
    : buffer(seed != 0 ? Buffer(size, seed) : Buffer(size)),
      region(owner.register_memory(Kind::dram, buffer.data(), size, options))
{}

List blocks_of(Agent& user, const agent::Region& region, size_t size)
{
    return user.prepare(region.info(), region.info().blocks(size, region.info().length / size));
}

List whole(Agent& user, const agent::Region& region)
{
    return whole(user, region.info());
}

List whole(Agent& user, const agent::RegionInfo& region)
{
    return user.prepare(region, region.blocks(region.length, 1));
}

TemporaryFile::TemporaryFile(ConstBytes contents) : path(testing::TempDir() + "weft-agent-XXXXXX")
{
    const Descriptor fd(mkstemp(path.data()));
    EXPECT_EQ(write(fd.get(), contents.data(), contents.size()), std::ssize(contents));
}

TemporaryFile::~TemporaryFile()
{
    unlink(path.c_str());
}

std::vector<uint8_t> TemporaryFile::contents() const
{
    std::vector<uint8_t> bytes(std::filesystem::file_size(path));
    std::ifstream(path).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    return bytes;
}

size_t TemporaryFile::descriptors() const
{
    size_t count = 0;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
        count += std::filesystem::equivalent(entry.path(), path, ignored) ? 1 : 0;
    return count;
}

} // namespace weft::test::agents
