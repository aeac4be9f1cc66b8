// What steady traffic asks of the allocator and the kernel. test/hot_path counts instructions.
#include "rig.h"
#include "shortage.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace weft::test {
namespace {

constexpr size_t burst_length = 200;
constexpr size_t bursts = 41;

/// Bursts of small messages of every kind, from the first worker of a pair to the second. It makes
/// no system call of its own, and so never yields.
class Traffic {
public:
    explicit Traffic(const Transport& transport)
        : p_(transport), handler_(p_.b, am_id, [this](const AmCall& call) {
              EXPECT_TRUE(holds(Bytes(static_cast<uint8_t*>(call.data), call.length), 1));
              ++handled_;
              return UCS_OK;
          })
    {
        open_.reserve(2 * burst_length);
    }

    void burst_of_each_kind()
    {
        for (const size_t size : {size_t{8}, small}) {
            expected_burst(size);
            unexpected_burst(size);
            active_burst(size);
        }
    }

    void expected_burst(size_t size, size_t length = burst_length)
    {
        post_receives(size, length);
        post_sends(size, length);
        finish(size, length);
    }

    /// Adds peers that have stopped reading, with more on its way to each than a socket holds.
    void stall_peers(size_t count)
    {
        if (stalled_.size() == count)
            return;
        flood_.resize(32 * mib);
        while (stalled_.size() < count) {
            const Node& node = stalled_.emplace_back(tcp);
            ucp_ep_h ep = p_.a.connect(node.address());
            must(flush(ep).wait());
            pauses_.emplace_back(node);
            floods_.push_back(
                am_send(ep, am_id, {}, Bytes(flood_), Params().flags(UCP_AM_SEND_FLAG_EAGER)));
        }
        for (const auto until = Clock::now() + 100ms; Clock::now() < until;)
            settle();
        EXPECT_FALSE(floods_.back().done());
    }

private:
    void unexpected_burst(size_t size)
    {
        post_sends(size, burst_length);
        while (!peek(p_.b, burst_length - 1))
            progress();
        post_receives(size, burst_length);
        finish(size, burst_length);
    }

    void active_burst(size_t size)
    {
        handled_ = 0;
        for (size_t i = 0; i < burst_length; ++i)
            keep(ucp_am_send_nbx(p_.ab, am_id, nullptr, 0, out_.data(), size, &none_.raw));
        while (handled_ < burst_length)
            progress();
        finish(size, 0);
    }

    void post_receives(size_t size, size_t length)
    {
        std::fill_n(in_.data(), size * length, 0);
        for (size_t i = 0; i < length; ++i)
            keep(
                ucp_tag_recv_nbx(p_.b.worker(), in_.data() + i * size, size, i, exact, &none_.raw));
    }

    void post_sends(size_t size, size_t length)
    {
        for (size_t i = 0; i < length; ++i)
            keep(ucp_tag_send_nbx(p_.ab, out_.data(), size, i, &none_.raw));
    }

    void keep(ucs_status_ptr_t result)
    {
        UCS_PTR_IS_PTR(result) ? open_.push_back(result) : must(UCS_PTR_STATUS(result));
    }

    void progress() const
    {
        ucp_worker_progress(p_.a.worker());
        ucp_worker_progress(p_.b.worker());
    }

    void finish(size_t size, size_t received)
    {
        for (void* request : open_) {
            while (ucp_request_check_status(request) == UCS_INPROGRESS)
                progress();
            must(ucp_request_check_status(request));
            ucp_request_free(request);
        }
        open_.clear();
        for (size_t i = 0; i < received; ++i)
            EXPECT_EQ(memcmp(in_.data() + i * size, out_.data(), size), 0);
    }

    Pair p_;
    AmHandler handler_;
    const Params none_;
    Buffer out_{small, 1};
    Buffer in_{small * burst_length};
    std::vector<void*> open_;
    size_t handled_ = 0;
    std::vector<uint8_t> flood_;
    std::deque<Node> stalled_;
    std::deque<Pause> pauses_;
    std::vector<Request> floods_;
};

using Step = std::function<void(Traffic&)>;

/// Runs `step` again and again, with getppid() between, which nothing else calls.
[[noreturn]] void run_traced(const Transport& transport, const Step& step)
{
    alarm(deadline.count());
    Traffic traffic(transport);
    traffic.burst_of_each_kind();
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0)
        _exit(0);
    must_syscall(raise(SIGSTOP));
    for (size_t i = 0; i < bursts; ++i) {
        step(traffic);
        getppid();
    }
    _exit(testing::Test::HasFailure() ? 1 : 0);
}

