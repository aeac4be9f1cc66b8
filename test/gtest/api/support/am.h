// The receiving side of active messages.
#pragma once

#include "request.h"

#include <deque>

namespace weft::test {

constexpr unsigned am_id = 7;

/// The arguments of one call of a handler.
struct AmCall {
    bool is_rendezvous() const { return (attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0; }
    bool may_keep_data() const { return (attr & UCP_AM_RECV_ATTR_FLAG_DATA) != 0; }

    std::vector<uint8_t> header;
    void* data = nullptr;
    size_t length = 0;
    uint64_t attr = 0;
    ucp_ep_h reply_ep = nullptr; ///< Null unless `attr` says that there is one.
};

/// A handler, installed for as long as this lives.
class AmHandler {
public:
    using Body = std::function<ucs_status_t(const AmCall&)>;

    AmHandler(const Node& node, unsigned id, Body body, uint32_t flags = UCP_AM_FLAG_WHOLE_MSG);
    AmHandler(const AmHandler&) = delete;
    ~AmHandler();

private:
    ucs_status_t install(ucp_am_recv_callback_t callback, uint32_t flags);

    ucp_worker_h worker_;
    unsigned id_;
    Body body_;
};

/// Receives every message of one id, by whichever protocol it comes.
class Inbox {
public:
    struct Message {
        AmCall call;
        Buffer payload;
        Request request;
    };

    explicit Inbox(const Node& node, unsigned id = am_id, uint32_t flags = UCP_AM_FLAG_WHOLE_MSG);

    bool empty() const { return messages_.empty(); }
    /// Waits for the oldest message to be complete.
    Message take(Caller caller = Caller());

private:
    ucs_status_t accept(const Node& node, const AmCall& call);

    std::deque<Message> messages_;
    AmHandler handler_;
};

/// Has a handler return UCS_INPROGRESS, which leaves each message's data or descriptor to the test.
class Keeper {
public:
    explicit Keeper(const Node& node);

    AmCall take(Caller caller = Caller());

private:
    std::deque<AmCall> calls_;
    AmHandler handler_;
};

/// An Exchanger. An expected message is received inside its handler, an unexpected one afterwards.
Exchange exchange_by_am(Pair& pair, Data from, Data to, Arrival arrival);

} // namespace weft::test
