// What needs devices of a certain kind, or a look inside them. It runs on the stand-in.
#include "fabric.h"

#include <infiniband/mlx5dv.h>
#include <sys/resource.h>

namespace weft::test {
namespace {

using Adapters = FabricTest;

VerbsDoubleCounters counters(int device = -1)
{
    return DOUBLE(counters)(device);
}

std::string resources_with(const char* transports, Settings settings = {})
{
    settings["TLS"] = transports;
    Context context;
    if (try_context(rc, {.settings = settings}, context) != UCS_OK)
        return "none";
    std::string found;
    for (const std::string& line :
         lines_of(printed([&](FILE* out) { ucp_context_print_info(context.get(), out); })))
        if (line.find("resource") != std::string::npos)
            found += line.substr(line.rfind(' '));
    return found;
}

/// Skips the test where the cache cannot work.
Options with_cache(Settings settings = {})
{
    settings["RCACHE_ENABLE"] = "yes";
    Options options{.settings = settings};
    if (Context context; try_context(rc, options, context) != UCS_OK)
        skip_test("the registration cache needs userfaultfd");
    return options;
}

TEST_F(Adapters, NamesPickTheEngine)
{
    DOUBLE(reset)("ib,mlx5,name=fast;roce,name=plain");
    for (const char* name : {"rc", "ib", "ud", "dc"})
        EXPECT_EQ(resources_with(name), " rc_mlx5/fast:1 rc_verbs/plain:1") << name;
    for (const char* name : {"rc_v", "rc_verbs", "ud_v"})
        EXPECT_EQ(resources_with(name), " rc_verbs/fast:1 rc_verbs/plain:1") << name;
    for (const char* name : {"rc_x", "rc_mlx5", "dc_x"})
        EXPECT_EQ(resources_with(name), " rc_mlx5/fast:1") << name;
    EXPECT_EQ(resources_with("rc", {{"NET_DEVICES", "plain"}}), " rc_verbs/plain:1");
    EXPECT_EQ(resources_with("rc", {{"NET_DEVICES", "^plain:1"}}), " rc_mlx5/fast:1");
}

TEST_F(Adapters, EachAbsenceHasItsReason)
{
    DOUBLE(reset)("roce,name=plain;ib,down,mlx5,name=dark");
    const LogFile log;
    EXPECT_EQ(resources_with("rc_x", log.settings()), "none");
    EXPECT_TRUE(contains(log.text(), "mlx5dv does not support plain"));
    EXPECT_TRUE(contains(log.text(), "dark: port 1 is not active"));
}

TEST_F(Adapters, Mlx5QueuesScatterToTheirCompletions)
{
    DOUBLE(reset)("ib,mlx5");
    Pair p(rc);
    for (const size_t size : sizes_of_each_protocol)
        EXPECT_TRUE(delivers(p.ab, p.b, size));
    EXPECT_GE(counters().mlx5_qps, 4U);
    EXPECT_EQ(DOUBLE(calls)("ibv_create_qp"), 0U);
    EXPECT_NE(counters().mlx5_create_flags & MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE, 0U);
}

TEST_F(Adapters, TheNearestComesFirst)
{
#ifndef WEFT_HAVE_LIBNUMA
    GTEST_SKIP() << "this build has no libnuma";
#endif
    unsigned node = 0;
    must_syscall(getcpu(nullptr, &node));
    DOUBLE(reset)
    (("ib,name=unknown;ib,name=far,numa=63;ib,name=near,numa=" + std::to_string(node)).c_str());
    EXPECT_EQ(resources_with("rc"), " rc_verbs/near:1 rc_verbs/far:1 rc_verbs/unknown:1");
}

TEST_F(Adapters, AGidThatCarriesNothingIsPassedOver)
{
    for (const char* devices :
         {"roce", "roce,dead_gids=8", "roce,dead_gids=10", "ib,ports=2,mtu=1024,max_inline=0"}) {
        DOUBLE(reset)(devices);
        Pair p(rc);
        for (const size_t size : sizes_from_empty)
            EXPECT_TRUE(delivers(p.ab, p.b, size)) << devices;
    }
}

TEST_F(Adapters, ADeviceOnAnotherFabricIsPassedOver)
{
    DOUBLE(reset)("ib,subnet=1;ib,subnet=2;ib,subnet=2");
    const Node a(rc, {.settings = {{"NET_DEVICES", "double_0,double_1"}}});
    const Node b(rc, on_device(2));
    EXPECT_TRUE(delivers(a.connect(b.address()), b, large));
    EXPECT_EQ(counters(0).bytes_sent, 0U);
    EXPECT_GE(counters(1).bytes_sent, large);
}

TEST_F(Adapters, ASlowPortBesideAFastOneIsNotUsed)
{
    DOUBLE(reset)("roce,narrow;ib");
    Pair p(rc);
    EXPECT_TRUE(delivers(p.ab, p.b, 4 * mib));
    EXPECT_EQ(counters(0).bytes_sent, 0U);
    EXPECT_GE(counters(1).bytes_sent, 4 * mib);
}

TEST_F(Adapters, ABufferIsRegisteredOnlyWithTheRailsInUse)
{
    DOUBLE(reset)("ib;ib;ib");
    Pair p(rc, {.settings = {{"RNDV_SCHEME", "get_zcopy"}}});
    EXPECT_TRUE(delivers(p.ab, p.b, 4 * mib));
    EXPECT_GE(counters(1).bytes_sent, mib);
    EXPECT_EQ(counters(2).registrations, 0U);
}

TEST_F(Adapters, AWriteOnASpareRailIsReadBack)
{
    Pair p(rc);
    const Window window(p.b, p.ab, Memory::heap, 4 * mib,
                        local_rights | UCP_MEM_MAP_PROT_REMOTE_WRITE);
    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(4 * mib, 1), window.at())));
    EXPECT_TRUE(holds(window.bytes(), 1));
    EXPECT_EQ(counters(0).reads, 0U);
    EXPECT_EQ(counters(1).reads, 1U);
}

