// Transfers in the order of CUDA streams. No test polls a transfer that a stream waits for.
#include "vram.h"

#include "gtest/gpu/cuda_streams.h"

#include <thread>

namespace weft::test::agents {
namespace {

constexpr size_t cache_size = 64 * block;

void copy_between(CUstream stream, const Allocation& to, const Allocation& from)
{
    const Using scope;
    must(DRIVER(cuMemcpyAsync)(to.address, from.address, from.size, stream));
}

void await_stream(CUstream stream, Caller caller = Caller())
{
    wait_until([&] { return is_idle(stream); }, caller);
}

bool stays_held(CUstream stream)
{
    std::this_thread::sleep_for(30ms);
    return !is_idle(stream);
}

Transfer posted_on(CUstream stream, Transfer transfer)
{
    transfer.post_on(stream);
    return transfer;
}

/// Neither agent has a progress thread: only a waiting stream makes one work.
class Streams : public Gpu {
protected:
    explicit Streams(const std::string& transports = "sm,cuda")
        : a("a", {.workers = 2, .progress_thread = false, .ucx = {{"TLS", transports}}}),
          b("b", {.workers = 2, .ucx = {{"TLS", transports}}})
    {
        introduce(a, b);
        Kernel::load();
        // An agent's first use of a stream may wait for the GPU's kernels.
        Transfer receive = posted_on(theirs, b.make_receive("a", "ready"));
        finish(posted_on(ours, a.make_send("b", "ready")));
        finish(receive);
    }

    Transfer make(Op op, const agent::TransferOptions& options = {})
    {
        const Indices order = shuffled(cache_size / block);
        return a.make_transfer(op, {blocks_of(a, local.region), order},
                               {blocks_of(a, remote.region), order}, options);
    }

