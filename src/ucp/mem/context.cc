#include "ucp/mem/context.h"

#include "uct/base/settings.h"

namespace weft::ucp {

Context::Context(const ucp_params_t& params, Config given)
    : config(std::move(given)), settings(config),
      features(value_or(params, UCP_PARAM_FIELD_FEATURES, params.features)),
      request_area{value_or(params, UCP_PARAM_FIELD_REQUEST_SIZE, params.request_size),
                   value_or(params, UCP_PARAM_FIELD_REQUEST_INIT, params.request_init),
                   value_or(params, UCP_PARAM_FIELD_REQUEST_CLEANUP, params.request_cleanup)},
      shared_by_threads(
          value_or(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED, params.mt_workers_shared) != 0),
      copy_threads(uct::settings::copy_threads_of(config)),
      memory(std::make_shared<uct::MemoryDomain>()), catalog({config, service, *memory}),
      gpus({config, service, *memory})
{
    name.set(value_or(params, UCP_PARAM_FIELD_NAME, params.name), this);
    catalog.require_any();
    gpus.check_dmabuf_support();
    gpus.prepare_current_contexts();
}

LaneInfo Context::describe_lane(uct::Link& link) const
{
    const uct::LinkInfo of_link = link.describe();
    LaneInfo lane{of_link.transport, of_link.in_memory, of_link.local};
    lane.ipc_types = of_link.local ? gpus.ipc_types() : 0;
    lane.fragment_types = of_link.local ? gpus.fragment_types() : 0;
    lane.fabric_types = of_link.local ? 0 : gpus.fabric_types();
    if (link.mover() == nullptr) {
        return lane;
    }
    const uct::MoverInfo info = link.mover()->describe();
    lane.can_get = info.can_get;
    lane.can_put = info.can_put;
    lane.maps_all = info.maps_all;
    lane.maps_shared = info.maps_shared;
    lane.copy_limit = info.limit;
    lane.adapter_types = (info.adapter.is_used ? 1U << UCS_MEMORY_TYPE_HOST : 0) |
                         (info.adapter.takes_dmabuf ? gpus.dmabuf_types() : 0);
    lane.fabric_types &= ~lane.adapter_types; // An adapter needs nothing of the target's worker.
    lane.caches_registrations = info.adapter.caches;
    lane.adapter_atomics = info.adapter.has_atomics;
    return lane;
}

std::vector<uct::Resource> Context::resources() const
{
    std::vector<uct::Resource> all = catalog.resources();
    for (uct::Resource& resource : gpus.resources()) {
        all.push_back(std::move(resource));
    }
    return all;
}

/// Never destroyed, since counters are read at exit.
const std::vector<const char*>& transport_names()
{
    static const auto& names = *[] {
        auto* all = new std::vector<const char*>;
        for (const uct::Component* component : uct::components()) {
            all->push_back(component->name);
        }
        for (const uct::gpu::Vendor& vendor : uct::gpu::vendors()) {
            all->push_back(vendor.ipc_name);
        }
        return all;
    }();
    return names;
}

const char* ipc_name_of(ucs_memory_type_t type)
{
    return uct::gpu::vendor_of(type).ipc_name;
}

} // namespace weft::ucp
