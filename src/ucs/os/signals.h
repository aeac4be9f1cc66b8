#pragma once

#include "ucs/base/non_movable.h"

#include <pthread.h>

#include <csignal>

namespace weft {

/// Keeps the application's signals away from a thread that is started in its scope.
class SignalsBlocked : NonMovable {
public:
    SignalsBlocked()
    {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

} // namespace weft
