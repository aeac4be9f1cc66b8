// ucx_info: shows the version, devices and settings, and what UCP makes of them.
#include "tools/info/devices.h"
#include "tools/info/options.h"
#include "ucs/base/status.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/sys/fd.h"
#include "ucs/sys/service.h"

#include <weft/ext.h>

#include <cstdlib>
#include <memory>

namespace weft::info {
namespace {

constexpr int exit_bad_usage = 2;

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

/// The library has logged the details.
void require(Status status, const char* action)
{
    if (status != UCS_OK) {
        throw Error(status, format("cannot %s: %s", action, status_text(status)));
    }
}

Handle<ucp_config_t> read_config()
{
    ucp_config_t* config = nullptr;
    require(ucp_config_read(nullptr, nullptr, &config), "read the settings");
    return {config, ucp_config_release};
}

Handle<ucp_context> make_context(const ucp_config_t* config, std::uint64_t features)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = features;
    ucp_context_h context = nullptr;
    require(ucp_init(&params, config, &context), "make a context");
    return {context, ucp_cleanup};
}

Handle<ucp_worker> make_worker(ucp_context_h context)
{
    const ucp_worker_params_t params{};
    ucp_worker_h worker = nullptr;
    require(ucp_worker_create(context, &params, &worker), "make a worker");
    return {worker, ucp_worker_destroy};
}

/// Its worker owns the endpoint.
Status connect(ucp_worker_h from, ucp_worker_h to, bool handles_errors, ucp_ep_h& endpoint)
{
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    require(ucp_worker_get_address(to, &address, &length), "get a worker's address");
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.address = address;
    params.err_mode = handles_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
    const Status status = ucp_ep_create(from, &params, &endpoint);
    ucp_worker_release_address(to, address);
    return status;
}

/// An endpoint's protocols are known only once it is connected.
Status finish_connecting(ucp_ep_h endpoint, std::initializer_list<ucp_worker_h> workers)
{
    const ucp_request_param_t params{};
    void* request = ucp_ep_flush_nbx(endpoint, &params);
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(30);
    while (ucp_request_check_status(request) == UCS_INPROGRESS && Clock::now() < deadline) {
        for (ucp_worker_h worker : workers) {
            ucp_worker_progress(worker);
        }
    }
    const Status status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status == UCS_INPROGRESS ? UCS_ERR_TIMED_OUT : status;
}

void print_endpoint(ucp_context_h context, bool handles_errors)
{
    const Handle<ucp_worker> peer = make_worker(context);
    const Handle<ucp_worker> worker = make_worker(context);
    ucp_ep_h endpoint = nullptr;
    require(connect(worker.get(), peer.get(), handles_errors, endpoint), "make an endpoint");
    require(finish_connecting(endpoint, {worker.get(), peer.get()}), "connect an endpoint");
    ucp_ep_print_info(endpoint, stdout);
}

void print_ucp(const Options& options, const ucp_config_t* config)
{
    const Handle<ucp_context> context = make_context(config, options.features);
    if (options.memory != nullptr) {
        ucp_mem_print_info(options.memory, context.get(), stdout);
    }
    if (options.context) {
        ucp_context_print_info(context.get(), stdout);
    }
    if (options.worker) {
        ucp_worker_print_info(make_worker(context.get()).get(), stdout);
    }
    if (options.endpoint) {
        print_endpoint(context.get(), options.handles_errors);
    }
}

void print_memory_types(const ucp_config_t* config)
{
    ucp_context_attr_t attributes{};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    require(ucp_context_query(make_context(config, UCP_FEATURE_TAG).get(), &attributes),
            "ask for the memory types");
    std::vector<std::string> usable;
    std::vector<std::string> others;
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; ++type) {
        ((attributes.memory_types & UCS_BIT(type)) != 0 ? usable : others)
            .emplace_back(name_of(static_cast<ucs_memory_type_t>(type)));
    }
    std::printf("#\n#   Memory types: %s\n", join(usable, ", ").c_str());
    if (!others.empty()) {
        std::printf("#    Unavailable: %s (no transport in use serves them)\n",
                    join(others, ", ").c_str());
    }
}

void print_devices(const ucp_config_t* config)
{
    if (print_transports()) {
        print_memory_types(config);
    }
    print_copy_probe();
}

void print_version()
{
    std::printf("# Library version: %s\n", ucp_get_version_string());
    std::printf("# API headers version: %d.%d\n", UCP_API_MAJOR, UCP_API_MINOR);
    std::printf("# Implementation: Weft %s\n", weft_version());
}

void print_build()
{
    std::printf("# Compiler version: %s\n", __VERSION__);
    std::printf("# Compiler flags: %s\n", WEFT_BUILD_FLAGS);
    std::printf("# Prefix: %s\n", WEFT_BUILD_PREFIX);
    std::printf("# Transports: %s\n", built_transports().c_str());
}

void print_configured(const Options& options)
{
    const Handle<ucp_config_t> config = read_config();
    if (options.devices) {
        print_devices(config.get());
    }
    if (options.settings) {
        ucp_config_print(config.get(), stdout, "Weft's settings",
                         static_cast<ucs_config_print_flags_t>(options.print_flags));
    }
    if (options.needs_context()) {
        print_ucp(options, config.get());
    }
}

void print(const Options& options)
{
    if (options.help) {
        std::fputs(usage, stdout);
        return;
    }
    if (options.version) {
        print_version();
    }
    if (options.build) {
        print_build();
    }
    if (options.devices || options.settings || options.needs_context()) {
        print_configured(options);
    }
}

} // namespace
} // namespace weft::info

int main(int argc, char** argv)
{
    using namespace weft;
    bool has_parsed = false;
    try {
        const info::Options options = info::parse_options(argc, argv);
        has_parsed = true;
        info::print(options);
        if (std::fflush(stdout) != 0) {
            throw_errno("write the output");
        }
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ucx_info: %s%s\n", error.what(),
                     has_parsed ? "" : " ('ucx_info --help' lists the options)");
        return has_parsed ? EXIT_FAILURE : info::exit_bad_usage;
    }
}
