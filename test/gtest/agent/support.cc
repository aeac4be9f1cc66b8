#include "support.h"

#include <weft/ext.h>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace weft::test::agents {
namespace {

/// Keeps the secret file out of the user's own home, and the user's own secret out of the tests.
class OwnConfiguration : public testing::Environment {
    void SetUp() override
    {
        unsetenv("UCX_LISTENER_SECRET");
        setenv("XDG_CONFIG_HOME", folder_.emplace().path.c_str(), 1);
    }
    void TearDown() override { folder_.reset(); }

    std::optional<TemporaryFolder> folder_;
};

const testing::Environment* const own_configuration =
    testing::AddGlobalTestEnvironment(new OwnConfiguration);

void set_variable(const char* name, const char* value)
{
    value != nullptr ? setenv(name, value, 1) : unsetenv(name);
}

bool is_connected_by_ip(int fd)
{
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    return getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
           peer.ss_family != AF_UNIX;
}

} // namespace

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

void stop(const Child& child)
{
    must_syscall(kill(child.pid(), SIGSTOP));
    must_syscall(waitpid(child.pid(), nullptr, WUNTRACED));
}

/// What the process has inherited is not closed on exec, and is left alone.
void reset_connections()
{
    std::vector<int> sockets;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (const int fd = std::stoi(entry.path().filename());
            fcntl(fd, F_GETFD) == FD_CLOEXEC && is_connected_by_ip(fd))
            sockets.push_back(fd);
    }
    std::array<char, block> lost{};
    for (const int fd : sockets) {
        while (recv(fd, lost.data(), lost.size(), MSG_DONTWAIT) > 0) {
        }
        shutdown(fd, SHUT_RDWR);
    }
}

Variable::Variable(const char* name, const char* value) : name_(name)
{
    if (const char* before = getenv(name))
        before_ = before;
    set_variable(name, value);
}

Variable::~Variable()
{
    set_variable(name_, before_ ? before_->c_str() : nullptr);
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

TemporaryFolder::TemporaryFolder()
{
    std::string pattern = std::filesystem::absolute(testing::TempDir() + "weft-agent-XXXXXX");
    must_syscall(mkdtemp(pattern.data()) != nullptr ? 0 : -1);
    path = pattern;
}

TemporaryFolder::~TemporaryFolder()
{
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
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
