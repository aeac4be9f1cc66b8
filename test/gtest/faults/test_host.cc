// What the library owes to the process that hosts it, and to that process's children.
#include "rig.h"

#include <fcntl.h>
#include <link.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {
namespace {

std::vector<void (*)(int)> dispositions()
{
    std::vector<void (*)(int)> handlers;
    for (int signal = 1; signal < NSIG; ++signal)
        if (struct sigaction action = {}; sigaction(signal, nullptr, &action) == 0)
            handlers.push_back(action.sa_handler);
    return handlers;
}

std::string code_of_libc()
{
    const auto copy = [](dl_phdr_info* object, size_t, void* code) {
        for (const ElfW(Phdr) & part : std::span(object->dlpi_phdr, object->dlpi_phnum))
            if (contains(object->dlpi_name, "/libc.so") && (part.p_flags & PF_X) != 0)
                static_cast<std::string*>(code)->append( // NOLINTNEXTLINE(*-no-int-to-ptr)
                    reinterpret_cast<const char*>(object->dlpi_addr + part.p_vaddr), part.p_memsz);
        return 0;
    };
    std::string code;
    dl_iterate_phdr(copy, &code);
    return code;
}

sigset_t just(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

using Host = TransportTest;

TEST_P(Host, KeepsItsSignalsAndItsLibcAndLeaksNoDescriptorToAnExec)
{
    Peer peer(GetParam(), exercise);
    const auto handlers = dispositions();
    const std::string code = code_of_libc();
    const std::vector<int> before = list_descriptors();
    Side side(GetParam(), peer, {.features = wakeup_features});
    const Server server(side.node);
    const Region region(side.node, Memory::allocated, kib);
    exercise(side, peer);

    EXPECT_EQ(dispositions(), handlers);
    EXPECT_TRUE(!code.empty() && code_of_libc() == code);
    EXPECT_FALSE(descriptors_since(before).empty());
    for (const int fd : descriptors_since(before))
        EXPECT_NE(fcntl(fd, F_GETFD), 0) << "descriptor " << fd;
    EXPECT_TRUE(peer.succeeds());
}

/// Were the signal open on the library's thread, it would end the process.
TEST_P(Host, GetsTheSignalsThatItBlocksAndWaitsFor)
{
    in_own_process([] {
        const Node node(GetParam());
        const sigset_t signal = just(SIGUSR1);
        pthread_sigmask(SIG_BLOCK, &signal, nullptr);
        must_syscall(kill(getpid(), SIGUSR1));
        settle();
        EXPECT_EQ(sigwaitinfo(&signal, nullptr), SIGUSR1);
    });
}

TEST_P(Host, GetsNoSigpipeFromADeadPeerOrFromALogThatNobodyReads)
{
    in_own_process([] {
        ASSERT_NE(signal(SIGPIPE, SIG_DFL), SIG_ERR);
        const auto sleep = [](Side& side, const Channel& channel) {
            wait_until([&] { return ucp_worker_arm(side.node.worker()) == UCS_OK; });
            channel.send();
            compute_until_told(channel);
        };
        const Peer victim(GetParam(), sleep, {.features = wakeup_features});
        const Side side(GetParam(), victim);
        victim.receive();
        make_zombie(victim);
        std::vector<Transfer> sends;
        while (sends.size() < 20)
            sends.push_back(sending(side.ep, medium, 1, 1, {}));
        EXPECT_ERROR(side.await_failure());

        std::array<int, 2> ends{};
        must_syscall(pipe(ends.data()));
        must_syscall(dup2(ends[1], STDERR_FILENO));
        close(ends[0]);
        EXPECT_ERROR(ucp_mem_unmap(side.node.context(), nullptr));
    });
}

INSTANTIATE_OVER(Host, remote_transports);

using Fork = TransportTest;

/// What a child's exit handlers or garbage collector would do, and a few plain mistakes.
void use_and_release(Side& side, const Server& server, const Region& region)
{
    const Buffer buffer(small, 1);
    EXPECT_ERROR(tag_send(side.ep, buffer, 1).status());
    EXPECT_EQ(ucp_worker_progress(side.node.worker()), 0U);
    EXPECT_ERROR(ucp_worker_arm(side.node.worker()));
    const ucp_ep_params_t params = endpoint_to(side.peer_address);
    ucp_ep_h ep = nullptr;
    EXPECT_ERROR(ucp_ep_create(side.node.worker(), &params, &ep));

    EXPECT_OK(close_endpoint(side.ep).status());
    EXPECT_OK(ucp_mem_unmap(side.node.context(), region.mapping().handle()));
    ucp_listener_destroy(server.handle());
    ucp_worker_destroy(side.node.worker());
    ucp_cleanup(side.node.context());
}

TEST_P(Fork, AChildThatReleasesEverythingExecsOrLivesOnDisturbsNothing)
{
    Peer peer(GetParam(), [](Side& side, const Channel& channel) {
        const RemoteRegion remote(channel, side.ep);
        EXPECT_OK(sending(side.ep, small, 1, 1).wait());
        meet(channel);
        const Buffer buffer(kib);
        EXPECT_OK(get(side.ep, buffer, remote.at()).wait());
        EXPECT_TRUE(holds(buffer, 2));
        exercise(side, channel);
    });
    Side side(GetParam(), peer, {.features = wakeup_features});
    const Server server(side.node);
    const Region region(side.node, Memory::allocated, kib);
    fill(region.bytes(), 2);
    peer.send(region);
    {
        const Pause pause(side.node); // The message stays where a child could take it.
        peer.receive();
        in_own_process([&] { use_and_release(side, server, region); });
        in_own_process([] { must_syscall(execlp("true", "true", nullptr)); });
    }
    const Child living(compute_until_told);
    EXPECT_TRUE(receiving(side.node, small, 1).brings(small, 1));
    peer.send();
    exercise(side, peer);
    EXPECT_TRUE(peer.succeeds());
}

TEST_P(Fork, AChildThatLivesOnHidesNeitherItsParentsDeathNorHoldsItsPorts)
{
    const Peer victim(GetParam(), [](Side& side, const Channel& channel) {
        const Server server(side.node);
        const uint16_t port = server.port();
        const Child heir([&](const Channel&) {
            prctl(PR_SET_PDEATHSIG, 0);
            channel.send(std::to_string(port));
            channel.receive();
            channel.send("alive");
        });
        std::this_thread::sleep_for(deadline);
    });
    Failures failures;
    const Side side(GetParam(), victim);
    const auto port = static_cast<uint16_t>(std::stoul(victim.receive()));
    make_zombie(victim);
    EXPECT_EQ(side.await_failure(), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(flush(side.node.connect(side.peer_address, &failures)).wait(), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(Server(side.node, port).port(), port);
    victim.send();
    EXPECT_EQ(victim.receive(), "alive");
}

TEST_P(Fork, AChildMakesItsOwnContextAndTalksToItsParent)
{
    const Pair earlier(GetParam());
    Peer child(GetParam(), exercise);
    Side side(GetParam(), child);
    exercise(side, child);
    EXPECT_TRUE(child.succeeds());
    EXPECT_TRUE(delivers(earlier.ab, earlier.b, large));
}

TEST_P(Fork, AChildKeepsADescriptorThatTookTheNumberOfAClosedSocket)
{
    static_cast<void>(Pair(GetParam()));
    std::deque<Descriptor> sockets;
    while (sockets.size() < 40)
        sockets.emplace_back(socket(AF_UNIX, SOCK_STREAM, 0));
    in_own_process([&] {
        for (const Descriptor& one : sockets)
            EXPECT_EQ(fcntl(one.get(), F_GETFD), 0);
    });
}

TEST_P(Fork, AChildFindsNoLockHeldByItsParentsOtherThreads)
{
    if (has_sanitizer())
        GTEST_SKIP() << "the sanitizer's own allocator is not safe across such a fork";
    const std::jthread busy([](const std::stop_token& stop) {
        const Node node(GetParam());
        while (!stop.stop_requested())
            const Region region(node, Memory::heap, 8);
    });
    for (int i = 0; i < 40; ++i)
        in_own_process([] {
            alarm(deadline.count());
            const Node node(GetParam());
            const Region region(node, Memory::heap, 8);
        });
}

INSTANTIATE_OVER(Fork, remote_transports);

} // namespace
} // namespace weft::test
