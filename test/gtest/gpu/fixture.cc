#include "fixture.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace weft::test {
namespace {

constexpr std::string_view peer_option = "--peer-socket=";
/// In a spawned process, its end of the channel.
int peer_socket = -1;

void expect_no_offence()
{
    if (on_double()) {
        EXPECT_STREQ(DRIVER(cuda_double_take_offences)(), "");
    }
}

[[noreturn]] void be_peer(const std::function<void(const Channel&)>& body)
{
    EXPECT_NO_THROW(body(Channel(peer_socket))) << "in the peer";
    expect_no_offence();
    _exit(fflush(nullptr) != 0 || testing::Test::HasFailure() ? 1 : 0);
}

} // namespace

void GpuTest::TearDown()
{
    if (on_double())
        DRIVER(cuda_double_reset)();
}

// The members of a derived fixture are destroyed after TearDown(), and they count too.
GpuTest::~GpuTest()
{
    EXPECT_EQ(current_context(), nullptr);
    expect_no_offence();
    ApiTest::TearDown();
}

Options with_cuda(const Transport& transport, Settings settings)
{
    settings.emplace("TLS", std::string(transport.tls) + ",cuda");
    settings.emplace("RNDV_THRESH", "auto");
    settings.emplace("RNDV_FRAG_SIZE", std::to_string(fragment));
    return {.settings = std::move(settings), .handle_errors = true};
}

Path message_path(const Transport& link, const Kind& from, const Kind& to, size_t size)
{
    if (size <= segment_size)
        return {link, "eager"};
    if (from.is_shareable() && to.is_cuda())
        return {cuda_ipc, "rndv/get/zcopy"};
    if (from.is_cuda() && to.is_shareable())
        return {cuda_ipc, "rndv/put/zcopy"};
    return {link, "rndv/send/ppln"};
}

Path access_path(const Transport& link, const std::string& operation, const Kind& local,
                 const Kind& remote)
{
    if (local.is_cuda() && remote.is_shareable())
        return {cuda_ipc, operation + "/zcopy"};
    return {link, operation + "/ppln"};
}

void expect_passes(Pair& pair, const Area& from, const Area& to, size_t size)
{
    static std::atomic<uint64_t> last_seed;
    const uint64_t seed = ++last_seed;
    const Exchange both =
        exchange_by_tag(pair, from.filled(size, seed), to.blanked(size), Arrival::expected);
    EXPECT_OK(both.send.status());
    EXPECT_OK(both.receive.status());
    EXPECT_TRUE(to.has(size, seed)) << size << " bytes from " << from.kind << " to " << to.kind;
}

std::string output_of(const std::function<void()>& body)
{
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const bool failed_before = testing::Test::HasFailure();
    EXPECT_NO_THROW(body());
    const std::string errors = testing::internal::GetCapturedStderr();
    std::string output = testing::internal::GetCapturedStdout() + errors;
    EXPECT_EQ(testing::Test::HasFailure(), failed_before) << output;
    return output;
}

Child spawn(const std::function<void(const Channel&)>& body)
{
    if (peer_socket >= 0)
        be_peer(body);
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    const std::string filter =
        std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
    return Child([&](const Channel& channel) {
        const std::string option =
            std::string(peer_option) + std::to_string(fcntl(channel.descriptor(), F_DUPFD, 0));
        unsetenv("GTEST_TOTAL_SHARDS");
        unsetenv("GTEST_SHARD_INDEX");
        must_syscall(execl("/proc/self/exe", "test_gpu", option.c_str(), filter.c_str(),
                           "--gtest_brief=1", nullptr));
    });
}

void expect_in_new_process(const std::function<void()>& body)
{
    EXPECT_TRUE(spawn([&](const Channel&) { body(); }).succeeds());
}

Side::Side(bool is_first, const Channel& channel, const Transport& transport,
           const Options& options)
    : is_first(is_first), channel(channel), node(transport, options),
      ep(node.connect(swap(node.address()), &failures))
{
    must(flush(ep).wait());
    meet();
}

std::string Side::swap(const std::string& message) const
{
    channel.send(message);
    return channel.receive();
}

void on_both_sides(const Transport& transport, const Options& options,
                   const std::function<void(Side&)>& body)
{
    const auto run = [&](bool is_first, const Channel& channel) {
        Side side(is_first, channel, transport, options);
        body(side);
        side.meet();
    };
    Child peer = spawn([&](const Channel& channel) { run(false, channel); });
    run(true, peer);
    EXPECT_TRUE(peer.succeeds());
}

} // namespace weft::test

int main(int argc, char** argv)
{
    using namespace weft::test;
    constexpr int skipped = 77;
    testing::InitGoogleTest(&argc, argv);
    if (argc > 1 && std::string_view(argv[1]).starts_with(peer_option)) {
        peer_socket = std::stoi(argv[1] + peer_option.size());
    } else if (const std::string reason = why_no_gpu(); !reason.empty()) {
        printf("skipped: the tests on a real GPU, since %s\n", reason.c_str());
        return skipped;
    }
    return RUN_ALL_TESTS();
}
