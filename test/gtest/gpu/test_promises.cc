// What Weft promises about device memory beyond moving it: detection, threads, wake-ups, failures.
#include "fixture.h"
#include "stopped_timers.h"

#include <dlfcn.h>

#include <deque>

namespace weft::test {
namespace {

using GpuDetection = GpuTest;

TEST_F(GpuDetection, FindsBuffersAllocatedBeforeInit)
{
    expect_in_new_process([] {
        const Area one(plain, large);
        const Area other(offered({split_vmm, pinned, managed}).front(), large);
        Pair p(shm, with_gpus(shm));
        expect_both_ways(p, one, other);
    });
}

TEST_F(GpuDetection, NoticesADriverLoadedAfterTheEndpointsExist)
{
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area heap(host, large);
        expect_both_ways(p, heap, Area(host, large));
        expect_both_ways(p, heap, Area(plain, large));
    });
}

TEST_F(GpuDetection, NoticesASecondVendorsDriver)
{
    SKIP_ON_HARDWARE("is sure to have the company of other vendors'");
    if (all_gpus().size() == 1)
        GTEST_SKIP() << "this build has one vendor";
    expect_in_new_process([] {
        Pair p(shm, with_gpus(shm));
        const Area own(plain, large);
        expect_both_ways(p, own, Area(host, large));
        for (const Kind& kind : foreign_types())
            expect_both_ways(p, own, Area(kind, large));
    });
}

TEST_F(GpuDetection, HostMemoryNeitherLoadsNorStartsTheDriver)
{
    expect_in_new_process([] {
        const auto use_host_memory = [] {
            Pair p(shm, with_gpus(shm));
            Area mapped(host, large);
            EXPECT_EQ(mapped.mapping(p.a).query().mem_type, UCS_MEMORY_TYPE_HOST);
            expect_both_ways(p, mapped, Area(host, large));
        };
        use_host_memory();
        for (const char* library : gpu().libraries)
            EXPECT_EQ(dlopen(library, RTLD_NOW | RTLD_NOLOAD), nullptr);
        EXPECT_FALSE(gpu().is_running());
        use_host_memory();
        EXPECT_FALSE(gpu().is_running());
    });
}

TEST_F(GpuDetection, FollowsAnAddressThatChangesType)
{
    SKIP_ON_HARDWARE("is sure to reuse an address at once");
    Pair p(shm, with_gpus(shm));
    const Area other(plain, large);
    const uint64_t address = Area(plain, large).base();
    for (const Kind& kind : offered({plain, host, managed, pinned, host, plain})) {
        Area area(kind, large, {.address = address});
        ASSERT_EQ(area.base(), address);
        expect_both_ways(p, area, other);
        EXPECT_EQ(area.mapping(p.a).query().mem_type, kind.type());
    }
}

TEST_F(GpuDetection, BackEndLeftOutIsAnErrorThatNamesIt)
{
    const Area area(plain, large);
    const auto expect_named = [](const std::function<ucs_status_t(Pair&)>& call) {
        Pair p(shm);
        EXPECT_TRUE(contains(output_of([&] { EXPECT_ERROR(call(p)); }), gpu().name + "_copy"));
    };
    for (const size_t size : {size_t{1}, large}) {
        const Data data = area.data(size);
        expect_named([&](Pair& p) { return tag_send(p.ab, data, 1).wait(); });
        expect_named([&](Pair& p) { return tag_recv(p.b, data, 1).wait(); });
        expect_named([&](Pair& p) { return am_send(p.ab, 1, {}, data).wait(); });
        expect_named([&](Pair& p) { return stream_send(p.ab, data).wait(); });
        for (const auto access : {put, get})
            expect_named([&](Pair& p) {
                return access(p.ab, data, Window(p.b, p.ab, Memory::allocated, size).at(), {})
                    .wait();
            });
    }
    for (const auto& params :
         {map_params(area.data(1).buffer, 1), allocation_params(plain.type(), 1)})
        expect_named([&](const Pair& p) {
            ucp_mem_h handle = nullptr;
            return ucp_mem_map(p.a.context(), &params, &handle);
        });
}

class GpuLink : public GpuTestWith<Transport> {
protected:
    static Options options(uint64_t features = data_features,
                           ucs_thread_mode_t mode = UCS_THREAD_MODE_SINGLE)
    {
        Options made = with_gpus(GetParam());
        made.features = features;
        made.thread_mode = mode;
        return made;
    }

    Transport link = GetParam();
};
INSTANTIATE_OVER(GpuLink, all_transports);

using GpuThread = GpuLink;
INSTANTIATE_OVER(GpuThread, all_transports);

TEST_P(GpuLink, BuffersMayBeOnTwoGpus)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    Pair p(link, options());
    const Area second(plain, large, {.device = 1});
    for (const Kind& kind : offered({host, plain, vmm, managed, pinned}))
        expect_both_ways(p, Area(kind, large), second);
}

