// What a registered file or object promises, and what a forked child may do with an agent.
#include "support.h"

#ifdef WEFT_TEST_MOCK_S3
#include "objects.h"
#endif

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace weft::test::agents {
namespace {

/// The flags of each of this process's descriptors of a file.
std::vector<int> flags_on(const std::string& path)
{
    std::vector<int> flags;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
        if (std::error_code ignored; std::filesystem::equivalent(entry, path, ignored))
            flags.push_back(fcntl(std::stoi(entry.path().filename()), F_GETFL));
    return flags;
}

class FileFlags : public ApiTest {
protected:
    agent::Region with_flags(int flags, bool direct = false)
    {
        const Descriptor given(open(file.path.c_str(), flags));
        return a.register_file({.fd = given.get(), .length = block, .direct = direct});
    }

    /// The flags of the one descriptor that `region`'s writes go through. Others must be gone.
    int flags_in_use(const agent::Region& region)
    {
        finish(a.write(whole(a, memory), whole(a, region)));
        const std::vector<int> flags = flags_on(file.path);
        EXPECT_EQ(flags.size(), 1U);
        return flags.at(0);
    }

    Agent a{"a"};
    TemporaryFile file;
    const agent::Region memory = a.allocate(Kind::dram, block);
};

TEST_F(FileFlags, HoldWhenTheFileIsOpenedAnew)
{
    for (const int promise : {O_DSYNC, O_SYNC, O_NOATIME})
        for (const int cause : {0, O_APPEND})
            EXPECT_EQ(flags_in_use(with_flags(O_WRONLY | promise | cause)) &
                          (O_ACCMODE | O_SYNC | O_NOATIME | cause),
                      O_WRONLY | promise);
}

TEST_F(FileFlags, HoldWithDirect)
{
    if (const int probe = open(file.path.c_str(), O_RDWR | O_DIRECT);
        probe < 0 || close(probe) != 0)
        GTEST_SKIP() << "the file system of " << file.path << " has no O_DIRECT";
    for (const int promise : {O_DSYNC, O_SYNC})
        EXPECT_EQ(flags_in_use(with_flags(O_RDWR | promise, true)) & (O_SYNC | O_DIRECT),
                  promise | O_DIRECT);
}

TEST_F(FileFlags, AreNeitherLostToAnEarlierRegionNorForcedOnALaterOne)
{
    const std::array kinds{0, O_DSYNC, O_SYNC, O_NOATIME};
    for (const int first : kinds)
        for (const int second : kinds) {
            agent::Region earlier = with_flags(O_RDWR | first);
            const agent::Region later = with_flags(O_RDWR | second);
            EXPECT_EQ(earlier.info().device == later.info().device, first == second);
            earlier.deregister();
            EXPECT_EQ(flags_in_use(later) & (O_SYNC | O_NOATIME), second);
        }
}

TEST_F(FileFlags, GiveNoRegionTheAccessOfAnother)
{
    const agent::Region full = with_flags(O_RDWR);
    finish(a.write(whole(a, memory), whole(a, full)));
    const agent::Region reading = with_flags(O_RDONLY | O_APPEND);
    const agent::Region writing = with_flags(O_WRONLY | O_APPEND);
    EXPECT_REFUSED(a.write(whole(a, memory), whole(a, reading)), denied, "read-only");
    EXPECT_REFUSED(a.read(whole(a, memory), whole(a, writing)).wait(deadline), denied, "read");
}

TEST_F(FileFlags, ThatWouldMisplaceAWriteAreNoticedAtEachPost)
{
    const Descriptor given(open(file.path.c_str(), O_RDWR));
    const agent::Region region = a.register_file({.fd = given.get(), .length = block});
    Transfer transfer = a.write(whole(a, memory), whole(a, region));
    finish(transfer);
    must_syscall(fcntl(given.get(), F_SETFL, O_APPEND));
    EXPECT_REFUSED((transfer.post(), transfer.wait(deadline)), invalid_argument, "O_APPEND");
    EXPECT_EQ(file.contents().size(), block);
}

/// What a child inherits from a parent that has written a store.
struct Estate {
    Estate(const agent::Options& options, const std::function<agent::Region(Agent&)>& open)
        : a("a", options), store(open(a)), memory(a, block, 1),
          transfer(a.write(whole(a, memory.region), whole(a, store)))
    {
        finish(transfer);
    }

    Agent a;
    agent::Region store;
    Dram memory;
    Transfer transfer;
};

void expect_harmless_fork(const agent::Options& options,
                          const std::function<agent::Region(Agent&)>& open)
{
    std::optional<Estate> estate(std::in_place, options, open);
    Agent b("b", options);
    b.connect("127.0.0.1", estate->a.listen("127.0.0.1"), deadline);
    Child child([&](const Channel&) {
        EXPECT_REFUSED(estate->a.notifications(deadline), closed, "forked child");
        EXPECT_REFUSED(estate->transfer.post(), closed, "forked child");
        EXPECT_REFUSED(estate->transfer.wait(deadline), closed, "forked child");
        EXPECT_FALSE(estate->store.is_registered());
        estate.reset();
        b.close();
        _exit(testing::Test::HasFailure() ? 1 : 0); // What it leaves alone would count as leaks.
    });
    EXPECT_TRUE(child.succeeds());
    estate->transfer.post();
    finish(estate->transfer);
    const Dram copy(b, block);
    finish(b.read(whole(b, copy.region), whole(b, b.regions("a").at(0))));
    EXPECT_TRUE(holds(copy.buffer, 1));
}

using ForkedChild = ApiTest;

TEST_F(ForkedChild, MayDestroyAnAgentThatHasUsedAFile)
{
    const TemporaryFile file;
    for (const char* engine : {"auto", "threads"}) {
        agent::Options options = over(shm);
        options.posix["engine"] = engine;
        expect_harmless_fork(options, [&](Agent& a) {
            return a.register_file({.path = file.path, .length = block});
        });
    }
}

#ifdef WEFT_TEST_MOCK_S3

TEST_F(ForkedChild, MayDestroyAnAgentThatHasUsedAnObject)
{
    MockObjects objects([](const auto&, size_t) { return agent::test::Answer{}; });
    expect_harmless_fork(objects.options(), [](Agent& a) {
        return a.register_object({"b", "k", block});
    });
    EXPECT_EQ(objects.server.heard().size(), 2U);
}

using ObjectLength = ApiTest;

TEST_F(ObjectLength, MustBeCoveredByAWriteIfThereIsOne)
{
    MockObjects objects([](const auto&, size_t) { return agent::test::Answer{}; });
    Agent a("a", objects.options());
    const Dram memory(a, 4 * block, 1);
    const List local = blocks_of(a, memory.region);
    const agent::Region three = a.register_object({"b", "three", 3 * block});
    const agent::Region one = a.register_object({"b", "one", block});
    const agent::Region any = a.register_object({"b", "any"});
    Descriptors places = three.info().blocks(block, 3);
    places.push_back(one.info().at(0, block));
    const List remote = a.prepare(Kind::obj, places);
    for (const Indices& some : {Indices{0, 1}, Indices{0, 1, 3}})
        EXPECT_REFUSED(a.write({local, some}, {remote, some}), invalid_argument,
                       "s3://b/three: a write replaces the whole object, but this one covers 8192 "
                       "of its 12288 registered bytes");
    EXPECT_TRUE(objects.server.heard().empty());

    const Indices all{2, 3, 0, 1};
    finish(a.write({local, all}, {remote, all}));
    const Indices two{0, 1};
    finish(a.write({local, two}, a.prepare(Kind::obj, any.info().blocks(block, 2))));
    std::map<std::string, size_t> sizes;
    for (const auto& request : objects.server.heard())
        sizes[request.target] = request.body.size();
    EXPECT_EQ(sizes, (std::map<std::string, size_t>{
                         {"/b/three", 3 * block}, {"/b/one", block}, {"/b/any", 2 * block}}));
}

#endif

} // namespace
} // namespace weft::test::agents
