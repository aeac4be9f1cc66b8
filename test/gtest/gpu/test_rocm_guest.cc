// Weft beside a HIP application's own work: its fills and copies, its captures and its kernels.
#include "module.h"
#include "rocm_gpu.h"

#include <future>
#include <thread>

namespace weft::test {
namespace {

class AppStream {
public:
    explicit AppStream(unsigned flags = hipStreamNonBlocking)
    {
        must(HIP(hipStreamCreateWithFlags)(&handle, flags));
    }
    AppStream(const AppStream&) = delete;
    ~AppStream() { EXPECT_EQ(HIP(hipStreamDestroy)(handle), hipSuccess); }

    hipStream_t handle = nullptr;
};

/// A kernel that spins until it is told to end. It ends by itself at the tests' deadline, so that a
/// call which waits for it fails the test rather than hangs it.
class Spinner {
public:
    explicit Spinner(hipStream_t stream) : stream_(stream)
    {
        must(HIP(hipStreamWaitValue32)(stream, &may_end_, 1, hipStreamWaitValueEq, ~0U));
    }

    ~Spinner()
    {
        EXPECT_EQ(may_end_, 0U) << "something waited for the kernel";
        is_done_.set_value();
        watchdog_.join();
        const Area last(managed, small);
        EXPECT_EQ(stream_ != nullptr ? HIP(hipStreamSynchronize)(stream_) : fill(last), hipSuccess);
    }

private:
    /// It waits for the null stream.
    static hipError_t fill(const Area& area)
    {
        return HIP(hipMemset)(at_address(area.base()), 0, 1);
    }

    hipStream_t stream_;
    std::atomic<uint32_t> may_end_ = 0;
    std::promise<void> is_done_;
    std::thread watchdog_{[this, done = is_done_.get_future()] {
        done.wait_for(deadline / 2);
        may_end_ = 1;
    }};
};

/// Runs `body` while another thread captures a graph in global mode.
void expect_capture_survives(const std::function<void()>& body)
{
    std::promise<void> has_begun;
    std::promise<void> may_end;
    auto captured = std::async(std::launch::async, [&] {
        const AppStream stream;
        EXPECT_EQ(HIP(hipStreamBeginCapture)(stream.handle, hipStreamCaptureModeGlobal),
                  hipSuccess);
        has_begun.set_value();
        may_end.get_future().wait();
        hipGraph_t graph = nullptr;
        return HIP(hipStreamEndCapture)(stream.handle, &graph);
    });
    has_begun.get_future().wait();
    EXPECT_NO_THROW(body());
    may_end.set_value();
    EXPECT_EQ(captured.get(), hipSuccess);
}

bool has_only(Buffer& buffer, uint8_t byte)
{
    return std::all_of(buffer.data(), buffer.data() + buffer.size(),
                       [&](auto each) { return each == byte; });
}

class RocmGuest : public GpuTest {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("has kernels that a test can start without a compiler for them");
    }

    /// hipMemset, which returns long before it runs, though later work is quick.
    static void fill_late(const Area& area, uint8_t byte)
    {
        slow_down(50);
        must(HIP(hipMemset)(at_address(area.base()), byte, small));
        slow_down(0);
    }

    static Data start_of(const Area& area) { return {at_address(area.base()), small}; }

    static std::vector<Kind> device_kinds()
    {
        std::vector<Kind> kinds{plain, library_device, {"hsa", Role::device, Source::hsa}};
        if (gpu().exports("hsa_amd_portable_export_dmabuf"))
            kinds.push_back(split_vmm);
        return kinds;
    }

