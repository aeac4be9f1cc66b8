// A message that has arrived, and how it gets into a receive: at once, or after being kept.
#pragma once

#include "ucp/proto/peer.h"
#include "ucp/session/posting.h"

namespace weft::ucp {

/// A message's first piece, while it is still in the link's memory.
struct Arrival {
    Channel channel;
    Form form;
    std::uint64_t word;
    std::size_t length;
    Bytes body; ///< The payload if it is here, or else what followed the RTS.
    Bytes header;
    Rts rts;

    bool brings_payload() const { return form != Form::rts || (rts.flags & Rts::has_payload) != 0; }
};

inline void note_length(Request& request, std::size_t length)
{
    request.info.length = length;
    if (length > request.buffer.length()) [[unlikely]] {
        request.result = UCS_ERR_MESSAGE_TRUNCATED;
    }
}

/// Returns what the request should finish with.
[[gnu::always_inline]] inline Status copy_into(Request& request, Bytes payload)
{
    note_length(request, payload.size());
    return request.result == UCS_OK ? request.buffer.unpack(payload) : request.result;
}

[[gnu::always_inline]] inline void receive_whole(Request& request, Bytes payload)
{
    request.finish(copy_into(request, payload));
}

/// Finishes the request, now or when the rest has come.
void receive(Session& session, const Arrival& arrival, Request& request);

/// A receive descriptor: a message that is kept. Its bytes follow it in one block, which it owns.
struct RecvDesc : ucp_recv_desc, Hook<RecvDesc>, NonMovable {
    enum class State : std::uint8_t {
        whole,
        arriving, ///< A request is filling it.
        rts,      ///< The payload is at the sender, which waits for an answer.
        failed
    };

    /// Hears when one that nobody waits for has stopped arriving, whole or failed.
    class Listener {
    public:
        virtual void on_arrived(RecvDesc& desc) = 0;

    protected:
        ~Listener() = default;
    };

    /// Its place in one of the tag matcher's indexes.
    struct Entry : Hook<Entry> {
        RecvDesc* desc;
    };
    static constexpr std::size_t max_indexes = 6;

    /// The application's pointer to the payload is also its handle.
    static RecvDesc& from_data(void* data)
    {
        return *load<RecvDesc*>(static_cast<RecvDesc**>(data) - 1);
    }
    static RecvDesc& keep(Session& session, const Arrival& arrival, Listener* listener = nullptr,
                          std::size_t alignment = 1);

    /// The same for an eager tagged message.
    static RecvDesc& keep_whole(WorkerBase& worker, ucp_tag_t tag, Bytes payload);

    /// Replaces an RTS, in its list, by a descriptor that is getting its payload.
    void fetch_payload(std::size_t alignment = 1);

    /// Each of these three consumes it.
    void deliver_to(Request& request);
    void discard(Status for_sender);
    void destroy();

    /// Gives up the first bytes of the payload, and returns the new `data`.
    std::byte* advance_data(std::size_t bytes);

    /// Counts its payload against the budget, until it is destroyed or handed over.
    void charge(std::size_t bytes);
    /// The application now holds its handle. The worker frees what is left in `held` at its end.
    void hand_over(List<RecvDesc>& held);

    Session* source() const { return worker.sessions.find(source_id); }
    Bytes header() const { return {data + body_length, header_length}; }

    RecvDesc(WorkerBase& owner, BlockPool::Block block) : worker(owner), storage(std::move(block))
    {}

    WorkerBase& worker;
    BlockPool::Block storage;
    std::byte* data = nullptr;
    std::uint64_t word = 0;
    std::size_t length = 0;
    std::size_t body_length = 0;
    std::uint32_t header_length = 0;
    Channel channel = Channel::tag;
    State state = State::whole;
    Status failure = UCS_OK;
    bool is_in_handler = false; ///< Then destroy() only notes that it was called.
    bool is_unwanted = false;
    std::size_t charged = 0;
    std::uint64_t source_id = 0;
    Rts rts{};
    Listener* listener = nullptr;
    Request* waiter = nullptr; ///< Matched while it was arriving.
    union {
        std::array<Entry, max_indexes> entries; ///< Each is set when it joins an index.
    };
};

} // namespace weft::ucp
