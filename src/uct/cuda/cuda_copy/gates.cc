// A gate is this in its stream:
//
//     write `arrived`, wait for go[0], weft_serve, wait for go[1], weft_serve, write `passed`
//
// The first kernel does one command and ends, since one that spun would keep the GPU from a peer
// that shares it. Most operations need no more. The second does all the rest, until it is
// dismissed.
#include "uct/cuda/cuda_copy/gates.h"

#include "ucs/base/text.h"
#include "ucs/os/signals.h"
#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/cuda_copy/copies.h"
#include "uct/cuda/cuda_copy/stream_words.h"

#include <condition_variable>
#include <numeric>

namespace weft::uct::cuda {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t standby_slot = 0;

struct alignas(cache_line) GateWords {
    Mailbox mailbox;
    /// The stream clears the low half as it passes, for a graph's next launch. The high half is set
    /// only to leave the gate open for good.
    std::array<StreamWord, 2> go;
    StreamWord arrived;
    StreamWord passed; ///< Nothing on the GPU will touch these words again.
};

constexpr std::uint64_t open_once = 1;
constexpr std::uint64_t open_for_good = std::uint64_t{1} << 32;

class Gate;

class ContextGates final : public Gates, NonMovable {
public:
    explicit ContextGates(const GpuContext& given);

    bool are_ahead() const override { return count_ != 0; }
    std::shared_lock<std::shared_mutex> hold_off() override;
    std::shared_ptr<const ServedBatch> take(std::span<const Copy> copies) override;
    void advance() override;

private:
    friend Gate;

    GateWords& words_of(std::uint32_t slot) const { return words_.mapping().as<GateWords>()[slot]; }
    std::uint32_t take_slot();
    void check_health();
    void open_for_standby();
    void stand_by();
    void run_standby();
    void await_standby();

    const GpuContext context_;
    const Kernels kernels_;
    const PinnedPages words_;
    CUstream standby_stream_ = nullptr;
    CUevent event_ = nullptr; ///< Never recorded. A query of it tells of the context's fault.
    std::atomic<std::chrono::steady_clock::time_point> healthy_at_{};
    std::atomic<std::size_t> count_ = 0;
    std::shared_mutex entry_; ///< Held exclusively to raise that.

    std::mutex mutex_; ///< Guards what follows, and the gates.
    std::vector<std::uint32_t> free_slots_;
    std::vector<std::uint32_t> abandoned_slots_; ///< A stream has yet to pass them.
    CommandLists lists_;
    std::vector<Gate*> by_slot_;
    std::vector<Gate*> open_;
    Server standby_;
    bool is_standby_running_ = false; ///< Until its kernel has answered, its work may be taken.
    std::condition_variable has_work_;
};

class Gate final : public StreamGate, NonMovable {
public:
    Gate(ContextGates& gates, CUstream stream, CUgraph graph)
        : gates_(gates), stream_(stream), graph_(graph), slot_(gates.take_slot()),
          words_(gates.words_of(slot_)), server_(words_.mailbox, gates.lists_)
    {
        const std::lock_guard entering(gates_.entry_);
        ++gates_.count_;
        const std::lock_guard held(gates_.mutex_);
        gates_.by_slot_[slot_] = this;
    }

    bool is_captured() const override { return graph_ != nullptr; }
    Result enqueue() override;
    Event poll() override;
    bool release() override;
    Result check_health() override
    {
        return guarded([this] { gates_.check_health(); });
    }
    void destroy() override;

    // Under the lock.
    bool is_taking() const { return is_taking_; }
    bool has_second_kernel() const { return rounds_ == 2; }
    Server& server() { return server_; }
    void open_if_reached();
    void advance();

private:
    ~Gate() = default;

    void tie_to_graph();
    void open_rounds(std::size_t end);

    ContextGates& gates_;
    CUstream stream_;
    CUgraph graph_;
    const std::uint32_t slot_;
    GateWords& words_;
    Server server_;

    bool is_open_ = false; ///< From the stream's arrival until its release.
    bool is_taking_ = false;
    std::size_t rounds_ = 0;   ///< How many of the kernels have been let start.
    Status failure_ = UCS_OK;  ///< Of enqueue().
    std::size_t launched_ = 2; ///< After that, how many of them the stream has.
};

using AllGates = kit::LockedMap<ContextGates*>; ///< By context.
constinit std::atomic<bool> has_any_gates = false;

ContextGates* find_gates(const GpuContext& context)
{
    auto& [mutex, by_context] = kit::singleton<AllGates>();
    const std::lock_guard held(mutex);
    const auto known = by_context.find(context.id);
    return known != by_context.end() ? known->second : nullptr;
}

GpuContext context_of_stream(CUstream stream)
{
    if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
        return default_context();
    }
    CUcontext handle = nullptr;
    check(driver.cuStreamGetCtx(stream, &handle), "find a CUDA stream's context");
    return context_of(handle);
}

