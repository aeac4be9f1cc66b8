#include "agent/exchange.h"

#include <netdb.h>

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

void ignore(ucs_status_t /*status*/) {}

} // namespace

Exchange::Exchange(Engine& engine, Directory& directory)
    : engine_(engine), directory_(directory), worker_(engine.workers().front())
{
    worker_.with_lock([this](ucp_worker_h handle) { handle_ = handle; });
    worker_.handle(Message::hello, [this](std::string_view /*header*/, std::string_view body,
                                          ucp_ep_h from) { on_hello(body, from); });
    worker_.handle(Message::welcome, [this](std::string_view header, std::string_view body,
                                            ucp_ep_h from) { on_welcome(header, body, from); });
    worker_.after_progress([this] { tidy(); });
}

void Exchange::close()
{
    worker_.with_lock([this](ucp_worker_h /*handle*/) {
        is_closed_ = true;
        listeners_.clear();
        for (const auto& call : calls_) {
            call->status = UCS_ERR_CANCELED;
        }
        tidy();
    });
}

void Exchange::tidy()
{
    const std::size_t ended = calls_.remove_if([](const std::shared_ptr<Call>& call) {
        if (call->status == UCS_OK) {
            return false;
        }
        call->endpoint.reset();
        call->is_over = true;
        return true;
    });
    if (ended != 0) {
        engine_.announce();
    }
}

std::uint16_t Exchange::listen(const std::string& host, std::uint16_t port)
{
    const AddressList addresses = resolve(host, port);
    ucp_listener_params_t params{};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.conn_handler.arg = this;
    params.conn_handler.cb = [](ucp_conn_request_h request, void* self) {
        static_cast<Exchange*>(self)->accept(request);
    };
    worker_.with_lock([&](ucp_worker_h handle) {
        ucp_listener_h listener = nullptr;
        params.sockaddr = {addresses->ai_addr, addresses->ai_addrlen};
        const ucs_status_t status =
            is_closed_ ? UCS_ERR_CANCELED : ucp_listener_create(handle, &params, &listener);
        if (status != UCS_OK) {
            throw error_of(status, "listen on " + place_of(host, port));
        }
        port = port_of(listeners_.emplace_back(listener, ucp_listener_destroy).get());
    });
    return port;
}

void Exchange::accept(ucp_conn_request_h request)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = request;
    try {
        const auto call = std::make_shared<Call>();
        call->endpoint = open_endpoint(handle_, params, call->status, "a caller");
        calls_.push_back(call);
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the caller will try again
    }
}

void Exchange::on_hello(std::string_view metadata, ucp_ep_h caller)
{
    if (caller == nullptr || listeners_.empty()) {
        return;
    }
    try {
        directory_.add_peer(metadata);
        send_message(caller, Message::welcome, {}, directory_.metadata(), ignore);
    } catch (const Error& error) {
        send_message(caller, Message::welcome, "refused", error.what(), ignore);
    }
}

void Exchange::on_welcome(std::string_view header, std::string_view body, ucp_ep_h answerer)
{
    for (const auto& call : calls_) {
        if (call->endpoint.get() == answerer) {
            (header.empty() ? call->answer : call->refusal.emplace()) = body;
            call->status = UCS_ERR_CANCELED; // It has served its purpose.
        }
    }
}

std::shared_ptr<Exchange::Call> Exchange::call(ucs_sock_addr_t address, const std::string& place,
                                               Clock::time_point deadline)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = address;
    auto call = std::make_shared<Call>();
    worker_.with_lock([&](ucp_worker_h handle) {
        if (is_closed_) {
            throw Error(Errc::closed, "the agent was closed while it connected to " + place);
        }
        call->endpoint = open_endpoint(handle, params, call->status, place);
        calls_.push_back(call);
        send_message(call->endpoint.get(), Message::hello, {}, directory_.metadata(), ignore);
    });
    if (!engine_.wait([&] { return call->is_over.load(); }, deadline, {&worker_})) {
        worker_.with_lock([&](ucp_worker_h /*handle*/) {
            call->status = UCS_ERR_TIMED_OUT;
            tidy();
        });
    }
    return call;
}

/// The listener may not be there yet, as when a job starts all its processes at once.
std::string Exchange::connect(const std::string& host, std::uint16_t port, Duration timeout)
{
    const Clock::time_point deadline = deadline_after(timeout);
    const std::string place = place_of(host, port);
    const AddressList addresses = resolve(host, port);
    ucs_status_t cause = UCS_ERR_TIMED_OUT;
    do {
        for (const addrinfo* one = addresses.get(); one != nullptr; one = one->ai_next) {
            const auto ended = call({one->ai_addr, one->ai_addrlen}, place, deadline);
            if (ended->refusal) {
                throw Error(Errc::denied, "the agent at " + place + " refuses: " + *ended->refusal);
            }
            if (!ended->answer.empty()) {
                return directory_.add_peer(ended->answer);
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
