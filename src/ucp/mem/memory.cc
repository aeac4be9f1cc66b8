// Memory that the application opens to its peers.
#include "ucp/core/buffer.h"
#include "ucp/core/context.h"
#include "ucp/mem/remote_key.h"
#include "ucs/base/text.h"

#include <sys/mman.h>

using namespace weft;
using namespace weft::ucp;

namespace {

struct Memory : ucp_mem {
    static Memory& from(ucp_mem_h handle)
    {
        require(handle != nullptr, "the memory handle is null");
        return static_cast<Memory&>(*handle);
    }

    std::shared_ptr<uct::MemoryDomain> domain;
    std::unique_ptr<uct::Region> region;
};

std::uint32_t rights_of(const ucp_mem_map_params_t& params)
{
    const unsigned prot = value_or(params, UCP_MEM_MAP_PARAM_FIELD_PROT, params.prot, ~0U);
    return ((prot & UCP_MEM_MAP_PROT_REMOTE_READ) != 0 ? uct::may_read : 0U) |
           ((prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) != 0 ? uct::may_write : 0U);
}

std::unique_ptr<uct::Region> map_region(uct::MemoryDomain& domain,
                                        const ucp_mem_map_params_t& params)
{
    if (has(params, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER)) {
        refuse(UCS_ERR_UNSUPPORTED, "Weft does not offer exported memory handles");
    }
    require(has(params, UCP_MEM_MAP_PARAM_FIELD_LENGTH), "ucp_mem_map needs a length");
    require_host_memory(value_or(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, params.memory_type));
    void* address = value_or(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, params.address);
    const unsigned flags = value_or(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, params.flags);
    const bool allocates = (flags & UCP_MEM_MAP_ALLOCATE) != 0;
    const bool is_fixed = (flags & UCP_MEM_MAP_FIXED) != 0;
    const bool locks = (flags & UCP_MEM_MAP_LOCK) != 0;
    require(!is_fixed ||
                (allocates && address != nullptr && address_of(address) % page_size() == 0),
            "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and an address at the start of a page");
    require(!locks || (flags & UCP_MEM_MAP_NONBLOCK) == 0,
            "UCP_MEM_MAP_LOCK and UCP_MEM_MAP_NONBLOCK exclude each other");
    if (params.length == 0) {
        return domain.expose(nullptr, 0, rights_of(params));
    }
    require(allocates ||
                (address != nullptr && address_of(address) + params.length > address_of(address)),
            "ucp_mem_map needs UCP_MEM_MAP_ALLOCATE or a range of this process's memory");
    return allocates
               ? domain.allocate(params.length, rights_of(params), is_fixed ? address : nullptr)
               : domain.expose(address, params.length, rights_of(params));
}

/// Only advice: pages that it fails to bring in will come when they are touched.
void populate(std::uint64_t address, std::size_t length)
{
    constexpr int populate_write = 23; // MADV_POPULATE_WRITE, which older headers lack.
    const std::uint64_t start = address - address % page_size();
    madvise(pointer_to(start), address + length - start, populate_write);
}

void pack_key(ucp_mem_h memh, void** buffer_p, std::size_t* size_p)
{
    const ByteVector packed = RemoteKey::pack(Memory::from(memh).region->key());
    auto* copy = new std::byte[packed.size()];
    copy_bytes(copy, packed);
    *buffer_p = copy;
    *size_p = packed.size();
}

void print_trial_mapping(std::string_view specification, uct::MemoryDomain& domain, FILE* stream)
{
    const std::vector<std::string_view> parts = split(specification, ',');
    require(parts.size() == 1 || (parts.size() == 2 && equals_ignoring_case(parts[1], "host")),
            "expected SIZE or SIZE,host: this build has no other type of memory");
    const std::size_t length = SizeSetting("", "", "", Allow::none).parse(parts.front());
    require(length != 0, "the size is zero");
    const uct::Key key = domain.allocate(length, uct::may_read | uct::may_write)->key();
    std::fprintf(stream,
                 "#\n# UCP memory allocation\n#\n#  %s of host memory at %p, in a shared file that "
                 "local peers map\n#  packed key: %zu bytes\n#\n",
                 size_text(length).c_str(), static_cast<void*>(pointer_to(key.address)),
                 RemoteKey::pack(key).size());
}

} // namespace

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p)
{
    return guarded([&] {
        const std::shared_ptr<uct::MemoryDomain>& domain = Context::from(context).memory;
        auto* memory = new Memory{{}, domain, map_region(*domain, *params)};
        if ((value_or(*params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, params->flags) & UCP_MEM_MAP_LOCK) !=
            0) {
            populate(memory->region->key().address, params->length);
        }
        *memh_p = memory;
    });
}

ucs_status_t ucp_mem_unmap(ucp_context_h /*context*/, ucp_mem_h memh)
{
    return guarded([&] { delete &Memory::from(memh); });
}

ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t* attr)
{
    return guarded([&] {
        const uct::Key& key = Memory::from(memh).region->key();
        if (has(*attr, UCP_MEM_ATTR_FIELD_ADDRESS)) {
            attr->address = pointer_to(key.address);
        }
        if (has(*attr, UCP_MEM_ATTR_FIELD_LENGTH)) {
            attr->length = key.length;
        }
        if (has(*attr, UCP_MEM_ATTR_FIELD_MEM_TYPE)) {
            attr->mem_type = static_cast<ucs_memory_type_t>(key.memory_type);
        }
    });
}

ucs_status_t ucp_mem_advise(ucp_context_h /*context*/, ucp_mem_h memh,
                            ucp_mem_advise_params_t* params)
{
    return guarded([&] {
        require(has(*params, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS) &&
                    has(*params, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH) &&
                    has(*params, UCP_MEM_ADVISE_PARAM_FIELD_ADVICE),
                "ucp_mem_advise needs an address, a length and the advice");
        require(
            Memory::from(memh).region->key().covers(address_of(params->address), params->length),
            "ucp_mem_advise was given a range outside its memory handle");
        if (params->advice == UCP_MADV_WILLNEED) {
            populate(address_of(params->address), params->length);
        }
    });
}

void ucp_mem_print_info(const char* mem_spec, ucp_context_h context, FILE* stream)
{
    try {
        print_trial_mapping(mem_spec, *Context::from(context).memory, stream);
    } catch (const std::exception& error) {
        std::fprintf(stream, "# cannot map '%s': %s\n", mem_spec, error.what());
    }
}

ucs_status_t ucp_rkey_pack(ucp_context_h /*context*/, ucp_mem_h memh, void** rkey_buffer_p,
                           size_t* size_p)
{
    return guarded([&] { pack_key(memh, rkey_buffer_p, size_p); });
}

void ucp_rkey_buffer_release(void* rkey_buffer)
{
    delete[] static_cast<std::byte*>(rkey_buffer);
}

ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t* params, void** buffer_p,
                           size_t* buffer_size_p)
{
    return guarded([&] {
        if (params != nullptr &&
            (value_or(*params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, params->flags) &
             UCP_MEMH_PACK_FLAG_EXPORT) != 0) {
            refuse(UCS_ERR_UNSUPPORTED, "Weft does not offer exported memory handles");
        }
        pack_key(memh, buffer_p, buffer_size_p);
    });
}

void ucp_memh_buffer_release(void* buffer, const ucp_memh_buffer_release_params_t* /*params*/)
{
    ucp_rkey_buffer_release(buffer);
}
