// Streams and copy threads keep the promises about death, exit, fork and descriptors.
#include "../api/support/threads.h"
#include "rig.h"

#include <unistd.h>

namespace weft::test {
namespace {

constexpr size_t bulk = 8 * mib;

/// With receive_until_striped at the other end.
void send_until_striped(const Side& side)
{
    open_streams(side.ep, [&] { EXPECT_OK(sending(side.ep, large, opening_tag, 1).wait()); });
    EXPECT_OK(sending(side.ep, small, opening_tag, 1).wait());
}

using Streams = ApiTest;

TEST_F(Streams, CloseWhenTheyRestAndOpenAgain)
{
    Pair p(tcp, with_threads());
    const auto sockets = [] {
        return std::ranges::count_if(list_descriptors(), [](int fd) {
            sockaddr_storage peer{};
            socklen_t size = sizeof peer;
            return getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0 ||
                   errno == ENOTCONN;
        });
    };
    settle_all_threads();
    const auto idle = sockets();
    open_streams(p);
    wait_until([&] { return sockets() == idle + 4 * std::ptrdiff_t{stream_count}; });
    {
        const Pause near(p.a); // It takes no call by either side.
        const Pause far(p.b);
        wait_until([&] { return sockets() == idle; });
    }
    open_streams(p);
    EXPECT_TRUE(delivers(p.ab, p.b, bulk));
}

TEST_F(Streams, DeliverACompletedSendHoweverItsSenderEnds)
{
    for (const Ending ending : orderly_endings) {
        SCOPED_TRACE(name_of(ending));
        Peer sender(
            tcp,
            [&](Side& side, const Channel& channel) {
                send_until_striped(side);
                compute_until_told(channel);
                const Transfer first = sending(side.ep, bulk, 2, 2);
                const Transfer last = sending(side.ep, small, 2, 3);
                EXPECT_OK(first.wait());
                EXPECT_OK(last.wait());
                end_sender(ending, side.ep);
            },
            with_threads({.settings = {{"RNDV_THRESH", "inf"}}}));
        const Side side(tcp, sender, with_threads());
        receive_until_striped(side.node);
        sender.send();
        EXPECT_TRUE(receiving(side.node, bulk, 2).brings(bulk, 2));
        EXPECT_TRUE(receiving(side.node, bulk, 2).brings(small, 3));
        EXPECT_TRUE(sender.succeeds());
    }
}

TEST_F(Streams, CompleteASendWhoseReceiverDiesOnceItHasIt)
{
    for (int round = 0; round < 20; ++round) {
        const Peer receiver(
            tcp,
            [](Side& side, const Channel& /*channel*/) {
                receive_until_striped(side.node);
                const Transfer receive = receiving(side.node, mib, 2);
                _exit(receive.wait() == UCS_OK ? 0 : 1);
            },
            with_threads());
        const Side side(tcp, receiver, with_threads());
        send_until_striped(side);
        EXPECT_OK(sending(side.ep, mib, 2, 2).wait());
    }
}

TEST_F(Streams, LetAStoppedReceiverHoldUpNoForcedClose)
{
    const Peer receiver(
        tcp,
        [](Side& side, const Channel& channel) {
            receive_until_striped(side.node);
            const Region region(side.node, Memory::heap, 16 * bulk);
            channel.send(region);
            serve(side, channel);
        },
        with_threads());
    Side side(tcp, receiver, with_threads());
    send_until_striped(side);
    const RemoteRegion remote(receiver, side.ep);
    stop(receiver);
    const Buffer from(16 * bulk);
    const Request request = put(side.ep, from, remote.at());
    settle();
    EXPECT_FALSE(request.done());
    EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
    EXPECT_EQ(request.status(), UCS_ERR_CANCELED);
}

class DeathAmongThreads : public ApiTestWith<Transport> {};

TEST_P(DeathAmongThreads, EndsTransfersEachWay)
{
    const bool has_streams = GetParam() == tcp;
    for (int turns = 1; turns < 1000; turns *= 10) {
        Peer peer(
            GetParam(),
            [&](Side& side, const Channel& channel) {
                if (has_streams) {
                    receive_until_striped(side.node);
                    send_until_striped(side);
                }
                const Region region(side.node, Memory::heap, 4 * bulk);
                channel.send(region);
                serve(side, channel);
            },
            with_threads());
        const Side side(GetParam(), peer, with_threads());
        if (has_streams) {
            send_until_striped(side);
            receive_until_striped(side.node);
        }
        const RemoteRegion remote(peer, side.ep);
        Buffer to(2 * bulk);
        const Buffer from(2 * bulk);
        const std::array requests{get(side.ep, to, remote.at()),
                                  put(side.ep, from, remote.at(2 * bulk)), flush(side.ep)};
        for (int turn = 0; turn < turns; ++turn)
            ucp_worker_progress(side.node.worker());
        peer.kill();
        EXPECT_EQ(side.await_failure(), UCS_ERR_CONNECTION_RESET);
        for (const Request& request : requests)
            EXPECT_TRUE(request.done());
    }
}

INSTANTIATE_OVER(DeathAmongThreads, (std::array{shm, tcp}));

TEST_F(Streams, GoOnBesideAForkedChildThatHasThreadsOfItsOwn)
{
    Pair p(tcp, with_threads());
    open_streams(p);
    const Transfer receive = receiving(p.b, bulk, 2);
    const Transfer send = sending(p.ab, bulk, 2, 2);
    ucp_worker_progress(p.b.worker());
    ucp_worker_progress(p.a.worker());
    Child child([](const Channel& /*channel*/) {
        Pair own(tcp, with_threads());
        open_streams(own);
        EXPECT_TRUE(delivers(own.ab, own.b, bulk));
    });
    EXPECT_TRUE(receive.brings(bulk, 2));
    EXPECT_OK(send.wait());
    EXPECT_TRUE(child.succeeds());
}

TEST_F(Streams, AreNoneForARankThatIsBoundToOneCore)
{
    in_own_process([] {
        cpu_set_t one{};
        CPU_SET(sched_getcpu(), &one);
        must_syscall(sched_setaffinity(0, sizeof one, &one));
        for (const Transport& transport : {tcp, shm}) {
            const Pair p(transport,
                         {.settings = {{"TCP_STREAMS", "auto"}, {"COPY_THREADS", "auto"}}});
            for (int round = 0; round < 3; ++round)
                EXPECT_TRUE(delivers(p.ab, p.b, 2 * bulk));
            EXPECT_EQ(work_of_threads(p.ab) + work_of_threads(p.ba), "");
            EXPECT_TRUE(contains(explanation_of(p.ab), "none, since the affinity mask"));
        }
    });
}

TEST_F(Streams, ServeAListenersClientBothWays)
{
    const Node server_node(tcp, with_threads());
    const Node client_node(tcp, with_threads());
    Server server(server_node);
    Failures failures;
    ucp_ep_h client = dial(client_node, server.port(), failures);
    ucp_ep_h accepted = server.accept(failures);
    open_streams(client, [&] { EXPECT_TRUE(delivers(client, server_node, large)); });
    open_streams(accepted, [&] { EXPECT_TRUE(delivers(accepted, client_node, large)); });
    EXPECT_EQ(failures.count, 0);
}

} // namespace
} // namespace weft::test
