#include "agent/ucx.h"

#include <cstdlib>

namespace weft::agent::detail {
namespace {

Errc code_of(ucs_status_t status)
{
    switch (status) {
    case UCS_ERR_INVALID_PARAM:
    case UCS_ERR_NO_ELEM:
        return Errc::invalid_argument;
    case UCS_ERR_INVALID_ADDR:
        return Errc::not_registered;
    case UCS_ERR_UNREACHABLE:
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_ENDPOINT_TIMEOUT:
    case UCS_ERR_REJECTED:
    case UCS_ERR_TIMED_OUT:
    case UCS_ERR_CANCELED: // Only a forced close cancels what the agent posts.
        return Errc::disconnected;
    case UCS_ERR_BUSY:
        return Errc::busy;
    case UCS_ERR_NO_MEMORY:
    case UCS_ERR_EXCEEDS_LIMIT:
        return Errc::no_space;
    case UCS_ERR_UNSUPPORTED:
    case UCS_ERR_NO_DEVICE:
        return Errc::unsupported;
    default:
        return Errc::io;
    }
}

using Config = std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)>;

Config read_config(const Settings& settings)
{
    ucp_config_t* read = nullptr;
    check(ucp_config_read(nullptr, nullptr, &read), "read the UCX_* settings");
    Config config(read, ucp_config_release);
    for (const auto& [name, value] : settings) {
        if (ucp_config_modify(read, name.c_str(), value.c_str()) != UCS_OK) {
            // The value is left out, since it may be a secret under a mistyped name.
            throw Error(Errc::invalid_argument,
                        "the ucx setting " + name.substr(0, name.find_first_of("=: ")) +
                            " is unknown, or its value is malformed; 'ucx_info -c -f' lists the "
                            "settings, which are given here without UCX_");
        }
    }
    return config;
}

ucs_status_t map(ucp_context_h context, const void* address, std::size_t length, bool read_only,
                 ucs_memory_type_t type, ucp_mem_h& handle)
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.address = const_cast<void*>(address);
    params.length = length;
    params.flags = address == nullptr ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0U;
    params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ |
                  (read_only ? 0 : UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE);
    params.memory_type = type;
    return ucp_mem_map(context, &params, &handle);
}

/// The device memory of the first vendor that the context can use.
std::optional<ucs_memory_type_t> find_device_type(ucp_context_h context)
{
    ucp_context_attr_t attributes{};
    attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    check(ucp_context_query(context, &attributes), "ask for the types of memory");
    for (const auto type :
         {UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_ROCM, UCS_MEMORY_TYPE_ZE_DEVICE}) {
        if ((attributes.memory_types & UCS_BIT(type)) != 0) {
            return type;
        }
    }
    return {};
}

ucs_memory_type_t device_type(ucp_context_h context)
{
    if (const auto type = find_device_type(context)) {
        return *type;
    }
    throw Error(Errc::unsupported, "cannot allocate vram: there is no GPU; 'ucx_info -d' says why");
}

} // namespace

ucs_memory_type_t type_of(const Context& context, Kind kind)
{
    if (kind != Kind::dram && kind != Kind::vram) {
        throw Error(Errc::invalid_argument, "only dram and vram move between peers");
    }
    return kind == Kind::dram ? UCS_MEMORY_TYPE_HOST
                              : find_device_type(context.get()).value_or(UCS_MEMORY_TYPE_CUDA);
}

std::string explanation_of(ucp_ep_h endpoint, const weft_question_t& question)
{
    char* text = nullptr;
    std::size_t length = 0;
    FILE* stream = open_memstream(&text, &length);
    if (stream == nullptr) {
        throw std::bad_alloc();
    }
    const ucs_status_t status = weft_ep_explain(endpoint, &question, stream);
    std::fclose(stream);
    const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
    check(status, "explain the connection to a peer");
    return {text, length};
}

bool joins_devices(ucp_ep_h endpoint, ucp_mem_h memory)
{
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE;
    check(ucp_mem_query(memory, &attributes), "ask about registered memory");
    const weft_question_t question{WEFT_OP_GET, attributes.mem_type, attributes.mem_type, 0};
    weft_path_t path{};
    return weft_ep_path(endpoint, &question, std::size_t{1} << 20, &path) == UCS_OK &&
           std::string_view(path.transport).ends_with("_ipc");
}

Error error_of(ucs_status_t status, const std::string& action)
{
    return {code_of(status), "cannot " + action + ": " + ucs_status_string(status)};
}

bool is_out_of_reach(ucs_status_t status)
{
    return status == UCS_ERR_UNREACHABLE || status == UCS_ERR_NOT_CONNECTED ||
           status == UCS_ERR_REJECTED || status == UCS_ERR_ENDPOINT_TIMEOUT;
}

Context open_context(const Settings& settings)
{
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_RMA | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
    params.mt_workers_shared = 1;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, read_config(settings).get(), &context), "start UCP");
    return {context, ucp_cleanup};
}

MappedMemory::MappedMemory(const Context& context, Kind kind, const void* address,
                           std::size_t length, bool read_only)
    : handle_(nullptr, {context})
{
    const bool allocates_vram = address == nullptr && kind == Kind::vram;
    ucp_mem_h handle = nullptr;
    if (const ucs_status_t status =
            map(context.get(), address, length, read_only,
                allocates_vram ? device_type(context.get()) : UCS_MEMORY_TYPE_UNKNOWN, handle);
        status != UCS_OK) {
        throw error_of(status, address != nullptr
                                   ? format("register %zu bytes at %p", length, address)
                                   : format("allocate %zu bytes", length));
    }
    handle_.reset(handle);
    if (const bool is_host = query().mem_type == UCS_MEMORY_TYPE_HOST;
        is_host != (kind == Kind::dram)) {
        throw Error(Errc::invalid_argument,
                    format(is_host ? "cannot register %p as vram: it is not the memory of any GPU "
                                     "that 'ucx_info -d' lists"
                                   : "cannot register %p as dram: it is GPU memory, which is vram",
                           address));
    }
}

ucp_mem_attr_t MappedMemory::query() const
{
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE;
    check(ucp_mem_query(handle(), &attributes), "ask about registered memory");
    return attributes;
}

std::uint64_t MappedMemory::address() const
{
    return reinterpret_cast<std::uintptr_t>(query().address);
}

std::string MappedMemory::packed_key() const
{
    const ucp_memh_pack_params_t params{};
    const auto release = [](void* buffer) {
        const ucp_memh_buffer_release_params_t none{};
        ucp_memh_buffer_release(buffer, &none);
    };
    void* buffer = nullptr;
    std::size_t size = 0;
    check(ucp_memh_pack(handle(), &params, &buffer, &size), "make a key to registered memory");
    const std::unique_ptr<void, decltype(release)> owner(buffer, release);
    return {static_cast<const char*>(buffer), size};
}

ucp_request_param_t calling(ucp_send_nbx_callback_t callback, void* argument)
{
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.cb.send = callback;
    params.user_data = argument;
    return params;
}

} // namespace weft::agent::detail
