// What keeps a forked child from disturbing its parent, or from hiding the parent's death.
//
// The child has no service thread, and shares every socket and ring with its parent. So it closes
// its copies of the sockets at once, and leaves alone whatever else it inherited.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/containers/list.h"
#include "ucs/os/birthplace.h"
#include "ucs/os/fd.h"

#include <link.h>

#include <functional>
#include <mutex>

namespace weft {

/// A mutex of the whole process. A fork waits until it is free, so that the child can take it.
class ProcessMutex : NonMovable {
public:
    void lock();
    void unlock();

private:
    std::mutex mutex_;
};

/// While it lives, a forked child runs `action` before fork() returns. The parent's other threads
/// may have been anywhere, so the action must not lock, allocate or throw.
class InForkedChild : public Hook<InForkedChild>, NonMovable {
public:
    explicit InForkedChild(std::function<void()> action);
    ~InForkedChild();

    void run() const { action_(); }

private:
    std::function<void()> action_;
};

/// Takes the result of `open`, a call that makes a socket, which no forked child will keep.
/// If the call fails, errno is its own.
Fd unshared_socket(const std::function<int()>& open);

/// As dl_iterate_phdr, whose lock a forked child would otherwise find held.
void visit_libraries(int (*visit)(dl_phdr_info*, std::size_t, void*), void* argument);

} // namespace weft
