#pragma once

#include "ucs/base/non_movable.h"

#include <pthread.h>

#include <csignal>

namespace weft {

/// Blocks signals on this thread while it lives. A thread that is started meanwhile inherits the
/// mask, so blocking all of them keeps the application's signals away from it.
class SignalsBlocked : NonMovable {
public:
    SignalsBlocked()
    {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    explicit SignalsBlocked(const sigset_t& some) { pthread_sigmask(SIG_BLOCK, &some, &before_); }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

} // namespace weft
