// Many peers: what each costs, and that none goes unheard. contrib/scale has the timings.
#include "sandbox.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>

namespace weft::test {
namespace {

constexpr size_t max_endpoint_bytes = 64 * kib;

/// The heap in use, and the shared pages that are mapped in. The heap's pages would also count
/// whatever holes earlier tests have left.
size_t resident_bytes()
{
    size_t total = heap_in_use();
    std::ifstream maps("/proc/self/smaps");
    bool is_shared = false;
    for (std::string line; std::getline(maps, line);) {
        if (std::array<char, 5> rights{}; sscanf(line.c_str(), "%*x-%*x %4s", rights.data()) == 1)
            is_shared = rights[3] == 's';
        else if (is_shared && line.starts_with("Rss:"))
            total += std::stoul(line.substr(line.find(':') + 1)) * kib;
    }
    return total;
}

rlim_t hard_descriptor_limit()
{
    rlimit limit{};
    must_syscall(getrlimit(RLIMIT_NOFILE, &limit));
    return limit.rlim_max;
}

void limit_descriptors(rlim_t count)
{
    const rlimit limit{count, count};
    must_syscall(setrlimit(RLIMIT_NOFILE, &limit));
}

/// Progresses for some ticks of the kernel's clock, after which a link counts as idle.
void let_links_go_idle()
{
    for (int tick = 0; tick < 3; ++tick) {
        timespec period{};
        must_syscall(clock_getres(CLOCK_MONOTONIC_COARSE, &period));
        std::this_thread::sleep_for(std::chrono::nanoseconds(period.tv_nsec));
        settle();
    }
}

using Footprint = TransportTest;

/// Enough to go round every ring: bursts of short messages, and longer ones singly.
void chat(ucp_ep_h ep, const Node& receiver)
{
    std::vector<Transfer> sends;
    for (size_t i = 0; i < 600; ++i)
        sends.push_back(sending(ep, i % 49, i, i));
    for (size_t i = 0; i < sends.size(); ++i)
        ASSERT_TRUE(receiving(receiver, i % 49, i).brings(i % 49, i));
    ASSERT_TRUE(all_succeed(sends));
    for (size_t size = 64; size <= 2 * kib; size += 64)
        ASSERT_TRUE(delivers(ep, receiver, size));
}

TEST_P(Footprint, OfAnEndpointThatCarriedSmallMessagesIsUnder64KiBAndOneDescriptor)
{
    if (has_sanitizer() || getpagesize() != 4 * kib)
        GTEST_SKIP() << "the bound is for pages of 4 KiB, and no sanitizer";
    in_own_process([] {
        constexpr size_t endpoints = 32;
        const Pair p(GetParam());
        const auto add = [&](size_t count) {
            std::vector<std::pair<ucp_ep_h, ucp_ep_h>> pairs;
            while (2 * pairs.size() < count) {
                ucp_ep_h ab = p.a.connect(p.b.address());
                pairs.emplace_back(ab, p.b.connect(p.a.address()));
                must(flush(ab).wait());
            }
            for (const auto& [ab, ba] : pairs) {
                chat(ab, p.b);
                chat(ba, p.a);
            }
        };
        add(4); // The workers' own pools grow only once.
        settle_all_threads();
        const size_t descriptors = open_descriptors();
        const size_t before = resident_bytes();
        add(endpoints);
        // A page that both ends have touched counts for each, as it would in two processes.
        const size_t each = (std::max(resident_bytes(), before) - before) / endpoints;
        note("resident for each endpoint", static_cast<double>(each) / kib, "KiB");
        EXPECT_GT(each, 0U);
        EXPECT_LT(each, max_endpoint_bytes);
        settle_all_threads();
        EXPECT_EQ(open_descriptors(), descriptors + endpoints);
        EXPECT_TRUE(used_only(p.a, GetParam()));
    });
}

INSTANTIATE_OVER(Footprint, std::vector({shm, tcp}));

class IdlePeers : public TransportTest {
protected:
    static constexpr size_t count = 256;

    /// How many of the receiver's progress calls it takes to see one message on `ep`.
    size_t calls_to_hear(ucp_ep_h ep, bool beside_traffic)
    {
        const Transfer in = receiving(p.b, 8, 1);
        must(sending(ep, 8, 1, 1).wait());
        size_t calls = 0;
        for (; !in.request.done() && calls < 100 * count; ++calls) {
            if (beside_traffic)
                must(sending(p.ab, 8, 2, 2).request.status());
            ucp_worker_progress(p.b.worker());
        }
        EXPECT_TRUE(in.brings(8, 1));
        return calls;
    }

