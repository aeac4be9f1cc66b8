// Copies that the peer does because the application's kernels have taken every SM of the side that
// began them. That is the first side here.
#include "cuda_gpu.h"
#include "cuda_streams.h"
#include "fixture.h"
#include "gtest/api/support/threads.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

class CudaHandovers : public GpuTestWith<Transport> {
protected:
    void SetUp() override
    {
        GpuTest::SetUp();
        SKIP_ON_HARDWARE("lets one small kernel take every SM");
    }

    /// Each side has an area with its own pattern, and a key to the other's.
    using Body = std::function<void(Side& side, Area& own, const Remote& remote)>;
    static void run(const Body& body, size_t size = large, Settings settings = {})
    {
        on_both_sides(GetParam(), with_gpus(GetParam(), std::move(settings)), [&](Side& side) {
            CONTROL(gpu_double_add_trait)("kernels_fill_sms");
            Kernel::load();
            Area own(plain, size);
            own.filled(size, side.is_first ? 1 : 2);
            const Access access(side, own, size);
            body(side, own, access.remote);
        });
    }
};
const std::array local_links{shm, tcp};
INSTANTIATE_OVER(CudaHandovers, local_links);

/// A stream that has just had the SMs takes them to be free.
void take_sms(std::optional<Kernel>& kernel, std::chrono::milliseconds time = 20s)
{
    progress_for(5ms);
    kernel.emplace(create_stream(), time);
}

/// Runs `transfer` on both sides until it has passed a kernel of the first. On a loaded machine the
/// second may be so late that the copy is taken back.
void pass_a_kernel(const Side& side, const std::function<void()>& transfer)
{
    for (int attempt = 0; attempt < 5; ++attempt) {
        std::optional<Kernel> kernel;
        if (side.is_first)
            take_sms(kernel, 2s);
        side.meet();
        transfer();
        const bool is_late = kernel && kernel->has_ended();
        if (side.swap(is_late ? "late" : "passed") == "passed" && !is_late)
            return;
    }
    ADD_FAILURE() << "it always waited for the kernel";
}

bool has_taken_back(const Side& side)
{
    return explanation_of(side.ep).find("the peer did 0 copies, and 1 were taken back") !=
           std::string::npos;
}

TEST_P(CudaHandovers, SenderCopiesAMessage)
{
    run([](const Side& side, const Area& own, const Remote&) {
        std::optional<Meter> meter;
        pass_a_kernel(side, [&] {
            meter.emplace(side.node);
            const Request request = side.is_first ? tag_recv(side.node, own.blanked(large), 1)
                                                  : tag_send(side.ep, own.data(large), 1);
            EXPECT_OK(request.wait());
            EXPECT_TRUE(own.has(large, 2));
        });
        EXPECT_TRUE(side.is_first ? meter->handled(*gpu().ipc, "rndv/put/zcopy", large)
                                  : meter->started(*gpu().ipc, "rndv/put/zcopy", large));
    });
}

// The list is longer than what is asked for before the peer has shown that it is there.
TEST_P(CudaHandovers, TargetCopiesLists)
{
    constexpr size_t blocks = 1500;
    constexpr size_t block = 201;
    constexpr size_t size = blocks * block;
    const auto body = [](const Side& side, const Area& own, const Remote& remote) {
        Buffer source(size, 1);
        Buffer shuffled(size);
        std::vector<weft_segment_t> list;
        for (size_t i = 0; i < blocks; ++i) {
            const size_t there = i * 37 % blocks * block;
            list.push_back(
                {at_address(own.address(size) + i * block), remote.address + there, block});
            memcpy(shuffled.data() + there, source.data() + i * block, block);
        }
        const Params none;
        for (const bool is_put : {true, false}) {
            std::optional<Meter> meter;
            if (side.is_first && !is_put)
                own.blanked(size);
            pass_a_kernel(side, [&] {
                meter.emplace(side.node);
                side.meet();
                if (!side.is_first)
                    return;
                const Request request((is_put ? weft_put_list : weft_get_list)(
                    side.ep, list.data(), blocks, remote.key, &none.raw));
                EXPECT_OK(flushed(side.ep, request));
            });
            EXPECT_TRUE(side.is_first ||
                        meter->handled(*gpu().ipc, is_put ? "put/peer" : "get/peer", size, blocks));
            EXPECT_EQ(
                memcmp(own.contents(size).data(), (side.is_first ? source : shuffled).data(), size),
                0);
        }
    };
    run(body, size);
}

