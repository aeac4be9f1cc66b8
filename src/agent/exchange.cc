#include "agent/exchange.h"

#include "agent/metadata.h"
#include "agent/secret.h"

#include <netdb.h>

#include <algorithm>

namespace weft::agent::detail {
namespace {

constexpr Duration redial_interval = std::chrono::milliseconds(50);

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList resolve(const std::string& host, std::uint16_t port)
{
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = AI_NUMERICSERV;
    addrinfo* found = nullptr;
    if (const int result = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
        result != 0) {
        throw Error(Errc::not_found,
                    "cannot find the host '" + host + "': " + gai_strerror(result));
    }
    return {found, freeaddrinfo};
}

std::uint16_t port_of(ucp_listener_h listener)
{
    ucp_listener_attr_t attributes{};
    attributes.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    check(ucp_listener_query(listener, &attributes), "ask for a listener's port");
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    return ntohs(reinterpret_cast<const sockaddr_in*>(&attributes.sockaddr)->sin_port);
}

std::string place_of(const std::string& host, std::uint16_t port)
{
    return host + " port " + std::to_string(port);
}

std::string name_is_taken(const std::string& name, const std::string& by_peer_of)
{
    return "agent '" + by_peer_of + "' already has a live peer named '" + name +
           "'; give each agent a name of its own, or remove that peer first";
}

} // namespace

/// Either end of an exchange. The worker's lock guards it, but the thread that made an outgoing one
/// may read the outcome once `is_answered` is set.
class Exchange::Call final : public Endpoint::User, public std::enable_shared_from_this<Call> {
public:
    explicit Call(Exchange& exchange) : exchange_(exchange) {}

    void on_message(Message id, std::string_view header, std::string_view body) override
    {
        if (id == Message::metadata_request && is_incoming && !caller && !peer) {
            try {
                caller = decode_metadata(body);
            } catch (const Error& error) {
                return answer(AdmitResult::refused, error.what());
            }
            exchange_.admit(shared_from_this());
        } else if (id == Message::metadata_reply && !is_incoming && !is_answered) {
            result = decoded<AdmitResult>(header);
            text = body;
            if (result != AdmitResult::delayed) {
                conclude(UCS_OK);
            }
        }
    }

    void on_end() override
    {
        conclude(endpoint->status());
        exchange_.worker_.defer([self = shared_from_this()] { self->exchange_.on_end(self); });
    }

    void answer(AdmitResult given, std::string body) const
    {
        endpoint->send(Message::metadata_reply, encoded(given), body_of(std::move(body)));
    }

    void conclude(ucs_status_t outcome)
    {
        if (!is_answered) {
            status = outcome;
            is_answered = true;
            exchange_.engine_.announce();
        }
    }

    std::shared_ptr<Endpoint> endpoint;
    bool is_incoming = false;
    std::shared_ptr<const Peer> peer; ///< Once the exchange has succeeded.

    // Of an incoming one.
    std::shared_ptr<Peer> caller; ///< Until it is admitted or refused.
    std::shared_ptr<const Peer> probed;

