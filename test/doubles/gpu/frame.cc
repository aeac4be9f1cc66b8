#include "doubles/gpu/frame.h"

#include "doubles/gpu/controls.h"
#include "doubles/gpu/node.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>

namespace weft::gpu_double {
namespace {

struct Failure {
    int result;
    unsigned after;
};

std::string first_traits()
{
    const char* given = std::getenv("GPU_DOUBLE_TRAITS");
    return "," + std::string(given != nullptr ? given : "") + ",";
}

struct Records {
    std::map<std::string, std::uint64_t> calls;
    std::map<std::string, Failure> failures;
    std::map<std::string, std::thread::id>
        blockers; ///< By call: the thread that may still make it.
    unsigned blocked = 0;
    std::string traits = first_traits(); ///< Each between commas.
    std::string offences;
    std::string taken_offences;
    bool forked = false;
};

void wait_while_blocked(const std::string& name)
{
    auto& records = the<Records>();
    const auto blocker = records.blockers.find(name);
    if (blocker == records.blockers.end() || blocker->second == std::this_thread::get_id())
        return;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    ++records.blocked;
    sleep_until([&] {
        return !records.blockers.contains(name) || std::chrono::steady_clock::now() > deadline;
    });
    --records.blocked;
    records.blockers.erase(name);
}

void count_or_fail(const std::string& name)
{
    auto& records = the<Records>();
    wait_while_blocked(name);
    ++records.calls[name];
    const auto failure = records.failures.find(name);
    if (failure == records.failures.end())
        return;
    require(failure->second.after > 0, failure->second.result);
    --failure->second.after;
}

std::lock_guard<std::mutex> locked()
{
    return std::lock_guard(the<Driver>().lock);
}

} // namespace

void require(bool condition, int result)
{
    if (!condition)
        throw Refusal{result};
}

void offend(const std::string& what)
{
    std::fprintf(stderr, "%s double: offence: %s\n", vendor.name, what.c_str());
    the<Records>().offences += what + "\n";
}

void insist(bool condition, const char* what, int result)
{
    if (!condition)
        offend(what);
    require(condition, result);
}

void count_dmabuf()
{
    count_or_fail("dmabuf");
}

bool has_trait(const std::string& name)
{
    return the<Records>().traits.find("," + name + ",") != std::string::npos;
}

void start()
{
    if (std::exchange(the<Driver>().started, true))
        return;
    visible_devices();
    // A real start takes far longer. Weft relies on its outlasting a tick of the kernel's clock.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    pthread_atfork(nullptr, nullptr, [] { the<Records>().forked = true; });
}

void sleep_until(const std::function<bool()>& condition)
{
    while (!condition()) {
        the<Driver>().lock.unlock();
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        the<Driver>().lock.lock();
    }
}

int frame(const std::function<void()>& body, Needs needs, const char* name)
{
    if (the<Records>().forked)
        return vendor.not_started;
    const auto guard = locked();
    try {
        const std::string_view versioned = name;
        count_or_fail(std::string(versioned.substr(0, versioned.find("_v"))));
        require(needs == Needs::nothing || the<Driver>().started, vendor.not_started);
        body();
        return 0;
    } catch (const Refusal& refusal) {
        return refusal.result;
    }
}

} // namespace weft::gpu_double

using namespace weft::gpu_double;

std::uint64_t gpu_double_calls(const char* name)
{
    const auto guard = locked();
    return the<Records>().calls[name];
}

unsigned gpu_double_blocked()
{
    const auto guard = locked();
    return the<Records>().blocked;
}

const char* gpu_double_take_offences()
{
    const auto guard = locked();
    auto& records = the<Records>();
    records.taken_offences = std::exchange(records.offences, {});
    return records.taken_offences.c_str();
}

void gpu_double_fail(const char* name, int result, unsigned after)
{
    const auto guard = locked();
    the<Records>().failures[name] = {result, after};
}

void gpu_double_fault()
{
    const auto guard = locked();
    the<Driver>().fault_wanted = true;
}

void gpu_double_delay(unsigned milliseconds)
{
    const auto guard = locked();
    the<Driver>().delay = std::chrono::milliseconds(milliseconds);
}

void gpu_double_add_trait(const char* name)
{
    const auto guard = locked();
    the<Records>().traits.append(name).append(",");
}

void gpu_double_block(const char* name)
{
    const auto guard = locked();
    the<Records>().blockers[name] = std::this_thread::get_id();
}

void gpu_double_reset()
{
    const auto guard = locked();
    the<Records>().failures.clear();
    the<Records>().blockers.clear();
    the<Records>().traits = first_traits();
    the<Driver>().fault_wanted = false;
    the<Driver>().delay = {};
}
