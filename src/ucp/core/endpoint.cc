#include "ucp/core/explanation.h"
#include "ucp/core/worker.h"
#include "ucp/session/policy.h"
#include "ucs/base/text.h"

namespace weft::ucp {
namespace {

void enforce_tcp_policy(Endpoint& endpoint)
{
    const Policy policy = endpoint.worker().context().settings.on_local_tcp;
    const uct::LinkInfo& link = endpoint.session.link_info();
    if (policy != Policy::allow && link.local && std::string_view(link.transport) == "tcp") {
        enforce_policy(policy, "UCX_ON_LOCAL_TCP", endpoint.session, [&] {
            const PassedOver best = passed_over(endpoint).front();
            return format("a peer on this host is connected over TCP and not %s: %s",
                          best.transport.c_str(),
                          RejectReason{best.cause, best.remedy}.text().c_str());
        });
    }
}

} // namespace

Endpoint::Endpoint(Worker& worker, std::uint64_t peer)
    : Peer(worker), stream(session, worker.readable), origin{peer}
{
    user.name.set(nullptr, this);
    worker.endpoints.push_back(*this);
}

Endpoint::~Endpoint()
{
    worker().wireup.withdraw(*this);
    worker().wireup.forget(*this);
    unlink();
}

void Endpoint::connect(uct::Connection connection)
{
    worker().begin_polling(connection.link->describe().transport);
    connection.link->introduce(origin.address);
    session.add_lane(std::move(connection.link), *this,
                     {connection.session, connection.epoch, connection.features});
    if (origin.remote_address.empty()) {
        origin.local_address = connection.local;
        origin.remote_address = connection.remote;
    }
    origin.route_errors = std::move(connection.route_errors);
    enforce_tcp_policy(*this);
}

void Endpoint::set_handle(Handle handle)
{
    handle_ = handle;
    stream.set_reader(handle == Handle::owned    ? Stream::Reader::present
                      : handle == Handle::closed ? Stream::Reader::gone
                                                 : Stream::Reader::awaited);
}

/// After a close the peer may hang up at any moment, having done all that it was sent.
bool Endpoint::may_need_flush() const
{
    return handle_ != Handle::unclaimed && (handle_ != Handle::closed || !said_goodbye_) &&
           (!session.is_connecting() || session.has_pending());
}

Endpoint& Endpoint::user_ep()
{
    const Session* near_end =
        origin.user_ep != 0 ? worker().sessions.find(origin.user_ep) : nullptr;
    return near_end != nullptr ? of(*near_end) : *this;
}

/// From now on the endpoint must stay, since the application may keep the handle.
ucp_ep_h Endpoint::reply_ep()
{
    Endpoint& known = user_ep();
    if (known.handle_ == Handle::unclaimed ||
        (known.handle_ == Handle::closed && known.said_goodbye_)) {
        known.set_handle(Handle::for_reply);
    }
    return known.handle_ != Handle::closed ? &known : nullptr;
}

void Endpoint::on_session_failed()
{
    rma.note(rma.has_unconfirmed_writes ? session.status() : UCS_OK);
    worker().wireup.forget(*this);
}

/// A close may be waiting for it.
void Endpoint::on_op_ended()
{
    if (handle_ == Handle::closed || (heard_goodbye_ && handle_ != Handle::owned)) {
        worker().defer(session);
    }
}

} // namespace weft::ucp
