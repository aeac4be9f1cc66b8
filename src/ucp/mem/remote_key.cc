#include "ucp/mem/remote_key.h"

#include "ucp/core/worker.h"
#include "ucp/mem/packed_key.h"
#include "ucs/base/text.h"

#include <cinttypes>

namespace weft::ucp {
RemoteKey::RemoteKey(const void* packed, Endpoint& endpoint)
    : key(unpack_key(packed)), worker(endpoint.worker), endpoint_id(endpoint.id)
{}

void RemoteKey::check(std::uint64_t address, std::size_t length, std::uint32_t rights) const
{
    if (!key.covers(address, length)) {
        throw Error(UCS_ERR_INVALID_ADDR, format("cannot access %zu bytes at 0x%" PRIx64
                                                 ": the key covers %" PRIu64 " bytes at 0x%" PRIx64,
                                                 length, address, key.length, key.address));
    }
    if (const std::uint32_t lacking = rights & ~key.rights; lacking != 0) {
        throw Error(UCS_ERR_INVALID_ADDR,
                    format("cannot access 0x%" PRIx64 ": its owner mapped it without %s", address,
                           (lacking & uct::may_write) != 0 ? "UCP_MEM_MAP_PROT_REMOTE_WRITE"
                                                           : "UCP_MEM_MAP_PROT_REMOTE_READ"));
    }
}

void RemoteKey::open(Endpoint& through)
{
    if (opened_by != &through) {
        window = through.mover != nullptr ? through.mover->import_key(key) : uct::RemoteMapping{};
        window.base = memory_type() == UCS_MEMORY_TYPE_HOST ? window.base : nullptr;
        opened_by = &through;
        imported_into_ = {};
    }
}

/// An access that came after the owner had freed the pages has brought them back.
void RemoteKey::free_stray_pages() const
{
    if (*window.generation != key.name.ending()) {
        free_shared_pages({window.base, round_up(key.length, page_size())});
    }
}

const std::shared_ptr<const uct::gpu::Import>& RemoteKey::import_anew(const uct::GpuContext& place)
{
    import_ = worker.context().gpus.imports.get(key.allocation, memory_type(), place);
    imported_into_ = place;
    if (import_) {
        window.generation = import_->generation(key.name.index);
        window.owner = import_;
    }
    return import_;
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void* rkey_buffer, ucp_rkey_h* rkey_p)
{
    return guarded([&] { *rkey_p = new RemoteKey(rkey_buffer, Endpoint::from(ep)); });
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    RemoteKey::from(rkey).release();
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void** addr_p)
{
    RemoteKey& self = RemoteKey::from(rkey);
    const Worker::Lock held(self.worker);
    return guarded([&] {
        if (Endpoint* endpoint = self.worker.endpoint_ids.find(self.endpoint_id)) {
            self.worker.wireup.await(*endpoint);
            if (endpoint->profile != nullptr) {
                self.open(*endpoint);
            }
        }
        if (self.window.base == nullptr) {
            return UCS_ERR_UNREACHABLE;
        }
        if (!self.key.covers(raddr, 1)) {
            return UCS_ERR_INVALID_ADDR;
        }
        *addr_p = self.mapped(raddr);
        return UCS_OK;
    });
}

/// Generations are random, so keys are equal only if they are of the same registration.
ucs_status_t ucp_rkey_compare(ucp_worker_h /*worker*/, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t* params, int* result)
{
    return guarded([&] {
        require(result != nullptr && (params == nullptr || params->field_mask == 0),
                "ucp_rkey_compare needs a result, and takes no parameter fields");
        *result =
            std::memcmp(&RemoteKey::from(rkey1).key, &RemoteKey::from(rkey2).key, sizeof(uct::Key));
    });
}
