// The one suite that every Link passes, and what shared memory promises beyond it.
#include "link_fixture.h"

#include "uct/shm/link.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <filesystem>
#include <random>

namespace weft::test {
namespace {

using uct::Hint;

TEST_P(LinkTest, DescribesItself)
{
    const uct::LinkInfo info = a.link->describe();
    EXPECT_STREQ(info.transport, GetParam().transport);
    EXPECT_TRUE(std::string_view(info.device)
                    .ends_with(GetParam().is_rdma() ? ":1"
                               : info.in_memory     ? "memory"
                                                    : "lo"))
        << info.device;
    EXPECT_TRUE(info.local);
    EXPECT_EQ(a.link->mover() != nullptr, info.in_memory || GetParam().is_rdma());
    EXPECT_TRUE(a.link->is_peer_open());
    EXPECT_EQ(workers->progress(), 0U);
}

TEST_P(LinkTest, KeepsOrderAndContentAtAllSizes)
{
    for (std::size_t length = 0; length < 2200; length += length < 300 ? 1 : 13) {
        send(numbered(sent.size(), length));
    }
    for (std::size_t power = 4 * kib; power <= 64 * kib; power *= 2) {
        for (const std::size_t length : {power - 1, power, power + 1, uct::max_message}) {
            send(numbered(sent.size(), length));
        }
    }
    expect_delivery();
}

TEST_P(LinkTest, KeepsOrderInARandomMix)
{
    std::mt19937 random(1);
    b.max_piece = 50000;
    for (int i = 0; i < 3000 && !HasFailure(); ++i) {
        const auto hint = static_cast<Hint>(random() % 3);
        const std::size_t length = random() % (std::size_t{2} << random() % 18);
        if (random() % 4 == 0) {
            send_bulk(random() % (uct::max_bulk_header + 1), std::min(length, max_bulk()), hint);
        } else {
            send(numbered(sent.size(), std::min(length, uct::max_message)), hint);
        }
        if (random() % 100 == 0) {
            workers->progress();
        }
    }
    expect_delivery();
}

TEST_P(LinkTest, KeepsContentWhenTheEndsTakeTurns)
{
    for (std::size_t turn = 0; turn < 600; ++turn) {
        const Message& message = sent.emplace_back(numbered(turn, 57 + turn * turn % 9000));
        ASSERT_EQ(a.send(message), UCS_OK);
        ASSERT_EQ(b.send(message), UCS_OK);
        ASSERT_TRUE(workers->progress_until(
            [&] { return a.messages.size() + b.messages.size() == 2 * sent.size(); }));
    }
    EXPECT_EQ(a.messages, sent);
    EXPECT_EQ(b.messages, sent);
}

/// A ring reuses lines whose second half has held a payload, which may look like anything.
TEST_P(LinkTest, TakesNoOldPayloadForAMessage)
{
    for (std::size_t lap = 1; lap < 6; ++lap) {
        for (std::size_t i = 0; i < 260; ++i) {
            send({1, ByteVector(lap % 2 == 0 ? 8 : 56, static_cast<std::byte>(lap + 1))});
            ASSERT_TRUE(workers->progress_until([&] { return b.messages.size() >= sent.size(); }));
        }
    }
    workers->settle();
    expect_delivery();
}

TEST_P(LinkTest, OutlastsItsCountersWrappingRound)
{
    for (std::size_t i = 0; i < 70000; ++i) {
        send(numbered(i, 2), Hint::more);
    }
    expect_delivery();
}

TEST_P(LinkTest, SendsOnlyWhatIsCommitted)
{
    for (int i = 0; i < 100; ++i) {
        ASSERT_NE(a.link->reserve(uct::max_message), nullptr) << "abandoned room is not reused";
    }
    sent = {numbered(5, 100)};
    copy_bytes(a.link->reserve(5000), sent[0].data);
    EXPECT_EQ(a.link->commit(5, 100, Hint::now), UCS_OK);
    expect_delivery();
}

TEST_P(LinkTest, PushesBackUntilThePeerReads)
{
    for (const std::size_t length : {200UL, 1500UL, uct::max_message}) {
        a.writables = 0;
        fill(length);
        EXPECT_EQ(a.writables, 0U) << "the sink was called outside progress";
        ASSERT_TRUE(workers->progress_until([&] { return a.writables != 0; }));
        expect_delivery();
    }
}

TEST_P(LinkTest, LandsBulkInPieces)
{
    b.max_piece = 10007;
    for (const std::size_t length : {0UL, 1UL, 2 * kib, max_bulk() / 16, max_bulk()}) {
        send_bulk(0, length);
        send_bulk(uct::max_bulk_header, length / 2);
        send(numbered(sent.size()));
    }
    expect_delivery();
    EXPECT_GE(b.landings, a.link->describe().in_memory ? 0 : max_bulk() / b.max_piece);
}

TEST_P(LinkTest, SendsTheFirstOfABurstAtOnce)
{
    const Status held = a.link->describe().in_memory ? UCS_OK : UCS_INPROGRESS;
    for (int burst = 0; burst < 3; ++burst) {
        EXPECT_EQ(a.send(numbered(0), Hint::more), UCS_OK);
        for (int prompt = 1; GetParam().is_rdma() && prompt < 4; ++prompt) {
            EXPECT_EQ(a.send(numbered(0), Hint::more), UCS_OK);
        }
        EXPECT_EQ(a.send(numbered(1), Hint::more), held);
        EXPECT_EQ(a.send(numbered(2), Hint::now), UCS_OK);
        EXPECT_EQ(a.send(numbered(3), Hint::part), held);
        workers->progress();
        EXPECT_EQ(a.link->flush(flushed), UCS_OK);
    }
}

TEST_P(LinkTest, SendsWhatIsHeldWithNoFurtherCall)
{
    for (const Hint hint : {Hint::more, Hint::part, Hint::more}) {
        send(numbered(1), hint);
        send(numbered(2), hint);
        send_bulk(8, 4 * kib, hint);
        ASSERT_TRUE(eventually([&] {
            workers->far().transport().progress();
            return b.messages == sent;
        }));
        std::this_thread::sleep_for(std::chrono::milliseconds(5)); // Lets the ticker stop.
    }
}

TEST_P(LinkTest, DeliversNothingBeforeItStarts)
{
    for (const std::size_t count : {128UL, 1UL}) {
        workers->join(a, b);
        a.start();
        for (std::size_t i = 0; i < count; ++i) {
            sent.push_back(numbered(i, 64 * kib / count));
            ASSERT_FALSE(UCS_STATUS_IS_ERR(a.send(sent.back(), Hint::more)));
        }
        workers->settle();
        EXPECT_EQ(b.messages.size(), sent.size() - count) << "delivery began before start";
        b.start();
        expect_delivery();
    }
}

TEST_P(LinkTest, FlushCompletesOnceAllHasLeft)
{
    EXPECT_EQ(a.link->flush(flushed), UCS_OK);
    send_bulk(8, max_bulk());
    flushed.after_end = [&] { std::memset(payloads[0].data(), 0, payloads[0].size()); };
    flushed.started(a.link->flush(flushed));
    ASSERT_TRUE(workers->progress_until([&] { return flushed.endings != 0; }));
    expect_delivery();
    EXPECT_EQ(flushed.status, UCS_OK);
    EXPECT_EQ(flushed.endings, 1U);
}

TEST_P(LinkTest, LetsGoOfARevokedPayload)
{
    send_bulk(8, max_bulk());
    workers->near().memory().expose(payloads[0].data(), max_bulk(), uct::may_read).reset();
    std::memset(payloads[0].data(), 0, max_bulk());
    expect_delivery();
}

TEST_P(LinkTest, AnswersFromWithinACallback)
{
    b.after_call = [&] { EXPECT_FALSE(UCS_STATUS_IS_ERR(b.send(b.messages.back(), Hint::more))); };
    for (std::size_t i = 0; i < 100; ++i) {
        send(numbered(i, i));
    }
    EXPECT_TRUE(workers->progress_until([&] { return a.messages == sent; }));
}

TEST_P(LinkTest, ClosesFromWithinACallback)
{
    b.after_call = [&] { b.link->close(); };
    send(numbered(1), Hint::part);
    send(numbered(2));
    ASSERT_TRUE(workers->progress_until([&] { return !a.errors.empty(); }));
    EXPECT_EQ(b.messages.size(), 1U);
    EXPECT_TRUE(b.errors.empty());
    EXPECT_EQ(b.link->reserve(8), nullptr);
    EXPECT_EQ(b.link->send_bulk(0, {}, {}, Hint::now), UCS_ERR_NO_RESOURCE);
}

TEST_P(LinkTest, ClosesAnotherLinkFromWithinACallback)
{
    End c;
    End d;
    join(c, d);
    b.after_call = [&] { d.link->close(); };
    d.after_call = [&] { b.link->close(); };
    send(numbered(1));
    ASSERT_EQ(c.send(numbered(2)), UCS_OK);
    ASSERT_TRUE(workers->progress_until([&] { return a.errors.size() + c.errors.size() != 0; }));
    EXPECT_EQ(b.messages.size() + d.messages.size(), 1U);
}

TEST_P(LinkTest, TouchesNoBufferOnceClosedInMidBulk)
{
    for (const int calls_before_close : {1, 2}) {
        End receiver;
        join(a, receiver);
        int calls = 0;
        ByteVector at_close;
        receiver.after_call = [&] {
            if (++calls == calls_before_close || !receiver.messages.empty()) {
                receiver.link->close();
                at_close = receiver.unfinished.data;
            }
        };
        send_bulk(8, max_bulk());
        ASSERT_TRUE(workers->progress_until([&] { return !a.errors.empty(); }));
        EXPECT_TRUE(receiver.unfinished.data == at_close);
        a.errors.clear();
    }
}

TEST_P(LinkTest, ForgetsCompletionsWhenClosed)
{
    if (GetParam().is_rdma()) { // What it takes leaves at once, unless it is told to wait.
        ASSERT_TRUE(eventually([&] {
            workers->progress();
            return a.send(numbered(1), Hint::part) == UCS_INPROGRESS &&
                   a.link->flush(flushed) == UCS_INPROGRESS;
        }));
    } else {
        fill(uct::max_message);
        EXPECT_EQ(a.link->flush(flushed), a.link->describe().in_memory ? UCS_OK : UCS_INPROGRESS);
    }
    a.link->close();
    ASSERT_TRUE(workers->progress_until([&] { return !b.errors.empty(); }));
    EXPECT_EQ(flushed.endings + a.writables + a.errors.size(), 0U);
    EXPECT_FALSE(flushed.is_linked());
}

TEST_P(LinkTest, DeliversThePeersLastMessagesBeforeItsClose)
{
    for (std::size_t i = 0; i < 200; ++i) {
        send(numbered(i, 100));
    }
    ASSERT_EQ(b.send(numbered(0)), UCS_OK); // Closing with unread input resets a TCP connection.
    a.link.reset();
    EXPECT_TRUE(eventually([&] { return !b.link->is_peer_open(); }));
    (void)b.send(numbered(1));
    expect_reset_after_delivery();
}

TEST_P(LinkTest, DeliversAllThatHadLeftBeforeAClose)
{
    while (sent.size() < 1000 && a.send(numbered(sent.size(), 60000)) == UCS_OK) {
        sent.push_back(numbered(sent.size(), 60000));
    }
    a.link.reset();
    (void)b.send(numbered(1));
    ASSERT_TRUE(workers->progress_until([&] { return !b.errors.empty(); }));
    b.messages.resize(std::min(b.messages.size(), sent.size())); // One more may have slipped out.
    expect_reset_after_delivery();
}

TEST_P(LinkTest, HearsEachOfManyIdleLinks)
{
    std::vector<End> senders(40);
    std::vector<End> receivers(senders.size());
    for (std::size_t i = 0; i < senders.size(); ++i) {
        join(senders[i], receivers[i]);
    }
    std::mt19937 random(2);
    for (int round = 0; round < 100; ++round) {
        const std::size_t i = random() % senders.size();
        if (round % 10 == 0) {
            workers->settle();
            join(senders[i], receivers[i]);
        }
        receivers[i].messages.clear();
        ASSERT_EQ(senders[i].send(numbered(i)), UCS_OK);
        ASSERT_TRUE(eventually([&] {
            (void)a.send(numbered(0)); // A busy link must not starve the others.
            workers->progress();
            return receivers[i].messages == std::vector{numbered(i)};
        }));
    }
}

INSTANTIATE_TEST_SUITE_P(, LinkTest, all_kinds, testing::PrintToStringParamName());

/// From now on, a system call by this thread, other than to exit, kills the process.
void forbid_system_calls()
{
    std::array<sock_filter, 4> rules{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    }};
    const sock_fprog program{rules.size(), rules.data()};
    if (prctl(PR_SET_DUMPABLE, 0) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
        throw_errno("filter system calls");
    }
}

/// The wait status of a process that exchanges messages while system calls are forbidden.
int exchange_without_system_calls(const Kind& kind)
{
    struct Counter : End {
        void on_message(uct::MessageId, Bytes) noexcept override { ++count; }
        int count = 0;
    };
    Child child([&](const Channel&) {
        const Workers workers(kind);
        std::array<Counter, 24> ends;
        for (std::size_t i = 0; i < ends.size(); i += 2) {
            workers.join(ends[i], ends[i + 1]);
            ends[i].start();
            ends[i + 1].start();
        }
        const std::array messages{numbered(0), numbered(1, 1000), numbered(2, 20000)};
        for (int i = 0; i < 3000; ++i) {
            if (i == 6) { // The first long message has passed the pool's descriptor by now.
                forbid_system_calls();
            }
            (void)ends[0].send(messages[i % messages.size()], Hint::more);
            while (ends[1].count == i) {
                workers.progress();
            }
        }
        syscall(SYS_exit_group, 0);
    });
    return child.wait();
}

TEST(SharedMemory, MessagesNeedNoSystemCall)
{
    if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr) {
        GTEST_SKIP() << "a sanitizer's checks make system calls of their own";
    }
    const int control = exchange_without_system_calls(tcp4_kind);
    if (WIFEXITED(control) && WEXITSTATUS(control) == 1) {
        GTEST_SKIP() << "this kernel cannot filter system calls";
    }
    ASSERT_TRUE(WIFSIGNALED(control)) << "the filter misses TCP's system calls";
    EXPECT_EQ(exchange_without_system_calls(shm_kind), 0);
}

