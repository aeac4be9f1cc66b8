// Memory that network adapters read and write by themselves, once it is registered with them.
#pragma once

#include "ucs/memory/rcache.h"
#include "ucs/os/fd.h"

#include <array>

namespace weft::uct {

constexpr std::size_t max_adapters = 8;

enum Rights : std::uint32_t {
    may_read = 1,
    may_write = 2,
    may_write_locally = 4 ///< Not a peer's right: this process's own gets may write it.
};

/// What a peer must quote to each of a context's adapters. All zeros if none knows the memory.
struct AdapterKeys {
    /// Large enough that a shift keeps huge pages aligned.
    static constexpr std::int64_t shift_unit = std::int64_t{1} << 30;

    std::array<std::uint32_t, max_adapters> keys;
    std::uint16_t adapters; ///< A bit for each key that is valid,
    std::uint16_t atomics;  ///< and for each that takes atomics which agree with the processor's.
    std::int32_t shift;

    /// The address by which the adapters know one of the process's, on either side.
    std::uint64_t iova_of(std::uint64_t address) const
    {
        return address + static_cast<std::uint64_t>(shift * shift_unit);
    }
};

/// One registration, with every adapter that took it.
struct MemReg : RegistrationCache::Handle {
    AdapterKeys remote{};
    std::array<std::uint32_t, max_adapters> local{};
};

/// The registration ends, or returns to the cache, with its last reference.
using MemRegRef = std::shared_ptr<const MemReg>;

/// Some memory to register.
struct Extent {
    struct File {
        Fd descriptor;
        std::uint64_t offset;
    };

    Bytes bytes;
    /// For device memory, the driver's ID of its allocation, and a way to export part of it as
    /// DMA-BUF that throws the reason if it cannot. Adapters are never given a device pointer.
    std::uint64_t device_id = 0;
    std::function<File(Bytes)> export_dmabuf = {};
};

/// One context's registrations. Any thread may call it. A failure throws its cause and remedy.
class Registry {
public:
    /// An exact registration of its own, so that a peer's access ends with it.
    virtual MemRegRef expose(const Extent& extent, std::uint32_t rights) = 0;

protected:
    ~Registry() = default;
};

} // namespace weft::uct
