// What the owner of device memory and an importer say to each other, and the tables that they
// share. A change here needs a new uct::wire_version.
#pragma once

#include "uct/api/device.h"
#include "uct/base/memory_domain.h"

#include <chrono>
#include <vector>

namespace weft::uct::gpu {

struct ExportRequest {
    enum Kind : std::uint64_t {
        /// Answered by three empty words, with the owner's generations, its table of exports and
        /// the importer's own write counts attached. Each side then keeps the socket, whose end
        /// tells it that the other has gone.
        session,
        /// Answered by an ExportReply.
        entry,
        /// The same, and then each SharedPart with its descriptor.
        parts
    };

    AllocationName name;
    Kind kind;
};

struct ExportReply {
    std::uint64_t slot;   ///< An index in the table of exports.
    std::uint64_t serial; ///< What that slot holds until the owner finds the allocation freed.
    std::uint64_t parts;
};

/// An allocation's parts on their way from one driver to the other.
struct SharedParts {
    std::vector<SharedPart> parts = std::vector<SharedPart>(max_shared_parts);
    std::vector<int> numbers = std::vector<int>(max_shared_parts, -1);
    std::vector<Fd> owned = std::vector<Fd>(max_shared_parts);
    std::size_t count = 0;
};

using ExportSerial = std::atomic<std::uint64_t>;
constexpr std::size_t max_exports = 65536;
constexpr std::size_t export_table_size = max_exports * sizeof(ExportSerial);

/// For each of the owner's regions, how many of one importer's submissions may still write it.
/// The importer counts first, and only then checks the region's generation. So an owner that ends
/// the generation, and then sees zero, knows that no write under it is left.
using WriteCount = std::atomic<std::uint32_t>;
constexpr std::size_t write_table_size = MemoryDomain::max_regions * sizeof(WriteCount);

/// How often the owner looks for exports that were freed, and the importer for that news.
constexpr std::chrono::milliseconds free_check_period{100};

/// An ID that tells processes apart, whatever their namespaces. It makes a system call.
std::uint64_t this_process();

} // namespace weft::uct::gpu