ContextGates::ContextGates(const GpuContext& given)
    : context_(given), kernels_(kernels_in(given)), words_(given, serve_slots * sizeof(GateWords)),
      free_slots_(serve_slots - 1), lists_(given), by_slot_(serve_slots),
      standby_(words_of(standby_slot).mailbox, lists_)
{
    check(driver.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
    standby_stream_ = create_urgent_stream();
    std::iota(free_slots_.rbegin(), free_slots_.rend(), standby_slot + 1);
    abandoned_slots_.reserve(serve_slots);
    open_.reserve(serve_slots);
    const SignalsBlocked blocked;
    std::thread([this] { stand_by(); }).detach();
}

std::shared_lock<std::shared_mutex> ContextGates::hold_off()
{
    std::shared_lock held(entry_);
    if (are_ahead()) {
        held.unlock();
    }
    return held;
}

std::uint32_t ContextGates::take_slot()
{
    const std::lock_guard held(mutex_);
    if (free_slots_.empty()) {
        std::erase_if(abandoned_slots_, [this](std::uint32_t slot) {
            const bool is_free = words_of(slot).passed != 0;
            free_slots_.insert(free_slots_.end(), is_free ? 1 : 0, slot);
            return is_free;
        });
    }
    if (free_slots_.empty()) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT,
                    format("cannot enqueue on a CUDA stream: %u calls are in this GPU's streams "
                           "and graphs already",
                           serve_slots - 1),
                    "put several operations in one call, or destroy graphs that are not needed");
    }
    const std::uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    new (&words_of(slot)) GateWords{};
    return slot;
}

/// A second kernel that is running already costs nothing more.
std::shared_ptr<const ServedBatch> ContextGates::take(std::span<const Copy> copies)
{
    auto batch = std::make_shared<ServedBatch>();
    batch->copies.assign(copies.begin(), copies.end());
    const std::lock_guard held(mutex_);
    Gate* best = nullptr;
    for (Gate* gate : open_) {
        if (gate->is_taking() && (best == nullptr || gate->has_second_kernel())) {
            best = gate;
        }
    }
    (best != nullptr ? best->server() : standby_).add(batch);
    if (best == nullptr) {
        has_work_.notify_one();
    }
    return batch;
}

void ContextGates::stand_by()
{
    pthread_setname_np(pthread_self(), "weft-standby");
    for (std::unique_lock held(mutex_);;) {
        has_work_.wait(held, [this] { return standby_.has_work(); });
        standby_.signal(false);
        held.unlock();
        const Result result = guarded([this] { run_standby(); });
        held.lock();
        if (result.status != UCS_OK) {
            log(UCS_LOG_LEVEL_ERROR, result.reason);
            is_standby_running_ = false;
            standby_.fail(result.status);
        }
    }
}

void ContextGates::run_standby()
{
    const ContextScope scope(context_);
    kernels_.serve(words_of(standby_slot).mailbox, lists_.entries(), standby_slot, standby_stream_);
    for (bool has_work = true; has_work; await_standby()) {
        await_standby();
        const std::lock_guard held(mutex_);
        standby_.advance(false);
        has_work = is_standby_running_ = standby_.has_work();
        if (!has_work) {
            standby_.signal(true);
        }
    }
}

void ContextGates::await_standby()
{
    const auto tires_at = std::chrono::steady_clock::now() + 5ms;
    for (Backoff backoff; !standby_.has_served(); backoff.pause()) {
        check_health();
        if (std::chrono::steady_clock::now() > tires_at) {
            std::this_thread::sleep_for(50us);
        }
    }
}

void ContextGates::advance()
{
    static_cast<void>(guarded([this] { check_health(); })); // The batches get its failure.
    const std::lock_guard held(mutex_);
    for (Gate* gate : open_) {
        gate->advance();
    }
}

/// Thousands of gates may ask in a row.
void ContextGates::check_health()
{
    const auto now = std::chrono::steady_clock::now();
    if (now - healthy_at_.load() < 10ms) {
        return;
    }
    try {
        const ContextScope scope(context_);
        has_completed(event_, "go on with a CUDA stream");
        healthy_at_ = now;
    } catch (const Error& error) {
        const std::lock_guard held(mutex_);
        for (Gate* gate : open_) {
            gate->server().fail(error.status());
        }
        throw;
    }
    open_for_standby();
}

/// The standby may be held up until a stream goes on, and the thread that polls that stream's gate
/// by a worker that waits for the standby.
void ContextGates::open_for_standby()
{
    const std::lock_guard held(mutex_);
    for (std::size_t i = 0; i < serve_slots && standby_.has_work() && !is_standby_running_; ++i) {
        if (Gate* gate = by_slot_[i]) {
            gate->open_if_reached();
        }
    }
}

