// What the parts of the stand-in share. One lock covers all of their state.
#pragma once

#include "controls.h"

#include <infiniband/verbs.h>

#include <cerrno>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace weft::verbs_double {

constexpr unsigned max_depth = 32768;
constexpr unsigned max_sge = 16;
constexpr unsigned max_rd_atomic = 16;

struct Device;

struct Port {
    Device* device;
    std::uint8_t number;
    bool active;
    std::uint16_t lid;
    std::vector<ibv_gid_entry> gids;
};

struct Device : ibv_device {
    bool roce = false;
    bool mlx5 = false;
    bool dmabuf = true;
    ibv_atomic_cap atomics = IBV_ATOMIC_HCA;
    ibv_mtu mtu = IBV_MTU_4096;
    std::uint32_t max_message = 1U << 30;
    unsigned max_inline = 256;
    std::uint8_t width = 2; ///< The code for four lanes.
    unsigned subnet = 0;
    unsigned dead_gids = 0;
    std::deque<Port> ports;
    VerbsDoubleCounters counters{};
};

/// What a handle leads to. It keeps those that it was made from.
struct Object {
    Object() = default;
    Object(const Object&) = delete;
    virtual ~Object() = default;

    Device* adapter = nullptr;
    std::vector<Object*> parents;
    unsigned dependents = 0;
};

struct Context : ibv_context, Object {};
struct Domain : ibv_pd, Object {};

struct Region : ibv_mr, Object {
    ~Region() override;

    std::uint64_t iova = 0;
    std::byte* bytes = nullptr;
    unsigned access = 0;
    std::size_t locked = 0;
    std::span<std::byte> dmabuf;
};

/// How many entries of a queue are taken. They are given back when a completion is polled.
using Slots = std::shared_ptr<unsigned>;

struct Completion {
    ibv_wc wc;
    Slots slots;
    unsigned frees;
};

struct Queue;

struct Channel : ibv_comp_channel, Object {
    ~Channel() override;

    std::deque<Queue*> events;
};

struct Queue : ibv_cq, Object {
    enum class Armed { no, solicited, any };

    ~Queue() override;
    void add(const Completion& completion, bool solicited);

    std::deque<Completion> entries;
    Armed armed = Armed::no;
    unsigned unacknowledged = 0;
    bool overflowed = false;
};

struct Receives : ibv_srq, Object {
    struct Buffer {
        std::uint64_t id;
        std::vector<ibv_sge> pieces;
    };

    ibv_srq_attr limits{};
    std::deque<Buffer> buffers;
    Slots taken = std::make_shared<unsigned>();
};

struct Work {
    ibv_send_wr request{}; ///< Without its pointers.
    std::vector<ibv_sge> pieces;
    std::vector<std::byte> inlined;
    std::uint64_t length = 0;
    std::uint64_t due = 0; ///< The turn at which it may be carried out.
    unsigned stalls = 0;
    std::optional<std::chrono::steady_clock::time_point> first_lost;
};

struct Pair : ibv_qp, Object {
    ~Pair() override;
    /// Drops its work, as a reset does.
    void forget();

    ibv_qp_cap limits{};
    bool signals_all = false;
    bool scatters_to_cqe = false;
    ibv_qp_attr attributes{};
    std::deque<Work> work;
    Slots taken = std::make_shared<unsigned>();
    unsigned unreported = 0;
};

struct Fabric {
    std::mutex lock;
    std::vector<Device*> devices;
    std::vector<std::uint32_t> freed_remote_keys;
    std::map<const void*, std::unique_ptr<Object>> objects;
    std::map<std::uint32_t, Region*> keys;
    std::map<std::uint32_t, Pair*> pairs;
    std::set<std::uint32_t> busy; ///< The pairs that have work.
    std::set<std::pair<const Port*, const Port*>> cuts;
    std::uint32_t last_key = 0;
    std::uint32_t last_pair = 0;
    std::uint64_t turn = 0;
    std::size_t locked_limit = SIZE_MAX;
    bool held = false;
    bool has_thread = false;
};

Fabric& fabric();

/// Ends the call with `error` unless `condition` holds.
void require(bool condition, int error = EINVAL);
/// Records something that hardware might let pass, and that no caller should do.
void offend(const std::string& what);
/// Like require(), and failing is an offence.
void insist(bool condition, const char* what, int error = EINVAL);

struct Refusal {
    int error;
};

/// Counts a call, and fails it if a test has asked for that.
void admit(const char* name);

/// The frame of every entry point. It returns the error, which is also in errno.
template <class Body>
int call(Body body, const char* name = __builtin_FUNCTION())
{
    const std::lock_guard held(fabric().lock);
    try {
        admit(name);
        body();
        return 0;
    } catch (const Refusal& refusal) {
        return errno = refusal.error;
    }
}

/// The same, for a call that returns a pointer or null.
template <class Body>
auto produce(Body body, const char* name = __builtin_FUNCTION())
{
    decltype(body()) result = nullptr;
    call([&] { result = body(); }, name);
    return result;
}

template <class T, class Handle>
T& known(Handle* handle)
{
    insist(fabric().objects.contains(handle), "a handle is null or was destroyed");
    return *static_cast<T*>(handle);
}

void adopt(const void* handle, std::unique_ptr<Object> object, Device& adapter,
           std::initializer_list<Object*> parents);
/// Refuses while anything made from it is left.
void destroy(const void* handle);

/// A zeroed object, whose handle is its first base. Parents after the first may be null.
template <class T, class Handle>
T& create(Device& adapter, std::initializer_list<Object*> parents)
{
    auto object = std::make_unique<T>();
    T& made = *object;
    adopt(static_cast<Handle*>(&made), std::move(object), adapter, parents);
    return made;
}

/// Throws std::invalid_argument at what it does not understand.
std::vector<Device*> parse_devices(const std::string& text);

/// Ends the call unless the locked-memory limit allows that much more.
void require_room(std::size_t bytes);

Pair& create_pair(ibv_pd* pd, const ibv_qp_init_attr& wanted);

/// One step of the adapters' work.
void take_turn();

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused);
int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused);
int poll_cq(ibv_cq* cq, int most, ibv_wc* completions);
int req_notify_cq(ibv_cq* cq, int solicited_only);

} // namespace weft::verbs_double
