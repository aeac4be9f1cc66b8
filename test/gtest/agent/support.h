// What the agent's tests share.
#pragma once

#include "gtest/api/support/process.h"

#include <weft/agent.hpp>

#include <filesystem>

#define EXPECT_REFUSED(statement, code, text)                                                      \
    EXPECT_TRUE(throws([&] { static_cast<void>(statement); }, Errc::code, text))

// A namespace of their own, since the support for UCP's tests has a Transfer too.
namespace weft::test::agents {

using namespace std::chrono_literals;
using agent::Agent;
using agent::Errc;
using agent::Kind;
using agent::List;
using agent::Op;
using agent::State;
using agent::Transfer;
using Descriptors = std::vector<agent::Descriptor>;
using Indices = std::vector<size_t>;

constexpr size_t block = 4 * kib;

testing::AssertionResult throws(const std::function<void()>& call, Errc code,
                                const std::string& text);

agent::Options over(const Transport& transport, bool progress_thread = true);
/// Makes each a peer of the other, or brings them up to date.
void introduce(Agent& one, Agent& other);
/// The numbers below `count`, which 37 must not divide, with no two neighbours side by side.
Indices shuffled(size_t count);

/// Ends the test unless the transfer is done by the deadline.
void finish(Transfer transfer, Caller caller = Caller());
/// The messages of the next `count` notifications, or more.
std::vector<std::string> messages(Agent& agent, size_t count = 1, Caller caller = Caller());
/// The payload that this process has started over a transport, with protocols that begin so.
uint64_t bytes_started(const std::string& transport, const std::string& protocol);

/// Returns once the child has stopped.
void stop(const Child& child);
/// Breaks this process's TCP connections, and loses what they have not yet read.
void reset_connections();

/// Sets an environment variable, or with null unsets it, for as long as this lives.
class Variable {
public:
    Variable(const char* name, const char* value);
    Variable(const Variable&) = delete;
    ~Variable();

private:
    const char* name_;
    std::optional<std::string> before_;
};

/// A registered buffer. The seed 0 leaves it blank.
struct Dram {
    Dram(Agent& owner, size_t size, uint64_t seed = 0, const agent::MemoryOptions& options = {});

    Bytes block_at(size_t index) { return buffer.bytes().subspan(index * block, block); }

    Buffer buffer;
    agent::Region region;
};

/// A region's blocks, or the whole of it as one entry, as `user` sees it.
List blocks_of(Agent& user, const agent::Region& region, size_t size = block);
List whole(Agent& user, const agent::Region& region);
List whole(Agent& user, const agent::RegionInfo& region);

/// A folder that goes with this.
struct TemporaryFolder {
    TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    std::filesystem::path path;
};

/// A file that goes with this.
class TemporaryFile {
public:
    explicit TemporaryFile(ConstBytes contents = {});
    TemporaryFile(const TemporaryFile&) = delete;
    ~TemporaryFile();

    std::vector<uint8_t> contents() const;
    /// How many of this process's descriptors are open on it.
    size_t descriptors() const;

    std::string path;
};

} // namespace weft::test::agents
