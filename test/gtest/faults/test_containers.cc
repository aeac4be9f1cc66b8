// What containers take away, and the networks that they leave.
#include "sandbox.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {
namespace {

/// Confines the process, and then runs the body.
using Confinement = std::function<void(const std::function<void()>& body)>;

Confinement after(const std::function<void()>& change)
{
    return [change](const auto& body) {
        change();
        body();
    };
}

const Confinement unconfined = after([] {});

/// Two confined processes do everything to each other. Returns the protocols that the first used.
std::string exercise_confined(const Transport& transport, const Confinement& one,
                              const Confinement& other)
{
    Child pair([&](const Channel& report) {
        const auto play = [&](const Channel& channel, bool reports) {
            Side side(transport, channel);
            exercise(side, channel);
            EXPECT_TRUE(used_only(side.node, transport));
            if (reports)
                report.send(protocols_used(side.node));
        };
        Child second([&](const Channel& channel) { other([&] { play(channel, false); }); });
        one([&] { play(second, true); });
        EXPECT_TRUE(second.succeeds());
    });
    std::string protocols = pair.receive();
    EXPECT_TRUE(pair.succeeds());
    return protocols;
}

using Container = TransportTest;

TEST_P(Container, NeedsNoPrivilege)
{
    exercise_confined(GetParam(), after(drop_privileges), after(drop_privileges));
    exercise_confined(GetParam(), unconfined, after(drop_privileges));
}

TEST_P(Container, NeedsNoRoomInDevShm)
{
    SKIP_WITHOUT_NAMESPACES();
    in_own_process([] {
        mount_empty("/dev/shm", "1m");
        exercise_confined(GetParam(), unconfined, unconfined);
    });
}

TEST_P(Container, MayDenyTheCrossProcessCopyAndUserfaultfd)
{
    const Confinement denied = after([] {
        forbid({SYS_process_vm_readv, SYS_process_vm_writev, SYS_userfaultfd});
    });
    const Confinement no_reads = after([] { forbid({SYS_process_vm_readv}); });
    const Confinement no_writes = after([] { forbid({SYS_process_vm_writev}); });
    exercise_confined(GetParam(), unconfined, denied);
    exercise_confined(GetParam(), no_reads, no_writes);
    exercise_confined(GetParam(), no_reads, no_reads);
    const std::string protocols = exercise_confined(GetParam(), denied, denied);
    EXPECT_TRUE(GetParam() != shm || !contains(protocols, "zcopy")) << protocols;
}

/// Yama does the same when the ancestor that was named ptracer exits.
TEST_P(Container, MayDenyTheCrossProcessCopyOnlyAfterConnecting)
{
    const auto play = [](Side& side, const Channel& channel) {
        must(flush(side.ep).wait());
        meet(channel);
        forbid({SYS_process_vm_readv, SYS_process_vm_writev});
        exercise(side, channel);
    };
    in_own_process([&] {
        Peer peer(GetParam(), play);
        Side side(GetParam(), peer);
        play(side, peer);
        EXPECT_TRUE(peer.succeeds());
    });
}

TEST_P(Container, FlushesPutsThatLoseTheCrossProcessCopyAndTheirKey)
{
    in_own_process([] {
        Pair p(GetParam());
        const Region target(p.b, Memory::heap, 8 * mib);
        RemoteKey key = unpack_key(p.ab, target.mapping().packed_key().data());
        const Buffer source(target.bytes().size(), 5);
        must(flushed(p.ab, put(p.ab, ConstBytes(source).first(8), {target.address(), key.get()})));
        forbid({SYS_process_vm_readv, SYS_process_vm_writev});
        std::vector<Request> puts;
        for (size_t at = 0; at < source.size(); at += mib)
            puts.push_back(
                put(p.ab, ConstBytes(source).subspan(at, mib), {target.address(at), key.get()}));
        key.reset();
        EXPECT_OK(flush(p.ab).wait());
        EXPECT_TRUE(holds(target.bytes(), 5));
        for (const Request& request : puts)
            EXPECT_OK(request.status());
    });
}

TEST_P(Container, MayHaveItsOwnPidNamespace)
{
    SKIP_WITHOUT_NAMESPACES();
    exercise_confined(GetParam(), unconfined, in_pid_namespace);
    exercise_confined(GetParam(), in_pid_namespace, in_pid_namespace);
}

INSTANTIATE_OVER(Container, remote_transports);

/// Each process is in a network namespace with no device up, so there is no TCP to fall back on.
class SharedDirectory : public ApiTest {
protected:
    static constexpr const char* directory = "/dev/shm";

    static Child in_own_network(const Role& role)
    {
        return Child([&](const Channel& channel) {
            enter_namespaces(CLONE_NEWNET);
            Side side(whatever_is_best, channel, options());
            role(side, channel);
        });
    }

