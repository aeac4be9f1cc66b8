// Owners for a worker's UCP endpoints. Only the holder of the worker's lock calls them.
#pragma once

#include "agent/protocol.h"
#include "agent/ucx.h"

#include <functional>

namespace weft::agent::detail {

class Endpoints;

/// A payload. It is shared because the outbox keeps it for resending while UCP may still read it.
using Body = std::shared_ptr<const std::string>;

inline Body body_of(std::string text)
{
    return std::make_shared<const std::string>(std::move(text));
}

/// The object outlives the UCP endpoint, so a pointer to it never dangles.
class Endpoint : public std::enable_shared_from_this<Endpoint>, NonMovable {
public:
    /// Whoever opened the endpoint. Both calls may come from within UCP's callbacks.
    class User {
    public:
        /// A metadata request, or an answer to what the user sent.
        virtual void on_message(Message id, std::string_view header, std::string_view body) = 0;
        /// The endpoint has failed, or is about to be closed. No call follows this one.
        virtual void on_end() = 0;

    protected:
        ~User() = default;
    };

    explicit Endpoint(Endpoints& table) : table_(table) {}

    /// Null after force_close().
    ucp_ep_h handle() const { return handle_; }
    ucs_status_t status() const { return status_; }

    /// A message that cannot be sent ends the endpoint, so that none is missing between two others.
    void send(Message id, std::string_view header, Body body = {});
    /// Closes it at once. What is unfinished completes with UCS_ERR_CANCELED.
    void force_close();

    User* user = nullptr;

private:
    friend class Endpoints;
    struct Outgoing;

    void end(ucs_status_t cause);

    Endpoints& table_;
    ucp_ep_h handle_ = nullptr;
    ucs_status_t status_ = UCS_OK;
    std::size_t unsent_ = 0; ///< The messages that UCP has yet to send.
};

/// All of a worker's endpoints, whichever side made them. UCP pairs the two sides' endpoints, so
/// one that was adopted may later be the result of open().
class Endpoints : NonMovable {
public:
    explicit Endpoints(ucp_worker_h worker) : worker_(worker) {}
    ~Endpoints() { close_all(); }

    /// `peer` is for the error's text.
    std::shared_ptr<Endpoint> open(ucp_ep_params_t params, const std::string& peer);
    /// The endpoint that a message came by.
    std::shared_ptr<Endpoint> adopt(ucp_ep_h handle);

    /// Closes the endpoints that have failed.
    void close_failed();
    void close_all();
    bool has_unsent() const;

private:
    friend class Endpoint;

    ucp_worker* const worker_;
    std::map<ucp_ep_h, std::shared_ptr<Endpoint>> open_;
    std::vector<std::shared_ptr<Endpoint>> ended_;
};

} // namespace weft::agent::detail