TEST_P(GpuThread, OneThatNeverCalledTheDriverCanRegisterSendAndProgress)
{
    Pair p(link, options(data_features, UCS_THREAD_MODE_SERIALIZED));
    Area from(plain, large);
    for (const Kind& kind : {plain, managed}) {
        Area to(kind, large);
        const Data source = from.filled(large, 1);
        const Data target = to.blanked(large);
        run_threads(1, {&p.a, &p.b}, [&](unsigned) {
            from.mapping(p.a);
            to.mapping(p.b);
            EXPECT_OK(exchange_by_tag(p, source, target, Arrival::expected).receive.status());
            from.unmap();
            EXPECT_EQ(gpu().thread_state(), 0U);
        });
        EXPECT_TRUE(to.has(large, 1));
    }
}

TEST_P(GpuThread, SeveralShareAWorker)
{
    Pair p(link, options(data_features, UCS_THREAD_MODE_MULTI));
    run_threads(4, {&p.a, &p.b}, [&](unsigned index) {
        const Area from(plain, large);
        const Area to(index % 2 == 0 ? plain : managed, large);
        for (uint64_t round = 0; round < 20; ++round) {
            const size_t size = eager_and_not[round % 2];
            const Request in = tag_recv(p.b, to.blanked(size), index);
            must(tag_send(p.ab, from.filled(size, 4 * round + index), index).wait());
            must(in.wait());
            EXPECT_TRUE(to.has(size, 4 * round + index));
        }
    });
}

TEST_P(GpuThread, CompletionsWakeASleepingWorker)
{
    Pair p(link, options(wakeup_features, UCS_THREAD_MODE_MULTI));
    const Area own(plain, large);
    slow_down(5);
    for (const Kind& kind : {host, plain}) {
        const Area other(kind, large);
        for (const size_t size : eager_and_not) {
            const BackgroundPeer peer(p);
            const Request out = tag_send(p.ba, other.filled(size, size), 1);
            const Request in = tag_recv(p.a, own.blanked(size), 1);
            sleep_until(p.a, [&] { return in.done() && (link != self || out.done()); });
            EXPECT_TRUE(own.has(size, size));
            wait_until([&] { return out.done(); });

            const Request back = tag_recv(p.b, other.blanked(size), 2);
            const Request reply = tag_send(p.ab, own.data(size), 2);
            sleep_until(p.a, [&] { return reply.done(); });
            EXPECT_OK(back.wait());
            EXPECT_TRUE(other.has(size, size));
        }
    }
}

TEST_P(GpuLink, MessagesKeepTheirOrderAcrossMemoryTypes)
{
    Pair p(link, options());
    std::deque<Area> areas;
    std::vector<Request> sends;
    const auto size_of = [](size_t i) { return i % 5 == 4 ? medium : small; };
    for (size_t i = 0; i < 20; ++i)
        areas.emplace_back(i % 2 == 0 ? plain : host, medium).filled(size_of(i), i);
    for (size_t i = 0; i < areas.size(); ++i)
        sends.push_back(tag_send(p.ab, areas[i].data(size_of(i)), 1));
    for (size_t i = 0; i < areas.size(); ++i)
        ASSERT_TRUE(receiving(p.b, medium, 1).brings(size_of(i), i)) << i;
    for (const Request& send : sends)
        EXPECT_OK(send.wait());
}