TEST_F(Adapters, AStaleKeyCostsOneRepairForAllItsPieces)
{
    DOUBLE(reset)("ib,max_msg=65536");
    Pair p(rc);
    Window window(p.b, p.ab, Memory::heap, mib);
    const Buffer source(mib, 1);
    EXPECT_OK(flushed(p.ab, put(p.ab, source, window.at())));
    window.unmap();
    const uint64_t before = DOUBLE(calls)("ibv_create_qp");
    EXPECT_EQ(put(p.ab, source, window.at()).wait(), UCS_ERR_INVALID_ADDR);
    EXPECT_LE(DOUBLE(calls)("ibv_create_qp") - before, 2U) << "one at each end";
}

TEST_F(Adapters, AStaleKeyReachesNoLaterRegistrationThatGotItsNumber)
{
    DOUBLE(reset)("ib");
    Pair p(rc);
    Window window(p.b, p.ab, Memory::heap, small);
    EXPECT_OK(get(p.ab, Buffer(small), window.at()).wait());
    window.unmap();
    const Mapping again(p.b, window.bytes());
    EXPECT_EQ(flushed(p.ab, put(p.ab, Buffer(small, 1), window.at())), UCS_ERR_INVALID_ADDR);
    EXPECT_TRUE(is_blank(window.bytes()));
}

TEST_F(Adapters, MemoryThatCannotBePinnedIsCopied)
{
    DOUBLE(reset)("ib");
    Pair p(rc);
    const Window window(p.b, p.ab, Memory::heap, mib);
    DOUBLE(fail)("ibv_reg_mr", EFAULT, 0);
    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(mib, 1), window.at())));
    Buffer back(mib);
    EXPECT_OK(get(p.ab, back, window.at()).wait());
    EXPECT_TRUE(holds(back, 1));
}

TEST_F(Adapters, APathIsTriedOnceForEachHost)
{
    DOUBLE(reset)("ib");
    const Node a(rc);
    const Context other = make_context(rc);
    const std::array<Node, 2> peers{Node(other), Node(other)};
    EXPECT_TRUE(delivers(a.connect(peers[0].address()), peers[0]));
    const uint64_t before = DOUBLE(calls)("ibv_create_qp");
    EXPECT_TRUE(delivers(a.connect(peers[1].address()), peers[1]));
    EXPECT_EQ(DOUBLE(calls)("ibv_create_qp") - before, 2U) << "one at each end, for messages";
}

TEST_F(Adapters, TransfersAreSplitAtTheLargestMessage)
{
    DOUBLE(reset)("ib,max_msg=65536");
    Pair p(rc);
    const Window window(p.b, p.ab, Memory::heap, mib);
    const uint64_t before = counters().writes;
    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(mib, 1), window.at())));
    EXPECT_TRUE(holds(window.bytes(), 1));
    EXPECT_EQ(counters().writes - before, 16U);
}

TEST_F(Adapters, ABurstIsInlineAndChainedAndFewAskForCompletions)
{
    constexpr uint64_t count = 96;
    Pair p(rc);
    const VerbsDoubleCounters before = counters();
    std::vector<Transfer> sends;
    for (uint64_t i = 0; i < count; ++i)
        sends.push_back(sending(p.ab, 8, 1, i + 1));
    EXPECT_TRUE(all_succeed(sends));
    const VerbsDoubleCounters after = counters();
    EXPECT_GE(after.inlined - before.inlined, count);
    EXPECT_LT(after.post_calls - before.post_calls, count);
    EXPECT_LE(after.signalled - before.signalled, count / 16);
}

