// What the owner of device memory and an importer say to each other, and the tables that they
// share. A change here needs a new uct::wire_version.
#pragma once

#include "uct/api/device.h"
#include "uct/base/memory_domain.h"

#include <chrono>
#include <vector>

namespace weft::uct::gpu {

/// One mapping of an allocation, which is exported and imported on its own.
struct PartName {
    std::uint64_t end() const { return base + length; }

    std::uint64_t ticket; ///< Proves to the owner that it gave out this name.
    std::uint64_t base;
    std::uint64_t length;
    std::uint64_t id;
};

struct AddressRange {
    std::uint64_t end() const { return address + length; }
    bool holds(const AddressRange& other) const
    {
        const std::uint64_t offset = other.address - address;
        return offset <= length && other.length <= length - offset;
    }

    std::uint64_t address;
    std::uint64_t length;
};

inline PartName part_name_of(const AllocationName& name)
{
    return {name.ticket, name.base, name.length, name.id};
}

/// Whether the parts are adjacent and in order, and together have the range and ID of the whole.
bool make_up(std::span<const PartName> parts, const PartName& whole);

struct ExportRequest {
    /// It bounds the descriptors in flight, and how long one request keeps the owner's chores.
    static constexpr std::size_t max_parts = 16;

    enum Kind : std::uint64_t {
        /// Answered by three empty words, with the owner's generations, its table of exports and
        /// the importer's own write counts attached. Each side then keeps the socket, whose end
        /// tells it that the other has gone.
        session,
        /// Answered by the number of an allocation's parts, and if there are several, by a file of
        /// their names.
        layout,
        /// Answered by an ExportReply for each part, with no handle in it.
        entries,
        /// The same with the handles, and their descriptors.
        handles
    };

    ExportRequest() = default;
    ExportRequest(Kind of_kind, const AllocationName& name)
        : kind(of_kind), count(1), parts{part_name_of(name)}
    {}

    Kind kind = session;
    std::uint64_t count = 0;
    std::array<PartName, max_parts> parts{};
};

struct ExportReply {
    std::uint64_t slot;   ///< An index in the table of exports.
    std::uint64_t serial; ///< What that slot holds until the owner finds the part freed.
    SharedPart part;
};

using ExportSerial = std::atomic<std::uint64_t>;
constexpr std::size_t max_exports = 262144;
constexpr std::size_t max_fabric_parts = 131072; ///< For each peer on another host.
constexpr std::size_t export_table_size = max_exports * sizeof(ExportSerial);

/// For each of the owner's regions, how many of one importer's submissions may still write it.
/// The importer counts first, and only then checks the region's generation. So an owner that ends
/// the generation, and then sees zero, knows that no write under it is left.
using WriteCount = std::atomic<std::uint32_t>;
constexpr std::size_t write_table_size = MemoryDomain::max_regions * sizeof(WriteCount);

/// How often the owner looks for exports that were freed, and the importer for that news.
constexpr std::chrono::milliseconds free_check_period{100};
/// Each check is a question to a driver, on a thread that has other chores.
constexpr std::size_t max_checks_per_period = 4096;

/// An ID that tells processes apart, whatever their namespaces. It makes a system call.
std::uint64_t this_process();

} // namespace weft::uct::gpu
