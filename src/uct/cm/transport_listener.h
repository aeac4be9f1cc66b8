// Accepts the connections of one transport.
#pragma once

#include "uct/cm/acceptor.h"

namespace weft::uct {

/// Listens wherever the connector does, and passes a request on once the connector's PathProbe, if
/// it has one, has succeeded. Use it under the service's lock.
class TransportListener : NonMovable {
public:
    TransportListener(Service& service, Connector& connector, const Identity& identity,
                      std::function<void(ConnRequest)> on_request);

    bool is_open() const { return !acceptors_.empty(); }

private:
    struct Candidate {
        ConnRequest request;
        std::unique_ptr<PathProbe> probe = {};
    };

    void admit(ConnRequest request);

    Connector& connector_;
    std::function<void(ConnRequest)> on_request_;
    std::list<Candidate> candidates_;
    std::list<Acceptor> acceptors_;
};

} // namespace weft::uct
