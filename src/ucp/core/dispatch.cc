// Checks what a link delivers, and hands it to its protocol. A handler that returns false has
// found the message malformed, which fails the session.
#include "ucp/copy/served_copy.h"
#include "ucp/core/worker.h"
#include "ucp/proto/envelope.h"

namespace weft::ucp {
namespace {

bool split_off_header(Arrival& arrival)
{
    const std::size_t length = load<AmWord>(&arrival.word).header_length;
    if (length > arrival.body.size()) {
        return false;
    }
    arrival.header = arrival.body.last(length);
    arrival.body = arrival.body.first(arrival.body.size() - length);
    return true;
}

bool parse(Arrival& arrival)
{
    if (!take(arrival.body, arrival.word) ||
        (arrival.channel == Channel::am && !split_off_header(arrival))) {
        return false;
    }
    arrival.length = arrival.body.size();
    if (arrival.form == Form::eager) {
        return true;
    }
    if (!take(arrival.body, arrival.length)) {
        return false;
    }
    if (arrival.form == Form::first) {
        return arrival.length != 0 && arrival.body.empty();
    }
    return take(arrival.body, arrival.rts) && arrival.rts.memory_type < UCS_MEMORY_TYPE_LAST &&
           (arrival.brings_payload() ? arrival.body.size() == arrival.length
                                     : arrival.body.size() <= Descriptor::max_packed);
}

bool admit(Session& session, const Arrival& arrival)
{
    session.traffic().count_incoming(
        arrival.form == Form::first ? Protocol::eager_multi : Protocol::eager, arrival.length);
    const std::size_t charge = charge_for(arrival.channel, arrival.length);
    return charge == 0 || session.worker.budget.admit(session, charge);
}

/// Gives a handler the message's record, and what follows that if the handler takes it.
template <Record T, class Handler>
bool with(Bytes data, Handler handler)
{
    T record{};
    if constexpr (std::is_invocable_v<Handler, T, Bytes>) {
        return take(data, record) && handler(record, data);
    } else {
        return take(data, record) && data.empty() && handler(record);
    }
}

template <class Handler>
[[gnu::always_inline]] inline void fail_unless(Session& session, uct::MessageId id, Handler handler)
{
    try {
        if (!handler()) [[unlikely]] {
            session.fail_on_bad_message(static_cast<Message>(id));
        }
    } catch (const std::exception&) {
        session.fail(report_exception());
    }
}

} // namespace

bool Endpoint::on_envelope(uct::MessageId id, Bytes data)
{
    Arrival arrival{static_cast<Channel>(id / 3), static_cast<Form>(id % 3), 0, 0, data, {}, {}};
    if (!parse(arrival) || session.assembly != nullptr ||
        (arrival.brings_payload() && !admit(session, arrival))) {
        return false;
    }
    if (arrival.channel == Channel::am) {
        worker().am_handlers.on_message(session, arrival);
    } else if (arrival.channel == Channel::stream) {
        user_ep().stream.on_message(session, arrival);
    } else if (Request* request = worker().receives.match(arrival.word)) {
        receive(session, arrival, *request);
    } else {
        worker().unexpected.add(RecvDesc::keep(session, arrival));
    }
    return true;
}

bool Endpoint::dispatch(uct::MessageId id, Bytes data)
{
    switch (static_cast<Message>(id)) {
    case Message::data:
        return with<DataHeader>(
            data, [&](auto header, Bytes payload) { return on_data(session, header, payload); });
    case Message::rtr:
        return with<Rtr>(data, [&](auto rtr, Bytes descriptor) {
            SessionOp* op = session.find(rtr.sender);
            return op != nullptr && op->on_rtr(rtr, descriptor);
        });
    case Message::fin:
        return with<Fin>(data, [&](auto fin) {
            SessionOp* op = session.find(fin.operation);
            return op != nullptr && op->on_fin(fin);
        });
    case Message::ask_credit:
        return with<AskCredit>(data,
                               [&](auto ask) { return worker().budget.on_ask(session, ask); });
    case Message::grant_credit:
        return with<GrantCredit>(data, [&](auto grant) { return on_grant(session, grant); });
    case Message::put:
        return with<PutHeader>(
            data, [&](auto header, Bytes payload) { return target_.on_put(header, payload); });
    case Message::get:
        return with<GetRequest>(data, [&](auto get) { return target_.on_get(get); });
    case Message::atomic:
        return with<AtomicRequest>(data, [&](auto atomic) { return target_.on_atomic(atomic); });
    case Message::flush:
        return with<FlushRequest>(data, [&](auto flush) { return target_.on_flush(flush); });
    case Message::frag_ref:
        return with<StagingFragRef>(
            data, [&](auto ref) { return engines.fragments.on_ref(session, ref); });
    case Message::frag_release:
        return with<FragRelease>(
            data, [&](auto release) { return engines.fragments.on_release(release); });
    case Message::withdraw:
        return with<Withdraw>(data, [&](auto withdraw) {
            worker().unexpected.on_withdraw(session, withdraw);
            return true;
        });
    case Message::copy:
        return with<CopyRequest>(data, [&](auto asked, Bytes rest) {
            return serve_copy(session, engines.gpu_ipc, asked, rest);
        });
    case Message::copy_done:
        return with<CopyDone>(data, [&](auto done) {
            if (done.is_optional != 0) {
                return engines.gpu_ipc.handovers.on_done(done);
            }
            return session.config().lane().local ? engines.delegated.on_done(done)
                                                 : engines.fabric.on_done(done);
        });
    case Message::fabric_handle:
    case Message::fabric_freed:
    case Message::fabric_ask:
    case Message::fabric_put:
    case Message::fabric_refusal:
        return engines.fabric.on_message(session, static_cast<Message>(id), data);
    case Message::goodbye:
        return with<Goodbye>(data, [&](auto /*goodbye*/) {
            heard_goodbye_ = true;
            worker().defer(session);
            return true;
        });
    }
    return id < id_of(Message::data) && on_envelope(id, data);
}

[[gnu::noinline]] void Endpoint::handle_message(uct::MessageId id, Bytes data) noexcept
{
    fail_unless(session, id, [&] { return dispatch(id, data); });
}

[[gnu::noinline]] void Endpoint::match_or_keep(ucp_tag_t tag, Bytes payload) noexcept
{
    fail_unless(session, eager_tagged, [&] {
        if (session.assembly != nullptr) {
            return false;
        }
        if (Request* request = worker().receives.match(tag)) {
            receive_whole(*request, payload);
            is_sated = worker().receives.empty();
        } else {
            worker().unexpected.add(RecvDesc::keep_whole(worker(), tag, payload));
        }
        return true;
    });
}

/// The commonest message, an eager one for the oldest receive, takes the shortest way.
void Endpoint::on_message(uct::MessageId message, Bytes data) noexcept
{
    Bytes payload = data;
    ucp_tag_t tag = 0;
    const bool is_eager = message == eager_tagged && take(payload, tag);
    const std::size_t charge = charge_for(Channel::tag, payload.size());
    if (!is_eager || (charge != 0 && !session.credit.has_slack_for(charge))) {
        return handle_message(message, data);
    }
    if (charge != 0) {
        worker().budget.spend(session.credit, charge);
    }
    session.traffic().count_incoming(Protocol::eager, payload.size());
    Request* request = worker().receives.match_oldest(tag);
    if (request == nullptr) {
        return match_or_keep(tag, payload);
    }
    receive_whole(*request, payload);
    is_sated = worker().receives.empty();
}

/// The link needs somewhere to read to even when memory has run out, so on_landed reports that.
MutableBytes Endpoint::on_bulk(const uct::Bulk& bulk) noexcept
{
    try {
        const MutableBytes room = bulk.id == id_of(Message::put)
                                      ? target_.place_put(bulk)
                                      : landing_.place_data(session, bulk);
        return !room.empty() ? room : landing_.scratch_for(session, bulk);
    } catch (const std::exception&) {
        return {&spill_.emplace(), 1};
    }
}

void Endpoint::on_landed(const uct::Bulk& bulk, std::size_t length) noexcept
{
    fail_unless(session, bulk.id, [&] {
        if (spill_) {
            throw std::bad_alloc();
        }
        return bulk.id == id_of(Message::put) ? target_.on_put_landed(bulk, length)
                                              : bulk.id == id_of(Message::data) &&
                                                    landing_.on_data_landed(session, bulk, length);
    });
    if (bulk.offset + length == bulk.length) {
        landing_.end_message();
    }
}

/// Whatever keeps a payload from having a place will come up again in its turn.
uct::Placement Endpoint::place(const uct::Bulk& bulk) noexcept
{
    try {
        placements_ = placements_ ? std::move(placements_) : std::make_unique<Placements>();
        return bulk.id == id_of(Message::put)    ? target_.place_put_ahead(bulk, *placements_)
               : bulk.id == id_of(Message::data) ? placements_->place_data(session, bulk)
                                                 : uct::Placement{};
    } catch (const std::exception&) {
        return {};
    }
}

void Endpoint::on_placed(const uct::Bulk& bulk, std::size_t length) noexcept
{
    fail_unless(session, bulk.id, [&] {
        if (bulk.id == id_of(Message::put)) {
            target_.on_put_placed(bulk, length, *placements_);
            return true;
        }
        return placements_->on_data_placed(session, bulk, length);
    });
}

} // namespace weft::ucp
