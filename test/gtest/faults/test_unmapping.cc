// Memory is taken back while a peer is using it, or is stopped in the middle of that.
#include "rig.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

namespace {

std::atomic<bool> stops_before_copying = false;

template <class... Arguments>
ssize_t cross_process_copy(long call, Arguments... arguments)
{
    if (stops_before_copying.exchange(false))
        kill(getpid(), SIGSTOP);
    return syscall(call, arguments...);
}

} // namespace

// These take the C library's place, to stop a process after the library's last check.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] ssize_t
process_vm_readv(pid_t pid, const iovec* local, size_t locals, const iovec* remote, size_t remotes,
                 unsigned long flags) noexcept
{
    return cross_process_copy(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
}

extern "C" [[gnu::visibility("default")]] ssize_t
process_vm_writev(pid_t pid, const iovec* local, size_t locals, const iovec* remote, size_t remotes,
                  unsigned long flags) noexcept
{
    return cross_process_copy(SYS_process_vm_writev, pid, local, locals, remote, remotes, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace weft::test {
namespace {

constexpr size_t region_size = 4 * mib;
constexpr size_t rounds = 4;

void await_stop(const Child& child)
{
    wait_until([&] {
        siginfo_t info{};
        must_syscall(waitid(P_PID, child.pid(), &info, WSTOPPED | WNOWAIT | WNOHANG));
        return info.si_pid != 0;
    });
}

/// What the library's shared files take up.
size_t shared_bytes()
{
    size_t bytes = 0;
    for (const int fd : list_descriptors()) {
        std::error_code is_closed;
        const auto name =
            std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), is_closed);
        if (struct stat info = {}; contains(name, "weft-memory") && fstat(fd, &info) == 0)
            bytes += info.st_blocks * 512;
    }
    return bytes;
}

/// Only the ends are checked, so that nearly all of the time goes to copying.
void get_until_refused(ucp_ep_h ep, Remote remote, const std::function<void()>& after_first)
{
    Buffer buffer(region_size);
    EXPECT_OK(get(ep, buffer, remote).wait());
    after_first();
    ucs_status_t status = UCS_OK;
    while ((status = get(ep, buffer, remote).wait()) == UCS_OK) {
        ASSERT_TRUE(holds(buffer.bytes().first(8), 1));
        ASSERT_TRUE(holds(buffer.bytes().last(8), 1, region_size - 8));
    }
    EXPECT_EQ(status, UCS_ERR_INVALID_ADDR);
}

class Unmap : public ApiTestWith<RmaPath> {
protected:
    /// Each round, a peer is stopped as it does `access`, and resumed once its region has gone.
    static void under(const std::function<void(Side&, const Channel&, Remote)>& access)
    {
        const Memory memory = GetParam().memory;
        Peer peer(
            GetParam().transport,
            [&](Side& side, const Channel& channel) {
                for (size_t round = 0; round < rounds; ++round) {
                    const RemoteRegion remote(channel, side.ep);
                    access(side, channel, remote.at());
                    channel.send();
                }
                channel.receive();
            },
            quiet);
        const Side side(GetParam().transport, peer);
        for (size_t round = 0; round < rounds; ++round) {
            Region region(side.node, memory, region_size);
            fill(region.bytes(), 1);
            peer.send(region);
            peer.receive();
            settle_briefly();
            stop(peer);
            region.unmap();
            const Region later(side.node, memory, region_size);
            const Bytes reused = memory == Memory::heap ? region.bytes() : later.bytes();
            blank(reused);
            resume(peer);
            peer.receive();
            EXPECT_TRUE(is_blank(reused));
        }
        EXPECT_LT(shared_bytes(), 64 * kib) << "a late access has kept pages";
        peer.send();
        EXPECT_TRUE(peer.succeeds());
    }

private:
    static void settle_briefly()
    {
        const Clock::time_point until = Clock::now() + 2ms;
        wait_until([&] { return Clock::now() > until; });
    }
};

std::vector<RmaPath> paths_between_processes()
{
    std::vector<RmaPath> paths = rma_paths;
    std::erase_if(paths, [](const RmaPath& path) { return path.transport == self; });
    return paths;
}
INSTANTIATE_OVER(Unmap, paths_between_processes());

TEST_P(Unmap, UnderAGetLeavesItTheBytesOrAnError)
{
    under([](Side& side, const Channel& channel, Remote remote) {
        get_until_refused(side.ep, remote, [&] { channel.send(); });
    });
}

TEST_P(Unmap, UnderAPutLetsNoByteLandAfterwards)
{
    under([](Side& side, const Channel& channel, Remote remote) {
        const Buffer buffer(region_size, 2);
        EXPECT_OK(flushed(side.ep, put(side.ep, buffer, remote)));
        channel.send();
        wait_until([&] { return flushed(side.ep, put(side.ep, buffer, remote)) != UCS_OK; });
    });
}

using UnmapThreads = ApiTest;

TEST_F(UnmapThreads, AWorkerThatReadsItsOwnContextsMemoryGetsTheBytesOrAnError)
{
    const Pair p(self, quiet);
    for (size_t round = 0; round < 20; ++round) {
        Window window(p.b, p.ab, Memory::allocated, region_size);
        fill(window.bytes(), 1);
        std::jthread owner;
        get_until_refused(p.ab, window.at(), [&] {
            owner = std::jthread([&] {
                std::this_thread::sleep_for(1ms);
                window.unmap();
            });
        });
    }
}

/// The peer stops with its permission checked, and only the system call left to make.
using StoppedCopier = ApiTestWith<bool>;
INSTANTIATE_TEST_SUITE_P(, StoppedCopier, testing::Bool(),
                         [](const auto& is_put) { return is_put.param ? "put" : "get"; });

TEST_P(StoppedCopier, HoldsUpNoUnmapAndNoNewPeerAndFailsWhenItResumes)
{
    Peer copier(
        shm,
        [](Side& side, const Channel& channel) {
            const RemoteRegion remote(channel, side.ep);
            Buffer buffer(small, 2);
            EXPECT_OK(flush(side.ep).wait());
            stops_before_copying = true;
            EXPECT_EQ((GetParam() ? put : get)(side.ep, buffer, remote.at(), {}).wait(),
                      UCS_ERR_INVALID_ADDR);
        },
        quiet);
    const Side side(shm, copier);
    Region used(side.node, Memory::heap, small);
    Region unrelated(side.node, Memory::heap, small);
    copier.send(used);
    await_stop(copier);
    unrelated.unmap();
    const Node newcomer(shm);
    EXPECT_TRUE(delivers(newcomer.connect(side.node.address()), side.node));
    used.unmap();
    resume(copier);
    EXPECT_TRUE(copier.succeeds());
    EXPECT_TRUE(is_blank(used.bytes()));
}

TEST_P(StoppedCopier, OfAnotherRegionCarriesOnAfterAnUnmap)
{
    Peer copier(shm, [](Side& side, const Channel& channel) {
        const RemoteRegion remote(channel, side.ep);
        Buffer buffer(small, 2);
        stops_before_copying = true;
        EXPECT_OK((GetParam() ? put : get)(side.ep, buffer, remote.at(), {}).wait());
        EXPECT_TRUE(holds(buffer, GetParam() ? 2 : 1));
    });
    const Side side(shm, copier);
    const Region used(side.node, Memory::heap, small);
    fill(used.bytes(), 1);
    copier.send(used);
    await_stop(copier);
    Region(side.node, Memory::heap, small).unmap();
    resume(copier);
    EXPECT_TRUE(copier.succeeds());
    EXPECT_TRUE(holds(used.bytes(), GetParam() ? 2 : 1));
}

TEST_P(StoppedCopier, OfARendezvousHoldsUpNoForcedClose)
{
    const Options options{.settings = {{"RNDV_SCHEME", GetParam() ? "put_zcopy" : "get_zcopy"},
                                       {"RNDV_THRESH", "1k"},
                                       {"LOG_LEVEL", "fatal"}}};
    const auto begin = [](const Side& side, bool sends) {
        return sends ? sending(side.ep, medium, 1, 1) : receiving(side.node, medium, 1);
    };
    Peer copier(
        shm,
        [&](Side& side, const Channel&) {
            stops_before_copying = true;
            EXPECT_ERROR(begin(side, GetParam()).wait());
        },
        options);
    Side side(shm, copier, options);
    Transfer ours = begin(side, !GetParam());
    await_stop(copier);
    EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).status());
    EXPECT_EQ(ours.request.status(), UCS_ERR_CANCELED);
    blank(ours.buffer.bytes());
    resume(copier);
    EXPECT_TRUE(copier.succeeds());
    EXPECT_TRUE(is_blank(ours.buffer));
}

TEST(FileSizeLimit, LetsMemoryBeAllocatedAndFreedForEver)
{
    in_own_process([] {
        constexpr size_t limit = 16 * mib;
        const rlimit limits{limit, limit};
        must_syscall(setrlimit(RLIMIT_FSIZE, &limits));
        const Pair p(shm);
        const Window oldest(p.b, p.ab, Memory::allocated, small);
        settle_all_threads();
        const size_t descriptors = open_descriptors();
        for (size_t seed = 1; seed <= 4 * limit / mib; ++seed) {
            const Window window(p.b, p.ab, Memory::allocated, mib);
            const Pause only_a_mapping_will_do(p.b);
            EXPECT_OK(put(p.ab, Buffer(small, seed), window.at(mib - small)).status());
            EXPECT_TRUE(holds(window.bytes().last(small), seed));
        }
        EXPECT_OK(put(p.ab, Buffer(small, 1), oldest.at()).status());
        EXPECT_TRUE(holds(oldest.bytes(), 1));
        settle_all_threads();
        EXPECT_LE(open_descriptors(), descriptors + 1);
    });
}

} // namespace
} // namespace weft::test