/// The driver destroys the object with the graph's last copy, after its last launch.
void Gate::tie_to_graph()
{
    const auto on_destroyed = [](void* passed) { *static_cast<StreamWord*>(passed) = 1; };
    CUuserObject object = nullptr;
    check(driver.cuUserObjectCreate(&object, &words_.passed, on_destroyed, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
          "make an object for a CUDA graph");
    check(driver.cuGraphRetainUserObject(graph_, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
          "give an object to a CUDA graph");
}

Result Gate::enqueue()
{
    std::size_t launched = 0;
    const Result result = guarded([&] {
        const ContextScope scope(gates_.context_);
        if (is_captured()) {
            tie_to_graph();
        }
        auto& [first, second] = words_.go;
        enqueue_steps(stream_, write_word(words_.arrived, 1), wait_while_zero(first));
        gates_.kernels_.serve(words_.mailbox, gates_.lists_.entries(), slot_, stream_);
        ++launched;
        enqueue_steps(stream_, wait_while_zero(second));
        gates_.kernels_.serve(words_.mailbox, gates_.lists_.entries(), slot_, stream_);
        ++launched;
        if (is_captured()) {
            enqueue_steps(stream_, clear_low_half(first), clear_low_half(second));
        } else {
            enqueue_steps(stream_, write_word(words_.passed, 1));
        }
    });
    if (result.status != UCS_OK) {
        const std::lock_guard held(gates_.mutex_);
        failure_ = result.status;
        launched_ = launched;
    }
    return result;
}

StreamGate::Event Gate::poll()
{
    if (words_.arrived.load(std::memory_order_acquire) == 0) {
        return words_.passed.load(std::memory_order_acquire) != 0 ? Event::over : Event::none;
    }
    const std::lock_guard held(gates_.mutex_);
    open_if_reached();
    words_.arrived = 0;
    return Event::arrived;
}

void Gate::open_if_reached()
{
    if (is_open_ || words_.arrived == 0) {
        return;
    }
    is_open_ = is_taking_ = true;
    rounds_ = 0;
    gates_.open_.push_back(this);
    if (!gates_.is_standby_running_) {
        gates_.standby_.hand_over(server_);
    }
}

void Gate::open_rounds(std::size_t end)
{
    while (rounds_ < end) {
        words_.go[rounds_++] = open_once;
    }
}

void Gate::advance()
{
    if (server_.advance(rounds_ == 0)) {
        open_rounds(rounds_ == 0 ? 1 : 2);
    }
    if (rounds_ > launched_) {
        server_.fail(failure_);
    }
}

bool Gate::release()
{
    const std::lock_guard held(gates_.mutex_);
    is_taking_ = false;
    advance();
    if (server_.has_work()) {
        return false;
    }
    if (std::exchange(is_open_, false)) {
        std::erase(gates_.open_, this);
        server_.signal(true);
        open_rounds(2);
    }
    return true;
}

void Gate::destroy()
{
    {
        const std::lock_guard held(gates_.mutex_);
        gates_.by_slot_[slot_] = nullptr;
    }
    for (Backoff backoff; !release(); backoff.pause_or_sleep()) {
        static_cast<void>(check_health());
    }
    const std::lock_guard held(gates_.mutex_);
    if (words_.passed != 0) {
        gates_.free_slots_.push_back(slot_);
    } else {
        // A gate that has run has this command already, and a kernel may have read it.
        if (!server_.has_given_any()) {
            server_.signal(true);
        }
        for (StreamWord& word : words_.go) {
            word = open_for_good;
        }
        gates_.abandoned_slots_.push_back(slot_);
    }
    --gates_.count_;
    delete this;
}

} // namespace

Gates* Gates::in(const GpuContext& context)
{
    return has_any_gates ? find_gates(context) : nullptr;
}

GpuContext prepare_stream(void* stream)
{
    check(driver.cuInit(0), "start the CUDA driver");
    const GpuContext context = context_of_stream(static_cast<CUstream>(stream));
    if (find_gates(context) != nullptr) {
        return context;
    }
    static std::mutex making;
    const std::lock_guard in_turn(making);
    const ContextScope scope(context);
    if (!await_kernels(context) ||
        !supports(current_device(), CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    "cannot enqueue on a CUDA stream: this GPU's streams cannot wait for the host, "
                    "or Weft's kernels are not loaded there",
                    "synchronise the stream, and use the ordinary calls");
    }
    if (find_gates(context) == nullptr) {
        auto made = std::make_unique<ContextGates>(context);
        auto& [mutex, by_context] = kit::singleton<AllGates>();
        const std::lock_guard held(mutex);
        ContextGates*& entry = by_context[context.id];
        entry = made.release();
        has_any_gates = true;
    }
    return context;
}

StreamGate* make_gate(void* stream)
{
    const GpuContext context = context_of_stream(static_cast<CUstream>(stream));
    ContextGates* gates = find_gates(context);
    if (gates == nullptr) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "cannot enqueue on a CUDA stream: no worker has been prepared for its GPU",
                    "call weft_worker_prepare_stream first");
    }
    const ContextScope scope(context);
    CUstreamCaptureStatus capture{};
    CUgraph graph = nullptr;
    check(driver.cuStreamGetCaptureInfo_v2(static_cast<CUstream>(stream), &capture, nullptr, &graph,
                                           nullptr, nullptr),
          "ask whether a CUDA stream is being captured");
    if (capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "cannot enqueue on a CUDA stream: its capture has been invalidated");
    }
    return new Gate(*gates, static_cast<CUstream>(stream),
                    capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? graph : nullptr);
}

} // namespace weft::uct::cuda
