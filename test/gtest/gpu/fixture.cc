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
    for (Gpu* each : all_gpus()) {
        if (each->is_loaded() && each->is_double()) {
            using Take = decltype(&gpu_double_take_offences);
            EXPECT_STREQ(reinterpret_cast<Take>(each->find_control("gpu_double_take_offences"))(),
                         "");
        }
    }
}

/// The suites of the vendors that are not under test.
void leave_out_other_vendors()
{
    std::string& filter = testing::GTEST_FLAG(filter);
    filter += filter.find('-') == std::string::npos ? "-" : ":";
    for (const Gpu* other : all_gpus())
        if (other != &gpu())
            filter.append(other->suites).append("*:");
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
        CONTROL(gpu_double_reset)();
}

// The members of a derived fixture are destroyed after TearDown(), and they count too.
GpuTest::~GpuTest()
{
    EXPECT_EQ(gpu().thread_state(), 0U);
    expect_no_offence();
    ApiTest::TearDown();
}

void progress_for(std::chrono::milliseconds time, const Condition& unless)
{
    const auto limit = std::chrono::steady_clock::now() + time;
    wait_until([&] { return unless() || std::chrono::steady_clock::now() > limit; });
}

Options with_gpus(const Transport& transport, Settings settings)
{
    settings.emplace("TLS", std::string(transport.tls) + ",cuda,rocm,ze");
    settings.emplace("RNDV_THRESH", "auto");
    settings.emplace("RNDV_FRAG_SIZE", std::to_string(fragment));
    return {.settings = std::move(settings), .handle_errors = true};
}

Path message_path(const Transport& link, const Kind& from, const Kind& to, size_t size)
{
    if (size <= segment_size)
        return {link, "eager"};
    if (from.has_ipc_with(to) && from.is_shareable())
        return {*from.gpu().ipc, "rndv/get/zcopy"};
    if (from.has_ipc_with(to) && to.is_shareable())
        return {*from.gpu().ipc, "rndv/put/zcopy"};
    if (from.has_ipc_with(to) && size >= 8 * mib)
        return {*from.gpu().ipc, "rndv/frag"};
    return {link, "rndv/send/ppln"};
}

Path access_path(const Transport& link, const std::string& operation, const Kind& local,
                 const Kind& remote, size_t size)
{
    if (local.has_ipc_with(remote) && remote.is_shareable())
        return {*local.gpu().ipc, operation + "/zcopy"};
    if (local.has_ipc_with(remote) && local.is_shareable() && size >= 128 * kib)
        return {*local.gpu().ipc, operation + "/peer"};
    if (local.has_ipc_with(remote) && size >= 2 * mib)
        return {*local.gpu().ipc, operation + "/frag"};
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

void expect_both_ways(Pair& pair, const Area& one, const Area& other)
{
    for (const size_t size : eager_and_not) {
        expect_passes(pair, one, other, size);
        expect_passes(pair, other, one, size);
    }
}

void expect_failure(const Transport& link, const Doomed& message, const Placement& placement,
                    const std::function<void()>& sabotage)
{
    SCOPED_TRACE(testing::Message()
                 << message.size << " bytes from " << message.from << " to " << message.to);
    Pair p(link, with_gpus(link, {{"RNDV_THRESH", "8K"}}));
    const Area from(message.from, message.size, placement);
    const Area to(message.to, message.size, placement);
    const Data source = from.filled(message.size, 1);
    const Request in = tag_recv(p.b, to.blanked(message.size), 1);
    sabotage();
    const ucs_status_t sent = tag_send(p.ab, source, 1).wait();
    settle();
    if (sent != UCS_OK && !in.done()) // Perhaps nothing left. A matched receive ignores this.
        ucp_request_cancel(p.b.worker(), in.handle());
    EXPECT_ERROR(in.wait());
    EXPECT_TRUE(sent != UCS_OK || !message.to.is_host());
    CONTROL(gpu_double_reset)();
}

std::string refusal_to_map(const Node& node, const ucp_mem_map_params_t& params)
{
    ucp_mem_h handle = nullptr;
    return output_of([&] { EXPECT_ERROR(ucp_mem_map(node.context(), &params, &handle)); });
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

void pass(const Side& side, const Area& area, size_t size, uint64_t seed)
{
    if (side.is_first) {
        must(tag_send(side.ep, area.filled(size, seed), seed).wait());
    } else {
        must(tag_recv(side.node, area.blanked(size), seed).wait());
        EXPECT_TRUE(area.has(size, seed));
    }
}

Access::Access(const Side& side, Area& own, size_t size)
    : key(unpack_key(side.ep, side.swap(own.mapping(side.node).packed_key()).data())),
      remote{std::stoull(side.swap(std::to_string(own.address(size)))), key.get()}
{}

void put_and_get(const Side& side, const Transport& link, Area& own, const Kind& remote,
                 uint64_t seed)
{
    constexpr size_t size = several_fragments;
    own.blanked(size);
    const Access access(side, own, size);
    const Path put_path = access_path(link, "put", own.kind, remote);
    if (side.is_first) {
        const Meter putting(side.node);
        const Request request = put(side.ep, own.filled(size, seed), access.remote);
        must(flushed(side.ep, request));
        EXPECT_TRUE(put_path.started(putting, size));
        const Meter getting(side.node);
        must(get(side.ep, own.blanked(size), access.remote).wait());
        EXPECT_TRUE(access_path(link, "get", own.kind, remote).started(getting, size));
    }
    side.meet();
    EXPECT_TRUE(own.has(size, seed));
}

void expect_fall_back(const char* call, const Kind& kind)
{
    on_both_sides(shm, with_gpus(shm), [&](const Side& side) {
        const Area own(kind, large);
        break_call(call);
        pass(side, own, large, 1);
    });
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
    const bool is_peer = argc > 1 && std::string_view(argv[1]).starts_with(peer_option);
    peer_socket = is_peer ? std::stoi(argv[1] + peer_option.size()) : -1;
    if (!choose_gpu(!is_peer))
        return skipped;
    testing::InitGoogleTest(&argc, argv); // It asks the chosen vendor for its kinds of memory.
    leave_out_other_vendors();
    return RUN_ALL_TESTS();
}
