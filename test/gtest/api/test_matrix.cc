// Transport x protocol x size. A forced protocol can quietly fall back, so the counters must agree.
#include "support/am.h"
#include "support/counters.h"
#include "support/process.h"

#include <sys/mman.h>
#include <unistd.h>

#include <set>

namespace weft::test {
namespace {

/// Every size that might fit one cache line, and those around each power of two.
std::set<size_t> boundary_sizes()
{
    std::set<size_t> sizes{4 * mib + 3};
    for (size_t size = 0; size <= 66; ++size)
        sizes.insert(size);
    for (size_t power = 128; power <= mib; power *= 2)
        sizes.insert({power - 1, power, power + 1});
    for (size_t envelope = 8; envelope <= 64; envelope += 8)
        sizes.insert(segment_size - envelope);
    return sizes;
}

/// A transport with one protocol forced on it.
struct Route {
    Transport transport;
    std::string scheme; ///< Of rendezvous, or "eager" for none.
    std::string rendezvous;

    Settings settings() const
    {
        if (scheme == "eager")
            return {{"RNDV_THRESH", "inf"}};
        return {{"RNDV_THRESH", "1"}, {"RNDV_SCHEME", scheme}};
    }

    std::string protocol(size_t size) const
    {
        if (scheme == "eager" || size == 0)
            return size <= segment_size ? "eager" : "eager/multi";
        return transport == tcp || (transport == rc && scheme == "rkey_ptr") ? "rndv/am"
                                                                             : rendezvous;
    }

    friend std::ostream& operator<<(std::ostream& out, const Route& route)
    {
        return out << route.transport << "_" << route.scheme;
    }
};

std::vector<Route> routes()
{
    std::vector<Route> all;
    for (const Transport& transport : all_transports)
        all.insert(all.end(), {{transport, "eager", ""},
                               {transport, "get_zcopy", "rndv/get/zcopy"},
                               {transport, "put_zcopy", "rndv/put/zcopy"},
                               {transport, "rkey_ptr", "rndv/rkey_ptr"},
                               {transport, "am", "rndv/am"}});
    return all;
}

class MessageMatrix : public ApiTestWith<Route> {
protected:
    void sweep(Exchanger exchange, size_t smallest = 0)
    {
        for (const size_t size : sizes_)
            for (const Arrival arrival : both_arrivals)
                if (size >= smallest && !HasFailure())
                    pass(exchange, size, arrival);
    }

private:
    void pass(Exchanger exchange, size_t size, Arrival arrival)
    {
        SCOPED_TRACE(describe(size, arrival));
        const Route& route = GetParam();
        const Bytes from = source_.bytes().last(size);
        fill(from, ++seed_);
        Buffer to(size);
        const Meter sender(p_.a);
        const Meter receiver(p_.b);

        const Exchange both = exchange(p_, from, to, arrival);
        EXPECT_OK(both.send.status());
        EXPECT_OK(both.receive.status());
        EXPECT_EQ(both.receive->length, size);
        EXPECT_TRUE(holds(to, seed_));
        EXPECT_TRUE(sender.started(route.transport, route.protocol(size), size));
        EXPECT_TRUE(receiver.handled(route.transport, route.protocol(size), size));
    }

    std::set<size_t> sizes_ = boundary_sizes();
    Pair p_{GetParam().transport, {.settings = GetParam().settings()}};
    Region source_{p_.a, GetParam().scheme == "rkey_ptr" ? Memory::allocated : Memory::heap,
                   *sizes_.rbegin()};
    uint64_t seed_ = 0;
};
INSTANTIATE_OVER(MessageMatrix, routes());

TEST_P(MessageMatrix, Tag)
{
    sweep(exchange_by_tag);
}

TEST_P(MessageMatrix, ActiveMessage)
{
    sweep(exchange_by_am);
}

TEST_P(MessageMatrix, Stream)
{
    sweep(exchange_by_stream, 1);
}

class RmaMatrix : public RmaTest {
protected:
    /// Runs `copy` for each size, between blank margins at an odd address.
    void sweep(const std::string& operation, const std::function<void(Bytes, Remote)>& copy)
    {
        const std::set<size_t> sizes = boundary_sizes();
        const Window window = open_window(*sizes.rbegin() + 2 * margin);
        for (const size_t size : sizes) {
            SCOPED_TRACE(std::to_string(size) + " bytes");
            const Bytes target = window.bytes().subspan(margin, size);
            const Meter meter(p.a);
            copy(target, window.at(margin));
            blank(target);
            ASSERT_TRUE(is_blank(window.bytes().first(size + 2 * margin)));
            ASSERT_TRUE(size == 0 || meter.started(GetParam().transport,
                                                   operation + "/" + GetParam().copies, size));
        }
    }