std::ptrdiff_t open_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(SharedMemory, AnIdlePeerCostsUnder64KiBAndOneDescriptor)
{
    if (page_size() != 4 * kib) {
        GTEST_SKIP() << "the bound is for pages of 4 KiB";
    }
    const Workers workers(shm_kind);
    const std::ptrdiff_t before = open_descriptors();
    End a;
    End b;
    workers.join(a, b);
    a.start();
    b.start();
    for (std::size_t i = 0; i < 2048; ++i) {
        ASSERT_EQ(a.send(numbered(i, i)), UCS_OK);
        ASSERT_EQ(b.send(numbered(i, i)), UCS_OK);
        ASSERT_EQ(workers.progress(), 2U);
    }
    const auto region = workers.far().memory().allocate(100, uct::may_read);
    EXPECT_NE(a.link->mover()->import_key(region->key()).base, nullptr);

    EXPECT_TRUE(eventually([&] { return open_descriptors() == before + 2; })) << "one for each end";
    EXPECT_GT(resident_segment_bytes(), 0U);
    EXPECT_LT(resident_segment_bytes() + sizeof(uct::shm::ShmLink), 64 * kib);
}

bool are_removed_pages_kept()
{
    const Fd file = create_shared_file("probe");
    EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(page_size())), 0);
    const Mapping page = Mapping::of_file(file, 0, page_size());
    *page.data() = std::byte{1};
    madvise(page.data(), page.size(), MADV_REMOVE);
    return *page.data() != std::byte{0};
}

