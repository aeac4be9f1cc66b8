// Owners for UCP's contexts and memory handles, and its statuses as errors.
#pragma once

#include "agent/system.h"

#include <weft/ext.h>

namespace weft::agent::detail {

/// "cannot `action`: " and the status, with the code that fits it.
Error error_of(ucs_status_t status, const std::string& action);

/// Whether an endpoint failed because nobody answers, rather than by being reset.
bool is_out_of_reach(ucs_status_t status);

inline void check(ucs_status_t status, const char* action)
{
    if (status != UCS_OK) {
        throw error_of(status, action);
    }
}

/// Shared, so that the context outlives its workers and memory handles.
using Context = std::shared_ptr<ucp_context>;
Context open_context(const Settings& settings);

/// Throws unless it is dram or vram. A context with no GPU takes a peer's vram to be CUDA's.
ucs_memory_type_t type_of(const Context& context, Kind kind);
std::string explanation_of(ucp_ep_h endpoint, const weft_question_t& question);
/// Whether a connected endpoint copies memory like this one from device to device.
bool joins_devices(ucp_ep_h endpoint, ucp_mem_h memory);

class MappedMemory : NonMovable {
public:
    /// With a null `address` it allocates. Throws unless the memory is of `kind`.
    MappedMemory(const Context& context, Kind kind, const void* address, std::size_t length,
                 bool read_only);

    ucp_mem_h handle() const { return handle_.get(); }
    std::uint64_t address() const;
    std::string packed_key() const;

private:
    struct Unmap {
        Context context;
        void operator()(ucp_mem_h handle) const { ucp_mem_unmap(context.get(), handle); }
    };

    ucp_mem_attr_t query() const;

    std::unique_ptr<ucp_mem, Unmap> handle_;
};

/// Parameters with which an operation calls `callback` exactly once, unless it completes at once.
ucp_request_param_t calling(ucp_send_nbx_callback_t callback, void* argument);

/// The status of an operation. If that is UCS_INPROGRESS, its callback has to free the request.
inline ucs_status_t status_of(ucs_status_ptr_t result)
{
    return UCS_PTR_IS_PTR(result) ? UCS_INPROGRESS : UCS_PTR_STATUS(result);
}

} // namespace weft::agent::detail