    /// The next of the endpoints, in an order that is not the one in which they are polled.
    ucp_ep_h next_idle() { return idle_.at(++woken_ * 101 % count); }

    void SetUp() override
    {
        TransportTest::SetUp();
        while (idle_.size() < count) {
            idle_.push_back(p.a.connect(p.b.address()));
            ASSERT_TRUE(delivers(idle_.back(), p.b));
        }
        let_links_go_idle();
    }

    Pair p{GetParam()};

private:
    std::vector<ucp_ep_h> idle_;
    size_t woken_ = 0;
};

TEST_P(IdlePeers, AreHeardWithinABoundedNumberOfProgressCalls)
{
    for (int i = 0; i < 32; ++i) {
        ASSERT_LE(calls_to_hear(next_idle(), true), 2 * count + 4) << "while another never pauses";
    }
    for (int i = 0; i < 32; ++i) {
        for (int call = 0; call < 4096; ++call)
            ucp_worker_progress(p.b.worker());
        ASSERT_LE(calls_to_hear(next_idle(), false), count / 16) << "on a quiet worker";
    }
    for (int i = 0; i < 4; ++i) {
        std::this_thread::sleep_for(20ms);
        ASSERT_EQ(calls_to_hear(next_idle(), false), 1U) << "on one that seldom progresses";
    }
}

INSTANTIATE_OVER(IdlePeers, std::vector({shm}));

/// Unprivileged processes that all connect to each other at once.
class Crowd {
public:
    using Sequel = std::function<void(const Node&, const std::vector<ucp_ep_h>&, size_t rank)>;

    explicit Crowd(size_t size, const Sequel& sequel = {})
    {
        for (size_t rank = 0; rank < size; ++rank)
            members_.emplace_back([&](const Channel& parent) { play(parent, rank, size, sequel); });
        std::vector<std::string> addresses;
        for (const Child& member : members_)
            addresses.push_back(member.receive());
        for (const std::string& address : addresses)
            tell_all(address);
        await_all();
    }

    void finish()
    {
        await_all();
        tell_all("end");
        for (Child& member : members_)
            EXPECT_TRUE(finishes(member));
    }

private:
    static void play(const Channel& parent, size_t rank, size_t size, const Sequel& sequel)
    {
        const Node node(whatever_is_best);
        parent.send(node.address());
        std::vector<std::string> addresses;
        while (addresses.size() < size && is_readable(parent.descriptor(), deadline))
            addresses.push_back(parent.receive());
        std::vector<ucp_ep_h> peers; // The i-th is rank + 1 + i.
        std::vector<Transfer> sends;
        for (size_t i = 1; i < size; ++i) {
            peers.push_back(node.connect(addresses.at((rank + i) % size)));
            sends.push_back(sending(peers.back(), small, rank, rank));
        }
        parent.send("dialled");
        for (size_t i = 1; i < size; ++i)
            EXPECT_TRUE(receiving(node, small, (rank + i) % size).brings(small, (rank + i) % size));
        EXPECT_TRUE(all_succeed(sends));
        EXPECT_OK(flush(node).wait());
        EXPECT_TRUE(used_only(node, shm));
        if (sequel)
            sequel(node, peers, rank);
        parent.send("done");
        compute_until_told(parent);
    }

    void tell_all(const std::string& message) const
    {
        for (const Child& member : members_)
            member.send(message);
    }

    void await_all() const
    {
        for (const Child& member : members_)
            compute_until_told(member);
    }

    std::deque<Child> members_;
};

TEST(AllToAll, Of64UnprivilegedProcessesFitsALimitOf1024Descriptors)
{
    if (has_sanitizer())
        GTEST_SKIP()
            << "under a sanitizer, the smaller crowd of the next test takes the same paths";
    in_own_process([] {
        drop_privileges();
        limit_descriptors(std::min<rlim_t>(1024, hard_descriptor_limit()));
        const Clock::time_point start = Clock::now();
        Crowd(64).finish();
        note_time("64 processes, all to all", start);
    });
}

/// Descriptors that are sent and never received, until the kernel refuses this user any more.
class Ballast {
public:
    Ballast()
    {
        std::array<int, 2> ends{};
        must_syscall(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends.data()));
        in_.emplace(ends[0]);
        out_.emplace(ends[1]);
        while (send_one()) {
        }
        is_full_ = errno == ETOOMANYREFS;
    }