    // Of an outgoing one.
    std::atomic<bool> is_answered = false;
    ucs_status_t status = UCS_OK;
    std::optional<AdmitResult> result;
    std::string text;

private:
    Exchange& exchange_;
};

Exchange::Exchange(Engine& engine, Directory& directory, const Context& context, Duration linger)
    : engine_(engine), directory_(directory), worker_(engine.workers().front()),
      has_configured_secret_(weft_context_has_listener_secret(context.get()) != 0), linger_(linger)
{}

void Exchange::close()
{
    worker_.with_lock([this](ucp_worker_h /*handle*/) {
        is_closed_ = true;
        listeners_.clear();
        for (const CallPointer& call : std::exchange(calls_, {})) {
            call->endpoint->user = nullptr;
            call->conclude(UCS_ERR_CANCELED);
            if (!call->peer) { // An admitted call may have its reply still to send.
                call->endpoint->force_close();
            }
        }
        delayed_.clear();
        by_peer_.clear();
    });
}

void Exchange::close_calls(const Peer& peer)
{
    worker_.with_lock([&](ucp_worker_h /*handle*/) {
        if (const auto found = by_peer_.find(&peer); found != by_peer_.end()) {
            for (const CallPointer& call : found->second) {
                call->endpoint->force_close();
            }
        }
    });
}

/// The application itself passed this metadata, so it replaces a silent peer of the same name.
std::shared_ptr<const Peer> Exchange::add_peer(std::string_view metadata)
{
    const std::shared_ptr<Peer> incoming = decode_metadata(metadata);
    std::shared_ptr<const Peer> holder = directory_.add_peer(incoming, nullptr);
    for (; holder->incarnation != incoming->incarnation;
         holder = directory_.add_peer(incoming, holder.get())) {
        enum class Liveness { unknown, alive, dead };
        const auto liveness = std::make_shared<std::atomic<Liveness>>(Liveness::unknown);
        worker_.probe(holder, [this, liveness](bool is_alive) {
            *liveness = is_alive ? Liveness::alive : Liveness::dead;
            engine_.announce();
        });
        engine_.wait([&] { return *liveness != Liveness::unknown; }, deadline_after(linger_),
                     {&worker_});
        if (*liveness == Liveness::alive) {
            throw Error(Errc::denied, name_is_taken(incoming->name, directory_.self()->name));
        }
    }
    return holder;
}

Exchange::Secret Exchange::secret_for(Admission admission) const
{
    if (admission == Admission::open_to_all) {
        return {"", "none, since it is open to all"};
    }
    if (has_configured_secret_) {
        return {{}, "UCX_LISTENER_SECRET"};
    }
    const std::string path = secret_file_path();
    return {read_secret_file(path), "the file " + path};
}

void Exchange::Secret::apply_to(ucp_worker_h worker) const
{
    weft_worker_set_listener_secret(worker, text ? text->c_str() : nullptr);
}

Exchange::CallPointer Exchange::open_call(const ucp_ep_params_t& params, const std::string& place)
{
    auto call = std::make_shared<Call>(*this);
    call->endpoint = worker_.endpoints().open(params, place);
    calls_.insert(call);
    call->endpoint->user = call.get();
    return call;
}

// The listener's side.

std::uint16_t Exchange::listen(const std::string& host, std::uint16_t port, Admission admission)
{
    const AddressList addresses = resolve(host, port);
    const Secret secret = secret_for(admission);
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr = {addresses->ai_addr, addresses->ai_addrlen};
    params.conn_handler.arg = this;
    params.conn_handler.cb = [](ucp_conn_request_h request, void* self) {
        static_cast<Exchange*>(self)->accept(request);
    };
    worker_.with_lock([&](ucp_worker_h handle) {
        ucp_listener_h listener = nullptr;
        secret.apply_to(handle);
        const ucs_status_t status =
            is_closed_ ? UCS_ERR_CANCELED : ucp_listener_create(handle, &params, &listener);
        if (status != UCS_OK) {
            throw error_of(status, "listen on " + place_of(host, port));
        }
        port = port_of(listeners_.emplace_back(listener, ucp_listener_destroy).get());
    });
    return port;
}

bool Exchange::is_listening()
{
    bool has_listener = false;
    worker_.with_lock([&](ucp_worker_h /*handle*/) { has_listener = !listeners_.empty(); });
    return has_listener;
}

void Exchange::accept(ucp_conn_request_h request)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    try {
        open_call(params, "a caller")->is_incoming = true;
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the caller will try again
    }
}

/// A caller whose name is taken waits until the holder answers, or is known to have gone.
void Exchange::admit(const CallPointer& call)
{
    delayed_.erase(call);
    std::shared_ptr<const Peer> holder;
    try {
        holder = directory_.add_peer(call->caller, nullptr);
        if (holder->incarnation != call->caller->incarnation &&
            out_of_reach_.contains(holder.get())) {
            holder = directory_.add_peer(call->caller, holder.get());
        }
    } catch (const Error& error) {
        return call->answer(AdmitResult::refused, error.what());
    }
    if (holder->incarnation == call->caller->incarnation) {
        call->caller.reset();
        call->peer = holder;
        by_peer_[holder.get()].insert(call);
        return call->answer(AdmitResult::admitted, directory_.metadata());
    }
    delayed_.insert(call);
    if (std::exchange(call->probed, holder) != holder) {
        call->answer(AdmitResult::delayed, "its peer named '" + holder->name +
                                               "' neither answers nor is known to have gone");
        worker_.probe(holder, [this, waiting = std::weak_ptr(call), holder](bool is_alive) {
            on_probed(waiting.lock(), *holder, is_alive);
        });
    }
}

bool Exchange::has_call_from(const Peer& peer) const
{
    const auto calls = by_peer_.find(&peer);
    return calls != by_peer_.end() &&
           std::any_of(calls->second.begin(), calls->second.end(),
                       [](const CallPointer& call) { return call->is_incoming; });
}

/// A peer that fails the probe but whose call is open may only be behind a firewall, so it keeps
/// its name until that call ends.
void Exchange::on_probed(const CallPointer& call, const Peer& holder, bool is_alive)
{
    if (!is_alive && (holder.is_gone || !has_call_from(holder))) {
        forget(holder);
    } else if (is_alive && delayed_.erase(call) != 0) {
        call->answer(AdmitResult::refused, name_is_taken(holder.name, directory_.self()->name));
    }
}

