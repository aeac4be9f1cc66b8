// The frame of a call, the lives of objects, and the controls.
#include "fabric.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

namespace weft::verbs_double {
namespace {

struct Entry {
    std::uint64_t calls = 0;
    int error = 0;
    unsigned after = 0;
};

struct Records {
    std::map<std::string, Entry, std::less<>> entries;
    std::string offences;
    std::string taken_offences;
};

/// Like the fabric it is never destroyed, since the adapters' thread outlives main().
Records& records()
{
    static Records& the_one = *new Records;
    return the_one;
}

void reset(Fabric& all, const char* devices)
{
    const char* from_environment = std::getenv("VERBS_DOUBLE_DEVICES");
    const char* limit = std::getenv("VERBS_DOUBLE_LOCKED_LIMIT");
    if (devices == nullptr) {
        devices = from_environment != nullptr ? from_environment : "ib;ib";
    }
    all.devices = parse_devices(devices);
    all.locked_limit = limit != nullptr ? std::stoull(limit) : SIZE_MAX;
    all.cuts.clear();
    all.held = false;
    records().entries.clear();
}

/// Packets stay within a process, so another's numbers must not happen to name a pair here.
void choose_pair_numbers(Fabric& all)
{
    all.last_pair = static_cast<std::uint32_t>(getpid()) % 2048 * 4096 + 1;
}

/// Any entry point may be the first, and no exception may leave one.
void follow_environment(Fabric& all)
{
    try {
        reset(all, nullptr);
    } catch (const std::exception& error) {
        std::fprintf(stderr,
                     "cannot follow VERBS_DOUBLE_DEVICES or VERBS_DOUBLE_LOCKED_LIMIT: %s\n",
                     error.what());
        std::_Exit(EXIT_FAILURE);
    }
}

Fabric& start()
{
    Fabric& all = *new Fabric;
    follow_environment(all);
    choose_pair_numbers(all);
    pthread_atfork([] { fabric().lock.lock(); }, [] { fabric().lock.unlock(); },
                   [] {
                       fabric().has_thread = false;
                       choose_pair_numbers(fabric());
                       fabric().lock.unlock();
                   });
    return all;
}

std::lock_guard<std::mutex> locked()
{
    return std::lock_guard(fabric().lock);
}

} // namespace

Fabric& fabric()
{
    static Fabric& the_one = start();
    return the_one;
}

void require(bool condition, int error)
{
    if (!condition) {
        throw Refusal{error};
    }
}

void offend(const std::string& what)
{
    std::fprintf(stderr, "verbs double: offence: %s\n", what.c_str());
    records().offences += what + "\n";
}

void insist(bool condition, const char* what, int error)
{
    if (!condition) {
        offend(what);
        throw Refusal{error};
    }
}

void admit(const char* name)
{
    auto found = records().entries.find(name);
    Entry& entry = found != records().entries.end() ? found->second : records().entries[name];
    ++entry.calls;
    if (entry.error != 0) {
        require(entry.after > 0, entry.error);
        --entry.after;
    }
}

void adopt(const void* handle, std::unique_ptr<Object> object, Device& adapter,
           std::initializer_list<Object*> parents)
{
    object->adapter = &adapter;
    for (Object* parent : parents) {
        if (parent != nullptr) {
            ++parent->dependents;
            object->parents.push_back(parent);
        }
    }
    ++adapter.counters.live_objects;
    fabric().objects[handle] = std::move(object);
}

void destroy(const void* handle)
{
    const auto found = fabric().objects.find(handle);
    insist(found != fabric().objects.end(), "a handle is null or was destroyed");
    const Object& object = *found->second;
    insist(object.dependents == 0, "an object is destroyed before one that uses it", EBUSY);
    for (Object* parent : object.parents) {
        --parent->dependents;
    }
    --object.adapter->counters.live_objects;
    fabric().objects.erase(found);
}

} // namespace weft::verbs_double

using namespace weft::verbs_double;

void verbs_double_reset(const char* devices)
{
    const auto held = locked();
    reset(fabric(), devices);
}

void verbs_double_cut(unsigned device_a, unsigned device_b, bool cut, unsigned port_a,
                      unsigned port_b)
{
    const auto held = locked();
    for (const Port& a : fabric().devices.at(device_a)->ports) {
        for (const Port& b : fabric().devices.at(device_b)->ports) {
            if ((port_a != 0 && port_a != a.number) || (port_b != 0 && port_b != b.number)) {
                continue;
            }
            fabric().cuts.erase({&a, &b});
            fabric().cuts.erase({&b, &a});
            if (cut) {
                fabric().cuts.insert({{&a, &b}, {&b, &a}});
            }
        }
    }
}

void verbs_double_set_port(unsigned device, unsigned port, bool active)
{
    const auto held = locked();
    fabric().devices.at(device)->ports.at(port - 1).active = active;
}

void verbs_double_hold(bool held)
{
    const auto guard = locked();
    fabric().held = held;
}

void verbs_double_limit_locked(std::size_t bytes)
{
    const auto held = locked();
    fabric().locked_limit = bytes;
}

void verbs_double_fail(const char* name, int error, unsigned after)
{
    const auto held = locked();
    Entry& entry = records().entries[name];
    entry = {entry.calls, error, after};
}

std::uint64_t verbs_double_calls(const char* name)
{
    const auto held = locked();
    return records().entries[name].calls;
}

const char* verbs_double_take_offences()
{
    const auto held = locked();
    records().taken_offences = std::exchange(records().offences, {});
    return records().taken_offences.c_str();
}

VerbsDoubleCounters verbs_double_counters(int device)
{
    using Words = std::array<std::uint64_t, sizeof(VerbsDoubleCounters) / sizeof(std::uint64_t)>;
    const auto held = locked();
    if (device >= 0) {
        return fabric().devices.at(device)->counters;
    }
    Words sums{};
    std::uint64_t flags = 0;
    for (const Device* each : fabric().devices) {
        const auto words = std::bit_cast<Words>(each->counters);
        for (std::size_t index = 0; index < words.size(); ++index) {
            sums[index] += words[index];
        }
        flags |= each->counters.mlx5_create_flags;
    }
    auto total = std::bit_cast<VerbsDoubleCounters>(sums);
    total.mlx5_create_flags = flags;
    return total;
}
