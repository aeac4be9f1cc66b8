// An operation that takes time. The application's handle points just past it.
#pragma once

#include "ucp/core/buffer.h"
#include "ucp/proto/wire.h"

#include <atomic>
#include <functional>
#include <utility>

namespace weft::ucp {

struct Endpoint;
struct Parcel;
struct Readahead;
struct RemoteKey;
struct Request;
struct RequestArea;
class Worker;

/// The kinds of list that a request can be in.
struct Queued; ///< It waits its turn: to send, to be matched, or to be reported.
struct Active; ///< It is tied to an endpoint, whose failure will finish it.

/// Does what a request can do now. True: it has finished, or waits for something else. False: it
/// is blocked, and so is all that is queued after it, until the endpoint is resumed.
using Step = bool (*)(Request& request);

/// It may lie in the caller's memory, so it has no destructor: finish() releases what it holds.
struct alignas(16) Request : Hook<Queued> {
    enum Flags : std::uint16_t {
        pooled = 1 << 0,
        internal = 1 << 1,
        posting = 1 << 2,   ///< The call that made it has not returned, so no callback may run yet.
        released = 1 << 3,  ///< Nobody holds its handle: it returns to the pool when it is done.
        reporting = 1 << 4, ///< Its callback is running.
        posted = 1 << 5,    ///< A tag receive that can still be cancelled.
        immediate = 1 << 6, ///< It must finish within its call, or not begin.
        one_sided = 1 << 7, ///< The next flush reports its failure.
        reading = 1 << 8,   ///< It counts in Endpoint::Access::reads.
        moving = 1 << 9,    ///< It counts in Endpoint::Access::moves.
        uncredited = 1 << 10, ///< The peer has refused the credit that it needs to be eager.
        refused = 1 << 11,    ///< It never began, so its call returns an error and not a handle.
        incidental = 1 << 12, ///< Work for the peer, which a close does not wait for.
        prompt = 1 << 13,     ///< It is never held back.
        stageable = 1 << 14,  ///< Its device memory will go by the link, so may be staged early.
        holds_key = 1 << 15
    };

    /// Decides the arguments of the callback.
    enum class Kind : std::uint8_t { plain, tag_receive, sized_receive };

    /// The messages that may name it.
    enum Expects : std::uint8_t { nothing = 0, clear = 1, data = 2, finished = 4 };

    struct Sending {
        enum Choice : std::uint8_t { free, eager, rendezvous, synchronous };

        std::uint64_t word;
        const void* header;
        std::uint32_t header_length;
        Channel channel;
        Choice choice;
    };

    struct Matching {
        ucp_tag_t tag;
        ucp_tag_t mask;
        std::uint64_t sequence;
    };

    struct Streaming {
        std::size_t unit; ///< It completes only at a multiple of this.
        bool is_filling;  ///< Another request is writing into its buffer.
    };

    struct Accessing {
        uct::RegionName region;
        std::uint64_t address;
        AtomicOperation operation;
    };

    struct Replying {
        std::array<std::byte, 24> bytes;
        std::uint8_t length;
        Message message;
    };

    explicit Request(Worker& owner, std::uint16_t initial) : worker(owner), flags(initial) {}

    ~Request() = delete;

    static Request& from(void* handle) { return static_cast<Request*>(handle)[-1]; }
    /// The one whose tie it is.
    static Request& of(uct::Completion& completion)
    {
        return *static_cast<Tie&>(completion).request;
    }
    void* handle() { return this + 1; }

    bool has(Flags flag) const { return (flags & flag) != 0; }
    void set(Flags flag) { flags |= flag; }
    void reset(Flags flag) { flags &= static_cast<std::uint16_t>(~flag); }
    bool is_done() const { return status.load(std::memory_order_acquire) != UCS_INPROGRESS; }

    /// The request may be gone when it returns. It stays in progress if device copies that it has
    /// begun are unfinished, and then may be finished again, by a failure.
    inline void finish(Status result);
    /// Finishes, with its verdict, in the progress call that finds its device copies done.
    void finish_after_device();
    /// Publishes the result and runs the callback.
    inline void report(Status result);
    /// The application gives up its handle.
    inline void release();

    /// Keeps an attached request's key until it finishes.
    void hold_key(RemoteKey& key);

    /// Runs `add_children`, and finishes when all of them have, with the first failure.
    void fan_out(const std::function<void()>& add_children);
    Request& add_child();

    Worker& worker;
    std::atomic<Status> status = UCS_INPROGRESS;
    Kind kind = Kind::plain;
    std::uint16_t flags;
    Status verdict = UCS_OK; ///< What it will finish with, unless something else fails.
    std::uint8_t expects = nothing;
    Protocol protocol = Protocol::none;
    decltype(ucp_request_param_t::cb) callback{};
    void* user_data = nullptr;
    Endpoint* endpoint = nullptr;
    ucp_tag_recv_info_t info{}; ///< For any receive, `length` is that of the message.
    union {
        Sending sending;
        Matching matching;
        Streaming streaming;
        Accessing accessing;
        Replying replying;
        std::size_t children;
        Request* next_free;
        std::uint64_t returning_for;   ///< The id of the receive whose loan it will give back.
        List<Request, Queued> members; ///< Of a batch.
    };
    Buffer buffer;

    /// What only a request that is tied to an endpoint needs. Endpoint::attach begins its life.
    struct Tie : uct::Transfer, Hook<Active> {
        Request* request = nullptr;
        Step step = nullptr;
        std::uint64_t id = 0;      ///< By which the peer names it.
        std::uint64_t peer_id = 0; ///< By which it names the peer's request.
        std::size_t received = 0;
        std::uint32_t loans = 0; ///< Fragments of its payload that the peer has not returned.
        bool lends = false;      ///< For a receive: that its sender may.
        bool is_across = false;  ///< Its bytes go from device to device, and not by the mover.
        uct::Segment segment{};
        RemoteKey* key = nullptr;       ///< Valid until its first step has run, unless it is held.
        Parcel* parcel = nullptr;       ///< Owned.
        Readahead* readahead = nullptr; ///< Owned.
    };
    union {
        Tie tie;
    };

private:
    bool is_batch_member() const
    {
        return endpoint == nullptr && is_linked() &&
               (protocol == Protocol::put_zcopy || protocol == Protocol::get_zcopy);
    }

    void call_back(Status result);
    bool settle_device_copies(Status& result);
};

/// Requests with the application's area behind them, which survives reuse.
class RequestPool : NonMovable {
public:
    RequestPool(Worker& worker, const RequestArea& area);
    ~RequestPool();

    bool has_spare() const { return free_ != nullptr; }

    void* take()
    {
        if (!has_spare()) [[unlikely]] {
            grow();
        }
        return std::exchange(free_, free_->next_free);
    }

    /// Without `pooled`, a second release of the same handle does nothing.
    void put(Request& request)
    {
        request.flags = 0;
        request.next_free = std::exchange(free_, &request);
    }

    std::size_t in_use() const;

private:
    static constexpr std::size_t slab_slots = 64;

    struct alignas(cache_line) Line {
        std::array<std::byte, cache_line> bytes;
    };

    void grow();
    void* handle_at(std::vector<Line>& slab, std::size_t slot) const;

    Request* free_ = nullptr;
    Worker& worker_;
    std::vector<std::vector<Line>> slabs_;
    const RequestArea& area_;
    std::size_t slot_lines_;
};

} // namespace weft::ucp