/// The caller may have outlived its call, so the worker watches it from now on.
void Exchange::on_end(const CallPointer& call)
{
    delayed_.erase(call);
    if (calls_.erase(call) == 0 || !call->peer) {
        return;
    }
    const std::shared_ptr<const Peer> peer = call->peer;
    const auto calls = by_peer_.find(peer.get());
    calls->second.erase(call);
    if (calls->second.empty()) {
        by_peer_.erase(calls);
    }
    if (!call->is_incoming || has_call_from(*peer) || peer == directory_.self()) {
        return;
    }
    if (is_out_of_reach(call->endpoint->status())) {
        out_of_reach_.insert(peer.get());
        worker_.probe(peer, [this, peer](bool /*is_alive*/) { out_of_reach_.erase(peer.get()); });
        admit_delayed();
    }
    worker_.watch(peer, [this, peer] {
        if (!has_call_from(*peer)) {
            forget(*peer);
        }
    });
}

void Exchange::forget(const Peer& peer)
{
    directory_.remove_peer(peer);
    admit_delayed();
}

void Exchange::admit_delayed()
{
    for (const CallPointer& call : std::set(delayed_)) {
        admit(call);
    }
}

// The caller's side.

Exchange::CallPointer Exchange::call(ucs_sock_addr_t address, const Secret& secret,
                                     const std::string& place, Clock::time_point deadline)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = address;
    CallPointer call;
    worker_.with_lock([&](ucp_worker_h handle) {
        if (is_closed_) {
            throw Error(Errc::closed, "the agent was closed while it connected to " + place);
        }
        secret.apply_to(handle);
        call = open_call(params, place);
        call->endpoint->send(Message::metadata_request, {}, body_of(directory_.metadata()));
    });
    engine_.wait([&] { return call->is_answered.load(); }, deadline, {&worker_});
    worker_.with_lock([&](ucp_worker_h /*handle*/) {
        call->conclude(UCS_ERR_TIMED_OUT);
        if (call->result != AdmitResult::admitted) {
            call->endpoint->force_close();
        }
    });
    return call;
}

/// The call takes the place of this agent's earlier ones to the same peer.
std::string Exchange::take_answer(const CallPointer& call)
{
    std::shared_ptr<const Peer> peer;
    try {
        peer = add_peer(std::exchange(call->text, {}));
    } catch (const Error&) {
        worker_.with_lock([&](ucp_worker_h /*handle*/) { call->endpoint->force_close(); });
        throw;
    }
    worker_.with_lock([&](ucp_worker_h /*handle*/) {
        if (!calls_.contains(call)) {
            return;
        }
        call->peer = peer;
        std::set<CallPointer>& calls = by_peer_[peer.get()];
        for (const CallPointer& earlier : calls) {
            if (!earlier->is_incoming) {
                earlier->endpoint->force_close();
            }
        }
        calls.insert(call);
    });
    return peer->name;
}

/// It retries until the timeout, since the listener may not be there yet, as when a job starts all
/// its processes at once.
std::string Exchange::connect(const std::string& host, std::uint16_t port, Duration timeout,
                              Admission admission)
{
    const Clock::time_point deadline = deadline_after(timeout);
    const std::string place = place_of(host, port);
    const AddressList addresses = resolve(host, port);
    const Secret secret = secret_for(admission);
    ucs_status_t cause = UCS_ERR_TIMED_OUT;
    do {
        for (const addrinfo* one = addresses.get(); one != nullptr; one = one->ai_next) {
            const ucs_sock_addr_t address{one->ai_addr, one->ai_addrlen};
            CallPointer ended = call(address, secret, place, deadline);
            // A closing listener also rejects, so only a second rejection means a wrong secret.
            if (ended->status == UCS_ERR_REJECTED) {
                ended = call(address, secret, place, deadline);
            }
            if (ended->status == UCS_ERR_REJECTED) {
                throw Error(
                    Errc::denied,
                    "the agent at " + place + " does not have this one's secret, which is " +
                        secret.source +
                        "; give both the same UCX_LISTENER_SECRET, or make both open to all");
            }
            if (ended->result == AdmitResult::admitted) {
                return take_answer(ended);
            }
            if (ended->result == AdmitResult::refused) {
                throw Error(Errc::denied, "the agent at " + place + " refuses: " + ended->text);
            }
            if (ended->result && ended->status == UCS_ERR_TIMED_OUT) {
                throw Error(Errc::timed_out,
                            "the agent at " + place + " has not admitted this one in time: " +
                                ended->text + "; end that one, or give this one another name");
            }
            cause = ended->status != UCS_ERR_TIMED_OUT ? ended->status : cause;
        }
        engine_.wait([] { return false; }, std::min(deadline, deadline_after(redial_interval)), {});
    } while (Clock::now() < deadline);
    throw Error(Errc::timed_out, "no agent answered at " + place + " in time (" +
                                     ucs_status_string(cause) +
                                     "); check that one listens there, and makes progress");
}

} // namespace weft::agent::detail