    Pair p{shm, with_gpus(shm)};
};

TEST_F(RocmGuest, FirstSendFollowsAFillThatHasReturned)
{
    for (const Kind& kind : device_kinds()) {
        const Area area(kind, small, p.a);
        Buffer received(small);
        fill_late(area, 7);
        EXPECT_OK(exchange_by_tag(p, start_of(area), received, Arrival::expected).receive.status());
        EXPECT_TRUE(has_only(received, 7)) << kind;
    }
}

TEST_F(RocmGuest, SendFollowsACopyThatHasReturned)
{
    const Area original(plain, large);
    const Area copy(plain, large);
    const Area to(plain, large);
    const Data from = original.filled(large, 3);
    const Data sent = copy.blanked(large);
    const Data received = to.blanked(large);
    slow_down(50);
    must(HIP(hipMemcpy)(sent.buffer, from.buffer, large, hipMemcpyDefault));
    slow_down(0);
    EXPECT_OK(exchange_by_tag(p, sent, received, Arrival::expected).receive.status());
    EXPECT_TRUE(to.has(large, 3));
}

TEST_F(RocmGuest, ReceiveIsNotOverwrittenByAFillThatHasReturned)
{
    const Area area(plain, small);
    Buffer payload(small, 4);
    fill_late(area, 7);
    EXPECT_OK(exchange_by_tag(p, payload, start_of(area), Arrival::expected).receive.status());
    must(HIP(hipMemset)(at_address(area.base() + small), 0, 1)); // This one waits for the first.
    Buffer found(small);
    gpu().download(area.base(), found.bytes());
    EXPECT_TRUE(holds(found, 4));
}

TEST_F(RocmGuest, RegistrationAndOperationsWithItsHandleFollowFills)
{
    Area area(plain, small);
    Buffer found(small);
    fill_late(area, 7);
    const Params handle = Params().memh(area.mapping(p.a).handle());
    gpu().download(area.base(), found.bytes()); // As an adapter would.
    EXPECT_TRUE(has_only(found, 7));
    fill_late(area, 8);
    const Request receive = tag_recv(p.b, found, 1);
    EXPECT_OK(tag_send(p.ab, start_of(area), 1, handle).wait());
    EXPECT_OK(receive.wait());
    EXPECT_TRUE(has_only(found, 8));
}

TEST_F(RocmGuest, CaptureSurvivesEveryCallAndTheServiceThread)
{
    const Area from(plain, large);
    const Area middle(plain, large);
    const Area to(host, large);
    const Data source = from.filled(large, 5);
    const Data target = to.blanked(large);
    slow_down(5); // So that the chore thread looks at copies too.
    expect_capture_survives([&] {
        Pair own(shm, with_gpus(shm));
        EXPECT_OK(
            exchange_by_tag(own, source, middle.data(large), Arrival::expected).receive.status());
        EXPECT_OK(
            exchange_by_tag(own, middle.data(large), target, Arrival::expected).receive.status());
        const Area allocated(library_device, small, own.a);
    });
    EXPECT_TRUE(to.has(large, 5));
}

TEST_F(RocmGuest, RefusedQueryOrWaitFinishesNothing)
{
    const Area from(plain, small);
    const Pinned to(classify(from).context, small);
    from.filled(small, 6);
    to.blanked(small);
    Queue queue = open_queue(to.context);
    slow_down(60'000); // Until a thread really waits for the stream.
    succeed(queue->submit(std::array<Copy, 1>{{{to.address(small), from.address(small), small}}}));
    break_call("hipEventQuery", hipErrorStreamCaptureUnsupported);
    break_call("hipStreamSynchronize", hipErrorStreamCaptureUnsupported);
    uint64_t finished = 0;
    succeed(queue->poll(finished));
    EXPECT_EQ(finished, 0U);
    const uint64_t waits = CONTROL(gpu_double_calls)("hipStreamSynchronize");
    const std::jthread ends_the_capture([&] {
        while (CONTROL(gpu_double_calls)("hipStreamSynchronize") == waits)
            std::this_thread::yield();
        CONTROL(gpu_double_reset)();
    });
    queue.reset();
    EXPECT_TRUE(to.has(small, 6));
}

TEST_F(RocmGuest, TransfersGoOnBesideKernelsOnEveryHardwareQueue)
{
    const Area from(plain, large);
    const Area middle(plain, large);
    const Area to(host, large);
    const Data source = from.filled(large, 5);
    const std::array<AppStream, 4> streams{AppStream(), AppStream(), AppStream(),
                                           AppStream(hipStreamDefault)};
    const std::array<Spinner, 4> kernels{Spinner(streams[0].handle), Spinner(streams[1].handle),
                                         Spinner(streams[2].handle), Spinner(streams[3].handle)};
    EXPECT_EQ(
        output_of([&] {
            EXPECT_OK(
                exchange_by_tag(p, source, middle.data(large), Arrival::expected).receive.status());
            EXPECT_OK(exchange_by_tag(p, middle.data(large), to.blanked(large), Arrival::expected)
                          .receive.status());
        }),
        "");
    EXPECT_TRUE(to.has(large, 5));
}

TEST_F(RocmGuest, KernelOnTheNullStreamDelaysOneTransferAndIsReported)
{
    expect_in_new_process([] { // It is reported once in a process.
        Pair own(shm, with_gpus(shm));
        const Area from(plain, small);
        const Area to(host, small);
        const Data source = from.filled(small, 5);
        const Spinner kernel(nullptr);
        const std::string said = output_of([&] {
            for (int round = 0; round < 20; ++round) // Far too many to wait in each.
                EXPECT_OK(exchange_by_tag(own, source, to.blanked(small), Arrival::expected)
                              .receive.status());
        });
        EXPECT_EQ(lines_of(said).size(), 1U) << said;
        EXPECT_TRUE(contains(said, "hipStreamNonBlocking"));
        EXPECT_TRUE(to.has(small, 5));
    });
}

// The sender reuses an address, so the receiver has an import to close before its second message.
TEST_F(RocmGuest, CloseOfAnImportWaitsForAKernelAndMessagesDoNot)
{
    on_both_sides(shm, with_gpus(shm), [](const Side& side) {
        if (side.is_first) {
            for (const uint64_t seed : {1, 2})
                pass(side, Area(plain, large), large, seed);
            return;
        }
        const Area landing(plain, large);
        const Data target = landing.blanked(large);
        const AppStream stream;
        {
            const Spinner kernel(stream.handle);
            for (const uint64_t seed : {1, 2})
                must(tag_recv(side.node, target, seed).wait());
            wait_until([] { return CONTROL(gpu_double_calls)("hipIpcCloseMemHandle") != 0; });
        }
        EXPECT_TRUE(landing.has(large, 2));
    });
}

TEST_F(RocmGuest, UnpinThatWaitsForAKernelHoldsUpNoPin)
{
    const uct::GpuContext context = Allocated(small).context;
    std::optional<Pinned> old(std::in_place, context, small);
    const MutableBytes pages = old->pages();
    const AppStream stream;
    std::jthread unpinning;
    const Spinner kernel(stream.handle);
    const uint64_t unpins = CONTROL(gpu_double_calls)("hipHostUnregister");
    unpinning = std::jthread([&] { old.reset(); });
    wait_until([&] { return CONTROL(gpu_double_calls)("hipHostUnregister") != unpins; });
    EXPECT_TRUE(fails(device().pin_host(context, pages), "being unpinned"));
}

} // namespace
} // namespace weft::test
