#include "ucp/mem/memory.h"

#include "ucp/mem/context.h"
#include "ucp/mem/descriptor.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/os/log.h"
#include "uct/gpu/extent.h"
#include "uct/gpu/stager.h"

#include <sys/mman.h>

using namespace weft;
using namespace weft::ucp;

Memory::~Memory()
{
    if (importers && region) {
        region->withdraw();
        importers->await_writes(*region);
    }
    region.reset();
    if (location.vendor != nullptr) {
        uct::gpu::Stager::synchronize_process();
    }
}

namespace {

std::uint32_t rights_of(const ucp_mem_map_params_t& params)
{
    const unsigned prot = value_or(params, UCP_MEM_MAP_PARAM_FIELD_PROT, params.prot, ~0U);
    return ((prot & UCP_MEM_MAP_PROT_REMOTE_READ) != 0 ? uct::may_read : 0U) |
           ((prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) != 0 ? uct::may_write : 0U);
}

void check(const ucp_mem_map_params_t& params, const void* address, unsigned flags)
{
    if (has(params, UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER)) {
        refuse(UCS_ERR_UNSUPPORTED, "Weft does not offer exported memory handles");
    }
    require(has(params, UCP_MEM_MAP_PARAM_FIELD_LENGTH), "ucp_mem_map needs a length");
    const bool allocates = (flags & UCP_MEM_MAP_ALLOCATE) != 0;
    require((flags & UCP_MEM_MAP_FIXED) == 0 ||
                (allocates && address != nullptr && address_of(address) % page_size() == 0),
            "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and an address at the start of a page");
    require((flags & UCP_MEM_MAP_LOCK) == 0 || (flags & UCP_MEM_MAP_NONBLOCK) == 0,
            "UCP_MEM_MAP_LOCK and UCP_MEM_MAP_NONBLOCK exclude each other");
    require(allocates || params.length == 0 ||
                (address != nullptr && address_of(address) + params.length > address_of(address)),
            "ucp_mem_map needs UCP_MEM_MAP_ALLOCATE or a range of this process's memory");
}

void expose(Context& context, Memory& memory, MutableBytes bytes, std::uint32_t rights)
{
    uct::gpu::Location& location = memory.location;
    uct::AllocationName name{};
    if (location.vendor != nullptr) {
        context.gpus.require(location.allocation.type);
        context.gpus.check_dmabuf(location, bytes);
        synchronize_memops(location, uct::Exposure::registration);
        location.vendor->load().prepare(&location.allocation.context);
        memory.gpu = context.gpus.gpu_for_peers(location);
        memory.fabric = context.gpus.fabric_for_peers(location);
        if (context.gpus.why_unshareable(location.allocation) == nullptr) {
            name = context.gpus.exporter.name(location.allocation);
            memory.importers = context.gpus.exporter.importers;
        }
    }
    memory.region =
        memory.domain->expose(bytes.data(), bytes.size(), rights, location.allocation.type, name);
}

/// Peers can still reach memory that the adapters refuse, through the target's worker.
void register_with_adapters(Context& context, Memory& memory)
{
    uct::Registry* registry = context.catalog.registry();
    const uct::Key& key = memory.region->key();
    try {
        if (registry != nullptr && key.length != 0) {
            memory.region->adopt(
                registry->expose(uct::gpu::extent_of(context.gpus, memory.location,
                                                     {pointer_to(key.address), key.length}),
                                 key.rights));
        }
    } catch (const Error& error) {
        const bool is_news =
            error.status() == UCS_ERR_EXCEEDS_LIMIT && log::first_mention("unregistered region");
        (is_news ? log::warn : log::diag)(
            "RDMA peers reach a region only while its worker progresses: %s", error.what());
    }
}

std::unique_ptr<Memory> map(Context& context, const ucp_mem_map_params_t& params)
{
    auto* address =
        static_cast<std::byte*>(value_or(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, params.address));
    const unsigned flags = value_or(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, params.flags);
    context.birthplace.require_own();
    check(params, address, flags);
    const auto type = value_or(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, params.memory_type,
                               UCS_MEMORY_TYPE_UNKNOWN);
    const bool wants_device = type != UCS_MEMORY_TYPE_HOST && type != UCS_MEMORY_TYPE_UNKNOWN;
    if (wants_device) {
        context.gpus.require(type);
        require((flags & UCP_MEM_MAP_FIXED) == 0,
                "only host memory can be allocated at a fixed address");
    }
    auto memory = std::make_unique<Memory>();
    memory->domain = context.memory;
    if (params.length == 0) {
        expose(context, *memory, {}, rights_of(params));
    } else if ((flags & UCP_MEM_MAP_ALLOCATE) == 0) {
        memory->location = type == UCS_MEMORY_TYPE_HOST ? uct::gpu::Location{}
                                                        : uct::gpu::locate(address, params.length);
        expose(context, *memory, {address, params.length}, rights_of(params));
    } else if (wants_device) {
        memory->device_memory = context.gpus.allocate(type, params.length);
        memory->location = memory->device_memory->location();
        const uct::Allocation& allocation = memory->location.allocation;
        expose(context, *memory, {pointer_to(allocation.base), allocation.length},
               rights_of(params));
    } else {
        memory->region = memory->domain->allocate(
            params.length, rights_of(params), (flags & UCP_MEM_MAP_FIXED) != 0 ? address : nullptr);
    }
    register_with_adapters(context, *memory);
    if (const uct::Key& key = memory->region->key();
        memory->location.vendor == nullptr && key.length != 0) {
        memory->known_host.emplace(Bytes(pointer_to(key.address), key.length));
    }
    return memory;
}

/// Only advice: pages that it fails to bring in will come when they are touched.
void populate(const Memory& memory, std::uint64_t address, std::size_t length)
{
    constexpr int populate_write = 23; // MADV_POPULATE_WRITE, which older headers lack.
    const std::uint64_t start = address - address % page_size();
    if (memory.location.vendor == nullptr) {
        madvise(pointer_to(start), address + length - start, populate_write);
    }
}

void print_trial_mapping(std::string_view specification, Context& context, FILE* stream)
{
    const std::vector<std::string_view> parts = split(specification, ',');
    require(parts.size() == 1 || parts.size() == 2, "expected SIZE or SIZE,TYPE");
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.length = parse_plain_size(parts.front());
    params.flags = UCP_MEM_MAP_ALLOCATE;
    params.memory_type = parts.size() == 2 ? parse_memory_type(parts.back()) : UCS_MEMORY_TYPE_HOST;
    const uct::Key key = map(context, params)->region->key();
    std::fprintf(
        stream,
        "#\n# UCP memory allocation\n#\n#  %s of %s memory at %p, which local peers %s map\n"
        "#  packed key: %zu bytes\n#\n",
        size_text(key.length).c_str(), name_of(params.memory_type),
        static_cast<void*>(pointer_to(key.address)),
        key.file_offset != 0 || key.allocation.fd_server != 0 ? "can" : "cannot",
        pack_key(key).size());
}

} // namespace

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p)
{
    return guarded([&] {
        Memory* memory = map(Context::from(context), *params).release();
        if ((value_or(*params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, params->flags) & UCP_MEM_MAP_LOCK) !=
            0) {
            populate(*memory, memory->region->key().address, params->length);
        }
        *memh_p = memory;
    });
}

