// The cross-process copy under Yama's ptrace_scope=1, which the Soft-RoCE guest provides.
#include "../api/support/counters.h"
#include "sandbox.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <list>

namespace weft::test {
namespace {

/// A process somewhere in a tree, which does what the test tells it. All are forks of the test, so
/// a function or an earlier object has the same address in each.
class Actor {
public:
    using Deed = std::string (*)(Actor& self, const std::string& argument);

    Actor()
    {
        std::array<int, 2> ends{};
        must_syscall(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()));
        near_ = Channel(ends[0]);
        far_ = Channel(ends[1]);
    }

    void tell(Deed deed, const std::string& argument = "") const
    {
        near_.send(std::to_string(reinterpret_cast<uintptr_t>(deed)) + ' ' + argument);
    }

    std::string answer() const
    {
        const std::string reply = await(near_, deadline);
        EXPECT_EQ(reply[0], '+') << "a check failed in another process";
        return reply.substr(1);
    }

    std::string ask(Deed deed, const std::string& argument = "") const
    {
        tell(deed, argument);
        return answer();
    }

    [[noreturn]] void obey()
    {
        for (;;) {
            const std::string order = await(far_, 3 * deadline);
            const auto deed = reinterpret_cast<Deed>(std::stoull(order)); // NOLINT(*-int-to-ptr)
            const std::string result = deed(*this, order.substr(order.find(' ') + 1));
            must_syscall(fflush(nullptr));
            far_.send((testing::Test::HasFailure() ? '-' : '+') + result);
        }
    }

    void start(const Actor& child) const
    {
        ask(
            [](Actor& self, const std::string& address) {
                auto* actor = reinterpret_cast<Actor*>(std::stoull(address)); // NOLINT(*-to-ptr)
                self.children_.emplace_back([actor](const Channel&) { actor->obey(); });
                return std::string();
            },
            std::to_string(address_of(&child)));
    }

    const Node& node(const Options& options = {})
    {
        return node_ ? *node_ : node_.emplace(shm, options);
    }

    ucp_ep_h endpoint(const std::string& address)
    {
        ucp_ep_h& ep = endpoints_[address];
        return ep != nullptr ? ep : ep = node().connect(address, &failures_);
    }

    void clean_up()
    {
        endpoints_.clear();
        node_.reset();
    }

private:
    /// It sleeps, since there are more actors than cores.
    static std::string await(const Channel& channel, std::chrono::seconds patience)
    {
        if (!is_readable(channel.descriptor(), patience))
            give_up("the other process says nothing");
        return channel.receive();
    }

    Channel near_;
    Channel far_;
    std::list<Child> children_;
    Failures failures_;
    std::optional<Node> node_;
    std::map<std::string, ucp_ep_h> endpoints_;
};

/// Has an actor call a function that needs no argument and gives no answer.
template <void (*Action)(Actor&)>
std::string doing(Actor& self, const std::string& /*unused*/)
{
    Action(self);
    return "";
}

void start_session(Actor& /*self*/)
{
    must_syscall(setsid());
}

void admit_anybody(Actor& /*self*/)
{
    must_syscall(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY));
}

void refuse_to_grant(Actor& self)
{
    self.node({.settings = {{"SHM_PTRACER", "n"}}});
}

void leave_out_cma(Actor& self)
{
    self.node({.settings = {{"TLS", "posix"}}});
}

void forbid_copies(Actor& /*self*/)
{
    forbid({SYS_process_vm_readv, SYS_process_vm_writev});
}

void clean_up(Actor& self)
{
    self.clean_up();
}

void open_and_close_another_context(Actor& /*self*/)
{
    make_context(shm);
}

void outlive_parent(Actor& /*self*/)
{
    must_syscall(prctl(PR_SET_PDEATHSIG, 0));
}

std::string own_pid(Actor& /*self*/, const std::string& /*unused*/)
{
    return std::to_string(getpid());
}

