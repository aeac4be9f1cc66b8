// Why an endpoint's traffic takes the path that it does.
#pragma once

#include "ucp/core/endpoint.h"
#include "ucp/select/explain.h"

namespace weft::ucp {

/// A transport that is better than a link's own.
struct PassedOver {
    std::string transport;
    std::string cause;
    std::string remedy;
};

/// Both need an endpoint that has been connected.
std::vector<PassedOver> passed_over(const Endpoint& endpoint);
Lines explain_link(const Endpoint& endpoint);

} // namespace weft::ucp
