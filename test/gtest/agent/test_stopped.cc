// A peer that is stopped in the middle of a transfer costs only itself.
#include "support.h"

#include <csignal>
#include <future>
#include <thread>

namespace weft::test::agents {
namespace {

constexpr size_t copy_size = 16 * mib;

agent::Options with_short_linger(const Transport& transport)
{
    agent::Options options = over(transport);
    options.linger = 50ms;
    return options;
}

/// The peer has a region, and does `its_op` on the owner's without end, if it is given one.
class StoppedPeer : public TransportTest {
protected:
    void start(std::optional<Op> its_op)
    {
        peer.emplace([&](const Channel& parent) {
            Agent agent("peer", over(GetParam()));
            const Dram memory(agent, copy_size, 2);
            const std::string owner_name = agent.add_peer(parent.receive());
            const List theirs = whole(agent, agent.regions(owner_name).at(0));
            parent.send(agent.metadata());
            Transfer copy =
                agent.make_transfer(its_op.value_or(Op::read), whole(agent, memory.region), theirs);
            const auto repeat = [&] {
                for (copy.post("running"); copy.wait() && its_op;)
                    copy.post("");
            };
            static_cast<void>(throws(repeat, Errc::disconnected, ""));
            parent.send("no more transfers");
            parent.receive();
        });
        owner.emplace("owner", with_short_linger(GetParam()));
        shared.emplace(*owner, copy_size, 1);
        peer->send(owner->metadata());
        owner->add_peer(peer->receive());
        messages(*owner, its_op ? 3 : 1);
    }

    /// Stops it while the owner's own transfers keep it busy, and returns the last of them.
    Transfer stop_during(Op op)
    {
        const List local = whole(*owner, shared->region);
        const List remote = whole(*owner, owner->regions("peer").at(0));
        std::array<Transfer, 8> transfers;
        for (Transfer& transfer : transfers)
            (transfer = owner->make_transfer(op, local, remote)).post();
        finish(transfers[1]);
        stop(*peer);
        return transfers.back();
    }

    void expect_others_are_served()
    {
        const Dram there(*owner, block, 3);
        Agent third("third", over(GetParam()));
        Dram here(third, block);
        third.connect("127.0.0.1", owner->listen("127.0.0.1"));
        finish(third.read(whole(third, here.region), whole(third, there.region), {"read"}));
        EXPECT_TRUE(holds(here.buffer, 3));
        blank(here.buffer.bytes());
        finish(owner->write(whole(*owner, there.region), whole(*owner, here.region), {"written"}));
        EXPECT_TRUE(holds(here.buffer, 3));
    }

    /// Well short of the 10 s for which UCP waits for a silent peer.
    void expect_to_return(const std::function<void()>& call)
    {
        auto running = std::async(std::launch::async, call);
        if (running.wait_for(deadline / 4) != std::future_status::ready) {
            ADD_FAILURE() << "the call waits for the stopped peer";
            peer->kill();
        }
    }

    void TearDown() override
    {
        peer.reset();
        TransportTest::TearDown();
    }

    std::optional<Agent> owner;
    std::optional<Dram> shared;
    std::optional<Child> peer;
};
constexpr std::array stopped_links{shm, shm_without_cma, tcp};
INSTANTIATE_OVER(StoppedPeer, stopped_links);

TEST_P(StoppedPeer, ThatReadsHoldsUpNoDeregistrationOrClose)
{
    start(Op::read);
    stop(*peer);
    expect_to_return([&] { shared->region.deregister(); });
    expect_to_return([&] { expect_others_are_served(); });
    expect_to_return([&] { owner->close(); });
}

TEST_P(StoppedPeer, ThatWritesHoldsUpNothingAndWritesNoMore)
{
    start(Op::write);
    owner->notify("peer", "so that there is a connection to cut");
    stop(*peer);
    expect_to_return([&] { shared->region.deregister(); });
    blank(shared->buffer.bytes());
    expect_to_return([&] { expect_others_are_served(); });
    expect_to_return([&] { owner->remove_peer("peer"); });
    must_syscall(kill(peer->pid(), SIGCONT));
    peer->receive();
    EXPECT_TRUE(is_blank(shared->buffer));
}

TEST_P(StoppedPeer, ThatHelpsWithAWriteHoldsUpNoClose)
{
    start({});
    Transfer last = stop_during(Op::write);
    owner->notify("peer", std::string(4 * mib, 'x'));
    expect_to_return([&] { owner->close(); });
    EXPECT_NE(last.poll(), State::in_progress);
}

TEST_P(StoppedPeer, ThatHelpsWithAReadCanBeRemoved)
{
    start({});
    Transfer last = stop_during(Op::read);
    expect_to_return([&] { expect_others_are_served(); });
    expect_to_return([&] { owner->remove_peer("peer"); });
    EXPECT_NE(last.poll(), State::in_progress);
}

TEST_P(StoppedPeer, ThatHasNeverAnsweredHoldsUpNoClose)
{
    Child silent([&](const Channel& parent) {
        const Agent agent("silent", over(GetParam()));
        parent.send(agent.metadata());
        parent.receive();
    });
    start({});
    owner->add_peer(silent.receive());
    stop(silent);
    owner->notify("silent", "hello");
    expect_to_return([&] { owner->close(); });
}

} // namespace
} // namespace weft::test::agents
