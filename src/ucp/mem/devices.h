// One worker's way to tell device memory from the host's, and to move it.
#pragma once

#include "ucp/mem/memory.h"
#include "uct/gpu/stager.h"

namespace weft::ucp {

class WriteGrant;

class Devices {
public:
    Devices(uct::gpu::BackEnds& back_ends, Service& service, uct::gpu::StagingHooks hooks)
        : back_ends_(back_ends), stager(service, back_ends.fragment_size(), std::move(hooks))
    {}

    /// False if locate() must decide. It believes the caller and the memory handle.
    /// With `at_a_glance` it calls nothing, and so knows less.
    template <bool at_a_glance = false>
    [[gnu::always_inline]] bool is_known_host(const void* data, std::size_t length,
                                              const ucp_request_param_t& params) noexcept
    {
        if (has(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE) &&
            params.memory_type != UCS_MEMORY_TYPE_UNKNOWN) {
            return params.memory_type == UCS_MEMORY_TYPE_HOST;
        }
        if (const Memory* memory = memory_of(params)) {
            return memory->location.vendor == nullptr;
        }
        return at_a_glance ? locator_.is_always_host(data, length)
                           : locator_.is_known_host(data, length);
    }

    bool is_host(const void* word, const ucp_request_param_t& params)
    {
        return word == nullptr || is_known_host(word, 1, params) ||
               locate(word, 1, params).vendor == nullptr;
    }

    /// Throws if it is device memory that this context cannot use. It returns when the
    /// application's "synchronous" copies and fills of that memory have finished.
    uct::gpu::Location locate(const void* data, std::size_t length,
                              const ucp_request_param_t& params = {});

private:
    static const Memory* memory_of(const ucp_request_param_t& params)
    {
        return static_cast<const Memory*>(value_or(params, UCP_OP_ATTR_FIELD_MEMH, params.memh));
    }

    uct::gpu::Locator locator_;
    uct::gpu::BackEnds& back_ends_;

public:
    uct::gpu::Stager stager;
    List<WriteGrant> draining; ///< The grants of failed endpoints, on which receives still wait.
};

/// Whether the allocation holds the whole range.
inline bool holds(const uct::gpu::Location& location, const void* data, std::size_t length)
{
    const std::uint64_t offset = address_of(data) - location.allocation.base;
    return offset < location.allocation.length && length <= location.allocation.length - offset;
}

} // namespace weft::ucp
