// How the tool gives up.
//
// A test in flight cannot be wound down: its requests wait for a peer that may be gone, and its
// other threads spin. So a failure is printed, passed to the peer, and ends the process at once.
#pragma once

#include "tools/cli/command_line.h"
#include "ucs/base/error.h"

#include <functional>
#include <string>

namespace weft::perf {

using cli::refuse;

/// Ends the process over something that went wrong on this side. Any thread may call it.
/// Connected code calls this rather than throw, since unwinding would break the connection before
/// the peer has heard why.
[[noreturn]] void fail(const std::string& reason);

/// Ends the process with "cannot ACTION: STATUS".
[[noreturn]] void fail_action(Status status, const std::string& action);

inline void require_ok(Status status, const char* action)
{
    if (status != UCS_OK) [[unlikely]]
        fail_action(status, action);
}

/// Ends the process over an error that the library reports of its connection.
[[noreturn]] void fail_connection(Status status);

/// Ends the process over something that happened to the peer, which need not be told.
[[noreturn]] void fail_with_peer(const std::string& reason);

/// Sets who passes the reason of fail() to the peer. An empty function means nobody.
void set_failure_messenger(std::function<void(const std::string&)> messenger);

/// Keeps failures off stderr.
void silence_failures();

/// Runs `body`, and turns an exception into fail() before anything outside it is destroyed.
template <class Body>
void guarded(const Body& body)
{
    try {
        body();
    } catch (const std::exception& error) {
        fail(error.what());
    }
}

} // namespace weft::perf
