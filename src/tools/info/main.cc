// ucx_info: shows the version, devices and settings, and what UCP makes of them.
#include "tools/info/devices.h"
#include "tools/info/doctor.h"
#include "tools/info/explain.h"
#include "tools/info/handles.h"
#include "tools/info/options.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/os/fd.h"

#include <weft/ext.h>

#include <cstdlib>
#include <filesystem>

namespace weft::info {
namespace {

constexpr int exit_bad_usage = 2;
constexpr int exit_findings = 3;

void print_endpoint(ucp_context_h context, bool handles_errors)
{
    const Handle<ucp_worker> peer = make_worker(context);
    const Handle<ucp_worker> worker = make_worker(context);
    ucp_ep_h endpoint = connect(worker.get(), address_of_worker(peer.get()), handles_errors);
    finish_connecting(endpoint, {worker.get(), peer.get()});
    ucp_ep_print_info(endpoint, stdout);
}

void print_ucp(const Options& options, const ucp_config_t* config)
{
    const Handle<ucp_context> context = make_context(config, options.features);
    if (options.memory) {
        ucp_mem_print_info(options.memory->c_str(), context.get(), stdout);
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

/// A context offers the types of each driver that is loaded, even of one that has found no GPU.
void print_memory_types(const ucp_config_t* config, std::uint64_t absent_types)
{
    ucp_context_attr_t attributes{};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    require(ucp_context_query(make_context(config, UCP_FEATURE_TAG).get(), &attributes),
            "ask for the memory types");
    std::vector<std::string> usable;
    std::vector<std::string> others;
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; ++type) {
        ((attributes.memory_types & ~absent_types & UCS_BIT(type)) != 0 ? usable : others)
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
    if (const Availability found = print_transports(); found.has_transport) {
        print_memory_types(config, found.absent_types);
    }
    print_copy_probe();
}

void print_version()
{
    std::printf("# Library version: %s\n", ucp_get_version_string());
    std::printf("# API headers version: %d.%d\n", UCP_API_MAJOR, UCP_API_MINOR);
    std::printf("# Implementation: Weft %s\n", weft_version());
}

/// Where the tree is now, which need not be where it was installed.
std::filesystem::path prefix()
{
    const std::filesystem::path self = std::filesystem::canonical("/proc/self/exe");
    return std::filesystem::weakly_canonical(self.parent_path() / WEFT_BIN_TO_PREFIX);
}

void print_build()
{
    std::printf("# Compiler version: %s\n", __VERSION__);
    std::printf("# Compiler flags: %s\n", WEFT_BUILD_FLAGS);
    std::printf("# Prefix: %s\n", prefix().c_str());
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

int run(const Options& options)
{
    if (options.help) {
        std::fputs(usage, stdout);
    } else if (options.doctor) {
        return print_findings() ? EXIT_SUCCESS : exit_findings;
    } else if (options.explain) {
        print_explanation(options.question, options.place);
    } else if (options.serve) {
        serve(options.place.value_or(Place::parse("")));
    } else {
        print(options);
    }
    return EXIT_SUCCESS;
}

} // namespace
} // namespace weft::info

int main(int argc, char** argv)
{
    using namespace weft;
    bool has_parsed = false;
    try {
        const info::Options options = info::parse_options({argv + 1, argv + argc});
        has_parsed = true;
        const int status = info::run(options);
        if (std::fflush(stdout) != 0) {
            throw_errno("write the output");
        }
        return status;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "ucx_info: %s%s\n", error.what(),
                     has_parsed ? "" : " ('ucx_info --help' lists the options)");
        return has_parsed ? EXIT_FAILURE : info::exit_bad_usage;
    }
}