TEST_F(Adapters, AtomicsAreOffloadedOnlyWhereTheyAreGlobal)
{
    for (const std::string level : {"glob", "hca"}) {
        DOUBLE(reset)(("ib,atomics=" + level).c_str());
        Pair p(rc);
        const Window window(p.b, p.ab, Memory::heap, 16);
        const Meter meter(p.a);
        EXPECT_EQ(fetch_add(p.ab, window.at(), 5), 0U);
        uint64_t expected = 5;
        uint64_t fresh = 12;
        EXPECT_OK(atomic(p.ab, UCP_ATOMIC_OP_CSWAP, bytes_of(expected), window.at(),
                         Params().reply(&fresh))
                      .wait());
        EXPECT_EQ(fresh, 5U);
        uint64_t three = 3;
        EXPECT_OK(atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(three), window.at()).wait());
        EXPECT_OK(flushed(p.ab, atomic(p.ab, UCP_ATOMIC_OP_AND, bytes_of(three), window.at())));
        EXPECT_EQ(window.word(), (12U + 3) & 3) << "they keep their order";
        EXPECT_EQ(meter.count("atomic/offload"), level == "glob" ? 3U : 0U);
        EXPECT_EQ(counters().atomics, level == "glob" ? 3U : 0U);
    }
}

TEST_F(Adapters, ABufferIsRegisteredOnceIfTheCacheIsOn)
{
    for (const bool caches : {false, true}) {
        DOUBLE(reset)("ib");
        Pair p(rc, caches ? with_cache() : Options{.settings = {{"RCACHE_ENABLE", "no"}}});
        const Window window(p.b, p.ab, Memory::heap, mib);
        const Buffer source(mib, 1);
        const uint64_t before = counters().registrations;
        for (int i = 0; i < 5; ++i)
            EXPECT_OK(flushed(p.ab, put(p.ab, source, window.at())));
        EXPECT_EQ(counters().registrations - before, caches ? 1U : 5U);
    }
}

TEST_F(Adapters, WithoutTheCacheMediumMessagesAreCopied)
{
    Pair p(rc, {.settings = {{"RCACHE_ENABLE", "no"}, {"RNDV_THRESH", "auto"}}});
    const Meter meter(p.a);
    EXPECT_TRUE(delivers(p.ab, p.b, 100 * kib));
    EXPECT_EQ(meter.count("rndv/get/zcopy"), 0U);
    EXPECT_TRUE(delivers(p.ab, p.b, 4 * mib));
    EXPECT_EQ(meter.count("rndv/get/zcopy"), 1U);
}

/// The stand-in enforces the limit, and the process's own is what an error names.
class LockedLimit {
public:
    explicit LockedLimit(size_t room)
    {
        DOUBLE(limit_locked)(counters().locked_bytes + room);
        must_syscall(getrlimit(RLIMIT_MEMLOCK, &before_));
        const rlimit lower{64 * kib, before_.rlim_max};
        must_syscall(setrlimit(RLIMIT_MEMLOCK, &lower));
    }
    LockedLimit(const LockedLimit&) = delete;
    ~LockedLimit() { setrlimit(RLIMIT_MEMLOCK, &before_); }

private:
    rlimit before_{};
};

TEST_F(Adapters, TheLockedMemoryLimitEvictsAndIsThenNamed)
{
    DOUBLE(reset)("ib");
    const LogFile log;
    Pair p(rc, {.settings = log.settings()});
    const Window window(p.b, p.ab, Memory::heap, 8 * mib);
    const LockedLimit limit(3 * mib);
    std::vector<Buffer> sources;
    for (uint64_t seed = 1; seed <= 4; ++seed)
        EXPECT_OK(flushed(p.ab, put(p.ab, sources.emplace_back(2 * mib, seed), window.at())));
    EXPECT_FALSE(contains(log.text(), "locked-memory limit"));

    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(8 * mib, 5), window.at())));
    EXPECT_TRUE(holds(window.bytes(), 5));
    EXPECT_TRUE(contains(
        log.text(), "on double_0: the locked-memory limit is 64 KiB; raise it with 'ulimit -l'"));

    const Meter meter(p.a);
    EXPECT_TRUE(delivers(p.ab, p.b, 8 * mib));
    EXPECT_TRUE(meter.started(rc, "rndv/am", 8 * mib));
    EXPECT_TRUE(contains(printed([&](FILE* out) { ucp_ep_print_info(p.ab, out); }), "ulimit -l"));

    const Window unregistered(p.b, p.ab, Memory::heap, 8 * mib);
    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(medium, 6), unregistered.at())));
    EXPECT_TRUE(holds(unregistered.bytes().first(medium), 6));
    EXPECT_EQ(meter.count("put/am"), 1U);
}

