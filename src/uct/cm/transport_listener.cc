#include "uct/cm/transport_listener.h"

#include "ucs/os/log.h"

namespace weft::uct {

TransportListener::TransportListener(Service& service, Connector& connector,
                                     const Identity& identity,
                                     std::function<void(ConnRequest)> on_request)
    : connector_(connector), on_request_(std::move(on_request))
{
    const auto open = [&](int listener, bool in_socket_dir) {
        acceptors_.emplace_back(
            service, listener, identity.uid, identity.secret,
            [this](ConnRequest request) { admit(std::move(request)); },
            Acceptor::Options{connector.encrypts(), in_socket_dir});
    };
    for (const int listener : connector.listeners()) {
        const bool is_unix = SocketAddress::local_of(listener).empty();
        open(listener, is_unix);
    }
    if (connector.bootstrap_listener() >= 0) {
        open(connector.bootstrap_listener(), false);
    }
}

void TransportListener::admit(ConnRequest request)
{
    if (request.intent().purpose == Intent::for_stream) {
        return connector_.add_stream(request);
    }
    if (!connector_.needs_probe()) {
        return on_request_(std::move(request));
    }
    std::list<Candidate> fresh;
    fresh.push_back({std::move(request)});
    const auto on_result = [this, candidate = fresh.begin()](PathProbe::Result result) {
        ConnRequest probed = std::move(candidate->request);
        candidates_.erase(candidate);
        if (result.error) {
            return log::diag("a caller's trial has ended: %s", result.error->what());
        }
        probed.paths = std::move(result.paths);
        on_request_(std::move(probed));
    };
    fresh.front().probe =
        connector_.start_probe(fresh.front().request.begin_probe(), false, on_result);
    candidates_.splice(candidates_.end(), fresh);
}

} // namespace weft::uct
