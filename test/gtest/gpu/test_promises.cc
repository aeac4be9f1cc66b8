// What Weft promises about device memory beyond moving it: detection, threads, wake-ups, failures.
#include "fixture.h"

#include <deque>

namespace weft::test {
namespace {

/// Eager and rendezvous messages each way between two areas.
void expect_both_ways(Pair& pair, const Area& one, const Area& other)
{
    for (const size_t size : eager_and_not) {
        expect_passes(pair, one, other, size);
        expect_passes(pair, other, one, size);
    }
}

using GpuDetection = GpuTest;

TEST_F(GpuDetection, FindsBuffersAllocatedBeforeInit)
{
    expect_in_new_process([] {
        const Area one(plain, large);
        const Area other(split_vmm, large);
        Pair p(shm, with_cuda(shm));
        expect_both_ways(p, one, other);
    });
}

TEST_F(GpuDetection, NoticesADriverLoadedAfterTheEndpointsExist)
{
    expect_in_new_process([] {
        Pair p(shm, with_cuda(shm));
        const Area heap(host, large);
        expect_both_ways(p, heap, Area(host, large));
        expect_both_ways(p, heap, Area(plain, large));
    });
}

TEST_F(GpuDetection, ProcessThatUsesNoGpuGetsNoContext)
{
    expect_in_new_process([] {
        const auto use_host_memory = [] {
            Pair p(shm, with_cuda(shm));
            Area mapped(host, large);
            EXPECT_EQ(mapped.mapping(p.a).query().mem_type, UCS_MEMORY_TYPE_HOST);
            expect_both_ways(p, mapped, Area(library_host, large, p.b));
        };
        unsigned flags = 0;
        int is_active = 1;
        const auto read_state = DRIVER(cuDevicePrimaryCtxGetState);
        use_host_memory();
        EXPECT_EQ(read_state(0, &flags, &is_active), CUDA_ERROR_NOT_INITIALIZED);
        must(DRIVER(cuInit)(0));
        use_host_memory();
        must(read_state(0, &flags, &is_active));
        EXPECT_EQ(is_active, 0);
        EXPECT_EQ(current_context(), nullptr);
        EXPECT_TRUE(!on_double() || DRIVER(cuda_double_contexts)() == 0);
    });
}

TEST_F(GpuDetection, FollowsAnAddressFromDeviceToHostAndBack)
{
    Pair p(shm, with_cuda(shm));
    const Area other(plain, large);
    const uint64_t address = Area(vmm, large).base();
    for (const Kind& kind : {vmm, host, private_vmm, host, vmm}) {
        Area area(kind, granule - 4 * kib + (kind.is_host() ? 1 : 0), {.address = address});
        if (area.base() != address && !on_double())
            GTEST_SKIP() << "this driver does not hand freed addresses to and fro";
        ASSERT_EQ(area.base(), address);
        expect_both_ways(p, area, other);
        EXPECT_EQ(area.mapping(p.a).query().mem_type, kind.type);
    }
}

TEST_F(GpuDetection, BackEndLeftOutIsAnErrorThatNamesIt)
{
    const Area area(plain, large);
    const auto expect_named = [](const std::function<ucs_status_t(Pair&)>& call) {
        Pair p(shm);
        EXPECT_TRUE(contains(output_of([&] { EXPECT_ERROR(call(p)); }), "cuda_copy"));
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
         {map_params(area.data(1).buffer, 1), allocation_params(UCS_MEMORY_TYPE_CUDA, 1)})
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
        Options made = with_cuda(GetParam());
        made.features = features;
        made.thread_mode = mode;
        return made;
    }

