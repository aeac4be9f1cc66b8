#include "ucs/os/fork.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <thread>
#include <vector>

namespace weft {
namespace {

constexpr int forking = -1;

/// How many threads are in a stretch that no fork may cut, or `forking`. Since any number may be,
/// the mutexes need no order among themselves.
constinit std::atomic<int> occupancy{0};

struct Inheritance {
    /// By descriptor. An entry outlives its socket, and then matches nothing that takes the number.
    std::vector<ino_t> socket_inodes;
    List<InForkedChild> actions;
};

constinit ProcessMutex inheritance_mutex;
/// Never destroyed, since exit handlers may still fork.
constinit Inheritance* the_inheritance = nullptr;

/// Under the mutex.
Inheritance& inheritance()
{
    return *(the_inheritance = the_inheritance != nullptr ? the_inheritance : new Inheritance);
}

/// 0 for anything but a socket.
ino_t socket_inode(int fd)
{
    struct stat info = {};
    return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

void before_fork()
{
    for (int nobody = 0; !occupancy.compare_exchange_weak(nobody, forking); nobody = 0) {
        std::this_thread::yield();
    }
}

void after_fork()
{
    occupancy = 0;
}

void give_up(Inheritance& inherited)
{
    for (std::size_t fd = 0; fd < inherited.socket_inodes.size(); ++fd) {
        const ino_t inode = std::exchange(inherited.socket_inodes[fd], 0);
        if (inode != 0 && inode == socket_inode(static_cast<int>(fd))) {
            close(static_cast<int>(fd));
        }
    }
    inherited.actions.drain([](const InForkedChild& action) { action.run(); });
}

void in_child()
{
    if (the_inheritance != nullptr) {
        give_up(*the_inheritance);
    }
    after_fork();
}

void watch_forks()
{
    Birthplace::count_forks();
    static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(before_fork, after_fork, in_child); });
}

/// No fork happens while one lives.
class ForkDelay : NonMovable {
public:
    ForkDelay() { begin(); }
    ~ForkDelay() { end(); }

    static void begin()
    {
        watch_forks();
        for (int seen = occupancy;
             seen == forking || !occupancy.compare_exchange_weak(seen, seen + 1);
             seen = occupancy) {
            std::this_thread::yield();
        }
    }

    static void end() { --occupancy; }
};

} // namespace

void ProcessMutex::lock()
{
    ForkDelay::begin();
    mutex_.lock();
}

void ProcessMutex::unlock()
{
    mutex_.unlock();
    ForkDelay::end();
}

InForkedChild::InForkedChild(std::function<void()> action) : action_(std::move(action))
{
    const std::lock_guard held(inheritance_mutex);
    inheritance().actions.push_back(*this);
}

InForkedChild::~InForkedChild()
{
    const std::lock_guard held(inheritance_mutex);
    unlink();
}

void visit_libraries(int (*visit)(dl_phdr_info*, std::size_t, void*), void* argument)
{
    const ForkDelay delay;
    dl_iterate_phdr(visit, argument);
}

Fd unshared_socket(const std::function<int()>& open)
{
    const ForkDelay delay;
    Fd socket(open());
    if (socket) {
        const auto index = static_cast<std::size_t>(socket.get());
        const ino_t inode = socket_inode(socket.get());
        const std::lock_guard held(inheritance_mutex);
        std::vector<ino_t>& inodes = inheritance().socket_inodes;
        inodes.resize(std::max(inodes.size(), index + 1));
        inodes[index] = inode;
    }
    return socket;
}

} // namespace weft