TEST(SharedMemory, ARestingLinkGivesBackItsLargeArenasButNoUnreadMessage)
{
    if (are_removed_pages_kept()) {
        GTEST_SKIP() << "MADV_REMOVE has no effect here, as under qemu-user";
    }
    const Workers workers(shm_without_copy_kind); // It has no pool.
    End a;
    End b;
    workers.join(a, b);
    a.start();
    b.start();
    uct::RingLink& ring = *a.link->as_ring();
    for (std::size_t round = 0; round < 2; ++round) {
        std::vector<Message> sent;
        for (b.messages.clear(); sent.size() < 200;) {
            ASSERT_EQ(a.send(sent.emplace_back(numbered(round + sent.size(), 1000))), UCS_OK);
        }
        ring.trim_rings();
        ring.trim_rings();
        ASSERT_TRUE(eventually([&] { return workers.progress() == 0; }));
        ASSERT_EQ(b.messages, sent);
        const std::size_t used = resident_segment_bytes();
        ring.trim_rings();
        EXPECT_LE(resident_segment_bytes() + 128 * kib, used);
    }
}

TEST(SharedMemory, TrimmingHidesNoRoomFromABlockedWriter)
{
    const Workers workers(shm_kind);
    End a;
    End b;
    workers.join(a, b);
    a.start();
    b.start();
    while (a.send(numbered(1, 8 * kib)) == UCS_OK) {
    }
    ASSERT_TRUE(eventually([&] { return workers.far().transport().progress() == 0; }));
    a.link->as_ring()->trim_rings();
    a.link->as_ring()->trim_rings();
    EXPECT_TRUE(workers.progress_until([&] { return a.writables != 0; }));
}

} // namespace
} // namespace weft::test
