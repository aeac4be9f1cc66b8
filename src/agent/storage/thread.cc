#include "agent/storage/thread.h"

#include <weft/agent.hpp>

#include <pthread.h>

#include <csignal>
#include <system_error>

namespace weft::agent {
namespace {

/// A new thread inherits its maker's mask, so that no signal reaches it even as it starts.
class BlockedSignals {
public:
    BlockedSignals()
    {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }

    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

} // namespace

std::jthread start_storage_thread(const char* name, std::function<void()> body)
{
    const BlockedSignals blocked;
    try {
        std::jthread thread(std::move(body));
        pthread_setname_np(thread.native_handle(), name);
        return thread;
    } catch (const std::system_error& error) {
        throw Error(Errc::no_space, "cannot start a storage thread: " + error.code().message() +
                                        "; raise the limit with 'ulimit -u'");
    }
}

} // namespace weft::agent
