#include "uct/base/reception.h"

#include "ucs/os/log.h"

namespace weft::uct {

TransportListener::TransportListener(Service& service, Transport& transport,
                                     const Identity& identity,
                                     std::function<void(ConnRequest)> on_knock)
    : transport_(transport), on_knock_(std::move(on_knock))
{
    const auto open = [&](int listener) -> Acceptor& {
        return acceptors_.emplace_back(
            service, listener, identity.uid, identity.secret, [this](ConnRequest knock) {
                transport_.needs_trial() ? try_out(std::move(knock)) : on_knock_(std::move(knock));
            });
    };
    for (const int listener : transport.listeners()) {
        open(listener).open_door();
    }
    if (transport.tunnel_listener() >= 0) {
        open(transport.tunnel_listener());
    }
}

void TransportListener::try_out(ConnRequest knock)
{
    std::list<Candidate> fresh;
    fresh.push_back({std::move(knock)});
    const auto on_findings = [this, candidate = fresh.begin()](PathProbe::Findings findings) {
        ConnRequest tried = std::move(candidate->knock);
        candidates_.erase(candidate);
        if (findings.error) {
            return log::diag("a caller's trial has ended: %s", findings.error->what());
        }
        tried.paths = std::move(findings.paths);
        on_knock_(std::move(tried));
    };
    fresh.front().trial = transport_.try_out(fresh.front().knock.open_trial(), false, on_findings);
    candidates_.splice(candidates_.end(), fresh);
}

} // namespace weft::uct
