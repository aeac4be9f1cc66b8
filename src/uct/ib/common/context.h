// What a context's verbs transports share: adapters, registrations, and what is known of paths.
#pragma once

#include "uct/ib/common/registry.h"

namespace weft::uct::ib {

struct IbContext {
    /// Throws, with each device's reason, if none is usable.
    explicit IbContext(const Environment& environment)
        : options(environment.config), service(environment.service)
    {}

    const Options options;
    Service& service;
    const Adapters adapters = open_adapters(options);
    const PortTable ports = ports_of(adapters);
    AdapterRegistry registry{adapters, options, service};
    PathCache paths;
};

} // namespace weft::uct::ib