TEST_P(GpuLink, ManySmallOperationsMakeFewSubmissions)
{
    SKIP_ON_HARDWARE("counts calls");
    constexpr size_t count = 512;
    constexpr size_t block = 256;
    Pair p(link, options());
    const Area from(plain, count * block);
    Area to(plain, count * block);
    const RemoteKey key = unpack_key(p.ab, to.mapping(p.b).packed_key().data());
    auto* source = static_cast<uint8_t*>(from.filled(count * block, 1).buffer);
    const uint64_t target = address_of(to.blanked(count * block).buffer);

    const StoppedTimers timers;
    const uint64_t before = submissions();
    std::vector<Request> requests;
    for (size_t i = 0; i < count; ++i) {
        const size_t offset = i * 37 % count * block;
        requests.push_back(put(p.ab, {source + offset, block}, {target + offset, key.get()}));
        if (i % 8 == 0) // As on a slow machine, which must not change the count.
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_OK(flush(p.ab).wait());
    EXPECT_LE(submissions() - before, count / 16);
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    EXPECT_TRUE(to.has(count * block, 1));
}

TEST_P(GpuLink, StaleKeyIsRefused)
{
    for (const Kind& kind : {plain, managed, library_device}) {
        for (const auto access : {put, get}) {
            Pair p(link, options());
            const Area local(plain, medium);
            std::optional<Area> remote(std::in_place, kind, medium, p.b);
            const RemoteKey key = unpack_key(p.ab, remote->mapping(p.b).packed_key().data());
            const Remote there{remote->address(medium), key.get()};
            ASSERT_OK(flushed(p.ab, put(p.ab, local.filled(medium, 1), there)));
            remote.emplace(kind, medium, p.b).filled(medium, 2);
            remote->mapping(p.b);
            EXPECT_ERROR(flushed(p.ab, access(p.ab, local.data(medium), there, {}))) << kind;
            EXPECT_TRUE(remote->has(medium, 2));
            EXPECT_TRUE(local.has(medium, 1));
        }
    }
}

TEST_P(GpuLink, CopyThatCannotStartIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    for (const Doomed& message : doomed_messages)
        expect_failure(link, message, {}, break_copies);
}

TEST_P(GpuLink, CopyThatFaultsIsAnError)
{
    SKIP_ON_HARDWARE("can fault on request");
    expect_in_new_process(
        [&] { // Each fault ruins a GPU for good, and the second holds nothing else.
            expect_failure(link, {host, plain, mib}, {.device = 1}, CONTROL(gpu_double_fault));
            expect_failure(link, {plain, host, mib}, {.device = 0}, CONTROL(gpu_double_fault));
        });
}

TEST_P(GpuLink, FailureToPrepareForCopiesIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    for (const char* call : gpu().preparing) {
        SCOPED_TRACE(call);
        expect_failure(link, {plain, host, mib}, {.device = 1}, [&] { break_call(call); });
    }
}

TEST_P(GpuLink, FailedCopyFailsPutAndGet)
{
    SKIP_ON_HARDWARE("can fail on request");
    for (const Doomed& operation : doomed_messages) {
        for (const auto access : {put, get}) {
            Pair p(link, options());
            const Area local(operation.from, operation.size);
            Area remote(operation.to, operation.size);
            const RemoteKey key = unpack_key(p.ab, remote.mapping(p.b).packed_key().data());
            break_copies();
            const Remote there{remote.address(operation.size), key.get()};
            EXPECT_ERROR(flushed(p.ab, access(p.ab, local.data(operation.size), there, {})))
                << local.kind << " and " << remote.kind;
            CONTROL(gpu_double_reset)();
        }
    }
}

using GpuRemote = GpuLink;
INSTANTIATE_OVER(GpuRemote, remote_transports);

// The stand-in reports a copy that runs after its memory has been freed.
TEST_P(GpuRemote, ForcedCloseLeavesNoCopyBehind)
{
    constexpr unsigned delay = 20;
    for (const Kind& kind : {plain, managed, host}) {
        for (const bool sender_closes : {true, false}) {
            SCOPED_TRACE(testing::Message() << "to " << kind << ", by sender: " << sender_closes);
            Pair p(link, options());
            std::optional<Area> from(std::in_place, plain, 4 * mib);
            std::optional<Area> to(std::in_place, kind, 4 * mib);
            const Request out = tag_send(p.ab, from->data(4 * mib), 1);
            await_arrival(p.b, 1);
            slow_down(delay);
            const Request in = tag_recv(p.b, to->data(4 * mib), 1);
            for (int round = 0; round < 20; ++round)
                ucp_worker_progress((round % 2 == 0 ? p.a : p.b).worker());
            const Request closing =
                close_endpoint(sender_closes ? p.ab : p.ba, UCP_EP_CLOSE_FLAG_FORCE);
            wait_until([&] {
                if (in.done())
                    to.reset();
                if (out.done())
                    from.reset();
                return !from && !to && closing.done();
            });
            std::this_thread::sleep_for(std::chrono::milliseconds(2 * delay));
            slow_down(0);
        }
    }
}

TEST_P(GpuRemote, LongStagedTransfersCrossEachOther)
{
    constexpr size_t size = 40 * fragment;
    Pair p(link, with_gpus(link));
    const Area at_a(plain, size);
    const Area at_b(plain, size);
    const Transfer to_a = receiving(p.a, size, 1);
    const Transfer to_b = receiving(p.b, size, 2);
    Request from_a = tag_send(p.ab, at_a.filled(size, 3), 2);
    Request from_b = tag_send(p.ba, at_b.filled(size, 4), 1);
    EXPECT_TRUE(to_a.brings(size, 4));
    EXPECT_TRUE(to_b.brings(size, 3));
    EXPECT_OK(from_a.wait());
    EXPECT_OK(from_b.wait());
}

TEST_P(GpuRemote, StalledPeerDoesNotStallOthers)
{
    constexpr size_t size = 256 * kib;
    const Options tiny = with_gpus(link, {{"RNDV_FRAG_SIZE", "8K"}});
    Pair p(link, tiny);
    const Node third(link, tiny);
    const Area from(plain, size);
    const Data source = from.filled(size, 1);
    std::vector<Request> sends;
    std::vector<Transfer> receives;
    for (ucp_tag_t tag = 0; tag < 96; ++tag)
        sends.push_back(tag_send(p.ab, source, tag));
    await_arrival(p.b, sends.size() - 1);
    {
        const Pause sender(p.a);
        for (ucp_tag_t tag = 0; tag < sends.size(); ++tag)
            receives.push_back(receiving(p.b, size, tag));
        settle();
    }
    {
        const Pause stalled(p.b);
        settle();
        const Transfer in = receiving(third, size, 0);
        EXPECT_OK(tag_send(p.a.connect(third.address(), &p.ab_failures), source, 0).wait());
        EXPECT_TRUE(in.brings(size, 1));
    }
    for (const Transfer& receive : receives)
        ASSERT_TRUE(receive.brings(size, 1));
    for (const Request& send : sends)
        EXPECT_OK(send.wait());
}

} // namespace
} // namespace weft::test