    Agent a;
    Agent b;
    Vram local{a, cache_size};
    Vram remote{b, cache_size};
    const Allocation input{cache_size, 1};
    const Allocation output{cache_size, 0};
    CUstream ours = create_stream();
    CUstream theirs = create_stream();
};

class StreamPaths : public Streams, public testing::WithParamInterface<const char*> {
protected:
    StreamPaths() : Streams(GetParam()) {}
};
INSTANTIATE_TEST_SUITE_P(, StreamPaths,
                         testing::Values("sm,cuda", "sm,cuda_copy", "tcp,cuda_copy"));

TEST_P(StreamPaths, WriteFollowsEarlierWorkAndItsReceivePrecedesLater)
{
    std::optional<Kernel> earlier(std::in_place, ours);
    copy_between(ours, local, input);
    Transfer write = posted_on(ours, make(Op::write, {"layer"}));
    Transfer receive = posted_on(theirs, b.make_receive("a", "layer"));
    copy_between(theirs, output, remote);
    EXPECT_TRUE(stays_held(theirs));
    EXPECT_EQ(write.poll(), State::in_progress);
    EXPECT_REFUSED(write.post(), busy, "in progress");

    earlier.reset();
    await_stream(theirs);
    await_stream(ours);
    EXPECT_TRUE(holds(output.contents(), 1));
    EXPECT_EQ(write.poll(), State::done);
    EXPECT_EQ(receive.poll(), State::done);
}

TEST_P(StreamPaths, GraphWritesAndReadsAfreshAtEachLaunch)
{
    const Allocation blank(cache_size, 0);
    Transfer write = make(Op::write, {"layer"});
    Transfer read = make(Op::read);
    const Graph graph(ours, [&] {
        copy_between(ours, local, input);
        write.post_on(ours);
        copy_between(ours, local, blank);
        read.post_on(ours);
        copy_between(ours, output, local);
    });
    EXPECT_EQ(write.poll(), State::idle);
    for (uint64_t seed = 2; seed < 12; ++seed) {
        gpu().upload(input.address, Buffer(cache_size, seed));
        graph.launch();
        await_stream(ours);
        ASSERT_TRUE(holds(output.contents(), seed));
        EXPECT_TRUE(write.wait(0s) && read.wait(0s));
        EXPECT_EQ(messages(b).size(), 1U);
    }
}

TEST_F(Streams, CarryAFileBetweenTwoCopies)
{
    const TemporaryFile file;
    const Vram back(a, cache_size);
    const agent::Region stored = a.register_file({.path = file.path, .length = cache_size});
    copy_between(ours, local, input);
    a.make_transfer(Op::write, whole(a, local.region), whole(a, stored)).post_on(ours);
    a.make_transfer(Op::read, whole(a, back.region), whole(a, stored)).post_on(ours);
    copy_between(ours, output, back);
    await_stream(ours);
    EXPECT_TRUE(holds(output.contents(), 1));
}

TEST_F(Streams, TakeOneTransferManyTimesEachWithItsOwnNotification)
{
    Transfer write = make(Op::write);
    std::optional<Kernel> earlier(std::in_place, ours);
    for (const char* message : {"1", "2", "3"})
        write.post_on(ours, message);
    earlier.reset();
    finish(write);
    EXPECT_EQ(messages(b, 3), (std::vector<std::string>{"1", "2", "3"}));
}

TEST_F(Streams, ThatWaitHoldUpNoOtherTransfer)
{
    gpu().upload(local.address, Buffer(cache_size, 3));
    CUstream third = create_stream();
    Transfer receive = posted_on(ours, a.make_receive("b", "last"));
    Transfer write = make(Op::write, {"behind"});
    write.post_on(ours);
    finish(posted_on(third, make(Op::write, {"beside"})));
    EXPECT_TRUE(holds(remote.contents(), 3));
    Transfer plain = make(Op::write, {"plain"});
    plain.post();
    finish(plain);
    EXPECT_TRUE(stays_held(ours));
    b.notify("a", "last");
    await_stream(ours);
    EXPECT_EQ(messages(b, 3), (std::vector<std::string>{"beside", "plain", "behind"}));
}

TEST_F(Streams, KeepANotificationForAReceiveThatTheyHaveNotComeTo)
{
    std::optional<Kernel> earlier(std::in_place, theirs);
    Transfer receive = posted_on(theirs, b.make_receive("a", "x"));
    for (const char* message : {"x", "x", "y"})
        a.notify("b", message);
    wait_until([&, taken = std::vector<agent::Notification>()]() mutable {
        a.progress();
        taken = b.notifications();
        EXPECT_TRUE(taken.empty() || (taken.size() == 1 && taken[0].message == "y"));
        return !taken.empty();
    });
    earlier.reset();
    finish(receive);
    EXPECT_EQ(messages(b), std::vector<std::string>{"x"});
}

TEST_F(Streams, GoOnAfterAFailureWhichLaterRunsDoNotHide)
{
    const TemporaryFile file;
    const agent::Region stored = a.register_file({.path = file.path, .length = cache_size});
    const List memory = whole(a, local.region);
    Transfer read = a.make_transfer(Op::read, memory, whole(a, stored));
    await_stream((read.post_on(ours), ours)); // The file is too short.
    finish(a.write(memory, whole(a, stored)));
    await_stream((read.post_on(ours), ours));
    EXPECT_EQ(read.poll(), State::failed);
    EXPECT_REFUSED(read.wait(0s), io, file.path);
    finish(posted_on(ours, read));
}

TEST_F(Streams, SkipATransferWhoseRegionHasGoneMeanwhile)
{
    std::optional<Kernel> earlier(std::in_place, ours);
    Dram source(a, block, 1);
    Transfer write = a.make_transfer(Op::write, whole(a, source.region),
                                     {blocks_of(a, remote.region), Indices{0}}, {"never"});
    write.post_on(ours);
    source.region.deregister();
    EXPECT_FALSE(earlier->has_ended());
    EXPECT_REFUSED(write.post_on(ours), not_registered, "deregistered");
    earlier.reset();
    await_stream(ours);
    EXPECT_REFUSED(write.wait(0s), not_registered, "deregistered");
    EXPECT_TRUE(b.notifications().empty());
}

TEST_F(Streams, AreReleasedByACancelWhetherOrNotTheyHaveArrived)
{
    Transfer receive = posted_on(ours, a.make_receive("b", "never"));
    Transfer write = posted_on(ours, make(Op::write, {"never"}));
    receive.post_on(ours);
    EXPECT_TRUE(stays_held(ours));
    write.cancel();
    EXPECT_EQ(write.poll(), State::canceled);
    receive.cancel();
    await_stream(ours);
    EXPECT_EQ(receive.poll(), State::canceled);
    EXPECT_TRUE(b.notifications().empty());
}

TEST_F(Streams, AndGraphsAreReleasedByAClose)
{
    Transfer replayed = make(Op::read);
    const Graph graph(ours, [&] { replayed.post_on(ours); });
    Transfer receive = posted_on(ours, a.make_receive("b", "never"));
    Transfer write = posted_on(ours, make(Op::write));
    EXPECT_TRUE(stays_held(ours));
    a.close();
    graph.launch();
    await_stream(ours);
    for (Transfer* transfer : {&receive, &write, &replayed})
        EXPECT_REFUSED(transfer->wait(deadline), canceled, "");
    EXPECT_REFUSED(write.post_on(ours), closed, "");
}

TEST_F(Gpu, StreamsAndGraphsAreReleasedWhenAPeerIsKilled)
{
    for (const char* transports : {"sm,cuda", "tcp,cuda"}) {
        Child peer([&](const Channel& channel) {
            Agent b("b", with_cuda(transports));
            channel.send(b.metadata());
            channel.receive();
        });
        Agent a("a", {.progress_thread = false, .ucx = {{"TLS", transports}}});
        a.add_peer(peer.receive());
        CUstream receiving = create_stream();
        CUstream sending = create_stream();
        Transfer send = a.make_send("b", "x");
        finish(posted_on(sending, send));
        const Graph graph(sending, [&] { send.post_on(sending); });
        Transfer receive = posted_on(receiving, a.make_receive("b", "never"));
        stop(peer);
        graph.launch();
        graph.launch();
        EXPECT_TRUE(stays_held(receiving) && stays_held(sending));

        peer.kill();
        await_stream(receiving);
        await_stream(sending);
        EXPECT_REFUSED(receive.wait(0s), disconnected, "agent 'b'");
        EXPECT_REFUSED(send.wait(0s), disconnected, "agent 'b'");
    }
}

TEST_F(Gpu, AnAgentsFirstPostOnAStreamMayBeCaptured)
{
    Agent a("a", with_cuda("self,cuda"));
    const Vram source(a, block, 1);
    const Dram target(a, block);
    Transfer write = a.make_transfer(Op::write, whole(a, source.region), whole(a, target.region));
    CUstream stream = create_stream();
    const Graph graph(stream, [&] { write.post_on(stream); });
    EXPECT_REFUSED(write.wait(0s), invalid_argument, "no launch");
    graph.launch();
    await_stream(stream);
    EXPECT_TRUE(write.wait(0s));
    EXPECT_TRUE(holds(target.buffer, 1));
}

TEST_F(Gpu, StreamIsRefusedWhereTheSettingsLeaveOutCuda)
{
    Agent a("a", with_cuda("self,tcp"));
    Transfer send = a.make_send("a", "x");
    EXPECT_REFUSED(send.post_on(create_stream()), unsupported, "TLS");
    EXPECT_EQ(send.poll(), State::idle);
}

using StreamThreads = Streams;

TEST_F(StreamThreads, PostOneTransferOnAStreamEach)
{
    constexpr size_t posts = 20;
    Transfer send = a.make_send("b", "x");
    std::array<std::jthread, 3> threads;
    for (std::jthread& thread : threads) {
        thread = std::jthread([&, stream = create_stream()] {
            for (size_t i = 0; i < posts; ++i)
                send.post_on(stream);
        });
    }
    threads = {};
    finish(send);
    EXPECT_EQ(messages(b, 3 * posts).size(), 3 * posts);
}

} // namespace
} // namespace weft::test::agents
