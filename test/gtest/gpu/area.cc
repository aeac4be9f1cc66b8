#include "area.h"

namespace weft::test {
namespace {

constexpr size_t guard = 64;
constexpr uint64_t guard_seed = 0x9a2d;

size_t size_for(const Kind& kind, size_t capacity)
{
    size_t unit = 4 * kib;
    if (kind.source == Source::vmm || kind.source == Source::private_vmm)
        unit = granule;
    if (kind.source == Source::split_vmm)
        unit = 2 * granule;
    return (capacity + 4 * guard + unit - 1) / unit * unit;
}

void map_new_handle(uint64_t address, size_t size, bool is_exportable)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    if (is_exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle handle = 0;
    must(DRIVER(cuMemCreate)(&handle, size, &properties, 0));
    must(DRIVER(cuMemMap)(address, size, 0, handle, 0));
    must(DRIVER(cuMemRelease)(handle));
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemSetAccess)(address, size, &access, 1));
}

} // namespace

ucp_mem_map_params_t allocation_params(ucs_memory_type_t type, size_t length)
{
    ucp_mem_map_params_t params = map_params(nullptr, length, UCP_MEM_MAP_ALLOCATE);
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.memory_type = type;
    return params;
}

Area::Area(const Kind& kind, size_t capacity, const Placement& placement)
    : kind(kind), size_(size_for(kind, capacity))
{
    allocate(placement);
}

Area::~Area()
{
    unmap();
    free_();
}

void Area::allocate(const Placement& placement)
{
    switch (kind.source) {
    case Source::heap:
        base_ = pages_.emplace(size_, placement.address).address();
        break;
    case Source::library:
        mapping_.emplace(*placement.node, allocation_params(kind.type, size_));
        base_ = address_of(mapping_->bytes().data());
        break;
    case Source::plain:
    case Source::managed:
    case Source::pool:
        allocate_from_driver(placement.context != nullptr ? placement.context : primary_context());
        break;
    default:
        allocate_vmm(placement.address);
    }
}

void Area::allocate_from_driver(CUcontext context)
{
    const Using scope(context);
    CUdeviceptr base = 0;
    if (kind.source == Source::pool) {
        on_stream([&](CUstream stream) { must(DRIVER(cuMemAllocAsync)(&base, size_, stream)); });
        free_ = [base] { on_stream([&](CUstream s) { must(DRIVER(cuMemFreeAsync)(base, s)); }); };
    } else {
        must(kind.is_cuda() ? DRIVER(cuMemAlloc)(&base, size_)
                            : DRIVER(cuMemAllocManaged)(&base, size_, CU_MEM_ATTACH_GLOBAL));
        free_ = [base, context] {
            const Using owner(context);
            DRIVER(cuMemFree)(base); // It fails in a context that a test has made fault.
        };
    }
    base_ = base;
}

void Area::allocate_vmm(uint64_t wish)
{
    const Using scope;
    CUdeviceptr base = 0;
    must(DRIVER(cuMemAddressReserve)(&base, size_, 0, wish, 0));
    const size_t piece = kind.source == Source::split_vmm ? size_ / 2 : size_;
    for (size_t offset = 0; offset < size_; offset += piece)
        map_new_handle(base + offset, piece, kind.is_shareable());
    base_ = base;
    free_ = [this] {
        EXPECT_EQ(DRIVER(cuMemUnmap)(base_, size_), CUDA_SUCCESS);
        EXPECT_EQ(DRIVER(cuMemAddressFree)(base_, size_), CUDA_SUCCESS);
    };
}

Data Area::filled(size_t payload, uint64_t seed) const
{
    return storing(Buffer(payload, seed));
}

Data Area::blanked(size_t payload) const
{
    return storing(Buffer(payload));
}

Data Area::storing(ConstBytes payload) const
{
    Buffer framed(payload.size() + 2 * guard);
    fill(framed.bytes().first(guard), guard_seed);
    std::copy(payload.begin(), payload.end(), framed.data() + guard);
    fill(framed.bytes().last(guard), guard_seed);
    const uint64_t first = address(payload.size()) - guard;
    if (kind.is_host())
        memcpy(reinterpret_cast<void*>(first), framed.data(), framed.size());
    else
        upload(first, framed);
    return data(payload.size());
}

Buffer Area::contents(size_t payload) const
{
    Buffer framed(payload + 2 * guard);
    const uint64_t first = address(payload) - guard;
    if (kind.is_host())
        memcpy(framed.data(), reinterpret_cast<void*>(first), framed.size());
    else
        download(first, framed.bytes());
    EXPECT_TRUE(holds(framed.bytes().first(guard), guard_seed)) << "write before a payload";
    EXPECT_TRUE(holds(framed.bytes().last(guard), guard_seed)) << "write after a payload";
    Buffer inside(payload);
    memcpy(inside.data(), framed.data() + guard, payload);
    return inside;
}

testing::AssertionResult Area::has(size_t payload, uint64_t seed) const
{
    return holds(contents(payload), seed);
}

const Mapping& Area::mapping(const Node& node)
{
    if (!mapping_)
        mapping_.emplace(node, map_params(reinterpret_cast<void*>(base_), size_));
    return *mapping_;
}

} // namespace weft::test
