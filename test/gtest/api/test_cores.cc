// One peer's traffic on many cores: TCP streams and copy threads change nothing but the speed.
#include "support/memory.h"
#include "support/threads.h"

#include <fstream>

namespace weft::test {
namespace {

struct Way {
    const char* label;
    Transport transport;
    Memory memory;
    bool encrypts = false;

    friend std::ostream& operator<<(std::ostream& out, const Way& way) { return out << way.label; }
};

const auto ways = usual_or_rdma<Way>({{"streams", tcp, Memory::heap},
#ifdef WEFT_HAVE_OPENSSL
                                      {"encrypted_streams", tcp, Memory::heap, true},
#endif
                                      {"kernel", shm, Memory::heap},
                                      {"mapped", shm, Memory::allocated}},
                                     {});

constexpr size_t bulk = 6 * mib + 123;

class ManyThreads : public ApiTestWith<Way> {
protected:
    void SetUp() override
    {
        ApiTest::SetUp();
        SKIP_ON_OPENUCX("has neither streams nor copy threads");
        Options options = with_threads({.features = wakeup_features, .handle_errors = true});
        options.settings["TCP_ENCRYPT"] = GetParam().encrypts ? "y" : "n";
        p = std::make_unique<Pair>(GetParam().transport, options);
        if (has_streams())
            open_streams(*p);
    }

    static bool has_streams() { return GetParam().transport == tcp; }
    Window open_window(size_t size) const { return {p->b, p->ab, GetParam().memory, size}; }

    /// A thread may miss a whole copy on a busy machine, so `transfer` runs until one has not.
    void expect_threads_to_join_in(const std::function<void(uint64_t seed)>& transfer) const
    {
        const auto work = [&] { return work_of_threads(p->ab) + work_of_threads(p->ba); };
        const std::string before = work();
        uint64_t seed = 0;
        wait_until([&] {
            transfer(++seed);
            return work() != before || HasFailure();
        });
    }