    Transport link = GetParam();
};
INSTANTIATE_OVER(GpuLink, all_transports);

using GpuThread = GpuLink;
INSTANTIATE_OVER(GpuThread, all_transports);

TEST_P(GpuLink, BuffersMayBeOfAnyContextAndTheCallersIsRestored)
{
    const OwnContext own = create_context();
    Pair p(link, options());
    const Area first(plain, large);
    const Area second(plain, large, {.context = own.get()});
    const Using scope(own.get());
    expect_both_ways(p, first, second);
    expect_both_ways(p, first, Area(host, large));
    expect_both_ways(p, second, Area(host, large));
    EXPECT_EQ(current_context(), own.get());
}

TEST_P(GpuLink, BuffersMayBeOnTwoGpus)
{
    SKIP_ON_HARDWARE("is sure to have two devices");
    Pair p(link, options());
    const Area second(plain, large, {.context = primary_context(1)});
    for (const Kind& kind : {host, plain, vmm, managed})
        expect_both_ways(p, Area(kind, large), second);
}

TEST_P(GpuLink, WorkerOutlivesAContext)
{
    SKIP_ON_HARDWARE("makes contexts quickly and reuses their handles");
    Pair p(link, options());
    for (int round = 0; round < 3; ++round) {
        const OwnContext own = create_context();
        expect_both_ways(p, Area(plain, large, {.context = own.get()}), Area(host, large));
    }
}

TEST_P(GpuThread, OneThatNeverCalledCudaCanRegisterSendAndProgress)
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
            EXPECT_EQ(current_context(), nullptr);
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

    const uint64_t before = submissions();
    std::vector<Request> requests;
    for (size_t i = 0; i < count; ++i) {
        const size_t offset = i * 37 % count * block;
        requests.push_back(put(p.ab, {source + offset, block}, {target + offset, key.get()}));
    }
    EXPECT_OK(flush(p.ab).wait());
    EXPECT_LE(submissions() - before, count / 16);
    for (const Request& request : requests)
        EXPECT_OK(request.wait());
    EXPECT_TRUE(to.has(count * block, 1));
}

TEST_P(GpuLink, StaleKeyIsRefused)
{
    for (const Kind& kind : {plain, managed, library_cuda}) {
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

/// A message with device memory at one end or both, on which a test makes the driver fail.
struct Doomed {
    Kind from;
    Kind to;
    size_t size;
};

constexpr std::array doomed_messages{Doomed{plain, host, small}, Doomed{host, plain, small},
                                     Doomed{plain, host, mib},   Doomed{host, plain, mib},
                                     Doomed{plain, plain, mib},  Doomed{pooled, plain, mib}};

void expect_failure(const Transport& link, const Doomed& message, CUcontext context,
                    const std::function<void()>& sabotage)
{
    SCOPED_TRACE(testing::Message()
                 << message.size << " bytes from " << message.from << " to " << message.to);
    Pair p(link, with_cuda(link, {{"RNDV_THRESH", "8K"}}));
    const Area from(message.from, message.size, {.context = context});
    const Area to(message.to, message.size, {.context = context});
    const Data source = from.filled(message.size, 1);
    const Request in = tag_recv(p.b, to.blanked(message.size), 1);
    sabotage();
    const ucs_status_t sent = tag_send(p.ab, source, 1).wait();
    settle();
    if (sent != UCS_OK && !in.done()) // Perhaps nothing left. A matched receive ignores this.
        ucp_request_cancel(p.b.worker(), in.handle());
    EXPECT_ERROR(in.wait());
    EXPECT_TRUE(sent != UCS_OK || !message.to.is_host());
    DRIVER(cuda_double_reset)();
}

TEST_P(GpuLink, CopyThatCannotStartIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    for (const Doomed& message : doomed_messages)
        expect_failure(link, message, nullptr, break_copies);
}

TEST_P(GpuLink, CopyThatFaultsIsAnError)
{
    SKIP_ON_HARDWARE("can fault on request");
    // The last is left out: pooled memory is the primary context's, which other tests need.
    for (const Doomed& message : std::span(doomed_messages).first(doomed_messages.size() - 1))
        expect_failure(link, message, create_context().get(), DRIVER(cuda_double_fault));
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
            DRIVER(cuda_double_reset)();
        }
    }
}

TEST_P(GpuLink, FailureToPinOrToSetTheContextIsAnError)
{
    SKIP_ON_HARDWARE("can fail on request");
    for (const char* call : {"cuMemHostRegister", "cuStreamCreateWithPriority", "cuCtxPushCurrent"})
        expect_failure(link, {plain, host, mib}, create_context().get(), [&] { break_call(call); });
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
    Pair p(link, with_cuda(link));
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
    const Options tiny = with_cuda(link, {{"RNDV_FRAG_SIZE", "8K"}});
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