std::string own_address(Actor& self, const std::string& /*unused*/)
{
    return self.node().address();
}

std::string admit_process(Actor& /*self*/, const std::string& pid)
{
    must_syscall(prctl(PR_SET_PTRACER, std::stoul(pid)));
    return "";
}

std::string try_reading(Actor& self, const std::string& pid)
{
    char byte = 0;
    const iovec local{&byte, 1};
    const iovec remote{&self, 1};
    return process_vm_readv(std::stoi(pid), &local, 1, &remote, 1, 0) == 1 ? "yes" : "no";
}

std::string swap_messages(Actor& self, const std::string& address)
{
    const Meter meter(self.node());
    const Transfer out = sending(self.endpoint(address), mib, 1, 7);
    EXPECT_TRUE(receiving(self.node(), mib, 1).brings(mib, 7));
    EXPECT_OK(out.wait());
    return meter.count("rndv/get") != 0 ? "yes" : "no";
}

bool can_read(const Actor& reader, const Actor& target)
{
    return reader.ask(try_reading, target.ask(own_pid)) == "yes";
}

/// Each sends the other a long message. Returns how many of the two went by the kernel's get.
int gets_between(const Actor& one, const Actor& other)
{
    const std::string address = one.ask(own_address);
    one.tell(swap_messages, other.ask(own_address));
    other.tell(swap_messages, address);
    return (one.answer() == "yes" ? 1 : 0) + (other.answer() == "yes" ? 1 : 0);
}

/// shell ─┬─ stranger
///        └─ launcher ─┬─ cousin
///                     └─ wrapper ─┬─ one
///                                 └─ two
class Yama : public ApiTest {
protected:
    void SetUp() override
    {
        ApiTest::SetUp();
        if (std::ifstream("/proc/sys/kernel/yama/ptrace_scope").get() != '1')
            GTEST_SKIP() << "kernel.yama.ptrace_scope is not 1";
        tree_.emplace([this](const Channel&) {
            drop_privileges();
            prctl(PR_SET_PDEATHSIG, SIGKILL); // A change of user clears it.
            shell.obey();
        });
        shell.start(stranger);
        shell.start(launcher);
        launcher.start(cousin);
        launcher.start(wrapper);
    }

    void start_ranks() const
    {
        wrapper.start(one);
        wrapper.start(two);
    }

    Actor shell, stranger, launcher, cousin, wrapper, one, two;

private:
    std::optional<Child> tree_;
};

TEST_F(Yama, LetsSiblingsCopyAndNobodyElse)
{
    start_ranks();
    one.ask(own_address);
    EXPECT_FALSE(can_read(two, one));
    EXPECT_EQ(gets_between(one, two), 2);
    for (const Actor* outsider : {&cousin, &stranger})
        EXPECT_FALSE(can_read(*outsider, one) || can_read(*outsider, two));
}

TEST_F(Yama, WidensTheGrantAsPeersNeedAndWithdrawsItWithTheLastContext)
{
    start_ranks();
    two.ask(doing<start_session>);
    EXPECT_EQ(gets_between(one, two), 2);
    EXPECT_EQ(gets_between(two, cousin), 2);
    EXPECT_EQ(gets_between(one, cousin), 2);
    one.ask(doing<open_and_close_another_context>);
    EXPECT_EQ(gets_between(one, two), 2);
    EXPECT_FALSE(can_read(stranger, one));
    one.ask(doing<clean_up>);
    EXPECT_FALSE(can_read(two, one) || can_read(cousin, one));
}

TEST_F(Yama, NeverNarrowsTheGrant)
{
    start_ranks();
    EXPECT_EQ(gets_between(one, cousin), 2);
    EXPECT_EQ(gets_between(one, two), 2);
    EXPECT_TRUE(can_read(cousin, one));
    EXPECT_FALSE(can_read(cousin, two));
}