    std::unique_ptr<Pair> p;
};

TEST_P(ManyThreads, CarryLongMessagesOfEveryLayout)
{
    const Region from(p->a, GetParam().memory, bulk);
    expect_threads_to_join_in([&](uint64_t seed) {
        fill(from.bytes(), seed);
        Buffer whole(bulk);
        Buffer parts(bulk);
        std::vector<ucp_dt_iov_t> entries;
        for (size_t at = 0, length = 1; at < bulk; at += length, length = length * 3 % 300'007)
            entries.push_back({parts.data() + at, std::min(length, bulk - at)});
        const std::array requests{
            tag_recv(p->b, whole, 1),
            tag_recv(p->b, {entries.data(), entries.size(), ucp_dt_make_iov()}, 2),
            tag_send(p->ab, from.bytes(), 1), tag_send(p->ab, from.bytes(), 2)};
        for (const Request& request : requests)
            EXPECT_OK(request.wait());
        EXPECT_TRUE(holds(whole, seed));
        EXPECT_TRUE(holds(parts, seed));
    });
}

TEST_P(ManyThreads, CarryPutsAndGets)
{
    const Window window = open_window(bulk);
    expect_threads_to_join_in([&](uint64_t seed) {
        EXPECT_OK(flushed(p->ab, put(p->ab, Buffer(bulk, seed), window.at())));
        EXPECT_TRUE(holds(window.bytes(), seed));
    });
    expect_threads_to_join_in([&](uint64_t seed) {
        fill(window.bytes(), seed);
        Buffer to(bulk);
        EXPECT_OK(get(p->ab, to, window.at()).wait());
        EXPECT_TRUE(holds(to, seed));
    });
}

TEST_P(ManyThreads, CarryListsOfShortAndLongSegments)
{
    const Window window = open_window(bulk);
    Buffer local(bulk);
    std::vector<weft_segment_t> list;
    for (size_t at = 0, i = 0; at < bulk; at += list.back().length, ++i) {
        const size_t length = i % 100 == 99 ? 400 * kib + 1 : i % 7 == 0 ? 100 : 4 * kib;
        list.push_back({local.data() + at, window.address(at), std::min(length, bulk - at)});
    }
    std::reverse(list.begin(), list.end());
    const Params params;
    const auto move = [&](auto call) {
        return flushed(p->ab,
                       Request(call(p->ab, list.data(), list.size(), window.key(), &params.raw)));
    };
    expect_threads_to_join_in([&](uint64_t seed) {
        fill(local.bytes(), seed);
        EXPECT_OK(move(WEFT_FUNCTION(weft_put_list)));
        EXPECT_TRUE(holds(window.bytes(), seed));
        blank(local.bytes());
        EXPECT_OK(move(WEFT_FUNCTION(weft_get_list)));
        EXPECT_TRUE(holds(local, seed));
    });
}

TEST_P(ManyThreads, KeepAFenceBetweenPutsToOnePlace)
{
    const Window window = open_window(mib);
    const Window other = open_window(bulk);
    const Buffer ahead(bulk, 9);
    const std::array buffers{Buffer(small, 1), Buffer(mib, 2), Buffer(mib, 3)};
    for (size_t last = 1; last < 7; ++last) {
        std::vector<Request> requests;
        requests.push_back(put(p->ab, ahead, other.at()));
        for (const size_t i : {size_t{0}, 2 - last % 2, 1 + last % 2}) {
            requests.push_back(put(p->ab, buffers[i], window.at()));
            ASSERT_OK(ucp_worker_fence(p->a.worker()));
        }
        ASSERT_OK(flush(p->ab).wait());
        for (const Request& request : requests)
            EXPECT_TRUE(request.done()) << "a flush has overtaken a put";
        EXPECT_TRUE(holds(window.bytes(), 2 + last % 2));
    }
}

TEST_P(ManyThreads, KeepAFlushBetweenPutsThoughNobodyWaitsForIt)
{
    const Window window = open_window(mib);
    const Buffer first(mib, 1);
    const Buffer second(mib / 4, 2);
    for (int round = 0; round < 40 && !HasFailure(); ++round) {
        const std::array requests{put(p->ab, first, window.at()), flush(p->ab),
                                  put(p->ab, second, window.at(mib - second.size())), flush(p->ab)};
        for (const Request& request : requests)
            EXPECT_OK(request.wait());
        EXPECT_TRUE(holds(window.bytes().last(second.size()), 2));
    }
}

TEST_P(ManyThreads, WriteNothingOnceAnUnmapHasReturned)
{
    if (GetParam().memory == Memory::allocated)
        GTEST_SKIP() << "that memory goes with its handle";
    const Buffer from(bulk, 1);
    for (int turns = 0; turns < 8; ++turns) {
        Window window = open_window(bulk);
        const Request request = put(p->ab, from, window.at());
        for (int turn = 0; turn < turns; ++turn) {
            ucp_worker_progress(p->a.worker());
            ucp_worker_progress(p->b.worker());
        }
        window.unmap();
        const bool was_in_time = holds(window.bytes(), 1);
        blank(window.bytes());
        const ucs_status_t status = flushed(p->ab, request);
        EXPECT_TRUE(status == UCS_ERR_INVALID_ADDR || (status == UCS_OK && was_in_time));
        EXPECT_TRUE(is_blank(window.bytes()));
    }
}

TEST_P(ManyThreads, GetNoOtherBytesFromARegionThatIsUnmappedMeanwhile)
{
    if (GetParam().memory == Memory::allocated)
        GTEST_SKIP() << "that memory goes with its handle";
    for (int turns = 0; turns < 8; ++turns) {
        Window window = open_window(4 * bulk);
        fill(window.bytes(), 1);
        Buffer to(4 * bulk);
        const Request request = get(p->ab, to, window.at());
        for (int turn = 0; turn < turns; ++turn) {
            ucp_worker_progress(p->a.worker());
            ucp_worker_progress(p->b.worker());
        }
        window.unmap();
        blank(window.bytes());
        const ucs_status_t status = request.wait();
        EXPECT_TRUE(status == UCS_ERR_INVALID_ADDR || (status == UCS_OK && holds(to, 1)));
    }
}

TEST_P(ManyThreads, LeaveTheBuffersAloneAfterAForcedClose)
{
    Transfer receive = receiving(p->b, 8 * bulk, 1);
    Transfer send = sending(p->ab, 8 * bulk, 1, 1);
    for (int turn = 0; turn < 6; ++turn) {
        ucp_worker_progress(p->a.worker());
        ucp_worker_progress(p->b.worker());
    }
    EXPECT_OK(close_endpoint(p->ba, UCP_EP_CLOSE_FLAG_FORCE).wait());
    ASSERT_TRUE(receive.request.done());
    blank(receive.buffer.bytes());
    send.wait();
    settle();
    EXPECT_TRUE(is_blank(receive.buffer));
}

TEST_P(ManyThreads, WakeSleepingWorkersAndRunNoCallback)
{
    Transfer receive = receiving(p->b, 4 * bulk, 1);
    const Transfer send = sending(p->ab, 4 * bulk, 1, 1);
    {
        const Pause near(p->a);
        const Pause far(p->b);
        run_threads(2, {}, [&](unsigned i) {
            const Request& request = i == 0 ? send.request : receive.request;
            sleep_until(i == 0 ? p->a : p->b, [&] { return request.done(); });
            EXPECT_EQ(request->callback_thread, std::this_thread::get_id());
        });
    }
    EXPECT_TRUE(receive.brings(4 * bulk, 1));
}

INSTANTIATE_OVER(ManyThreads, ways);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ManyThreads);

class StreamThreads : public ApiTest {
protected:
    void SetUp() override
    {
        ApiTest::SetUp();
        SKIP_ON_OPENUCX("has no streams");
    }
};

TEST_F(StreamThreads, LetNoLaterMessagePassAPut)
{
    Pair p(tcp, with_threads());
    open_streams(p);
    const Window window(p.b, p.ab, Memory::heap, bulk);
    for (uint64_t seed = 1; seed < 5; ++seed) {
        const Buffer from(bulk, seed);
        const Request request = put(p.ab, from, window.at());
        EXPECT_TRUE(delivers(p.ab, p.b));
        EXPECT_TRUE(holds(window.bytes(), seed));
        EXPECT_OK(request.wait());
    }
}

TEST_F(StreamThreads, WriteTheEndOfAPutLast)
{
    Pair p(tcp, with_threads());
    open_streams(p);
    const Window window(p.b, p.ab, Memory::heap, mib);
    Buffer from(mib, 1);
    // The second has a short last piece.
    std::array<ucp_dt_iov_t, 2> pieces{
        {{from.data(), mib - 4 * kib}, {&from.bytes()[mib - 4 * kib], 4 * kib}}};
    for (int round = 0; round < 60 && !HasFailure(); ++round) {
        blank(window.bytes());
        const Request request =
            put(p.ab, round % 2 == 0 ? Data(from) : Data(pieces.data(), 2, ucp_dt_make_iov()),
                window.at());
        wait_until([&] { return !is_blank(window.bytes().last(1)); });
        EXPECT_TRUE(holds(window.bytes(), 1));
        EXPECT_OK(flushed(p.ab, request));
    }
}

TEST_F(StreamThreads, OpenWhileBothSidesHaveFilledTheLink)
{
    const Pair p(tcp, with_threads());
    const std::array<Window, 2> windows{
        {{p.b, p.ab, Memory::heap, 64 * mib}, {p.a, p.ba, Memory::heap, 64 * mib}}};
    const Buffer from(16 * mib);
    std::vector<Request> requests;
    for (size_t offset = 0; offset < 64 * mib; offset += 16 * mib) {
        requests.push_back(put(p.ab, from, windows[0].at(offset)));
        requests.push_back(put(p.ba, from, windows[1].at(offset)));
    }
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    EXPECT_OK(flush(p.ab).wait());
    EXPECT_OK(flush(p.ba).wait());
    for (ucp_ep_h ep : {p.ab, p.ba})
        EXPECT_FALSE(contains(explanation_of(ep), "the peer has been asked"));
}

TEST_F(StreamThreads, CarryEagerMessagesInOrder)
{
    Pair p(tcp, with_threads({.settings = {{"RNDV_THRESH", "inf"}}}));
    open_streams(p);
    const std::string before = work_of_threads(p.ab);
    std::vector<Transfer> sends;
    for (uint64_t i = 0; i < 12; ++i)
        sends.push_back(sending(p.ab, i % 2 == 0 ? mib : small, 7, i));
    for (uint64_t i = 0; i < sends.size(); ++i)
        EXPECT_TRUE(receiving(p.b, mib, 7).brings(i % 2 == 0 ? mib : small, i));
    EXPECT_TRUE(all_succeed(sends));
    EXPECT_NE(work_of_threads(p.ab), before);
}

TEST_F(StreamThreads, AreNotOpenedIfEitherSideWantsOneSocket)
{
    const Node many(tcp, with_threads());
    const Node one(tcp, {.settings = {{"TCP_STREAMS", "1"}}});
    ucp_ep_h there = many.connect(one.address());
    ucp_ep_h back = one.connect(many.address());
    for (int round = 0; round < 10; ++round) {
        EXPECT_TRUE(delivers(there, one, mib));
        EXPECT_TRUE(delivers(back, many, mib));
    }
    EXPECT_EQ(work_of_threads(there), "");
    EXPECT_TRUE(contains(explanation_of(there), "the peer has no threads for streams"));
    EXPECT_TRUE(contains(explanation_of(back), "streams for long payloads: none, as set"));
}

TEST_F(StreamThreads, ServeASideThatHasNotTheOthersAddress)
{
    const Node initiator(tcp, with_threads());
    const Node target(tcp, with_threads());
    ucp_ep_h ep = initiator.connect(target.address());
    const Window window(target, ep, Memory::heap, mib);
    fill(window.bytes(), 1);
    wait_until([&] {
        Buffer to(mib);
        EXPECT_OK(get(ep, to, window.at()).wait());
        EXPECT_TRUE(holds(to, 1));
        return !work_of_threads(ep).empty();
    });
}

TEST(AllocatedMemory, AsksForHugePages)
{
    SKIP_ON_OPENUCX("asks otherwise");
    if (!std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"))
        GTEST_SKIP() << "this kernel has no transparent huge pages";
    const Node node(shm);
    const Region odd(node, Memory::allocated, 12 * kib);
    const Region region(node, Memory::allocated, 4 * mib);
    std::ifstream maps("/proc/self/smaps");
    std::string line;
    while (std::getline(maps, line) && strtoull(line.c_str(), nullptr, 16) != region.address()) {
    }
    const size_t offset = line.find(" rw-s ") + 6;
    EXPECT_EQ(strtoull(line.c_str() + offset, nullptr, 16) % (2 * mib), 0U) << line;
    while (std::getline(maps, line) && !line.starts_with("VmFlags:")) {
    }
    EXPECT_TRUE(contains(line, " hg"));
}

} // namespace
} // namespace weft::test
