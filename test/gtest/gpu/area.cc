#include "area.h"

namespace weft::test {
namespace {

constexpr size_t guard = 64;
constexpr uint64_t guard_seed = 0x9a2d;

size_t size_for(const Kind& kind, size_t capacity)
{
    size_t unit = 4 * kib;
    if (kind.source == Source::vmm || kind.source == Source::private_vmm ||
        kind.source == Source::host_vmm || kind.source == Source::fabric_vmm)
        unit = granule;
    if (kind.source == Source::split_vmm || kind.source == Source::spread_vmm)
        unit = 2 * granule;
    return (capacity + 4 * guard + unit - 1) / unit * unit;
}

} // namespace

bool Kind::is_offered() const
{
    if (is_host() || type() == UCS_MEMORY_TYPE_HOST)
        return is_host();
    return source == Source::library ||
           std::count(gpu().sources.begin(), gpu().sources.end(), source) != 0;
}

std::vector<Kind> offered(std::vector<Kind> kinds)
{
    std::erase_if(kinds, [](const Kind& kind) { return !kind.is_offered(); });
    return kinds;
}

std::vector<Kind> application_kinds()
{
    return offered({plain, vmm, private_vmm, split_vmm, pooled, managed, pinned});
}

std::vector<Kind> all_kinds()
{
    return offered({host, library_host, plain, library_device, vmm, private_vmm, split_vmm, pooled,
                    managed, library_managed, pinned, library_pinned});
}

std::vector<Kind> own_types()
{
    return offered({plain, managed, pinned});
}

std::vector<Kind> foreign_types()
{
    std::vector<Kind> kinds;
    for (Gpu* other : other_gpus())
        kinds.insert(kinds.end(), {plain.of(*other), managed.of(*other), pinned.of(*other)});
    return offered(kinds);
}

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
    case Source::library: {
        const auto scope = placement.device != 0 ? kind.gpu().select(placement.device) : nullptr;
        mapping_.emplace(*placement.node, allocation_params(kind.type(), size_));
        base_ = address_of(mapping_->bytes().data());
        break;
    }
    default:
        Block block = kind.gpu().allocate(kind.role, kind.source, size_, placement);
        base_ = block.base;
        free_ = std::move(block.free);
    }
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
        kind.gpu().upload(first, framed);
    return data(payload.size());
}

Buffer Area::contents(size_t payload) const
{
    Buffer framed(payload + 2 * guard);
    const uint64_t first = address(payload) - guard;
    if (kind.is_host())
        memcpy(framed.data(), reinterpret_cast<void*>(first), framed.size());
    else
        kind.gpu().download(first, framed.bytes());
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