    static void in_container(const std::function<void()>& body)
    {
        in_own_process([&] {
            mount_empty(directory);
            enter_namespaces(CLONE_NEWNET);
            body();
        });
    }

    static Options options() { return {.settings = {{"SHM_SOCKET_DIR", directory}}}; }
    static void expect_no_file() { run("test -z \"$(ls -A /dev/shm)\""); }
};

TEST_F(SharedDirectory, JoinsNetworkNamespacesBySharedMemory)
{
    SKIP_WITHOUT_NAMESPACES();
    in_container([] {
        Child peer = in_own_network(exercise);
        Side side(whatever_is_best, peer, options());
        exercise(side, peer);
        EXPECT_TRUE(used_only(side.node, shm));
        EXPECT_TRUE(contains(protocols_used(side.node), "put/mapped"));
        EXPECT_TRUE(peer.succeeds());
        expect_no_file();
    });
}

TEST_F(SharedDirectory, WaitsForAStoppedPeerAndNoticesADeadOne)
{
    SKIP_WITHOUT_NAMESPACES();
    in_container([] {
        const Child peer = in_own_network(serve);
        Failures failures;
        const Side side(whatever_is_best, peer, options());
        for (const bool survives : {true, false}) {
            stop(peer);
            const Request call = flush(side.node.connect(side.peer_address, &failures));
            settle();
            EXPECT_FALSE(call.done());
            (survives ? resume : make_zombie)(peer);
            EXPECT_EQ(call.wait(), survives ? UCS_OK : UCS_ERR_UNREACHABLE);
        }
        EXPECT_EQ(side.await_failure(), UCS_ERR_CONNECTION_RESET);
        expect_no_file();
    });
}

TEST_F(SharedDirectory, ThatIsMissingOrRelativeIsAnError)
{
    Context context;
    EXPECT_ERROR(try_context(shm, {.settings = {{"SHM_SOCKET_DIR", "/proc/absent"}}}, context));
    EXPECT_EQ(ucp_config_modify(read_config().get(), "SHM_SOCKET_DIR", "relative"),
              UCS_ERR_INVALID_PARAM);
}

TEST_F(SharedDirectory, AndEveryOtherIsLeftEmptyByKilledProcesses)
{
    SKIP_WITHOUT_NAMESPACES();
    in_container([] {
        enter_namespaces(CLONE_NEWIPC);
        for (const char* other : {"/tmp", "/var/tmp", "/run"})
            mount_empty(other);
        must_syscall(chdir("/tmp"));
        const auto die_busy = [](Side& side, const Channel& channel) {
            exercise(side, channel);
            const Region region(side.node, Memory::allocated, mib);
            kill(getpid(), SIGKILL);
        };
        Child first([&](const Channel&) {
            const Child second = in_own_network(die_busy);
            Side side(whatever_is_best, second, options());
            die_busy(side, second);
        });
        EXPECT_TRUE(contains(finishes(first).message(), "status is 9"));
        run("test -z \"$(find /dev/shm /tmp /var/tmp /run -mindepth 1; sed 1d "
            "/proc/sysvipc/shm)\"");
    });
}

using Hosts = TransportTest;

/// Both hosts have each of the decoys' addresses, and list them all before their good link.
void find_each_other_among(size_t decoys, const Transport& transport)
{
    const auto furnish = [&] {
        run("for i in $(seq 1 2 " + std::to_string(decoys) + "); do" +
            "  echo link add decoy$i type veth peer name decoy$((i + 1));"
            "  for j in $i $((i + 1)); do"
            "    echo address add 172.17.$j.1/24 dev decoy$j; echo link set decoy$j up;"
            "  done;"
            "done | ip -batch -");
        await_devices(decoys + 1);
    };
    const auto play = [&](const Channel& channel) {
        Side side(transport, channel, on_all_devices);
        exercise(side, channel);
        EXPECT_TRUE(used_only(side.node, transport));
    };
    const auto near = [&](Child& far) {
        const Clock::time_point start = Clock::now();
        EXPECT_FALSE(Node(whatever_is_best, on_all_devices).address().empty());
        note_time("a context and a worker among " + std::to_string(decoys) + " devices", start);
        play(far);
    };
    on_two_hosts(near, play, furnish);
}

TEST_P(Hosts, FindTheGoodLinkBesideTheSameDecoyBridge)
{
    SKIP_WITHOUT_NAMESPACES();
    find_each_other_among(2, GetParam());
}

TEST_P(Hosts, FindTheGoodLinkAmongTwoHundredInterfaces)
{
    SKIP_WITHOUT_NAMESPACES();
    find_each_other_among(200, GetParam());
}

INSTANTIATE_OVER(Hosts, between_hosts);

} // namespace
} // namespace weft::test