    bool is_full() const { return is_full_; }
    void make_room_for_one() const { must_syscall(recv(out_->get(), nullptr, 0, 0)); }

private:
    bool send_one() const
    {
        alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
        auto* rights = new (control.data()) cmsghdr{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        const int any = STDERR_FILENO;
        memcpy(CMSG_DATA(rights), &any, sizeof any);
        const msghdr message{nullptr, 0, nullptr, 0, control.data(), control.size(), 0};
        return sendmsg(in_->get(), &message, 0) == 0;
    }

    std::optional<Descriptor> in_;
    std::optional<Descriptor> out_;
    bool is_full_ = false;
};

/// Each maps memory that every other has allocated, which takes more descriptors.
void map_each_other(const Node& node, const std::vector<ucp_ep_h>& peers, size_t rank)
{
    constexpr ucp_tag_t key_tag = 1000;
    constexpr ucp_tag_t end_tag = 2000;
    const size_t size = peers.size() + 1;
    const Region region(node, Memory::allocated, kib);
    fill(region.bytes(), rank);
    const uint64_t base = region.address();
    std::string card(reinterpret_cast<const char*>(&base), sizeof base);
    card += region.mapping().packed_key();
    for (ucp_ep_h peer : peers)
        must(tag_send(peer, {card.data(), card.size()}, key_tag + rank).wait());
    for (size_t i = 0; i < peers.size(); ++i) {
        const size_t owner = (rank + 1 + i) % size;
        must(tag_recv(node, {card.data(), card.size()}, key_tag + owner).wait());
        uint64_t address = 0;
        memcpy(&address, card.data(), sizeof address);
        const RemoteKey key = unpack_key(peers[i], card.data() + sizeof address);
        void* mapped = nullptr;
        must(ucp_rkey_ptr(key.get(), address, &mapped));
        EXPECT_TRUE(holds(Bytes(static_cast<uint8_t*>(mapped), kib), owner));
        must(sending(peers[i], 0, end_tag, 0).wait());
    }
    for (size_t i = 0; i < peers.size(); ++i)
        must(receiving(node, 0, end_tag).wait());
}

// The limit is low, so that the ballast is nothing to this user's other programs.
TEST(AllToAll, WaitsWhileTheUserHasTooManyDescriptorsInFlight)
{
    in_own_process([] {
        drop_privileges();
        limit_descriptors(96);
        const Ballast ballast;
        ASSERT_TRUE(ballast.is_full());
        Crowd crowd(8, map_each_other);
        std::this_thread::sleep_for(20ms);
        ballast.make_room_for_one();
        crowd.finish();
    });
}

TEST(ManyEndpoints, AWorkerHolds10000OverTcpAndAnswersOnEach)
{
    const size_t count = has_sanitizer() ? 1'000 : 10'000;
    const rlim_t needed = count + 200;
    if (hard_descriptor_limit() < needed)
        GTEST_SKIP() << "it needs " << needed << " descriptors, and 'ulimit -Hn' is less";
    constexpr size_t clients = 20;
    in_own_process([&] {
        limit_descriptors(needed);
        Child far([&](const Channel& channel) {
            const std::string address = channel.receive();
            const Context context = make_context(tcp);
            std::deque<Node> nodes;
            while (nodes.size() < clients)
                nodes.emplace_back(context);
            for (uint64_t i = 0; i < count; ++i)
                must(am_send(nodes[i % clients].connect(address), am_id, {}, {&i, sizeof i},
                             Params().flags(UCP_AM_SEND_FLAG_REPLY))
                         .wait());
            for (size_t i = 0; i < count; ++i)
                ASSERT_TRUE(receiving(nodes[i % clients], 8, i).brings(8, i));
            meet(channel);
        });
        const Node node(tcp);
        std::map<uint64_t, ucp_ep_h> callers;
        const AmHandler handler(node, am_id, [&](const AmCall& call) {
            uint64_t number = 0;
            memcpy(&number, call.data, sizeof number);
            callers[number] = call.reply_ep;
            return UCS_OK;
        });
        const size_t descriptors = open_descriptors();
        const size_t before = resident_bytes();
        const Clock::time_point start = Clock::now();
        far.send(node.address());
        for (size_t heard = 0; heard < count; heard = callers.size())
            wait_until([&] { return callers.size() > heard; });
        note_time("connecting", start);
        for (const auto& [number, ep] : callers)
            must(sending(ep, 8, number, number).wait());
        far.receive();
        EXPECT_EQ(open_descriptors(), descriptors + count);
        if (!has_sanitizer()) {
            const size_t each = (resident_bytes() - before) / count;
            note("resident for each endpoint", static_cast<double>(each) / kib, "KiB");
            EXPECT_LT(each, max_endpoint_bytes);
        }
        far.send();
        EXPECT_TRUE(finishes(far));
    });
}

} // namespace
} // namespace weft::test
