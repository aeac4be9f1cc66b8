#include "tools/perf/failure.h"

#include "ucs/base/status.h"
#include "ucs/base/text.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

namespace weft::perf {
namespace {

std::mutex mutex;
std::function<void(const std::string&)> tell_peer;
bool silent = false;

/// Prints the first reason only: later ones are its consequences.
void announce(const std::string& reason)
{
    std::fflush(stdout);
    if (!std::exchange(silent, true))
        std::fprintf(stderr, "ucx_perftest: %s\n", printable(reason).c_str());
}

} // namespace

void fail(const std::string& reason)
{
    std::unique_lock lock(mutex);
    announce(reason);
    if (tell_peer) {
        tell_peer(reason);
        lock.unlock();
        // Let the peer leave first, which ends this wait. It would otherwise see its transport
        // break, and report that instead of the reason.
        std::this_thread::sleep_for(std::chrono::seconds(2));
    }
    std::_Exit(EXIT_FAILURE);
}

void fail_action(Status status, const std::string& action)
{
    fail("cannot " + action + ": " + status_text(status));
}

void fail_connection(Status status)
{
    fail(std::string("the connection to the peer failed: ") + status_text(status));
}

void fail_with_peer(const std::string& reason)
{
    std::lock_guard lock(mutex);
    announce(reason);
    std::_Exit(EXIT_FAILURE);
}

void set_failure_messenger(std::function<void(const std::string&)> messenger)
{
    std::lock_guard lock(mutex);
    tell_peer = std::move(messenger);
}

void silence_failures()
{
    std::lock_guard lock(mutex);
    silent = true;
}

} // namespace weft::perf
