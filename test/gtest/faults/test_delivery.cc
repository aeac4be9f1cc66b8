// A send that has completed arrives, however its sender ends and whenever its receiver looks.
#include "sandbox.h"

#include <fstream>

namespace weft::test {
namespace {

using FirstSend = TransportTest;
INSTANTIATE_OVER(FirstSend, between_processes);

TEST_P(FirstSend, ArrivesThoughTheReceiverFirstProgressesAfterTheSenderHasGone)
{
    std::vector endings(orderly_endings.begin(), orderly_endings.end());
    if (GetParam() != rc) // An adapter needs a moment to send what is posted.
        endings.push_back(Ending::die);
    for (const Ending ending : endings) {
        SCOPED_TRACE(name_of(ending));
        Child sender([&](const Channel& channel) {
            const Node node(GetParam());
            ucp_ep_h ep = node.connect(channel.receive());
            EXPECT_OK(sending(ep, small, 1, 1).request.status());
            end_sender(ending, ep);
        });
        const Node node(GetParam());
        {
            const Pause busy(node);
            sender.send(node.address());
            EXPECT_TRUE(sender.succeeds());
        }
        EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
    }
}

TEST_P(FirstSend, OnAStreamReachesAnEndpointThatIsMadeAfterTheSenderHasGone)
{
    for (const bool has_noticed : {false, true}) {
        for (const Ending ending : orderly_endings) {
            SCOPED_TRACE(testing::Message() << name_of(ending) << ", noticed: " << has_noticed);
            Child sender([&](const Channel& channel) {
                const Node node(GetParam());
                channel.send(node.address());
                ucp_ep_h ep = node.connect(channel.receive());
                const Buffer words(small, 1);
                EXPECT_OK(stream_send(ep, words).wait());
                end_sender(ending, ep);
            });
            Failures failures;
            const Node node(GetParam(), quiet);
            const std::string address = sender.receive();
            {
                const Pause busy(node);
                sender.send(node.address());
                EXPECT_TRUE(sender.succeeds());
            }
            if (has_noticed)
                settle();
            ucp_ep_h ep = node.connect(address, &failures);
            Buffer words(small);
            ASSERT_EQ(stream_recv_all(ep, words).wait(), UCS_OK);
            EXPECT_TRUE(holds(words, 1));
            EXPECT_NE(stream_recv(ep, words).wait(), UCS_OK);
            settle();
            EXPECT_EQ(failures.count, 1);
            EXPECT_OK(close_endpoint(ep).wait());
        }
    }
}

TEST_P(FirstSend, OnAStreamIsFollowedByAnErrorIfTheNextWasLeftAtASenderThatHasGone)
{
    Child sender([&](const Channel& channel) {
        const Node node(GetParam());
        channel.send(node.address());
        ucp_ep_h ep = node.connect(channel.receive());
        const Buffer words(small, 1);
        const Buffer too_much(8 * mib, 2);
        EXPECT_OK(stream_send(ep, words).wait());
        const Request left = stream_send(ep, too_much);
        settle();
        end_sender(Ending::exit, ep);
    });
    Options options = quiet;
    options.settings["UNEXPECTED_BUDGET"] = "4M";
    Failures failures;
    const Node node(GetParam(), options);
    const std::string address = sender.receive();
    {
        const Pause busy(node);
        sender.send(node.address());
        EXPECT_TRUE(sender.succeeds());
    }
    ucp_ep_h ep = node.connect(address, &failures);
    wait_until([&] { return failures.count == 1; });
    settle();
    Buffer words(small);
    ASSERT_EQ(stream_recv_all(ep, words).wait(), UCS_OK);
    EXPECT_TRUE(holds(words, 1));
    EXPECT_ERROR(stream_recv(ep, words).wait());
    EXPECT_OK(close_endpoint(ep).wait());
}

TEST_P(FirstSend, ToAStoppedPeerReturnsAndIsNotCompleteUntilThatResumes)
{
    Child receiver([](const Channel& channel) {
        const Node node(GetParam());
        channel.send(node.address());
        EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
        channel.receive();
    });
    const Node node(GetParam());
    const std::string address = receiver.receive();
    stop(receiver);
    const Transfer send = sending(node.connect(address), small, 1, 1);
    settle();
    EXPECT_FALSE(send.request.done());
    resume(receiver);
    EXPECT_OK(send.wait());
    receiver.send();
    EXPECT_TRUE(receiver.succeeds());
}

TEST_P(FirstSend, OfAClientIsNotCompleteUntilItIsAccepted)
{
    Failures failures;
    const Node server_node(GetParam());
    const Node client_node(GetParam());
    Server server(server_node);
    const Transfer send = sending(dial(client_node, server.port(), failures), small, 1, 1);
    wait_until([&] { return server.waiting() != 0; });
    EXPECT_FALSE(send.request.done());
    server.accept(failures);
    EXPECT_OK(send.wait());
    EXPECT_TRUE(receiving(server_node, small, 1).brings(small, 1));
}

constexpr size_t message_size = 4 * kib;

Request send_numbered(ucp_ep_h ep, const Buffer& payload, const size_t& number, uint32_t attr = 0)
{
    return am_send(
        ep, am_id, bytes_at(const_cast<size_t*>(&number), sizeof number), payload,
        Params().flags(UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_COPY_HEADER).attr(attr));
}

/// A word from the receiver is what makes the kernel throw away a closed socket's bytes.
void speak_and_expect_numbered(const Side& side, Inbox& inbox, size_t count)
{
    const Buffer word(8, 1);
    const Request speaking = tag_send(side.ep, word, 1);
    for (size_t number = 0; number < count; ++number) {
        const Inbox::Message message = inbox.take();
        ASSERT_EQ(memcmp(message.call.header.data(), &number, sizeof number), 0);
        ASSERT_TRUE(holds(message.payload, 1));
    }
    speaking.wait();
}

class BusyReceiver : public TransportTest {
protected:
    /// Sends until the receiver's buffers are full, and ends. All that completed must arrive.
    static void fill_and_end(Ending ending, uint32_t attr)
    {
        SCOPED_TRACE(name_of(ending));
        const Buffer payload(message_size, 1);
        Peer sender(
            GetParam(),
            [&](Side& side, const Channel& channel) {
                channel.receive();
                size_t count = 0;
                for (;; ++count) {
                    const Request send = send_numbered(side.ep, payload, count, attr);
                    ucp_worker_progress(side.node.worker());
                    if (!send.done())
                        settle();
                    if (send.status() != UCS_OK)
                        break;
                }
                channel.send(std::to_string(count));
                end_sender(ending, side.ep);
            },
            quiet);
        const Side side(GetParam(), sender, quiet);
        Inbox inbox(side.node);
        std::optional<Pause> busy(side.node);
        sender.send();
        const size_t count = std::stoul(sender.receive());
        EXPECT_GT(count, 0U);
        EXPECT_TRUE(sender.succeeds());
        busy.reset();
        speak_and_expect_numbered(side, inbox, count);
    }
};
INSTANTIATE_OVER(BusyReceiver, between_processes);

TEST_P(BusyReceiver, GetsEverySendThatCompletedAndHoldsUpNoEnding)
{
    for (const Ending ending : {Ending::exit, Ending::clean_up, Ending::forced_close})
        fill_and_end(ending, 0);
}

TEST_P(BusyReceiver, GetsEverySendThatWasForcedToCompleteAtOnce)
{
    for (const Ending ending : orderly_endings)
        fill_and_end(ending, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
}

/// Whether a socket of this network namespace has dropped a segment for lack of memory.
bool has_receive_queue_dropped()
{
    std::ifstream file("/proc/net/netstat");
    std::string names;
    std::string values;
    std::getline(std::getline(file, names), values);
    std::istringstream name_row(names);
    std::istringstream value_row(values);
    for (std::string name, value; name_row >> name && value_row >> value;)
        if (name == "TCPRcvQDrop")
            return value != "0";
    return false;
}

/// The kernel rounds its window up for each short segment, and so promises more than it can hold.
TEST(Loopback, LosesNoSendThatAFullReceiveBufferHasDropped)
{
    SKIP_WITHOUT_NAMESPACES();
    in_own_process([] {
        enter_namespaces(CLONE_NEWNET);
        run("ip link set lo up && echo 4096 131072 1000000 >/proc/sys/net/ipv4/tcp_rmem");
        const Buffer payload(200, 1);
        Peer sender(
            tcp,
            [&](Side& side, const Channel& channel) {
                channel.receive();
                size_t count = 0;
                for (; !has_receive_queue_dropped(); ++count) {
                    const Request send = send_numbered(side.ep, payload, count);
                    const Clock::time_point until = Clock::now() + 500ms;
                    do
                        ucp_worker_progress(side.node.worker());
                    while (!send.done() && Clock::now() < until);
                    if (!send.done())
                        break;
                }
                channel.send(std::to_string(count));
                end_sender(Ending::exit, side.ep);
            },
            quiet);
        const Side side(tcp, sender, quiet);
        Inbox inbox(side.node);
        std::optional<Pause> busy(side.node);
        sender.send();
        const size_t count = std::stoul(sender.receive());
        is_readable(sender.descriptor(), 100ms); // The sender may end, or wait for the receiver.
        busy.reset();
        speak_and_expect_numbered(side, inbox, count);
        EXPECT_TRUE(sender.succeeds());
    });
}

/// The sender waits for a word, sends, says so, and ends.
void lose_packets_while_it_ends(const Child& sender)
{
    run("nft 'add table inet cut; add chain inet cut in "
        "{ type filter hook input priority 0; policy drop; }'");
    meet(sender);
    EXPECT_FALSE(is_readable(sender.descriptor(), 50ms)) << "the sender has ended";
    run("nft delete table inet cut");
}

using LossyNetwork = TransportTest;
INSTANTIATE_OVER(LossyNetwork, between_hosts);

TEST_P(LossyNetwork, IsWaitedOutByEveryOrderlyEnding)
{
    SKIP_WITHOUT_NAMESPACES();
    if (!has_program("nft"))
        GTEST_SKIP() << "nftables is not installed";
    constexpr size_t count = 2;
    for (const Ending ending : orderly_endings) {
        SCOPED_TRACE(name_of(ending));
        const auto far = [&](const Channel& channel) {
            const Side side(GetParam(), channel, on_all_devices);
            channel.receive();
            for (size_t number = 0; number < count; ++number)
                EXPECT_OK(send_numbered(side.ep, Buffer(message_size, 1), number).wait());
            channel.send();
            end_sender(ending, side.ep);
        };
        const auto near = [&](Child& sender) {
            const Side side(GetParam(), sender, on_all_devices);
            Inbox inbox(side.node);
            lose_packets_while_it_ends(sender);
            speak_and_expect_numbered(side, inbox, count);
        };
        on_two_hosts(near, far);
    }
}

TEST_P(LossyNetwork, IsWaitedOutForAReplyThatFollowsAClose)
{
    SKIP_WITHOUT_NAMESPACES();
    if (!has_program("nft"))
        GTEST_SKIP() << "nftables is not installed";
    const Buffer payload(message_size, 1);
    const auto far = [&](const Channel& channel) {
        Side side(GetParam(), channel, on_all_devices);
        Inbox inbox(side.node);
        EXPECT_OK(close_endpoint(side.ep).wait());
        channel.send();
        ucp_ep_h reply_ep = inbox.take().call.reply_ep;
        meet(channel);
        channel.receive();
        EXPECT_OK(send_numbered(reply_ep, payload, 0).wait());
        channel.send();
        end_sender(Ending::exit, reply_ep);
    };
    const auto near = [&](Child& sender) {
        const Side side(GetParam(), sender, on_all_devices);
        Inbox inbox(side.node);
        sender.receive();
        EXPECT_OK(
            am_send(side.ep, am_id, {}, payload, Params().flags(UCP_AM_SEND_FLAG_REPLY)).wait());
        meet(sender);
        lose_packets_while_it_ends(sender);
        speak_and_expect_numbered(side, inbox, 1);
    };
    on_two_hosts(near, far);
}

} // namespace
} // namespace weft::test
