// Streams, whose work a thread of the driver's does late, and out of order across streams.
#pragma once

#include "doubles/gpu/address_space.h"

#include <algorithm>
#include <deque>
#include <vector>

namespace weft::gpu_double {

struct Stream {
    struct Work {
        std::function<void()> run;
        std::chrono::steady_clock::time_point due;
        bool survives_faults;
        std::function<bool()> is_ready = {}; ///< Until it is, the stream waits.
    };

    Context* context = nullptr;
    std::deque<Work> queue = {};
    unsigned waiters = 0;
};

struct Event {
    /// Has `reached` become true in the stream's order.
    void record(Stream& stream);

    Context* context = nullptr;
    std::shared_ptr<bool> reached = std::make_shared<bool>(true);
};

/// The objects of one kind. No handle is used twice, so a stale one is always noticed.
template <class Object>
class Table {
public:
    Object* add(Context* context)
    {
        storage_.emplace_back().context = context;
        return live.emplace_back(&storage_.back());
    }

    Object& at(Object* handle)
    {
        insist(std::find(live.begin(), live.end(), handle) != live.end(),
               "a handle that is destroyed or made up");
        return *handle;
    }

    /// Work may only be given to what belongs to the context at hand.
    Object& in(const Context* context, Object* handle)
    {
        require(at(handle).context == context, vendor.invalid_handle);
        return *handle;
    }

    void remove(Object* handle) { std::erase(live, &at(handle)); }

    void remove_all(const Context* context)
    {
        std::erase_if(live, [&](const Object* each) { return each->context == context; });
    }

    std::vector<Object*> live;

private:
    std::deque<Object> storage_;
};

/// Has `work` done in the stream's order. A Refusal from it is a fault.
void enqueue(Stream& stream, std::function<void()> work, bool survives_faults = false);
/// The same for the application's code, which runs without the driver's lock.
void enqueue_callback(Stream& stream, const std::function<void(int fault)>& callback,
                      bool survives_faults);

/// Holds up the stream until `is_ready`, as a kernel that spins does. Others go on.
void enqueue_wait(Stream& stream, std::function<bool()> is_ready);

/// A flag that becomes true once the stream has done the work that it has now.
std::shared_ptr<bool> end_of(Stream& stream);

void wait_for(Stream& stream);
void wait_for(const Context& context);

void check_health(const Context* context);
/// Faults if a test has asked for that.
void fault_if_wanted();
void check_reach(const Context* context, Engine engine, std::uint64_t address, std::size_t size);

struct Copy {
    void check(const Context* context, Engine engine) const;
    void run(const Context* context, Engine engine) const;

    std::uint64_t to;
    std::uint64_t from;
    std::uint64_t length;
};

/// Checks it now, and again when it runs.
void enqueue_copy(Stream& stream, const Copy& copy);

} // namespace weft::gpu_double
