// A message that has arrived, and how it gets into a receive: at once, or after being kept.
#pragma once

#include "ucp/core/posting.h"

namespace weft::ucp {

/// A message's first piece, while it is still in the link's memory.
struct Arrival {
    Channel channel;
    Form form;
    std::uint64_t word;
    std::size_t length;
    Bytes body; ///< The payload if it is here, or else what followed the offer.
    Bytes header;
    Offer offer;

    bool brings_payload() const
    {
        return form != Form::offer || (offer.flags & Offer::attached) != 0;
    }
};

inline void note_length(Request& request, std::size_t length)
{
    request.info.length = length;
    if (length > request.buffer.length()) [[unlikely]] {
        request.verdict = UCS_ERR_MESSAGE_TRUNCATED;
    }
}

[[gnu::always_inline]] inline void receive_whole(Request& request, Bytes payload)
{
    note_length(request, payload.size());
    request.finish(request.verdict == UCS_OK ? request.buffer.unpack(payload) : request.verdict);
}

/// Finishes the request, now or when the rest has come.
void receive(Endpoint& endpoint, const Arrival& arrival, Request& request);

/// A kept message. Its bytes follow it in one block, which it owns.
struct Parcel : ucp_recv_desc, Hook<Parcel>, NonMovable {
    enum class State : std::uint8_t {
        whole,
        arriving, ///< A request is filling it, and the channel will hear when that ends.
        offered,  ///< The sender waits for an answer.
        failed
    };

    /// Its place in one of the tag matcher's indexes.
    struct Entry : Hook<Entry> {
        Parcel* parcel;
    };
    static constexpr std::size_t max_indexes = 6;

    static Parcel& create(Worker& worker, std::size_t capacity, std::size_t alignment = 1);
    /// The application's pointer to the payload is also its handle.
    static Parcel& from_data(void* data) { return *load<Parcel*>(static_cast<Parcel**>(data) - 1); }
    static Parcel& keep(Endpoint& endpoint, const Arrival& arrival, std::size_t alignment = 1);

    /// A new parcel for an offer's payload, which it does not yet ask for: fill_from does that,
    /// and consumes the offer.
    Parcel& make_container(std::size_t alignment = 1) const;
    void fill_from(Parcel& offered);

    /// Each of these three consumes it.
    void deliver_to(Request& request);
    void discard(Status for_sender);
    void destroy();

    /// Gives up the first bytes of the payload, and returns the new `data`.
    std::byte* advance_data(std::size_t bytes);

    /// Counts its payload against the budget, until it is destroyed or lent.
    void charge(std::size_t bytes);
    /// The application now holds its handle.
    void lend();

    Endpoint* source() const { return worker.endpoint_ids.find(source_id); }
    Bytes header() const { return {data + body_length, header_length}; }

    Parcel(Worker& owner, BlockPool::Block block) : worker(owner), storage(std::move(block)) {}

    Worker& worker;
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
    Offer offer{};
    Request* waiter = nullptr; ///< Matched while it was arriving.
    union {
        std::array<Entry, max_indexes> entries; ///< Each is set when it joins an index.
    };
};

} // namespace weft::ucp
