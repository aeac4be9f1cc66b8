// Memory of every kind, holding one payload at a time between guard bytes.
#pragma once

#include "driver.h"
#include "gtest/api/support/memory.h"

namespace weft::test {

constexpr size_t granule = 2 * mib; ///< Of virtual memory management (VMM).

enum class Source { heap, library, plain, managed, pool, vmm, private_vmm, split_vmm };

struct Kind {
    bool is_host() const { return type == UCS_MEMORY_TYPE_HOST; }
    bool is_cuda() const { return type == UCS_MEMORY_TYPE_CUDA; }
    /// Whether another process can import it.
    bool is_shareable() const
    {
        return is_cuda() && source != Source::pool && source != Source::private_vmm;
    }
    friend std::ostream& operator<<(std::ostream& out, const Kind& k) { return out << k.label; }

    const char* label;
    ucs_memory_type_t type;
    Source source;
};

inline constexpr Kind host{"host", UCS_MEMORY_TYPE_HOST, Source::heap};
inline constexpr Kind library_host{"library_host", UCS_MEMORY_TYPE_HOST, Source::library};
inline constexpr Kind plain{"plain", UCS_MEMORY_TYPE_CUDA, Source::plain};
inline constexpr Kind library_cuda{"library_cuda", UCS_MEMORY_TYPE_CUDA, Source::library};
inline constexpr Kind vmm{"vmm", UCS_MEMORY_TYPE_CUDA, Source::vmm};
inline constexpr Kind private_vmm{"private_vmm", UCS_MEMORY_TYPE_CUDA, Source::private_vmm};
inline constexpr Kind split_vmm{"split_vmm", UCS_MEMORY_TYPE_CUDA, Source::split_vmm};
inline constexpr Kind pooled{"pooled", UCS_MEMORY_TYPE_CUDA, Source::pool};
inline constexpr Kind managed{"managed", UCS_MEMORY_TYPE_CUDA_MANAGED, Source::managed};
inline constexpr Kind library_managed{"library_managed", UCS_MEMORY_TYPE_CUDA_MANAGED,
                                      Source::library};

inline constexpr std::array application_kinds{plain, vmm, private_vmm, split_vmm, pooled, managed};
inline constexpr std::array all_kinds{host,    library_host,   plain,     library_cuda,
                                      vmm,     private_vmm,    split_vmm, pooled,
                                      managed, library_managed};

ucp_mem_map_params_t allocation_params(ucs_memory_type_t type, size_t length);

struct Placement {
    const Node* node = nullptr;  ///< For the library's kinds.
    CUcontext context = nullptr; ///< For plain memory. Null means the primary one.
    uint64_t address = 0;        ///< A wish, for host and VMM memory.
};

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
    void allocate_from_driver(CUcontext context);
    void allocate_vmm(uint64_t wish);

    uint64_t base_ = 0;
    size_t size_;
    std::optional<Pages> pages_;
    std::optional<Mapping> mapping_;
    std::function<void()> free_ = [] {};
};

} // namespace weft::test
