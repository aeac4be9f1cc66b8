#include "process.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

namespace weft::test {
namespace {

[[noreturn]] void run_child(const std::function<void(const Channel&)>& body, const Channel& channel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    driven_workers().clear();
    EXPECT_NO_THROW(body(channel)) << "in the child";
    const bool failed = fflush(nullptr) != 0 || testing::Test::HasFailure();
    _exit(failed ? 1 : 0);
}

} // namespace

Descriptor::~Descriptor()
{
    close(fd_);
}

size_t open_descriptors()
{
    using Listing = std::filesystem::directory_iterator;
    return std::distance(Listing("/proc/self/fd"), Listing());
}

void settle_all_threads()
{
    const auto is_at_rest = [](const std::filesystem::path& task) {
        std::string status;
        std::getline(std::ifstream(task / "stat"), status);
        return task.filename() == std::to_string(gettid()) || status.empty() ||
               status.at(status.rfind(')') + 2) == 'S';
    };
    settle();
    int quiet_looks = 0; // One look can miss a thread that another wakes meanwhile.
    wait_until([&] {
        using Listing = std::filesystem::directory_iterator;
        const bool is_quiet = std::all_of(Listing("/proc/self/task"), Listing(), is_at_rest);
        quiet_looks = is_quiet ? quiet_looks + 1 : 0;
        return quiet_looks == 3;
    });
}

void Channel::send(const std::string& message) const
{
    must_syscall(::send(socket_->get(), message.data(), message.size(), MSG_NOSIGNAL));
}

void Channel::send(const Region& region) const
{
    send(std::to_string(region.address()));
    send(region.mapping().packed_key());
}

std::string Channel::receive(Caller caller) const
{
    wait_until([&] { return is_readable(socket_->get()); }, caller);
    std::string message(8 * kib, '\0');
    message.resize(must_syscall(recv(socket_->get(), message.data(), message.size(), 0), caller));
    if (message.empty())
        give_up("the other process has gone", caller);
    return message;
}

RemoteRegion::RemoteRegion(const Channel& channel, ucp_ep_h ep)
    : address_(std::stoull(channel.receive())), key_(unpack_key(ep, channel.receive().data()))
{}

Child::Child(const std::function<void(const Channel&)>& body)
{
    need_second_process();
    std::array<int, 2> ends{};
    must_syscall(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()));
    socket_ = std::make_unique<Descriptor>(ends[0]);
    auto other_end = std::make_unique<Descriptor>(ends[1]);
    must_syscall(fflush(nullptr));
    pid_ = must_syscall(fork());
    if (pid_ == 0) {
        socket_ = std::move(other_end);
        run_child(body, *this);
    }
}

Child::~Child()
{
    kill();
}

testing::AssertionResult Child::succeeds(Caller caller)
{
    int status = 0;
    wait_until([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }, caller);
    pid_ = -1;
    return testing::AssertionResult(status == 0) << "the child's wait status is " << status;
}

void Child::kill()
{
    if (pid_ <= 0)
        return;
    ::kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    pid_ = -1;
}

} // namespace weft::test
