// Notifications as transfers: sends, and receives that wait for one message.
#include "support.h"

namespace weft::test::agents {
namespace {

Transfer posted(Transfer transfer)
{
    transfer.post();
    return transfer;
}

class Receives : public TransportTest {};
INSTANTIATE_OVER(Receives, remote_transports);

TEST_P(Receives, TakeOneEqualNotificationOfTheirPeerAndLeaveTheRest)
{
    Agent a("a", over(GetParam()));
    Agent b("b", over(GetParam()));
    Agent c("c", over(GetParam()));
    introduce(a, b);
    introduce(a, c);
    Transfer first = posted(a.make_receive("b", "x"));
    Transfer second = posted(a.make_receive("b", "x"));
    finish(posted(c.make_send("a", "x")));
    finish(posted(b.make_send("a", "xy")));
    EXPECT_EQ(first.poll(), State::in_progress);

    Transfer send = b.make_send("a", "x");
    finish(posted(send));
    finish(first);
    EXPECT_EQ(second.poll(), State::in_progress);
    for (int i = 0; i < 3; ++i)
        finish(posted(send));
    finish(second);
    finish(posted(first)); // This one had come before it.
    EXPECT_EQ(first.bytes(), 0U);
    EXPECT_EQ(messages(a, 3), (std::vector<std::string>{"x", "xy", "x"}));
    EXPECT_TRUE(a.notifications().empty());
}

TEST_P(Receives, FailWhenTheirPeerDies)
{
    Child peer([](const Channel& channel) {
        Agent b("b", over(GetParam()));
        channel.send(b.metadata());
        channel.receive();
    });
    Agent a("a", over(GetParam()));
    a.add_peer(peer.receive());
    Transfer receive = posted(a.make_receive("b", "x"));
    finish(posted(a.make_send("b", "connected")));
    EXPECT_EQ(receive.poll(), State::in_progress);
    peer.kill();
    EXPECT_REFUSED(receive.wait(deadline), disconnected, "agent 'b'");
    EXPECT_REFUSED(posted(receive).wait(deadline), disconnected, "agent 'b'");
}

TEST_P(Receives, GetWhatAPeerSentBeforeItWent)
{
    Agent a("a", over(GetParam()));
    Agent b("b", over(GetParam()));
    introduce(a, b);
    finish(posted(b.make_send("a", "x")));
    Transfer waiting = posted(a.make_receive("b", "y"));
    a.remove_peer("b");
    EXPECT_REFUSED(waiting.wait(deadline), disconnected, "agent 'b'");
    EXPECT_REFUSED(a.make_receive("b", "y"), not_found, "'b'");
    Transfer late = posted(a.make_receive("b", "x"));
    finish(late);
    EXPECT_REFUSED(posted(late).wait(deadline), disconnected, "agent 'b'");
}

TEST_P(Receives, TakeNothingOnceCanceledAndEndWithTheirAgent)
{
    Agent a("a", over(GetParam()));
    Agent b("b", over(GetParam()));
    introduce(a, b);
    Transfer receive = a.make_receive("b", "x");
    EXPECT_REFUSED(receive.post("reply"), invalid_argument, "sends no notification");
    posted(receive).cancel();
    EXPECT_REFUSED(receive.wait(deadline), canceled, "");
    b.notify("a", "x");
    EXPECT_EQ(messages(a), std::vector<std::string>{"x"});
    receive.post();
    a.close();
    EXPECT_EQ(receive.poll(), State::canceled);
}

} // namespace
} // namespace weft::test::agents
