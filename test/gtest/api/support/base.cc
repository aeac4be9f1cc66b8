#include "base.h"

#include <dlfcn.h>
#include <unistd.h>

#include <memory>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <thread>

void PrintTo(ucs_status_t status, std::ostream* out)
{
    *out << ucs_status_string(status) << " (" << static_cast<int>(status) << ")";
}

namespace weft::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr unsigned seconds_for_a_test = 180;

/// Searches libucp and the libraries that it needs.
void* find_in_libucp(const char* name)
{
    static void* const library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
    return library != nullptr ? dlsym(library, name) : nullptr;
}

bool progress_or_yield()
{
    unsigned events = 0;
    for (ucp_worker_h worker : driven_workers())
        events += ucp_worker_progress(worker);
    if (events == 0)
        std::this_thread::yield();
    return events != 0;
}

} // namespace

void give_up(const std::string& why, Caller caller)
{
    ADD_FAILURE_AT(caller.file, caller.line) << why; // While the scoped traces still stand.
    throw std::runtime_error("the test gave up");
}

void must(ucs_status_t status, Caller caller)
{
    if (status != UCS_OK)
        give_up(testing::PrintToString(status), caller);
}

int must_syscall(long result, Caller caller)
{
    if (result < 0)
        give_up(std::generic_category().message(errno), caller);
    return static_cast<int>(result);
}

// OpenUCX is known by what it has, so that a Weft without its extensions fails and does not skip.
// Its libucp needs libuct, where Weft's holds the transports itself and hides them.
bool on_openucx()
{
    static const bool needs_libuct = find_in_libucp("uct_query_components") != nullptr;
    return needs_libuct;
}

void* library_function(const char* name)
{
    void* function = find_in_libucp(name);
    if (function == nullptr)
        give_up(std::string("libucp.so.0 does not export ") + name);
    return function;
}

std::vector<ucp_worker_h>& driven_workers()
{
    thread_local std::vector<ucp_worker_h> workers;
    return workers;
}

bool eventually(const Condition& condition)
{
    const auto limit = Clock::now() + deadline;
    while (!condition()) {
        if (Clock::now() > limit)
            return false;
        progress_or_yield();
    }
    return true;
}

void wait_until(const Condition& condition, Caller caller)
{
    if (!eventually(condition))
        give_up("still waiting at the deadline", caller);
}

void settle()
{
    auto last_event = Clock::now();
    int idle_rounds = 0;
    wait_until([&] {
        if (progress_or_yield()) {
            last_event = Clock::now();
            idle_rounds = 0;
        }
        return ++idle_rounds > 4 && Clock::now() - last_event > std::chrono::milliseconds(5);
    });
}

std::string printed(const std::function<void(FILE*)>& print)
{
    char* text = nullptr;
    size_t length = 0;
    FILE* stream = open_memstream(&text, &length);
    if (stream == nullptr)
        give_up("cannot open a memory stream");
    print(stream);
    EXPECT_EQ(fclose(stream), 0);
    const std::unique_ptr<char, void (*)(void*)> owner(text, free);
    return {text, length};
}

std::vector<std::string> lines_of(const std::string& text)
{
    std::vector<std::string> lines;
    std::istringstream in(text);
    for (std::string line; std::getline(in, line);)
        lines.push_back(line);
    return lines;
}

testing::AssertionResult contains(const std::string& text, const std::string& part)
{
    const bool found = text.find(part) != std::string::npos;
    return testing::AssertionResult(found)
           << "'" << part << (found ? "' is in:\n" : "' is not in:\n") << text;
}

void ApiTest::SetUp()
{
    alarm(seconds_for_a_test);
}

void ApiTest::TearDown()
{
    alarm(0);
}

} // namespace weft::test