ucs_status_t ucp_mem_unmap(ucp_context_h /*context*/, ucp_mem_h memh)
{
    return guarded([&] {
        if (!Memory::from(memh).birthplace.is_inherited()) {
            delete &Memory::from(memh);
        }
    });
}

ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t* attr)
{
    return guarded([&] {
        const uct::Key& key = Memory::from(memh).region->key();
        fill(*attr, UCP_MEM_ATTR_FIELD_ADDRESS, attr->address, pointer_to(key.address));
        fill(*attr, UCP_MEM_ATTR_FIELD_LENGTH, attr->length, key.length);
        fill(*attr, UCP_MEM_ATTR_FIELD_MEM_TYPE, attr->mem_type,
             static_cast<ucs_memory_type_t>(key.memory_type));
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
            populate(Memory::from(memh), address_of(params->address), params->length);
        }
    });
}

void ucp_mem_print_info(const char* mem_spec, ucp_context_h context, FILE* stream)
{
    try {
        print_trial_mapping(mem_spec, Context::from(context), stream);
    } catch (const std::exception& error) {
        std::fprintf(stream, "# cannot map '%s': %s\n", mem_spec, error.what());
    }
}

ucs_status_t ucp_rkey_pack(ucp_context_h /*context*/, ucp_mem_h memh, void** rkey_buffer_p,
                           size_t* size_p)
{
    return guarded([&] {
        uct::Key key = Memory::from(memh).region->key();
        key.gpu = Memory::from(memh).gpu;
        key.fabric = Memory::from(memh).fabric;
        const ByteVector packed = pack_key(key);
        auto* copy = new std::byte[packed.size()];
        copy_bytes(copy, packed);
        *rkey_buffer_p = copy;
        *size_p = packed.size();
    });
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
        return ucp_rkey_pack(nullptr, memh, buffer_p, buffer_size_p);
    });
}

void ucp_memh_buffer_release(void* buffer, const ucp_memh_buffer_release_params_t* /*params*/)
{
    ucp_rkey_buffer_release(buffer);
}
