// GPU memory, to peers and to storage.
#include "vram.h"

#ifdef WEFT_TEST_MOCK_S3
#include "objects.h"
#endif

#include <dlfcn.h>

#include <thread>

weft::test::Gpu& weft::test::gpu()
{
    return cuda_gpu();
}

namespace weft::test::agents {
namespace {

/// Whoever asks for libcuda.so.1 later gets the one that is loaded here.
void choose_driver()
{
    const char* named = getenv("abs_top_builddir");
    const std::string build = named != nullptr ? named : ".";
    setenv("UCX_MODULE_DIR", (build + "/weft/.libs").c_str(), 0);
    if (getenv("WEFT_REAL_GPU") == nullptr &&
        dlopen((build + "/test/doubles/cuda/.libs/libcuda.so.1").c_str(), RTLD_NOW) == nullptr)
        give_up("cannot load the stand-in driver; run this program in the build directory");
}

class Driver : public testing::Environment {
    void SetUp() override { choose_driver(); }
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): as GoogleTest registers its own
const testing::Environment* const driver = testing::AddGlobalTestEnvironment(new Driver);

TEST_F(Gpu, BlocksGoFromDeviceToDeviceInOneSubmission)
{
    constexpr size_t count = 2000;
    Agent a("a", with_cuda("sm,cuda"));
    Agent b("b", with_cuda("sm,cuda"));
    const Vram source(a, count * 64, 1);
    const Vram target(b, count * 64);
    const Vram back(a, count * 64);
    introduce(a, b);
    const List remote = blocks_of(a, target.region, 64);
    const Indices order = shuffled(count);
    const uint64_t before = bytes_started("cuda_ipc", "");
    a.write(blocks_of(a, source.region, 64), {remote, order}, {"there"});
    messages(b);
    Buffer landed = target.contents();
    for (size_t i = 0; i < count; ++i)
        ASSERT_TRUE(holds(landed.bytes().subspan(order[i] * 64, 64), 1, i * 64));

    const uint64_t calls = on_double() ? submissions() : 0;
    finish(a.read(blocks_of(a, back.region, 64), {remote, order}));
    EXPECT_TRUE(!on_double() || submissions() == calls + 1);
    EXPECT_TRUE(holds(back.contents(), 1));
    EXPECT_EQ(bytes_started("cuda_ipc", "") - before, 2 * source.size);
}

TEST_F(Gpu, BlocksAreStagedToPeersAndToHostMemory)
{
    for (const char* transports : {"tcp,cuda_copy", "sm,cuda_copy"}) {
        Agent a("a", with_cuda(transports));
        Agent b("b", with_cuda(transports));
        const Vram source(a, 300 * block, 1);
        const agent::Region middle = b.allocate(Kind::vram, source.size);
        const Dram end(a, source.size);
        introduce(a, b);
        const List remote = blocks_of(a, middle);
        const Indices order = shuffled(remote.size());
        finish(a.write(blocks_of(a, source.region), {remote, order}));
        finish(a.read(blocks_of(a, end.region), {remote, order}));
        EXPECT_TRUE(holds(end.buffer, 1)) << transports;
    }
}

TEST_F(Gpu, MemoryOfTheWrongKindIsRefused)
{
    Agent a("a");
    const Allocation memory(block, 1);
    EXPECT_REFUSED(a.register_memory(Kind::dram, memory.data(), block), invalid_argument, "vram");
}

TEST_F(Gpu, BlocksReachAFileAndComeBack)
{
    constexpr size_t size = 3 * mib + 5; // More chunks than are under way at once, cut unevenly.
    constexpr size_t count = 6;
    for (const bool progress_thread : {true, false}) {
        Agent a("a", {.progress_thread = progress_thread});
        const TemporaryFile file;
        const Vram source(a, count * size, 1);
        const Vram back(a, count * size);
        const agent::Region region = a.register_file({.path = file.path, .length = count * size});
        const List places = blocks_of(a, region, size);
        const Indices order = shuffled(count);
        finish(a.write(blocks_of(a, source.region, size), {places, order}));
        const auto contents = file.contents();
        for (size_t i = 0; i < count; ++i)
            ASSERT_TRUE(holds(ConstBytes(contents).subspan(order[i] * size, size), 1, i * size));
        finish(a.read(blocks_of(a, back.region, size), {places, order}));
        EXPECT_TRUE(holds(back.contents(), 1));
    }
}

/// An object is replaced whole, so it cannot be written chunk by chunk as a file is.
TEST_F(Gpu, BlocksReachObjectsAndComeBack)
{
    if (getenv("WEFT_TEST_S3") == nullptr)
        GTEST_SKIP() << "it needs an S3 server, which test/storage/with-s3.sh provides";
    constexpr size_t size = 300'001;
    Agent a("a");
    std::vector<agent::Region> objects;
    Descriptors places;
    for (const size_t count : {1, 2, 30}) {
        objects.push_back(
            a.register_object({getenv("AWS_DEFAULT_BUCKET"), "é " + std::to_string(count)}));
        const Descriptors blocks = objects.back().info().blocks(size, count);
        places.insert(places.end(), blocks.begin(), blocks.end());
    }
    const Vram source(a, places.size() * size, 1);
    const Vram back(a, source.size);
    const Dram host(a, source.size);
    const List remote = a.prepare(Kind::obj, places);
    const Indices order = shuffled(places.size());
    finish(a.write(blocks_of(a, source.region, size), {remote, order}));
    finish(a.read(blocks_of(a, host.region, size), {remote, order}));
    finish(a.read(blocks_of(a, back.region, size), {remote, order}));
    EXPECT_TRUE(holds(host.buffer, 1));
    EXPECT_TRUE(holds(back.contents(), 1));
}

#ifdef WEFT_TEST_MOCK_S3
/// It is read in two chunks, each with one request.
TEST_F(Gpu, AReadNoticesAnObjectBeingReplacedBetweenChunks)
{
    const agent::test::Data stored(5 * mib, 1);
    MockObjects objects([&](const auto& request, size_t index) {
        return range_of(stored.text(), request, index < 3 ? "old" : "new");
    });
    Agent a("a", {.obj = objects.options().obj});
    const Vram memory(a, 5 * mib);
    const agent::Region object = a.register_object({"b", "k", memory.size});
    Transfer read = a.read(whole(a, memory.region), whole(a, object));
    finish(read);
    ASSERT_EQ(objects.server.heard().size(), 2U);
    read.post();
    EXPECT_REFUSED(read.wait(deadline), io, "replaced during the read");
    read.post();
    finish(read);
}
#endif

TEST_F(Gpu, StagedTransferReportsAFailureOfEitherLeg)
{
    SKIP_ON_HARDWARE("can fail a copy");
    Agent a("a");
    const TemporaryFile file(Buffer(block, 2));
    const Vram memory(a, 2 * block, 1);
    const agent::Region region = a.register_file({.path = file.path, .length = 2 * block});
    const List local = whole(a, memory.region);
    EXPECT_REFUSED(a.read(local, whole(a, region)).wait(deadline), io, file.path);
    EXPECT_TRUE(holds(memory.contents(), 1));
    break_copies();
    Transfer write = a.write(local, whole(a, region));
    EXPECT_REFUSED(write.wait(deadline), io, "");
    EXPECT_TRUE(holds(file.contents(), 2));
    CONTROL(gpu_double_reset)();
    write.post();
    finish(write);
    EXPECT_TRUE(holds(file.contents(), 1));
}

TEST_F(Gpu, MemoryCanBeFreedWithTransfersInFlight)
{
    Agent a("a");
    const TemporaryFile file;
    const Vram target(a, 5 * mib);
    const agent::Region region = a.register_file({.path = file.path, .length = target.size});
    for (const agent::Region* remote : {&target.region, &region}) {
        auto source = std::make_unique<Vram>(a, target.size, 1);
        slow_down(5);
        Transfer transfer = a.write(whole(a, source->region), whole(a, *remote));
        transfer.poll();
        source.reset(); // A copy that ran after this would be an offence.
        EXPECT_TRUE(transfer.poll() == State::canceled || transfer.poll() == State::done);
    }
}

class GpuThreads : public Gpu {};

TEST_F(GpuThreads, RegisterOneBufferAtOnceAndKeepTheirContexts)
{
    std::array agents{Agent("a"), Agent("b")};
    const Allocation shared(64 * kib, 1);
    const OwnContext own = create_context();
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < 4; ++i) {
        threads.emplace_back([&, i, &agent = agents.at(i % 2)] {
            CUcontext mine = i < 2 ? nullptr : own.get();
            const auto scope = mine != nullptr ? std::make_unique<Using>(mine) : nullptr;
            const TemporaryFile file;
            for (size_t round = 0; round < 4; ++round) {
                const size_t offset = 1 + 101 * i + round;
                const Dram copy(agent, 5000);
                const agent::Region part =
                    agent.register_memory(Kind::vram, shared.data() + offset, 5000);
                const agent::Region stored =
                    agent.register_file({.path = file.path, .length = 5000});
                finish(agent.write(whole(agent, part), whole(agent, copy.region)));
                finish(agent.write(whole(agent, part), whole(agent, stored)));
                EXPECT_TRUE(holds(copy.buffer, 1, offset));
                EXPECT_TRUE(holds(file.contents(), 1, offset));
            }
            EXPECT_EQ(current_context(), mine);
        });
    }
}

} // namespace
} // namespace weft::test::agents