TEST_P(CudaHandovers, TargetCopiesABurstIntoTwoAllocations)
{
    run([](const Side& side, const Area& own, const Remote& remote) {
        constexpr size_t block = large / 100;
        const Area other(plain, large);
        pass_a_kernel(side, [&] {
            if (!side.is_first)
                return;
            own.blanked(large);
            other.blanked(large);
            std::vector<Request> requests;
            for (const Area* to : {&own, &other})
                for (size_t i = 0; i < large / block; ++i) {
                    const size_t offset = i * 37 * block % large;
                    requests.push_back(get(side.ep,
                                           {at_address(to->address(large) + offset), block},
                                           {remote.address + offset, remote.key}));
                }
            for (const Request& request : requests)
                EXPECT_OK(request.wait());
            EXPECT_TRUE(own.has(large, 2) && other.has(large, 2));
        });
    });
}

// Without a memory handle, a buffer's allocation is as many VMM handles as it touches.
TEST_P(CudaHandovers, TargetCopiesABurstThatRunsOnIntoAnotherHandle)
{
    run([](const Side& side, const Area&, const Remote& remote) {
        constexpr size_t block = 1000;
        const ManyHandles memory(2);
        const uint64_t start = memory.edge(1) - block - 77;
        pass_a_kernel(side, [&] {
            if (!side.is_first)
                return;
            const Request within = get(side.ep, {at_address(start), block}, remote);
            const Request across = get(side.ep, {at_address(start + block), large - block},
                                       {remote.address + block, remote.key});
            EXPECT_OK(within.wait());
            EXPECT_OK(across.wait());
        });
        if (side.is_first) {
            Buffer found(large);
            gpu().download(start, found.bytes());
            EXPECT_TRUE(holds(found, 2));
        }
    });
}

TEST_P(CudaHandovers, PassiveTargetNeverDoesWhatWasTakenBack)
{
    run([](const Side& side, const Area& own, const Remote& remote) {
        if (side.is_first) {
            side.meet();
            std::optional<Kernel> kernel;
            take_sms(kernel);
            const Request request = put(side.ep, own.data(large), remote);
            wait_until([&] { return has_taken_back(side); });
            EXPECT_FALSE(request.done());
            kernel.reset();
            EXPECT_OK(flushed(side.ep, request));
            own.filled(large, 3);
            side.meet();
        } else {
            const Pause passive(side.node);
            side.meet();
            side.meet();
        }
        progress_for(100ms);
        side.meet();
        EXPECT_TRUE(side.is_first || own.has(large, 1));

        pass_a_kernel(side, [&] {
            EXPECT_TRUE(!side.is_first ||
                        flushed(side.ep, put(side.ep, own.data(large), remote)) == UCS_OK);
        });
        EXPECT_TRUE(own.has(large, 3));
    });
}

TEST_P(CudaHandovers, SleeperTakesBackFromAPassiveTarget)
{
    Options options = with_gpus(GetParam());
    options.features = wakeup_features;
    on_both_sides(GetParam(), options, [](const Side& side) {
        CONTROL(gpu_double_add_trait)("kernels_fill_sms");
        Area own(plain, large);
        own.filled(large, 2);
        const Access access(side, own, large);
        if (!side.is_first) {
            const Pause passive(side.node);
            side.meet();
            return side.meet();
        }
        side.meet();
        std::optional<Kernel> kernel;
        take_sms(kernel);
        const Request request = get(side.ep, own.blanked(large), access.remote);
        sleep_until(side.node, [&] { return has_taken_back(side); });
        kernel.reset();
        sleep_until(side.node, [&] { return request.done(); });
        EXPECT_OK(request.status());
        EXPECT_TRUE(own.has(large, 2));
        side.meet();
    });
}

