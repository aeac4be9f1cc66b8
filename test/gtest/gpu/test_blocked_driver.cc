// A context answers handshakes while a call that it makes in the background is stuck in the driver.
#include "fixture.h"

namespace weft::test {
namespace {

using BlockedDriverThreads = GpuTest;

/// Waits until a thread is stuck, and connects two new workers of the node's context meanwhile.
void expect_handshake_beside_blocked_call(const Node& node)
{
    const Pause idle(node);
    EXPECT_TRUE(eventually([] { return CONTROL(gpu_double_blocked)() == 1; }));
    const Context context(node.context(), [](ucp_context_h /*borrowed*/) {});
    const Node caller(context);
    const Node callee(context);
    Failures failures;
    const Buffer sent(small, 1);
    Buffer received(small);
    const Request send = tag_send(caller.connect(callee.address(), &failures), sent, 1);
    EXPECT_OK(tag_recv(callee, received, 1).wait());
    EXPECT_OK(send.wait());
    EXPECT_TRUE(holds(received.bytes(), 1));
    EXPECT_EQ(CONTROL(gpu_double_blocked)(), 1U) << "the handshake has waited for the driver";
    CONTROL(gpu_double_reset)();
}

TEST_F(BlockedDriverThreads, SubmittingHeldCopiesDelaysNoHandshake)
{
    SKIP_ON_HARDWARE("blocks calls");
    Pair p(shm, with_gpus(shm));
    const Area from(plain, small);
    const Area to(host, small);
    expect_passes(p, from, to, small);

    const auto payload = from.filled(small, 2);
    for (const char* call : gpu().submitting)
        CONTROL(gpu_double_block)(call);
    const Request send = tag_send(p.ab, payload, 2);
    expect_handshake_beside_blocked_call(p.a);
    EXPECT_OK(tag_recv(p.b, to.blanked(small), 2).wait());
    EXPECT_OK(send.wait());
    EXPECT_TRUE(to.has(small, 2));
}

TEST_F(BlockedDriverThreads, ExportingDelaysNoHandshake)
{
    SKIP_ON_HARDWARE("blocks calls");
    if (!gpu().ipc)
        GTEST_SKIP() << "this vendor has no IPC transport";
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        Area own(plain, large);
        own.filled(large, side.is_first ? 1 : 2);
        const Access access(side, own, large);
        if (side.is_first)
            CONTROL(gpu_double_block)(gpu().sharing[0]);
        side.meet();
        if (side.is_first)
            expect_handshake_beside_blocked_call(side.node);
        else
            EXPECT_OK(get(side.ep, own.data(large), access.remote).wait());
        side.meet();
        EXPECT_TRUE(own.has(large, 1));
    });
}

} // namespace
} // namespace weft::test