TEST_F(Adapters, TheCacheMakesRoomForQueues)
{
    DOUBLE(reset)("ib");
    Pair p(rc, with_cache({{"RNDV_SCHEME", "get_zcopy"}}));
    const Window window(p.b, p.ab, Memory::heap, small);
    const Transfer receive = receiving(p.b, large, 1);
    const Transfer send = sending(p.ab, large, 1, 1);
    EXPECT_TRUE(receive.brings(large, 1));
    EXPECT_OK(send.wait());
    const LockedLimit limit(0);
    EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(small, 2), window.at())));
    EXPECT_TRUE(holds(window.bytes(), 2));
}

TEST_F(Adapters, EarlyMessagesOutnumberingTheBuffersAllArrive)
{
    constexpr uint64_t count = 100;
    constexpr size_t size = 400;
    const Pair near(rc, on_device(0));
    const Pair far(rc, on_device(1));
    ASSERT_TRUE(delivers(near.ab, near.b));
    ASSERT_TRUE(delivers(far.ab, far.b));
    DOUBLE(fail)("ibv_reg_mr", ENOMEM, 0);
    DOUBLE(hold)(true); // The trial of the path waits, and so does the connection.
    ucp_ep_h ep = near.a.connect(far.a.address());
    std::vector<Transfer> sends;
    for (uint64_t seed = 1; seed <= count; ++seed)
        sends.push_back(sending(ep, size, 1, seed, Params().attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
    DOUBLE(hold)(false);
    for (uint64_t seed = 1; seed <= count; ++seed)
        ASSERT_TRUE(receiving(far.a, size, 1).brings(size, seed));
    EXPECT_TRUE(all_succeed(sends));
}

TEST_F(Adapters, UnmappedPagesAreLetGoWithoutAnotherTransfer)
{
    DOUBLE(reset)("ib");
    Pair p(rc, with_cache());
    const Window window(p.b, p.ab, Memory::heap, mib);
    const uint64_t before = counters().locked_bytes;
    {
        const Pages pages(mib);
        EXPECT_OK(flushed(p.ab, put(p.ab, pages.bytes, window.at())));
        EXPECT_EQ(counters().locked_bytes, before + mib);
    }
    wait_until([&] { return counters().locked_bytes == before; });
}

/// Whether a message and a put arrived. Each of them ends one way or the other.
bool try_everything()
{
    Context context;
    if (try_context(rc,
                    {.settings = {{"RC_RX_QUEUE_LEN", "16"}, {"LOG_LEVEL", "fatal"}},
                     .features = wakeup_features},
                    context) != UCS_OK)
        return false;
    const Node a(context);
    const Node b(context);
    Failures failures;
    ucp_ep_h ep = a.connect(b.address(), &failures);
    const Window window(b, ep, Memory::heap, large);
    const Transfer receive = receiving(b, large, 1);
    const ucs_status_t sent = sending(ep, large, 1, 1).wait();
    if (sent != UCS_OK)
        ucp_request_cancel(b.worker(), receive.request.handle());
    const bool has_come = receive.wait() == UCS_OK;
    EXPECT_TRUE(!has_come || holds(receive.buffer, 1));
    const bool is_written = flushed(ep, put(ep, Buffer(large, 2), window.at())) == UCS_OK;
    EXPECT_TRUE(!is_written || holds(window.bytes(), 2));
    return has_come && is_written;
}

TEST_F(Adapters, AFailureOfAnyCallIsAnErrorAndLeaksNothing)
{
    DOUBLE(reset)("ib");
    ASSERT_TRUE(try_everything());
    std::map<std::string, uint64_t> calls;
    for (const char* name :
         {"ibv_open_device", "ibv_query_device", "ibv_query_port", "ibv_alloc_pd", "ibv_reg_mr",
          "ibv_create_comp_channel", "ibv_create_cq", "ibv_create_srq", "ibv_create_qp",
          "ibv_modify_qp", "ibv_post_send"})
        calls[name] = DOUBLE(calls)(name);
    for (const auto& [name, count] : calls) {
        EXPECT_NE(count, 0U) << name;
        for (unsigned after = 0; after < count && !HasFailure(); ++after) {
            SCOPED_TRACE(name + " after " + std::to_string(after));
            DOUBLE(reset)("ib");
            DOUBLE(fail)(name.c_str(), EIO, after);
            try_everything();
            EXPECT_STREQ(DOUBLE(take_offences)(), "");
            EXPECT_EQ(counters().live_objects, 0U);
        }
    }
    make_context(self, {.settings = {{"LOG_LEVEL", "warn"}}});
}

} // namespace
} // namespace weft::test