TEST_P(CudaHandovers, TargetThatIsAsBusyDeclines)
{
    run([](const Side& side, const Area& own, const Remote& remote) {
        std::optional<Kernel> kernel;
        take_sms(kernel);
        side.meet();
        if (side.is_first) {
            const Request request = get(side.ep, own.blanked(large), remote);
            wait_until([&] { return has_taken_back(side); });
            kernel.reset();
            EXPECT_OK(request.wait());
            EXPECT_TRUE(own.has(large, 2));
            own.filled(large, 3);
        }
        side.meet();
        EXPECT_TRUE(side.is_first || !kernel->has_ended());
        kernel.reset();
        progress_for(100ms);
        side.meet();
        EXPECT_TRUE(!side.is_first || own.has(large, 3));
    });
}

/// The first side's put needs only its own kernel to end. The second's could be waiting for it.
void expect_put_passes_targets_kernel(const Side& side, const Area& own, const Remote& remote,
                                      std::optional<Kernel>& kernel,
                                      const std::function<void()>& target_waits)
{
    side.meet();
    if (side.is_first) {
        const Request request = put(side.ep, own.data(large), remote);
        wait_until([&] { return has_taken_back(side); });
        kernel.reset();
        EXPECT_OK(request.wait());
        side.meet();
    } else {
        target_waits();
        EXPECT_FALSE(kernel->has_ended());
        kernel.reset();
    }
    side.meet();
    EXPECT_TRUE(own.has(large, 1));
}

TEST_P(CudaHandovers, TargetWhoseOwnCopyWaitsDeclines)
{
    run([](const Side& side, const Area& own, const Remote& remote) {
        const Area landing(plain, large);
        std::optional<Kernel> kernel;
        take_sms(kernel);
        side.meet();
        Request waiting;
        if (!side.is_first) {
            waiting = get(side.ep, landing.blanked(large), remote);
            wait_until([&] { return has_taken_back(side); });
        }
        expect_put_passes_targets_kernel(side, own, remote, kernel, [&] { side.meet(); });
        if (!side.is_first) {
            EXPECT_OK(waiting.wait());
            EXPECT_TRUE(landing.has(large, 1));
        }
        side.meet();
    });
}

TEST_P(CudaHandovers, BusyTargetThatBeginsAndTurnsPassiveDeclines)
{
    run([](const Side& side, const Area& own, const Remote& remote) {
        std::optional<Kernel> kernel;
        take_sms(kernel);
        const uint64_t before = submissions();
        expect_put_passes_targets_kernel(side, own, remote, kernel, [&] {
            // On a loaded machine the copy may be taken back before it has begun.
            progress_for(2s, [&] { return submissions() > before; });
            const Pause passive(side.node);
            side.meet();
        });
    });
}

TEST_P(CudaHandovers, ForcedCloseLeavesThePeerNothingToDo)
{
    run([](Side& side, const Area& own, const Remote& remote) {
        if (side.is_first) {
            side.meet();
            std::optional<Kernel> kernel;
            take_sms(kernel);
            const Request request = get(side.ep, own.data(large), remote);
            progress_for(30ms);
            kernel.reset();
            EXPECT_OK(close_endpoint(side.ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
            const ucs_status_t status = request.wait();
            EXPECT_TRUE(status == UCS_ERR_CANCELED || (status == UCS_OK && own.has(large, 2)));
            own.filled(large, 3);
            side.meet();
        } else {
            const Pause passive(side.node);
            side.meet();
            side.meet();
        }
        progress_for(100ms);
        side.meet();
        EXPECT_TRUE(!side.is_first || own.has(large, 3));
    });
}

TEST_P(CudaHandovers, ReceiverThatInsistsOnAGetWaitsForItsKernel)
{
    const auto body = [](const Side& side, const Area& own, const Remote&) {
        if (!side.is_first)
            return must(tag_send(side.ep, own.data(large), 1).wait());
        std::optional<Kernel> kernel;
        take_sms(kernel);
        const Meter meter(side.node);
        const Request request = tag_recv(side.node, own.blanked(large), 1);
        progress_for(100ms);
        EXPECT_FALSE(request.done());
        kernel.reset();
        EXPECT_OK(request.wait());
        EXPECT_TRUE(own.has(large, 2) && meter.handled(*gpu().ipc, "rndv/get/zcopy", large));
    };
    run(body, large, {{"RNDV_SCHEME", "get_zcopy"}});
}

} // namespace
} // namespace weft::test