TEST_F(Yama, LetsAForkedChildCopyFromItsParentAndInheritNothing)
{
    EXPECT_EQ(gets_between(wrapper, cousin), 2);
    start_ranks();
    EXPECT_EQ(gets_between(one, two), 2);
    EXPECT_FALSE(can_read(cousin, one));
    EXPECT_EQ(gets_between(launcher, one), 2);
    EXPECT_FALSE(can_read(cousin, one) || can_read(stranger, launcher));
}

TEST_F(Yama, GrantsNothingBeyondTheJob)
{
    wrapper.ask(doing<start_session>);
    start_ranks();
    one.ask(doing<start_session>);
    cousin.ask(doing<refuse_to_grant>);
    EXPECT_EQ(gets_between(one, cousin), 0);
    EXPECT_FALSE(can_read(cousin, one) || can_read(two, one));
    EXPECT_EQ(gets_between(one, two), 2);
}

TEST_F(Yama, GrantsNothingIfTheSettingRefuses)
{
    start_ranks();
    one.ask(doing<refuse_to_grant>);
    two.ask(doing<refuse_to_grant>);
    EXPECT_EQ(gets_between(one, two), 0);
    EXPECT_FALSE(can_read(one, two) || can_read(two, one));
}

TEST_F(Yama, GrantsNothingToAPeerThatCannotCopy)
{
    start_ranks();
    two.ask(doing<leave_out_cma>);
    EXPECT_EQ(gets_between(one, two), 0);
    EXPECT_FALSE(can_read(one, two) || can_read(two, one));
    cousin.ask(doing<forbid_copies>);
    gets_between(one, cousin);
    EXPECT_FALSE(can_read(two, one));
}

TEST_F(Yama, LeavesTheApplicationsOwnGrantAlone)
{
    start_ranks();
    one.ask(doing<admit_anybody>);
    EXPECT_EQ(gets_between(one, two), 2);
    one.ask(doing<clean_up>);
    EXPECT_TRUE(can_read(stranger, one));
}

TEST_F(Yama, ShutsOutNoPeerThatTheApplicationLetIn)
{
    start_ranks();
    one.ask(admit_process, cousin.ask(own_pid));
    EXPECT_EQ(gets_between(one, cousin), 2);
    EXPECT_EQ(gets_between(one, two), 2);
    EXPECT_TRUE(can_read(cousin, one));
}

TEST_F(Yama, StillDeliversMessagesWhenTheAncestorHasGone)
{
    start_ranks();
    EXPECT_EQ(gets_between(one, two), 2);
    for (const Actor* orphan : {&one, &two})
        orphan->ask(doing<outlive_parent>);
    must_syscall(kill(std::stoi(wrapper.ask(own_pid)), SIGKILL));
    wait_until([&] { return !can_read(one, two); });
    gets_between(one, two);
    for (const Actor* orphan : {&one, &two})
        must_syscall(kill(std::stoi(orphan->ask(own_pid)), SIGKILL));
}

using FeignedYama = ApiTest;

/// Takes the handshake's extra step on any kernel, and so under the sanitizers.
TEST_F(FeignedYama, IsSeenByOneSideOrBoth)
{
    SKIP_WITHOUT_NAMESPACES();
    const auto feign = [] {
        std::string boot;
        std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
        mount_empty("/proc/sys/kernel");
        run("cd /proc/sys/kernel; mkdir yama random; echo 1 >yama/ptrace_scope; echo " + boot +
            " >random/boot_id");
    };
    for (const bool is_seen_by_both : {false, true}) {
        in_own_process([&] {
            is_seen_by_both ? feign() : void();
            Peer peer(shm, exercise);
            is_seen_by_both ? void() : feign();
            Side side(shm, peer);
            exercise(side, peer);
            EXPECT_TRUE(peer.succeeds());
        });
    }
}

} // namespace
} // namespace weft::test
