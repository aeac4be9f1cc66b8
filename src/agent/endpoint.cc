#include "agent/endpoint.h"

#include <algorithm>

namespace weft::agent::detail {

struct Endpoint::Outgoing {
    std::shared_ptr<Endpoint> endpoint;
    Body body;

    static void complete(void* request, ucs_status_t status, void* self)
    {
        if (request != nullptr) {
            ucp_request_free(request);
        }
        const std::unique_ptr<Outgoing> message(static_cast<Outgoing*>(self));
        --message->endpoint->unsent_;
        if (status != UCS_OK) {
            message->endpoint->end(status);
        }
    }
};

void Endpoint::send(Message id, std::string_view header, Body body)
{
    if (status_ != UCS_OK) {
        return;
    }
    const std::string_view payload = body ? std::string_view(*body) : std::string_view();
    auto* message = new Outgoing{weak_from_this().lock(), std::move(body)};
    ++unsent_;
    ucp_request_param_t params = calling(Outgoing::complete, message);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_COPY_HEADER | UCP_AM_SEND_FLAG_REPLY;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    const ucs_status_t status =
        status_of(ucp_am_send_nbx(handle_, static_cast<unsigned>(id), header.data(), header.size(),
                                  payload.data(), payload.size(), &params));
    if (status != UCS_INPROGRESS) {
        Outgoing::complete(nullptr, status, message);
    }
}

void Endpoint::end(ucs_status_t cause)
{
    if (status_ != UCS_OK) {
        return;
    }
    status_ = cause;
    table_.ended_.push_back(weak_from_this().lock());
    if (User* last = std::exchange(user, nullptr)) {
        last->on_end();
    }
}

void Endpoint::force_close()
{
    const auto self = weak_from_this().lock();
    end(UCS_ERR_CONNECTION_RESET);
    if (ucp_ep_h handle = std::exchange(handle_, nullptr)) {
        table_.open_.erase(handle);
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = UCP_EP_CLOSE_FLAG_FORCE;
        if (ucs_status_ptr_t request = ucp_ep_close_nbx(handle, &params); UCS_PTR_IS_PTR(request)) {
            ucp_request_free(request);
        }
    }
}

std::shared_ptr<Endpoint> Endpoints::open(ucp_ep_params_t params, const std::string& peer)
{
    close_failed(); // Otherwise UCP could pair the new endpoint with one of them.
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    ucp_ep_h handle = nullptr;
    if (const ucs_status_t status = ucp_ep_create(worker_, &params, &handle); status != UCS_OK) {
        throw error_of(status, "connect to " + peer);
    }
    return adopt(handle);
}

/// UCP reports a failure only from progress, so the handler is in time for a new endpoint too.
std::shared_ptr<Endpoint> Endpoints::adopt(ucp_ep_h handle)
{
    if (const auto known = open_.find(handle); known != open_.end()) {
        return known->second;
    }
    auto endpoint = std::make_shared<Endpoint>(*this);
    open_.emplace(handle, endpoint);
    endpoint->handle_ = handle;
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_handler.arg = endpoint.get();
    params.err_handler.cb = [](void* self, ucp_ep_h /*handle*/, ucs_status_t cause) {
        static_cast<Endpoint*>(self)->end(cause);
    };
    check(status_of(ucp_ep_modify_nb(handle, &params)), "watch a connection");
    return endpoint;
}

void Endpoints::close_failed()
{
    while (!ended_.empty()) {
        for (const auto& endpoint : std::exchange(ended_, {})) {
            endpoint->force_close();
        }
    }
}

void Endpoints::close_all()
{
    while (!open_.empty()) {
        open_.begin()->second->force_close();
    }
    ended_.clear();
}

bool Endpoints::has_unsent() const
{
    return std::any_of(open_.begin(), open_.end(),
                       [](const auto& entry) { return entry.second->unsent_ != 0; });
}

} // namespace weft::agent::detail
