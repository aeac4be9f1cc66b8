#include "tools/info/nvlink.h"

#include "ucp/mem/descriptor.h"

namespace weft::info {
namespace {

constexpr std::size_t trial_length = 4 * kib;

} // namespace

TrialMemory::TrialMemory(ucp_context_h context, bool lets_peer_read)
{
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE | UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.length = trial_length;
    params.flags = UCP_MEM_MAP_ALLOCATE;
    params.memory_type = UCS_MEMORY_TYPE_CUDA;
    params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                  (lets_peer_read ? UCP_MEM_MAP_PROT_REMOTE_READ : 0);
    ucp_mem_h memory = nullptr;
    if (ucp_mem_map(context, &params, &memory) != UCS_OK) {
        return;
    }
    memory_.reset(memory, [context](ucp_mem_h mapped) { ucp_mem_unmap(context, mapped); });
    ucp_mem_attr_t attributes{};
    attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    require(ucp_mem_query(memory, &attributes), "find the memory for a trial");
    address_ = attributes.address;
}

std::string TrialMemory::offer() const
{
    if (!memory_) {
        return "";
    }
    void* key = nullptr;
    std::size_t length = 0;
    require(ucp_memh_pack(memory_.get(), nullptr, &key, &length), "pack a key");
    const Handle<void> owner(key, ucp_rkey_buffer_release);
    return {static_cast<const char*>(key), length};
}

void TrialMemory::get_from(const std::string& offer, ucp_worker_h worker, ucp_ep_h endpoint) const
{
    if (!memory_ || offer.empty()) {
        return;
    }
    // One that was cut short would be read past its end.
    const std::string packed = offer + std::string(2 * ucp::Descriptor::max_packed, '\0');
    const std::uint64_t remote = ucp::unpack_key(packed.data()).address;
    ucp_rkey_h key = nullptr;
    require(ucp_ep_rkey_unpack(endpoint, packed.data(), &key), "unpack the peer's key");
    const Handle<ucp_rkey> owner(key, ucp_rkey_destroy);
    const ucp_request_param_t params{};
    await(ucp_get_nbx(endpoint, address_, trial_length, remote, key, &params), {worker},
          "get from the peer's device memory");
}

} // namespace weft::info
