// The calls on the library and on contexts.
#include "ucp/core/usage.h"
#include "ucp/session/counters.h"
#include "ucp/session/request.h"
#include "ucs/os/log.h"

#include <cinttypes>

using namespace weft;
using namespace weft::ucp;

const char* weft_version()
{
    return WEFT_VERSION;
}

void ucp_get_version(unsigned* major_version, unsigned* minor_version, unsigned* release_number)
{
    *major_version = UCP_API_MAJOR;
    *minor_version = UCP_API_MINOR;
    *release_number = 0;
}

const char* ucp_get_version_string()
{
    static_assert(UCP_API_MAJOR == 1 && UCP_API_MINOR == 22);
    return "1.22.0";
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t* attr)
{
    fill(*attr, UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, attr->max_thread_level, UCS_THREAD_MODE_MULTI);
    return UCS_OK;
}

ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t* params, const ucp_config_t* config,
                              ucp_context_h* context_p)
{
    return guarded([&] {
        require(params != nullptr && context_p != nullptr,
                "ucp_init needs parameters and a result");
        Config chosen = config != nullptr ? Config(*config) : read_config(nullptr, nullptr);
        log::configure(chosen);
        if (api_major_version != UCP_API_MAJOR || api_minor_version > UCP_API_MINOR) {
            log::warn("the program was built for UCP %u.%u, and Weft offers %s", api_major_version,
                      api_minor_version, ucp_get_version_string());
        }
        const auto context = std::make_shared<Context>(*params, std::move(chosen));
        usage::mark_start();
        if (context->settings.reports_at_exit) {
            Counters::report_at_exit();
        }
        context->application_share = context;
        *context_p = context.get();
    });
}

void ucp_cleanup(ucp_context_h context_p)
{
    if (Context& context = Context::from(context_p); !context.birthplace.is_inherited()) {
        const std::shared_ptr<Context> last = std::move(context.application_share);
    }
}

ucs_status_t ucp_context_query(ucp_context_h context_p, ucp_context_attr_t* attr)
{
    const Context& context = Context::from(context_p);
    fill(*attr, UCP_ATTR_FIELD_REQUEST_SIZE, attr->request_size, sizeof(Request));
    fill(*attr, UCP_ATTR_FIELD_THREAD_MODE, attr->thread_mode,
         context.shared_by_threads ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE);
    fill(*attr, UCP_ATTR_FIELD_MEMORY_TYPES, attr->memory_types, context.memory_types());
    if (has(*attr, UCP_ATTR_FIELD_NAME)) {
        context.name.copy_to(attr->name);
    }
    fill(*attr, UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE, attr->device_counter_size,
         sizeof(std::uint64_t));
    return UCS_OK;
}

/// Open MPI and UCXX parse the resource lines.
void ucp_context_print_info(ucp_context_h context, FILE* stream)
{
    guarded([&] {
        const Context& self = Context::from(context);
        std::fprintf(stream, "#\n# UCP context '%s' of Weft %s, features 0x%" PRIx64 "\n#\n",
                     self.name.text(), weft_version(), self.features);
        int index = 0;
        for (const uct::Resource& resource : self.resources()) {
            std::fprintf(stream, "#      resource %-2d :  md 0  dev %-2d flags -- %s/%s\n", index,
                         index, resource.transport.c_str(), resource.device.c_str());
            ++index;
        }
        std::fputs("#\n", stream);
    });
}
