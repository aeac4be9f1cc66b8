#include "ucs/os/fork.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

namespace weft {
namespace {

constexpr int forking = -1;

/// How many ForkDelays exist, or `forking` during a fork. Any number of threads may delay a fork at
/// once, so ProcessMutexes need no order among themselves.
constinit std::atomic<int> fork_delays{0};

/// Guards the next two, which are never destroyed, since exit handlers may still fork.
constinit ProcessMutex inheritance_mutex;
constinit List<InForkedChild> child_actions;
/// By descriptor. Entries are never removed: a descriptor that is reused has another inode.
constinit std::vector<ino_t>* socket_inodes = nullptr;

/// 0 for anything but a socket.
ino_t socket_inode(int fd)
{
    struct stat info = {};
    return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

void before_fork()
{
    for (int nobody = 0; !fork_delays.compare_exchange_weak(nobody, forking); nobody = 0) {
        std::this_thread::yield();
    }
}

void after_fork()
{
    fork_delays = 0;
}

void in_child()
{
    for (std::size_t fd = 0; socket_inodes != nullptr && fd < socket_inodes->size(); ++fd) {
        const ino_t inode = std::exchange((*socket_inodes)[fd], 0);
        if (inode != 0 && inode == socket_inode(static_cast<int>(fd))) {
            close(static_cast<int>(fd));
        }
    }
    child_actions.drain([](const InForkedChild& action) { action.run(); });
    after_fork();
}

/// No fork happens while one lives.
class ForkDelay : NonMovable {
public:
    ForkDelay() { begin(); }
    ~ForkDelay() { end(); }

    static void begin()
    {
        Birthplace::count_forks();
        static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, [] { pthread_atfork(before_fork, after_fork, in_child); });
        for (int seen = fork_delays;
             seen == forking || !fork_delays.compare_exchange_weak(seen, seen + 1);
             seen = fork_delays) {
            std::this_thread::yield();
        }
    }

    static void end() { --fork_delays; }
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
    child_actions.push_back(*this);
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
        socket_inodes = socket_inodes != nullptr ? socket_inodes : new std::vector<ino_t>;
        socket_inodes->resize(std::max(socket_inodes->size(), index + 1));
        (*socket_inodes)[index] = inode;
    }
    return socket;
}

} // namespace weft
