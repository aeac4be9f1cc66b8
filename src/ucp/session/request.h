// An operation as its caller sees it. The application's handle points just past it.
#pragma once

#include "ucp/base/wire.h"
#include "ucp/mem/buffer.h"

#include <atomic>
#include <functional>
#include <utility>
#include <variant>

namespace weft::ucp {

class Session;
class SessionOp;
class WorkerBase;

/// The kind of list in which a request or an operation waits its turn.
struct Queued;

/// It may lie in the caller's memory, so it has no destructor: finish() releases what it holds.
struct alignas(16) Request : Hook<Queued> {
    enum Flags : std::uint8_t {
        pooled = 1 << 0,
        internal = 1 << 1,  ///< The library made it, so its callback is the library's own.
        posting = 1 << 2,   ///< The call that made it has not returned, so no callback may run yet.
        released = 1 << 3,  ///< Nobody holds its handle: it returns to the pool when it is done.
        reporting = 1 << 4, ///< Its callback is running.
        immediate = 1 << 5, ///< It must finish within its call, or not begin.
        refused = 1 << 6,   ///< It never began, so its call returns an error and not a handle.
        for_peer = 1 << 7   ///< It is work that the peer asked for, which a close does not await.
    };

    /// Decides the arguments of the callback.
    enum class Kind : std::uint8_t { plain, tag_receive, sized_receive };

    /// A tag receive that no message has matched, and that can still be cancelled.
    struct PostedRecv {
        ucp_tag_t tag;
        ucp_tag_t mask;
        std::uint64_t sequence;
    };
    struct StreamRecv {
        std::size_t unit; ///< It completes only at a multiple of this.
        bool is_filling;  ///< Another request is writing into its buffer.
    };
    /// It ends with the last of its children.
    struct Parent {
        std::size_t children;
    };
    /// A put or a get that has joined another's copy, and ends with it.
    struct BurstMember {};
    /// Operations in one of the application's GPU streams.
    struct Enqueued {
        bool is_canceled;
    };
    /// The pointer is to an operation that lies within this request.
    using State = std::variant<std::monostate, PostedRecv, StreamRecv, Parent, BurstMember,
                               Enqueued, SessionOp*>;

    explicit Request(WorkerBase& owner, std::uint8_t initial) : worker(owner), flags(initial) {}
    ~Request() = delete;

    static Request& from(void* handle) { return static_cast<Request*>(handle)[-1]; }
    void* handle() { return this + 1; }

    bool has(Flags flag) const { return (flags & flag) != 0; }
    void set(Flags flag) { flags |= flag; }
    void reset(Flags flag) { flags &= static_cast<std::uint8_t>(~flag); }
    bool is_done() const { return status.load(std::memory_order_acquire) != UCS_INPROGRESS; }

    template <class Some>
    bool is() const
    {
        return std::holds_alternative<Some>(state);
    }

    /// For a caller that knows the state.
    template <class Some>
    [[gnu::always_inline]] Some& as()
    {
        if (!is<Some>()) {
            __builtin_unreachable();
        }
        return *std::get_if<Some>(&state);
    }

    /// Makes it an operation of a session, in place of any that it was.
    template <class Op, class... Arguments>
    Op& become(Arguments&&... arguments)
    {
        static_assert(sizeof(Op) <= sizeof room_for_op_);
        end_op();
        Op* op = new (room_for_op_.data()) Op(*this, std::forward<Arguments>(arguments)...);
        state = op;
        return *op;
    }

    /// The request may be gone when it returns. It stays in progress if device copies that it has
    /// begun are unfinished, and then may be finished again, by a failure.
    inline void finish(Status outcome);
    /// Publishes the outcome and runs the callback.
    inline void report(Status outcome);
    /// The application gives up its handle.
    inline void release();

    /// Runs `add_children`, and finishes when all of them have, with the first failure.
    void fan_out(const std::function<void()>& add_children);
    Request& add_child();

    WorkerBase& worker;
    std::atomic<Status> status = UCS_INPROGRESS;
    Kind kind = Kind::plain;
    std::uint8_t flags;
    Status result = UCS_OK; ///< What it will finish with, unless something else fails.
    Protocol protocol = Protocol::none;
    decltype(ucp_request_param_t::cb) callback{};
    void* user_data = nullptr;
    ucp_tag_recv_info_t info{}; ///< For any receive, `length` is that of the message.
    State state;
    Buffer buffer;

private:
    void call_back(Status outcome);
    bool settle_device_copies(Status& outcome);
    void end_op();

    alignas(void*) std::array<std::byte, 264> room_for_op_;
};

static_assert(sizeof(Request) <= 512, "a program may have a million sends waiting");

/// Requests with the application's area behind them, which survives reuse.
class RequestPool : NonMovable {
public:
    RequestPool(WorkerBase& worker, const RequestArea& area);
    ~RequestPool();

    bool has_spare() const { return free_ != nullptr; }

    void* take()
    {
        if (!has_spare()) [[unlikely]] {
            grow();
        }
        return static_cast<Request*>(std::exchange(free_, free_->next));
    }

    /// Without `pooled`, a second release of the same handle does nothing.
    void put(Request& request)
    {
        request.flags = 0;
        request.next = std::exchange(free_, &request);
    }

    std::size_t in_use() const;

private:
    static constexpr std::size_t slab_slots = 64;

    struct alignas(cache_line) Line {
        std::array<std::byte, cache_line> bytes;
    };

    void grow();
    void* handle_at(std::vector<Line>& slab, std::size_t slot) const;

    Hook<Queued>* free_ = nullptr;
    WorkerBase& worker_;
    std::vector<std::vector<Line>> slabs_;
    const RequestArea& area_;
    std::size_t slot_lines_;
};

} // namespace weft::ucp
