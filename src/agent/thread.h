#pragma once

#include "ucs/os/signals.h"

#include <weft/agent.hpp>

#include <system_error>
#include <thread>

namespace weft::agent {

/// Starts a thread that takes none of the application's signals. `name` has up to 15 characters.
template <class Body>
std::jthread start_thread(const char* name, Body body)
try {
    const SignalsBlocked blocked;
    std::jthread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
    return thread;
} catch (const std::system_error& error) {
    throw Error(Errc::no_space, "cannot start a thread: " + error.code().message() +
                                    "; raise the limit with 'ulimit -u'");
}

} // namespace weft::agent