    static constexpr size_t margin = 67;
};
INSTANTIATE_OVER(RmaMatrix, rma_paths);

TEST_P(RmaMatrix, Put)
{
    sweep("put", [&](Bytes target, Remote remote) {
        EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(target.size(), target.size()), remote)));
        EXPECT_TRUE(holds(target, target.size()));
    });
}

TEST_P(RmaMatrix, Get)
{
    sweep("get", [&](Bytes target, Remote remote) {
        fill(target, target.size());
        Buffer local(target.size());
        EXPECT_OK(get(p.ab, local, remote).wait());
        EXPECT_TRUE(holds(local, target.size()));
    });
}

TEST_P(RmaMatrix, Atomic)
{
    const Window window = open_window(8);
    const std::string protocol = std::string("atomic/") + GetParam().atomics;
    const Meter initiator(p.a);
    const Meter target(p.b);
    window.word() = 40;
    EXPECT_EQ(fetch_add(p.ab, window.at(), 2), 40);
    EXPECT_EQ(window.word(), 42);
    EXPECT_TRUE(initiator.started(GetParam().transport, protocol, 8));
    EXPECT_TRUE(protocol != "atomic/am" || target.handled(GetParam().transport, protocol, 8));
}

using Selection = TransportTest;
INSTANTIATE_OVER(Selection, all_transports);

TEST_P(Selection, DefaultSettingsCarryEverySize)
{
    Pair p(GetParam(), {.settings = {{"RNDV_THRESH", "auto"}}});
    for (const size_t size : boundary_sizes())
        ASSERT_TRUE(delivers(p.ab, p.b, size)) << size << " bytes";
}

TEST_P(Selection, RendezvousStartsExactlyAtTheThreshold)
{
    SKIP_ON_OPENUCX("has no counters");
    Pair p(GetParam(), {.settings = {{"RNDV_THRESH", "5000"}}});
    const Meter meter(p.a);
    EXPECT_TRUE(delivers(p.ab, p.b, 4999));
    EXPECT_TRUE(meter.started(GetParam(), "eager", 4999));
    EXPECT_TRUE(delivers(p.ab, p.b, 5000));
    EXPECT_EQ(meter.count("rndv/"), 1);
}

/// One patterned block mapped over and over, which makes a huge buffer out of little memory.
class RepeatedBlock {
public:
    /// Not a power of two, so that an offset that wraps at one shows.
    static constexpr size_t block = 4 * mib + 64 * kib;

    RepeatedBlock(size_t count, uint64_t seed)
        : bytes(map(nullptr, count * block, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1))
    {
        const Descriptor file(memfd_create("block", 0));
        must_syscall(ftruncate(file.get(), block));
        for (size_t offset = 0; offset < bytes.size(); offset += block)
            map(&bytes[offset], block, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file.get());
        fill(bytes.first(block), seed);
    }
    RepeatedBlock(const RepeatedBlock&) = delete;
    ~RepeatedBlock() { munmap(bytes.data(), bytes.size()); }

    const Bytes bytes;

private:
    static Bytes map(void* address, size_t size, int flags, int fd)
    {
        void* start = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, 0);
        must_syscall(start == MAP_FAILED ? -1 : 0);
        return bytes_at(start, size);
    }
};

using HugeMessage = ApiTest;

