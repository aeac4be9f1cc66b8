// Memory of every kind, holding one payload at a time between guard bytes.
#pragma once

#include "gpu.h"
#include "gtest/api/support/memory.h"

namespace weft::test {

struct Kind {
    Gpu& gpu() const { return vendor != nullptr ? *vendor : test::gpu(); }
    ucs_memory_type_t type() const { return gpu().type(role); }
    bool is_host() const { return role == Role::host; }
    bool is_offered() const;
    /// Whether it is of a type that its vendor copies between processes.
    bool has_ipc() const { return role == Role::device && gpu().ipc; }
    /// Whether a copy between the two can stay on the devices.
    bool has_ipc_with(const Kind& other) const
    {
        const auto suits = [](Role one) { return one == Role::device || one == Role::managed; };
        return &gpu() == &other.gpu() && gpu().ipc && suits(role) && suits(other.role);
    }
    /// Whether another process can import it.
    bool is_shareable() const
    {
        return has_ipc() && source != Source::pool && source != Source::private_vmm &&
               source != Source::host_vmm && source != Source::spread_vmm;
    }
    Kind of(Gpu& other) const { return {label, role, source, &other}; }

    friend std::ostream& operator<<(std::ostream& out, const Kind& kind)
    {
        return out << (kind.vendor != nullptr ? kind.vendor->name + "_" : "") << kind.label;
    }

    const char* label;
    Role role;
    Source source;
    Gpu* vendor = nullptr; ///< Null for the one under test.
};

inline constexpr Kind host{"host", Role::host, Source::heap};
inline constexpr Kind library_host{"library_host", Role::host, Source::library};
inline constexpr Kind plain{"plain", Role::device, Source::plain};
inline constexpr Kind library_device{"library_device", Role::device, Source::library};
inline constexpr Kind vmm{"vmm", Role::device, Source::vmm};
inline constexpr Kind private_vmm{"private_vmm", Role::device, Source::private_vmm};
inline constexpr Kind split_vmm{"split_vmm", Role::device, Source::split_vmm};
/// Its first half lies on the next GPU, which has no access to it. That takes peer access.
inline constexpr Kind spread_vmm{"spread_vmm", Role::device, Source::spread_vmm};
inline constexpr Kind host_vmm{"host_vmm", Role::device, Source::host_vmm};
inline constexpr Kind pooled{"pooled", Role::device, Source::pool};
inline constexpr Kind shared_pool{"shared_pool", Role::device, Source::shared_pool};
inline constexpr Kind managed{"managed", Role::managed, Source::plain};
inline constexpr Kind library_managed{"library_managed", Role::managed, Source::library};
inline constexpr Kind pinned{"pinned", Role::pinned, Source::plain};
inline constexpr Kind library_pinned{"library_pinned", Role::pinned, Source::library};

/// Those of them that their vendor has.
std::vector<Kind> offered(std::vector<Kind> kinds);
std::vector<Kind> application_kinds();
std::vector<Kind> all_kinds();
/// One of each type of memory, of the vendor under test or of all of the machine's others.
std::vector<Kind> own_types();
std::vector<Kind> foreign_types();

ucp_mem_map_params_t allocation_params(ucs_memory_type_t type, size_t length);

/// A payload lies across the middle, at an odd address. That is where split VMM changes handle.
class Area {
public:
    Area(const Kind& kind, size_t capacity, const Placement& placement = {});
    Area(const Kind& kind, size_t capacity, const Node& node) : Area(kind, capacity, {&node}) {}
    Area(const Area&) = delete;
    ~Area();

    uint64_t base() const { return base_; }
    size_t size() const { return size_; }
    uint64_t address(size_t payload) const { return base_ + size_ / 2 - (payload / 2 | 1); }
    Data data(size_t payload) const { return {reinterpret_cast<void*>(address(payload)), payload}; }

    Data filled(size_t payload, uint64_t seed) const;
    Data blanked(size_t payload) const;
    Data storing(ConstBytes payload) const;
    /// Fails the test if a guard has changed.
    Buffer contents(size_t payload) const;
    testing::AssertionResult has(size_t payload, uint64_t seed) const;

    /// Registers the area with a node, unless the library made it.
    const Mapping& mapping(const Node& node);
    void unmap() { mapping_.reset(); }

    const Kind kind;

private:
    void allocate(const Placement& placement);

    uint64_t base_ = 0;
    size_t size_;
    std::optional<Pages> pages_;
    std::optional<Mapping> mapping_;
    std::function<void()> free_ = [] {};
};

} // namespace weft::test
