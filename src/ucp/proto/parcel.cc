#include "ucp/proto/parcel.h"

#include "ucp/am/am.h"
#include "ucp/proto/rendezvous.h"
#include "ucp/proto/reply.h"
#include "ucp/stream/stream.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// More than any address space has, and small enough for sums not to wrap.
constexpr std::size_t impossible_size = std::size_t{1} << 56;

void on_filled(void* /*request*/, Status status, void* argument)
{
    Parcel& parcel = *static_cast<Parcel*>(argument);
    parcel.state = status == UCS_OK ? Parcel::State::whole : Parcel::State::failed;
    parcel.failure = status;
    if (parcel.waiter != nullptr) {
        parcel.deliver_to(*parcel.waiter);
    } else if (parcel.is_unwanted) {
        parcel.destroy();
    } else if (parcel.channel == Channel::am) {
        present_active_message(parcel);
    } else if (parcel.channel == Channel::stream) {
        feed_stream(parcel.source()->face());
    }
}

Request& make_filler(Parcel& parcel)
{
    Request& filler = make_internal(parcel.worker, on_filled, &parcel);
    filler.set(Request::incidental);
    filler.buffer.open({parcel.data, parcel.length});
    parcel.state = Parcel::State::arriving;
    return filler;
}

/// Once the request is attached, a failure of the endpoint is what finishes it.
void fetch_or_fail(Endpoint& endpoint, const Offer& offer, Bytes body, Request& request)
{
    if (const Status status = guarded([&] { fetch(endpoint, offer, body, request); })) {
        endpoint.fail(status);
    }
}

struct Destroy {
    void operator()(Parcel* parcel) const { parcel->destroy(); }
};

} // namespace

void receive(Endpoint& endpoint, const Arrival& arrival, Request& request)
{
    if (arrival.form == Form::eager) {
        return receive_whole(request, arrival.body);
    }
    note_length(request, arrival.length);
    if (arrival.form == Form::offer) {
        return fetch_or_fail(endpoint, arrival.offer, arrival.body, request);
    }
    request.protocol = Protocol::eager_multi;
    endpoint.attach(request);
    endpoint.inflow.assembly = &request;
}

Parcel& Parcel::create(Worker& worker, std::size_t capacity, std::size_t alignment)
{
    if (capacity > impossible_size) {
        throw std::bad_alloc();
    }
    constexpr std::size_t head =
        round_up(sizeof(Parcel) + sizeof(void*), alignof(std::max_align_t));
    const std::size_t slack = alignment > alignof(std::max_align_t) ? alignment : 0;
    BlockPool::Block block = worker.blocks.get(head + slack + capacity);
    std::byte* const start = block.get();
    Parcel& parcel = *new (start) Parcel(worker, std::move(block));
    parcel.data = start;
    parcel.advance_data(head + (-(address_of(start) + head) & (alignment - 1)));
    return parcel;
}

Parcel& Parcel::keep(Endpoint& endpoint, const Arrival& arrival, std::size_t alignment)
{
    const std::size_t body_length =
        arrival.form == Form::announce ? arrival.length : arrival.body.size();
    std::unique_ptr<Parcel, Destroy> parcel(
        &create(endpoint.worker, std::min(body_length, impossible_size + 1) + arrival.header.size(),
                alignment));
    parcel->channel = arrival.channel;
    parcel->word = arrival.word;
    parcel->length = arrival.length;
    parcel->body_length = body_length;
    parcel->header_length = static_cast<std::uint32_t>(arrival.header.size());
    parcel->source_id = endpoint.id;
    copy_bytes(parcel->data, arrival.body);
    copy_bytes(parcel->data + body_length, arrival.header);
    parcel->charge(arrival.brings_payload() ? charge_for(arrival.channel, arrival.length) : 0);
    if (arrival.form == Form::offer) {
        parcel->state = State::offered;
        parcel->offer = arrival.offer;
    } else if (arrival.form == Form::announce) {
        receive(endpoint, arrival, make_filler(*parcel));
    }
    return *parcel.release();
}

Parcel& Parcel::make_container(std::size_t alignment) const
{
    Parcel& container = create(worker, length, alignment);
    container.channel = channel;
    container.word = word;
    container.length = container.body_length = length;
    container.source_id = source_id;
    return container;
}

void Parcel::fill_from(Parcel& offered)
{
    offered.deliver_to(make_filler(*this));
}

/// It leaves its list first, and is freed last, since finishing the request may run a callback.
void Parcel::deliver_to(Request& request)
{
    unlink();
    if (state == State::arriving) {
        waiter = &request;
        return;
    }
    const std::unique_ptr<Parcel, Destroy> consumed(this);
    if (state == State::whole) {
        return receive_whole(request, {data, length});
    }
    note_length(request, length);
    Endpoint* endpoint = state == State::offered ? source() : nullptr;
    if (endpoint != nullptr && endpoint->status == UCS_OK) {
        fetch_or_fail(*endpoint, offer, {data, body_length}, request);
    } else {
        request.finish(state == State::failed ? failure : UCS_ERR_CONNECTION_RESET);
    }
}

void Parcel::discard(Status for_sender)
{
    unlink();
    is_unwanted = true;
    if (Endpoint* endpoint = state == State::offered ? source() : nullptr) {
        guarded([&] { reply(*endpoint, Message::finished, finished(offer.sender, for_sender)); });
    }
    if (state != State::arriving) {
        destroy();
    }
}

void Parcel::destroy()
{
    is_unwanted = true;
    if (is_in_handler) {
        return;
    }
    unlink();
    if (charged != 0) {
        worker.budget.release(charged);
    }
    const BlockPool::Block last = std::move(storage);
}

std::byte* Parcel::advance_data(std::size_t bytes)
{
    data += bytes;
    store(data - sizeof(void*), this);
    return data;
}

void Parcel::charge(std::size_t bytes)
{
    charged = bytes != 0 ? BlockPool::size_of(storage) - sizeof(Parcel) : 0; // With its rounding.
    worker.budget.store(charged);
}

void Parcel::lend()
{
    unlink();
    worker.lent.push_back(*this);
    if (channel != Channel::tag && charged != 0) {
        worker.budget.release(std::exchange(charged, 0));
    }
}

} // namespace weft::ucp