TEST_F(HugeMessage, AboveTwoGibibytesOnEveryTransport)
{
    constexpr size_t blocks = 2048 * mib / RepeatedBlock::block + 2;
    Buffer to(blocks * RepeatedBlock::block);
    uint64_t seed = 0;
    for (const Transport& transport : all_transports) {
        SCOPED_TRACE(transport);
        const RepeatedBlock from(blocks, ++seed);
        Pair p(transport);
        const Exchange both = exchange_by_tag(p, from.bytes, to, Arrival::expected);
        EXPECT_OK(both.send.status());
        EXPECT_OK(both.receive.status());
        EXPECT_EQ(both.receive->length, to.size());
        for (size_t offset = 0; offset < to.size(); offset += RepeatedBlock::block)
            ASSERT_TRUE(holds(to.bytes().subspan(offset, RepeatedBlock::block), seed)) << offset;
    }
}

using Reporting = ApiTest;

/// What a pair prints in its lifetime, in which it passes one eager message.
std::string output_with_proto_info(const std::string& value)
{
    testing::internal::CaptureStdout();
    {
        Pair p(shm, {.settings = {{"PROTO_INFO", value}}});
        EXPECT_TRUE(delivers(p.ab, p.b, small));
    }
    return testing::internal::GetCapturedStdout();
}

TEST_F(Reporting, ProtoInfoPrintsTheWholeTable)
{
    SKIP_ON_OPENUCX("names its protocols differently");
    const std::string output = output_with_proto_info("y");
    for (const char* part : {"shm", "eager", "eager/multi", "rndv/"})
        EXPECT_TRUE(contains(output, part));
}

TEST_F(Reporting, ProtoInfoUsedPrintsOnlyWhatRan)
{
    SKIP_ON_OPENUCX("names its protocols differently");
    const std::string output = output_with_proto_info("used");
    EXPECT_TRUE(contains(output, "shm"));
    EXPECT_TRUE(contains(output, "eager"));
    EXPECT_FALSE(contains(output, "eager/multi"));
    EXPECT_FALSE(contains(output, "rndv/"));
}

TEST_F(Reporting, NothingIsPrintedUnlessAskedFor)
{
    EXPECT_EQ(output_with_proto_info("n"), "");
}

TEST_F(Reporting, WorkerCountersRespectTheCapacity)
{
    SKIP_ON_OPENUCX("has no counters");
    const auto worker_counters = WEFT_FUNCTION(weft_worker_counters);
    Pair p(shm);
    EXPECT_EQ(worker_counters(p.a.worker(), nullptr, 0), 0);
    for (const size_t size : sizes_of_each_protocol)
        ASSERT_TRUE(delivers(p.ab, p.b, size));
    std::array<weft_counter_t, 2> counters{};
    EXPECT_EQ(worker_counters(p.a.worker(), counters.data(), 1), 3);
    EXPECT_STREQ(counters[0].transport, "shm");
    EXPECT_EQ(counters[1].transport, nullptr);
}

uint64_t bytes_sent_by_this_process()
{
    const auto process_counters = WEFT_FUNCTION(weft_process_counters);
    std::vector<weft_counter_t> counters(process_counters(nullptr, 0));
    process_counters(counters.data(), counters.size());
    uint64_t total = 0;
    for (const weft_counter_t& counter : counters)
        total += counter.bytes;
    return total;
}

TEST_F(Reporting, ProcessCountersIncludeDestroyedWorkers)
{
    SKIP_ON_OPENUCX("has no counters");
    const uint64_t before = bytes_sent_by_this_process();
    {
        Pair p(tcp);
        EXPECT_TRUE(delivers(p.ab, p.b, small));
        EXPECT_TRUE(delivers(p.ba, p.a, large));
        EXPECT_EQ(bytes_sent_by_this_process(), before + small + large);
    }
    EXPECT_EQ(bytes_sent_by_this_process(), before + small + large);
}

TEST_F(Reporting, WeftVersionIsARelease)
{
    SKIP_ON_OPENUCX("is not Weft");
    const std::string version = WEFT_FUNCTION(weft_version)();
    EXPECT_EQ(std::count(version.begin(), version.end(), '.'), 2) << version;
}

} // namespace
} // namespace weft::test
