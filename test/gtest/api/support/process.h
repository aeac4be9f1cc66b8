// A peer in a process of its own, and the descriptors of this one.
#pragma once

#include "memory.h"

#include <sys/types.h>

namespace weft::test {

class Descriptor {
public:
    /// Ends the test if the call that returned `fd` failed.
    explicit Descriptor(int fd, Caller caller = Caller()) : fd_(must_syscall(fd, caller)) {}
    Descriptor(const Descriptor&) = delete;
    ~Descriptor();

    int get() const { return fd_; }

private:
    int fd_;
};

size_t open_descriptors();
/// settle(), and then waits until every other thread sleeps. A service thread may close a socket
/// well after its endpoint is connected, so this precedes any exact count of what a process holds.
void settle_all_threads();

/// Messages between a test and its child, outside UCP. Waiting for one progresses the workers.
class Channel {
public:
    Channel() = default;
    explicit Channel(int socket) : socket_(std::make_unique<Descriptor>(socket)) {}

    int descriptor() const { return socket_->get(); }

    void send(const std::string& message = "go") const;
    std::string receive(Caller caller = Caller()) const;

    /// Tells the other side what it needs to build a RemoteRegion.
    void send(const Region& region) const;

protected:
    std::unique_ptr<Descriptor> socket_;
};

/// A region that the other process has announced.
class RemoteRegion {
public:
    RemoteRegion(const Channel& channel, ucp_ep_h ep);

    Remote at(size_t offset = 0) const { return {address_ + offset, key_.get()}; }

private:
    uint64_t address_;
    RemoteKey key_;
};

/// A forked process that runs `body`. It cannot use the contexts that it inherits.
class Child : public Channel {
public:
    explicit Child(const std::function<void(const Channel&)>& body);
    Child(const Child&) = delete;
    ~Child();

    /// Waits for the child to end, and says whether all of its checks held.
    testing::AssertionResult succeeds(Caller caller = Caller());
    void kill();
    pid_t pid() const { return pid_; }

private:
    pid_t pid_ = -1;
};

} // namespace weft::test
