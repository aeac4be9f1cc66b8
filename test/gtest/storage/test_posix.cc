// The POSIX back end, with each of its engines, on real files, a small tmpfs and a loop device.
#include "support.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <numeric>
#include <random>

namespace weft::agent::test {
namespace {

/// A store that closes its descriptor.
struct File : Store {
    File(long number, std::string label)
        : Store{.name = std::move(label), .fd = static_cast<int>(number)}
    {}

    File(const std::string& path, int flags)
        : File(open(path.c_str(), flags | O_CLOEXEC, 0600), path)
    {
        direct = flags & O_DIRECT;
    }

    File(const File&) = delete;
    ~File() { close(fd); }
};

std::string contents_of(const std::string& path)
{
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

int threads_named(const std::string& name)
{
    int count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
        count += contents_of(task.path() / "comm") == name + '\n';
    return count;
}

/// Block `i` of `data` goes to a place in the store that is drawn at random.
Accesses shuffled_blocks(const Data& data, const Store& store, std::size_t block)
{
    std::vector<std::size_t> places(data.text().size() / block);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::minstd_rand(1));
    Accesses accesses;
    for (std::size_t i = 0; i < places.size(); i++)
        accesses.push_back({data.at(i * block), &store, places[i] * block, block});
    return accesses;
}

void expect_stored(const Accesses& accesses, std::string_view contents)
{
    for (const Access& access : accesses)
        ASSERT_TRUE(same(contents.substr(access.offset, access.length),
                         {reinterpret_cast<const char*>(access.host), access.length}))
            << "at offset " << access.offset;
}

/// A file system of 64 KiB that is mounted nowhere, and goes with its descriptor.
long make_small_disk()
{
    const File context(syscall(SYS_fsopen, "tmpfs", FSOPEN_CLOEXEC), "tmpfs");
    if (syscall(SYS_fsconfig, context.fd, FSCONFIG_SET_STRING, "size", "64k", 0) != 0 ||
        syscall(SYS_fsconfig, context.fd, FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0)
        return -1;
    return syscall(SYS_fsmount, context.fd, FSMOUNT_CLOEXEC, 0);
}

/// A free loop device on `backing`, with 4 KiB sectors. It is detached when it is closed.
std::unique_ptr<File> make_loop_device(const File& backing, int flags)
{
    const File control("/dev/loop-control", O_RDWR);
    loop_config config{};
    config.fd = backing.fd;
    config.block_size = 4096;
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR;
    for (int tries = 0, number = 0; tries < 10; tries++) { // Another program may take it first.
        if ((number = ioctl(control.fd, LOOP_CTL_GET_FREE)) < 0)
            break;
        auto device = std::make_unique<File>("/dev/loop" + std::to_string(number), O_RDWR | flags);
        device->kind = Kind::blk;
        if (ioctl(device->fd, LOOP_CONFIGURE, &config) == 0)
            return device;
    }
    return nullptr;
}

class Posix : public testing::TestWithParam<const char*> {
protected:
    void SetUp() override
    {
        const Outcome refusal = thrown_by([&] { backend = make({}); });
        if (refusal && refusal->code() == Errc::unsupported)
            GTEST_SKIP() << refusal->what();
        ASSERT_TRUE(succeeded(refusal));
    }

    static std::unique_ptr<Backend> make(Settings settings)
    {
        settings["engine"] = GetParam();
        return make_posix_backend(settings);
    }

    Outcome read(Accesses accesses) { return run(*backend, Op::read, std::move(accesses)); }
    Outcome write(Accesses accesses) { return run(*backend, Op::write, std::move(accesses)); }

    Outcome refusal(Op op, const Accesses& accesses)
    {
        return thrown_by([&] { backend->check(op, accesses); });
    }

    /// Writes shuffled blocks, finds them in the file at `path`, and reads them back.
    void expect_round_trip(const Store& store, const std::string& path, std::size_t block,
                           std::size_t count)
    {
        const Data source(block * count, 1);
        const Data copy(block * count, 2);
        const Accesses out = shuffled_blocks(source, store, block);
        ASSERT_TRUE(succeeded(write(out)));
        ASSERT_TRUE(store.kind != Kind::blk || fsync(store.fd) == 0);
        expect_stored(out, contents_of(path));
        ASSERT_TRUE(succeeded(read(shuffled_blocks(copy, store, block))));
        EXPECT_TRUE(same(copy.text(), source.text()));
    }

    Scratch scratch;
    File file{scratch.path("file"), O_RDWR | O_CREAT};
    std::unique_ptr<Backend> backend;
};

TEST_P(Posix, MovesScatteredBlocksOfAnySize)
{
    expect_round_trip(file, file.name, 1, 300);
    expect_round_trip(file, file.name, 4097, 1000);
    expect_round_trip(file, file.name, 2 * mib + 3, 3);
    EXPECT_EQ(lseek(file.fd, 0, SEEK_CUR), 0);
}

TEST_P(Posix, GathersNeighboursInOneFileButNotAcrossFiles)
{
    const File other(scratch.path("other"), O_RDWR | O_CREAT);
    const Data data(1000 * 3001, 1);
    Accesses accesses[2];
    for (std::size_t i = 0; i < 1000; i++)
        accesses[i >= 700].push_back(
            {data.at((999 - i) * 3001), i < 700 ? &file : &other, i * 3001, 3001});
    Accesses both = accesses[0];
    both.insert(both.end(), accesses[1].begin(), accesses[1].end());
    ASSERT_TRUE(succeeded(write(both)));
    expect_stored(accesses[0], contents_of(file.name));
    expect_stored(accesses[1], contents_of(other.name));
    EXPECT_EQ(contents_of(file.name).size(), 700 * 3001U);
}

TEST_P(Posix, ReachesOffsetsBeyondFourGiB)
{
    const Data source(100, 1);
    const std::uint64_t offset = (5ULL << 30) + 1;
    ASSERT_TRUE(succeeded(write({source.whole(file, offset)})));
    std::string found(100, '\0');
    ASSERT_EQ(pread(file.fd, found.data(), 100, offset), 100);
    EXPECT_TRUE(same(found, source.text()));
    EXPECT_TRUE(failed(refusal(Op::read, {source.whole(file, UINT64_MAX - 100)}),
                       Errc::invalid_argument, "no file is that long"));
}

TEST_P(Posix, ShortReadIsAnError)
{
    const Data data(8 * kib, 1);
    scratch.write("file", data.text(0, 5000));
    const std::string words = file.name + ": the file has only 5000 bytes";
    EXPECT_TRUE(failed(read({data.whole(file)}), Errc::io, words));
    EXPECT_TRUE(failed(read({data.whole(file, mib)}), Errc::io, words));
    EXPECT_TRUE(failed(read({{data.at(), &file, 0, 3000}, {data.at(4000), &file, 3000, 2001}}),
                       Errc::io, "1 bytes at offset 5000"));
    EXPECT_TRUE(succeeded(read({{data.at(), &file, 0, 5000}})));
}

TEST_P(Posix, FullDiskIsAnError)
{
    const File disk(make_small_disk(), "tmpfs");
    if (disk.fd < 0)
        GTEST_SKIP() << "making a small tmpfs needs CAP_SYS_ADMIN and Linux 5.2";
    const File small(openat(disk.fd, "small", O_RDWR | O_CREAT | O_CLOEXEC, 0600), "small");
    const Data data(100 * kib, 1);
    // The first call is merely short. Only the next says why.
    EXPECT_TRUE(failed(write({data.whole(small)}), Errc::no_space,
                       "at offset 65536 of small: No space left on device; make room"));
    EXPECT_TRUE(succeeded(write({{data.at(), &small, 0, 64 * kib}})));
}

TEST_P(Posix, ReportsWhatTheKernelRefuses)
{
    const Data data(kib, 1);
    const File full("/dev/full", O_WRONLY);
    const File read_only(file.name, O_RDONLY);
    EXPECT_TRUE(failed(write({data.whole(full)}), Errc::no_space, "/dev/full: No space left"));
    EXPECT_TRUE(failed(write({data.whole(read_only)}), Errc::denied, "cannot write 1024 bytes"));
}

TEST_P(Posix, RefusesToWriteWhereTheKernelWouldAppend)
{
    const File log(file.name, O_RDWR | O_APPEND);
    const Data data(kib, 1);
    EXPECT_TRUE(failed(refusal(Op::write, {data.whole(log)}), Errc::invalid_argument, "O_APPEND"));
    EXPECT_TRUE(succeeded(refusal(Op::read, {data.whole(log)})));
}

TEST_P(Posix, DirectNeedsAlignmentAndNoticesTheEnd)
{
    const File direct(file.name, O_RDWR | O_DIRECT);
    if (direct.fd < 0)
        GTEST_SKIP() << "the file system of " << file.name << " has no O_DIRECT";
    expect_round_trip(direct, file.name, 4 * kib, 300);
    expect_round_trip(direct, file.name, mib + 4 * kib, 2);

    const Data data(8 * kib, 1);
    const auto code = Errc::invalid_argument;
    EXPECT_TRUE(failed(refusal(Op::read, {data.whole(direct, 100)}), code, "multiples of"));
    EXPECT_TRUE(failed(refusal(Op::write, {{data.at(), &direct, 0, 100}}), code, "multiples of"));
    EXPECT_TRUE(failed(refusal(Op::read, {{data.at(1), &direct, 0, 4096}}), code, "aligned to"));
    EXPECT_TRUE(succeeded(refusal(Op::read, {{nullptr, &direct, 0, 4096}})));
    ASSERT_EQ(ftruncate(file.fd, 5000), 0);
    EXPECT_TRUE(failed(read({data.whole(direct)}), Errc::io, "has only 5000 bytes"));
}

TEST_P(Posix, UsesABlockDevice)
{
    for (const int flags : {0, O_DIRECT}) {
        ASSERT_TRUE(ftruncate(file.fd, 0) == 0 && ftruncate(file.fd, mib) == 0);
        const auto device = make_loop_device(file, flags);
        if (!device)
            GTEST_SKIP() << "no loop device can be set up: that needs /dev/loop-control and root";
        expect_round_trip(*device, file.name, 8 * kib, 128);

        const Data data(8 * kib, 1);
        EXPECT_TRUE(failed(read({data.whole(*device, mib - 4 * kib)}), Errc::io, "it ends there"));
        EXPECT_TRUE(failed(write({data.whole(*device, mib)}), Errc::no_space, device->name));
        const Outcome unaligned = refusal(Op::read, {data.whole(*device, 512)});
        EXPECT_TRUE(flags ? failed(unaligned, Errc::invalid_argument, "multiples of 4096")
                          : succeeded(unaligned));
    }
}

TEST_P(Posix, CancelAndFailureLeaveOutTheRest)
{
    backend = make({{"rings", "1"}, {"queue_depth", "1"}, {"threads", "1"}});
    const Data data(4 * kib, 1);
    const File last(scratch.path("last"), O_RDWR | O_CREAT);
    const File full("/dev/full", O_WRONLY);
    EXPECT_TRUE(failed(write({data.whole(full), data.whole(last)}), Errc::no_space, "/dev/full"));

    // The only thread is held in the Done of an earlier operation, so the cancel comes first.
    std::promise<void> held;
    std::promise<void> released;
    const Accesses first(1, data.whole(file));
    const auto holder = backend->start(Op::write, first, {}, [&](const Outcome&) {
        held.set_value();
        released.get_future().wait_for(deadline);
    });
    held.get_future().wait_for(deadline);
    Running canceled(*backend, Op::write, {data.whole(last)});
    canceled.cancel();
    released.set_value();
    EXPECT_TRUE(failed(canceled.wait(), Errc::canceled, "canceled"));
    EXPECT_EQ(contents_of(last.name), "");
}

using PosixThreads = Posix;

TEST_P(PosixThreads, ServeManyCallersThatCancelSomeOperations)
{
    backend = make({{"rings", "2"}, {"queue_depth", "8"}, {"threads", "3"}});
    std::list<std::jthread> callers;
    for (unsigned caller = 0; caller < 4; caller++)
        callers.emplace_back([this, caller] {
            const File own(scratch.path(std::to_string(caller)), O_RDWR | O_CREAT);
            for (unsigned round = 0; round < 25; round++) {
                const Data source(32 * kib, caller * 100 + round);
                const Data copy(32 * kib, 999);
                ASSERT_TRUE(succeeded(write(shuffled_blocks(source, own, kib))));
                Running reading(*backend, Op::read, shuffled_blocks(copy, own, kib));
                if (round % 2)
                    reading.cancel();
                const Outcome outcome = reading.wait();
                EXPECT_TRUE(outcome && round % 2 ? failed(outcome, Errc::canceled, "canceled")
                                                 : same(copy.text(), source.text()));
            }
        });
}

constexpr const char* engines[] = {"uring", "threads"};
const auto engine_name = [](const auto& info) { return std::string(info.param); };
INSTANTIATE_TEST_SUITE_P(, Posix, testing::ValuesIn(engines), engine_name);
INSTANTIATE_TEST_SUITE_P(, PosixThreads, testing::ValuesIn(engines), engine_name);

/// Makes a system call fail in this thread and those that it starts, as a container's profile does.
bool forbid(unsigned call)
{
    sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program{std::size(filter), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

void expect_fall_back()
{
    EXPECT_TRUE(failed(thrown_by([] {
                           make_posix_backend({{"engine", "uring"}});
                       }),
                       Errc::unsupported, "cannot use io_uring"));
    const auto backend = make_posix_backend({{"threads", "3"}});
    EXPECT_GE(threads_named("weft-file"), 3);
    const Scratch scratch;
    const File file(scratch.path("file"), O_RDWR | O_CREAT);
    const Data data(kib, 1);
    EXPECT_TRUE(succeeded(run(*backend, Op::write, {data.whole(file)})));
    EXPECT_TRUE(same(contents_of(file.name), data.text()));
}

TEST(PosixEngine, IsTheThreadPoolWhereIoUringIsForbidden)
{
    for (const unsigned call : {SYS_io_uring_setup, SYS_io_uring_enter}) {
        bool forbidden = false;
        std::thread([&] {
            if ((forbidden = forbid(call)))
                expect_fall_back();
        }).join();
        if (!forbidden)
            GTEST_SKIP() << "this kernel has no seccomp filters";
    }
}

TEST(PosixEngine, IsIoUringWhereThatWorks)
{
    if (const Outcome refusal = thrown_by([] { make_posix_backend({{"engine", "uring"}}); }))
        GTEST_SKIP() << refusal->what();
    const auto backend = make_posix_backend({{"rings", "7"}});
    EXPECT_GE(threads_named("weft-uring"), 7);
}

TEST(PosixEngine, RefusesBadSettings)
{
    const auto refuses = [](const char* name, const char* value, const char* words) {
        return failed(thrown_by([&] {
                          make_posix_backend({{name, value}});
                      }),
                      Errc::invalid_argument, words);
    };
    EXPECT_TRUE(refuses("engin", "auto", "has no setting 'engin'; it has engine, "));
    EXPECT_TRUE(refuses("engine", "aio", "'engine' must be one of auto, uring, threads"));
    for (const char* number : {"0", "-1", "2K", "K", "3x", "1.5", "17179869185G"})
        EXPECT_TRUE(refuses("threads", number, "a whole number from 1 to 1024")) << number;
}

#ifndef WEFT_HAVE_LIBCURL
TEST(Objects, SayThatTheBuildLacksLibcurl)
{
    EXPECT_TRUE(failed(thrown_by([] { make_obj_backend({}); }), Errc::unsupported, "libcurl"));
}
#endif

} // namespace
} // namespace weft::agent::test
