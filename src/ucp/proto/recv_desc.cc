#include "ucp/proto/recv_desc.h"

#include "ucp/proto/rndv_recv.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// More than any address space has, and small enough for sums not to wrap.
constexpr std::size_t impossible_size = std::size_t{1} << 56;

void on_filled(void* /*request*/, Status status, void* argument)
{
    RecvDesc& desc = *static_cast<RecvDesc*>(argument);
    desc.state = status == UCS_OK ? RecvDesc::State::whole : RecvDesc::State::failed;
    desc.failure = status;
    if (desc.waiter != nullptr) {
        desc.deliver_to(*desc.waiter);
    } else if (desc.is_unwanted) {
        desc.destroy();
    } else if (desc.listener != nullptr) {
        desc.listener->on_arrived(desc);
    }
}

Request& make_filler(RecvDesc& desc)
{
    Request& filler = make_for_peer(desc.worker, on_filled, &desc);
    filler.buffer.open({desc.data, desc.length});
    desc.state = RecvDesc::State::arriving;
    return filler;
}

/// Takes the `data` that follows a Form::first. Its session has one at a time.
class EagerRecv final : public SessionOp {
public:
    EagerRecv(Request& owner, Session& with) : SessionOp(owner, with)
    {
        request.protocol = Protocol::eager_multi;
        session.assembly = this;
    }

    bool takes_data() const override { return true; }
};

/// Once the request is an operation, a failure of the session is what finishes it.
void start_rendezvous(Session& session, const Rts& rts, Bytes body, Request& request)
{
    auto& op = request.become<RndvRecv>(session, rts.sender);
    if (const Status status = guarded([&] { op.start(rts, body); })) {
        session.fail(status);
    }
}

struct Destroy {
    void operator()(RecvDesc* desc) const { desc->destroy(); }
};

[[gnu::always_inline]] inline RecvDesc& create(WorkerBase& worker, std::size_t capacity,
                                               std::size_t alignment)
{
    if (capacity > impossible_size) {
        throw std::bad_alloc();
    }
    constexpr std::size_t head =
        round_up(sizeof(RecvDesc) + sizeof(void*), alignof(std::max_align_t));
    const std::size_t slack = alignment > alignof(std::max_align_t) ? alignment : 0;
    BlockPool::Block block = worker.blocks.get(head + slack + capacity);
    std::byte* const start = block.get();
    RecvDesc& desc = *new (start) RecvDesc(worker, std::move(block));
    desc.data = start;
    desc.advance_data(head + (-(address_of(start) + head) & (alignment - 1)));
    return desc;
}

} // namespace

void receive(Session& session, const Arrival& arrival, Request& request)
{
    if (arrival.form == Form::eager) {
        return receive_whole(request, arrival.body);
    }
    note_length(request, arrival.length);
    if (arrival.form == Form::rts) {
        return start_rendezvous(session, arrival.rts, arrival.body, request);
    }
    request.become<EagerRecv>(session);
}

RecvDesc& RecvDesc::keep(Session& session, const Arrival& arrival, Listener* listener,
                         std::size_t alignment)
{
    const std::size_t body_length =
        arrival.form == Form::first ? arrival.length : arrival.body.size();
    std::unique_ptr<RecvDesc, Destroy> desc(
        &create(session.worker, std::min(body_length, impossible_size + 1) + arrival.header.size(),
                alignment));
    desc->channel = arrival.channel;
    desc->word = arrival.word;
    desc->length = arrival.length;
    desc->body_length = body_length;
    desc->header_length = static_cast<std::uint32_t>(arrival.header.size());
    desc->source_id = session.local_id;
    desc->listener = listener;
    copy_bytes(desc->data, arrival.body);
    copy_bytes(desc->data + body_length, arrival.header);
    desc->charge(arrival.brings_payload() ? charge_for(arrival.channel, arrival.length) : 0);
    if (arrival.form == Form::rts) {
        desc->state = State::rts;
        desc->rts = arrival.rts;
    } else if (arrival.form == Form::first) {
        receive(session, arrival, make_filler(*desc));
    }
    return *desc.release();
}

RecvDesc& RecvDesc::keep_whole(WorkerBase& worker, ucp_tag_t tag, Bytes payload)
{
    RecvDesc& desc = create(worker, payload.size(), 1);
    desc.word = tag;
    desc.length = desc.body_length = payload.size();
    copy_bytes(desc.data, payload);
    desc.charge(charge_for(Channel::tag, payload.size()));
    return desc;
}

void RecvDesc::fetch_payload(std::size_t alignment)
{
    RecvDesc& container = create(worker, length, alignment);
    container.channel = channel;
    container.word = word;
    container.length = container.body_length = length;
    container.source_id = source_id;
    container.listener = listener;
    container.link_before(*this);
    container.charge(channel != Channel::am ? length : 0);
    deliver_to(make_filler(container));
}

/// It leaves its list first, and is freed last, since finishing the request may run a callback.
void RecvDesc::deliver_to(Request& request)
{
    unlink();
    if (state == State::arriving) {
        waiter = &request;
        return;
    }
    const std::unique_ptr<RecvDesc, Destroy> consumed(this);
    if (state == State::whole) {
        return receive_whole(request, {data, length});
    }
    note_length(request, length);
    Session* session = state == State::rts ? source() : nullptr;
    if (session != nullptr && session->status() == UCS_OK) {
        start_rendezvous(*session, rts, {data, body_length}, request);
    } else {
        request.finish(state == State::failed ? failure : UCS_ERR_CONNECTION_RESET);
    }
}

void RecvDesc::discard(Status for_sender)
{
    unlink();
    is_unwanted = true;
    if (Session* session = state == State::rts ? source() : nullptr) {
        guarded([&] { session->reply(Message::fin, bytes_of(Fin{rts.sender, for_sender})); });
    }
    if (state != State::arriving) {
        destroy();
    }
}

void RecvDesc::destroy()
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

std::byte* RecvDesc::advance_data(std::size_t bytes)
{
    data += bytes;
    store(data - sizeof(void*), this);
    return data;
}

void RecvDesc::charge(std::size_t bytes)
{
    charged = bytes != 0 ? BlockPool::size_of(storage) - sizeof(RecvDesc) : 0; // With its rounding.
    worker.budget.store(charged);
}

void RecvDesc::hand_over(List<RecvDesc>& held)
{
    unlink();
    held.push_back(*this);
    if (channel != Channel::tag && charged != 0) {
        worker.budget.release(std::exchange(charged, 0));
    }
}

} // namespace weft::ucp
