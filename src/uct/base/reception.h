// Where the callers of one transport come in.
#pragma once

#include "uct/base/acceptor.h"

namespace weft::uct {

/// Listens wherever the transport does, and passes a caller on once it has stood the transport's
/// trial, if there is one. Use it under the service's lock.
class TransportListener : NonMovable {
public:
    TransportListener(Service& service, Transport& transport, const Identity& identity,
                      std::function<void(ConnRequest)> on_knock);

    bool is_open() const { return !acceptors_.empty(); }

private:
    struct Candidate {
        ConnRequest knock;
        std::unique_ptr<PathProbe> trial = {};
    };

    void try_out(ConnRequest knock);

    Transport& transport_;
    std::function<void(ConnRequest)> on_knock_;
    std::list<Candidate> candidates_;
    std::list<Acceptor> acceptors_;
};

} // namespace weft::uct
