// What the workers of one ucp_init share.
#pragma once

#include "ucp/core/boundary.h"
#include "ucp/core/settings.h"
#include "ucs/os/fork.h"
#include "uct/base/memory_domain.h"
#include "uct/catalog.h"
#include "uct/gpu/back_ends.h"

namespace weft::ucp {

/// The application's part of each pooled request.
struct RequestArea {
    std::size_t size;
    ucp_request_init_callback_t init;
    ucp_request_cleanup_callback_t cleanup;
};

/// Workers share its ownership with the application, and memory handles that of its memory domain,
/// so handles may be released in any order.
struct Context : ucp_context, NonMovable {
    Context(const ucp_params_t& params, Config given);

    static Context& from(ucp_context_h handle) { return static_cast<Context&>(*handle); }

    const Birthplace birthplace;
    const Config config;
    const Settings settings;
    const std::uint64_t features;
    const RequestArea request_area;
    const bool shared_by_threads;
    Name name;

    Service service;
    const std::shared_ptr<uct::MemoryDomain> memory;
    const uct::Catalog catalog;
    uct::gpu::BackEnds gpus;

    std::shared_ptr<Context> application_share;
};

} // namespace weft::ucp
