// What the workers of one ucp_init share.
#pragma once

#include "ucp/base/boundary.h"
#include "ucp/base/settings.h"
#include "ucs/os/fork.h"
#include "ucs/threads/copy_threads.h"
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

    /// What selection needs to know of a link, given this context's GPUs.
    LaneInfo describe_lane(uct::Link& link) const;
    /// Those of the transports, and then the GPUs.
    std::vector<uct::Resource> resources() const;
    /// A bit for each type of memory that it can move.
    std::uint64_t memory_types() const { return gpus.memory_types(); }
    /// Throws the reason unless it can move this type of device memory.
    void require_device(ucs_memory_type_t type) const { gpus.require(type); }

    const Birthplace birthplace;
    const Config config;
    const Settings settings;
    const std::uint64_t features;
    const RequestArea request_area;
    const bool shared_by_threads;
    Name name;

    Service service;
    const CopyThreads::Source copy_threads;
    const std::shared_ptr<uct::MemoryDomain> memory;
    const uct::Catalog catalog;
    uct::gpu::BackEnds gpus;

    std::shared_ptr<Context> application_share;
};

/// All that traffic is counted under: the transports, and then the vendors' IPC.
const std::vector<const char*>& transport_names();
/// The name of the transport between two devices, for a type of memory.
const char* ipc_name_of(ucs_memory_type_t type);

} // namespace weft::ucp
