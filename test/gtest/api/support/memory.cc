#include "memory.h"

namespace weft::test {

ucp_mem_map_params_t map_params(void* address, size_t length, unsigned flags)
{
    auto params = uninitialised<ucp_mem_map_params_t>();
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = address;
    params.length = length;
    params.flags = flags;
    return params;
}

Mapping::Mapping(const Node& node, const ucp_mem_map_params_t& params) : context_(node.context())
{
    must(ucp_mem_map(context_, &params, &handle_));
}

Mapping::Mapping(const Node& node, Bytes bytes)
    : Mapping(node, map_params(bytes.data(), bytes.size()))
{}

Mapping::~Mapping()
{
    EXPECT_OK(ucp_mem_unmap(context_, handle_));
}

ucp_mem_attr_t Mapping::query() const
{
    auto attr = uninitialised<ucp_mem_attr_t>();
    attr.field_mask =
        UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
    must(ucp_mem_query(handle_, &attr));
    return attr;
}

Bytes Mapping::bytes() const
{
    const ucp_mem_attr_t attr = query();
    return bytes_at(attr.address, attr.length);
}

std::string Mapping::packed_key() const
{
    void* packed = nullptr;
    size_t size = 0;
    must(ucp_rkey_pack(context_, handle_, &packed, &size));
    std::string copy(static_cast<const char*>(packed), size);
    ucp_rkey_buffer_release(packed);
    return copy;
}

RemoteKey unpack_key(ucp_ep_h ep, const void* packed)
{
    ucp_rkey_h key = nullptr;
    must(ucp_ep_rkey_unpack(ep, packed, &key));
    return {key, ucp_rkey_destroy};
}

Region::Region(const Node& node, Memory memory, size_t size, unsigned rights)
    : heap_(memory == Memory::heap ? size : 0)
{
    ucp_mem_map_params_t params = memory == Memory::heap
                                      ? map_params(heap_.data(), size)
                                      : map_params(nullptr, size, UCP_MEM_MAP_ALLOCATE);
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.prot = rights;
    mapping_ = std::make_unique<Mapping>(node, params);
    bytes_ = memory == Memory::heap ? heap_.bytes() : mapping_->bytes().first(size);
    blank(bytes_);
}

Window::Window(const Node& target, ucp_ep_h ep, Memory memory, size_t size, unsigned rights)
    : Region(target, memory, size, rights), key_(unpack_key(ep, mapping().packed_key().data()))
{}

ucs_status_t flushed(ucp_ep_h ep, const Request& request, Caller caller)
{
    const ucs_status_t own = request.wait(caller);
    const ucs_status_t of_flush = flush(ep).wait(caller);
    return own != UCS_OK ? own : of_flush;
}

uint64_t fetch_add(ucp_ep_h ep, Remote remote, uint64_t value, Caller caller)
{
    uint64_t old = 0;
    must(atomic(ep, UCP_ATOMIC_OP_ADD, bytes_of(value), remote, Params().reply(&old)).wait(caller),
         caller);
    return old;
}

} // namespace weft::test
