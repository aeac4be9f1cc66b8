// Explanations of device memory, and UCX_ON_STAGING.
#include "fixture.h"

namespace weft::test {
namespace {

constexpr size_t size = several_fragments;

/// Moves `size` bytes from `pair.a`'s area to `pair.b`'s, or back. Returns how that ended there.
ucs_status_t run(weft_operation_t operation, Pair& pair, const Area& local, Area& remote)
{
    if (operation == WEFT_OP_SEND) {
        const Request receive = tag_recv(pair.b, remote.blanked(size), 1);
        const ucs_status_t sent = tag_send(pair.ab, local.filled(size, 1), 1).wait();
        EXPECT_EQ(receive.wait() == UCS_OK, sent == UCS_OK);
        EXPECT_TRUE(sent != UCS_OK || remote.has(size, 1));
        return sent;
    }
    const RemoteKey key = unpack_key(pair.ab, remote.mapping(pair.b).packed_key().data());
    const Remote target{remote.address(size), key.get()};
    const bool is_put = operation == WEFT_OP_PUT;
    (is_put ? local : remote).filled(size, 2);
    (is_put ? remote : local).blanked(size);
    const ucs_status_t status =
        flushed(pair.ab, (is_put ? put : get)(pair.ab, local.data(size), target, {}));
    EXPECT_TRUE(status != UCS_OK || (is_put ? remote : local).has(size, 2));
    return status;
}

ucs_status_t run(weft_operation_t operation, Pair& pair, const Kind& local, const Kind& remote)
{
    Area theirs(remote, size, pair.b);
    return run(operation, pair, Area(local, size, pair.a), theirs);
}

constexpr std::array operations{WEFT_OP_SEND, WEFT_OP_PUT, WEFT_OP_GET};

using GpuPaths = GpuTestWith<Transport>;
INSTANTIATE_OVER(GpuPaths, remote_transports);

TEST_P(GpuPaths, AreThoseThatTheEndpointForetells)
{
    Pair p(GetParam(), with_gpus(GetParam(), {{"RNDV_THRESH", "16k"}}));
    for (const weft_operation_t operation : operations)
        for (const auto& [local, remote] : {std::pair(plain, plain),
                                            {plain, host},
                                            {host, plain},
                                            {managed, managed},
                                            {managed, plain},
                                            {plain, managed}}) {
            if (!local.is_offered())
                continue;
            const weft_question_t question{operation, local.type(), remote.type(), 0};
            weft_path_t path{};
            ASSERT_OK(weft_ep_path(p.ab, &question, size, &path));
            const Meter meter(p.a);
            EXPECT_OK(run(operation, p, local, remote));
            EXPECT_TRUE(meter.started({"", "", path.transport}, path.protocol, size))
                << operation << " between " << local << " and " << remote;
        }
}

TEST_P(GpuPaths, TakeAMessageWhileTheOneBeforeIsStillOnItsWayToTheDevice)
{
    Pair p(GetParam(), with_gpus(GetParam(), {{"RNDV_THRESH", "64k"}}));
    const Area first(plain, medium, p.b);
    const Area second(plain, medium, p.b);
    const std::array receives{tag_recv(p.b, first.blanked(medium), 1),
                              tag_recv(p.b, second.blanked(medium), 2)};
    const Meter meter(p.a);
    const std::array sends{sending(p.ab, medium, 1, 1), sending(p.ab, medium, 2, 2)};
    for (const Request& receive : receives)
        EXPECT_OK(receive.wait());
    for (const Transfer& send : sends)
        EXPECT_OK(send.wait());
    EXPECT_TRUE(meter.started(GetParam(), "eager/multi", 2 * medium, 2));
    EXPECT_TRUE(first.has(medium, 1) && second.has(medium, 2));
    EXPECT_EQ(p.ba_failures.count, 0);
}

using GpuStaging = GpuTest;

TEST_F(GpuStaging, AsAnErrorFailsTheEndpointAndSparesOtherPaths)
{
    for (const weft_operation_t operation : operations) {
        Pair p(shm, with_gpus(shm, {{"ON_STAGING", "error"}}));
        if (plain.has_ipc()) {
            EXPECT_OK(run(operation, p, plain, plain));
        }
        expect_passes(p, Area(plain, small, p.a), Area(host, small, p.b), small);
        EXPECT_ERROR(run(operation, p, plain, host));
        wait_until([&] { return p.ab_failures.count == 1 && p.ba_failures.count == 1; });
        EXPECT_EQ((operation == WEFT_OP_SEND ? p.ba_failures : p.ab_failures).status,
                  UCS_ERR_UNSUPPORTED);
    }
}

TEST_F(GpuStaging, AsAnErrorAtTheSenderAloneFailsToo)
{
    const Node strict(shm, with_gpus(shm, {{"ON_STAGING", "error"}}));
    const Node lax(shm, with_gpus(shm));
    const Area from(plain, size, strict);
    Failures failures;
    const Transfer receive = receiving(lax, size, 1);
    EXPECT_EQ(tag_send(strict.connect(lax.address(), &failures), from.filled(size, 1), 1).wait(),
              UCS_ERR_UNSUPPORTED);
    EXPECT_ERROR(receive.wait());
}

TEST_F(GpuStaging, AsAWarningSaysWhyOnce)
{
    expect_in_new_process([] { // The log remembers what it has said.
        const std::string log = output_of([] {
            Pair p(shm, with_gpus(shm, {{"ON_STAGING", "warn"}}));
            for (const weft_operation_t operation : {WEFT_OP_PUT, WEFT_OP_PUT, WEFT_OP_GET})
                EXPECT_OK(run(operation, p, plain, host));
        });
        EXPECT_EQ(lines_of(log).size(), 1U) << log;
        EXPECT_TRUE(
            contains(log, " memory and the peer's host memory over shm is staged through the host: "
                          "the two buffers are in different types of memory; keep both"));
    });
}

TEST_F(GpuStaging, OfOneBufferIsRememberedInTheExplanation)
{
    if (!pooled.is_offered() || !pooled.has_ipc())
        GTEST_SKIP() << "this vendor has no memory that only its kind keeps from IPC";
    Pair p(shm, with_gpus(shm));
    EXPECT_OK(run(WEFT_OP_SEND, p, pooled, pooled));
    const weft_question_t question{WEFT_OP_SEND, pooled.type(), pooled.type(), 0};
    EXPECT_TRUE(
        contains(printed([&](FILE* stream) { must(weft_ep_explain(p.ab, &question, stream)); }),
                 "seen so far: peers cannot import some device memory: "));
}

} // namespace
} // namespace weft::test