/// The system calls of each run of `step`, by both workers' thread, from the fewest to the most.
std::vector<size_t> system_calls_of(const Transport& transport, const Step& step)
{
    if (has_sanitizer())
        skip_test("a sanitizer's checks make system calls of their own");
    const Child child([&](const Channel&) { run_traced(transport, step); });
    siginfo_t event{};
    const auto next_stop = [&] {
        must_syscall(waitid(P_PID, child.pid(), &event, WEXITED | WNOWAIT));
        return event.si_code == CLD_TRAPPED;
    };
    if (!next_stop() && event.si_status == 0)
        skip_test("this process may not trace its child");
    must_syscall(ptrace(PTRACE_SETOPTIONS, child.pid(), nullptr, PTRACE_O_TRACESYSGOOD));
    std::vector<size_t> counts{0};
    while (ptrace(PTRACE_SYSCALL, child.pid(), nullptr, nullptr) == 0 && next_stop() &&
           event.si_status != SIGALRM) {
        __ptrace_syscall_info call{};
        must_syscall(ptrace(PTRACE_GET_SYSCALL_INFO, child.pid(), sizeof call, &call));
        if (call.op == PTRACE_SYSCALL_INFO_ENTRY)
            call.entry.nr == SYS_getppid ? counts.push_back(0) : void(++counts.back());
    }
    if (event.si_code != CLD_EXITED || event.si_status != 0 || counts.size() != bursts + 1)
        give_up("the traced process failed");
    // The first includes the return from raise(), and the last is the exit.
    counts = {counts.begin() + 1, counts.end() - 1};
    std::sort(counts.begin(), counts.end());
    return counts;
}

using HotPath = TransportTest;

TEST_P(HotPath, AllocatesNothingForSmallMessages)
{
    if (GetParam() == tcp && is_encrypted_run())
        GTEST_SKIP() << "OpenSSL allocates for each record";
    in_own_process([] {
        alarm(deadline.count());
        Traffic traffic(GetParam());
        for (size_t i = 0; i < bursts; ++i)
            traffic.burst_of_each_kind();
        // A context starts its chore thread at its first tick, which steady progress keeps putting
        // off. It falls due now, and not whenever this thread next loses its core.
        std::this_thread::sleep_for(5ms);
        settle_all_threads();
        const Shortage at_once(0, Shortage::Length::one_call);
        for (size_t i = 0; i < bursts; ++i)
            traffic.burst_of_each_kind();
        ASSERT_STREQ(Shortage::victim(), nullptr);
        ucp_config_t* config = nullptr;
        EXPECT_EQ(ucp_config_read(nullptr, nullptr, &config), UCS_ERR_NO_MEMORY)
            << "an allocation would have gone unseen";
    });
}

INSTANTIATE_OVER(HotPath, std::vector({self, shm, tcp}));

TEST(SystemCalls, AreNoneForSmallMessagesOverSharedMemory)
{
    EXPECT_EQ(system_calls_of(shm, &Traffic::burst_of_each_kind).back(), 0U);
}

// The kernel may put off a delivery, and the receiver then polls in vain. So these are medians.
TEST(SystemCalls, AreFewForATcpMessageAndHardlyMoreForABurst)
{
    const auto median_for = [](size_t length) {
        const std::vector<size_t> counts =
            system_calls_of(tcp, [length](Traffic& traffic) { traffic.expected_burst(8, length); });
        note("system calls for " + std::to_string(length),
             static_cast<double>(counts[counts.size() / 2]), "at both ends");
        return counts[counts.size() / 2];
    };
    const size_t for_one = median_for(1);
    EXPECT_GE(for_one, 2U) << "it must write and read";
    EXPECT_LE(for_one, 4U);
    EXPECT_LE(median_for(burst_length), 12U);
}

TEST(SystemCalls, ForATcpMessageAreNotOneMoreForEachPeerThatHasStoppedReading)
{
    constexpr size_t stalled = 12;
    const std::vector<size_t> counts = system_calls_of(tcp, [](Traffic& traffic) {
        traffic.stall_peers(stalled);
        traffic.expected_burst(8, 1);
    });
    EXPECT_LT(counts[counts.size() / 2], stalled);
}

} // namespace
} // namespace weft::test
