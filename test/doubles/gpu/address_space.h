// Device memory, and the addresses at which a process sees it.
#pragma once

#include "doubles/gpu/node.h"

#include <map>
#include <memory>
#include <span>

namespace weft::gpu_double {

constexpr std::size_t page = 4096;
constexpr std::size_t granularity = 2 << 20;

constexpr std::size_t round_up(std::size_t size, std::size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/// Physical memory: a memfd, mapped where no caller looks. Whoever holds it, in any process, has a
/// shared lock on the file, and that is how its maker knows when it is free.
class Physical {
public:
    /// What another process needs to open it, for as long as this object lives.
    struct Name {
        pid_t pid;
        int descriptor;
        std::uint64_t inode;
    };

    Physical(int device, std::size_t size, unsigned handle_types);
    explicit Physical(const Name& name);
    explicit Physical(int descriptor);
    Physical(const Physical&) = delete;
    ~Physical();

    Name name() const;
    /// A descriptor that holds the memory.
    int share() const;

    int gpu = 0;
    int device = 0; ///< -1 for a GPU that this process does not see.
    unsigned handle_types = 0;
    bool is_on_host = false;
    std::span<std::byte> bytes;

private:
    void adopt(int descriptor, std::uint64_t inode);

    int descriptor_ = -1;
    bool own_ = false;
};

/// What this process has allocated on a device, and some process still holds.
std::size_t used_memory(int device);

/// Whether the address is among those that this driver hands out unasked.
bool is_in_window(std::uint64_t address);

enum class Kind { plain, managed, pooled, mapped, imported, pinned, host };
constexpr unsigned all_devices = (1U << device_count) - 1;

struct Range {
    std::uint64_t end() const { return base + size; }

    Kind kind;
    std::uint64_t base;
    std::size_t size;
    Context* context = nullptr;              ///< Null for pooled and mapped memory.
    std::shared_ptr<Physical> physical = {}; ///< Null where the processor can reach the memory.
    unsigned devices = 0;                    ///< A bit for each that may use it from any context.
    unsigned openings = 1;
    std::uint64_t id = 0;
    std::pair<pid_t, std::uint64_t> origin = {}; ///< Of an import: its process and address there.
    bool is_open_to_host = false;                ///< Of a mapping.
};

class AddressSpace {
public:
    /// Addresses that fault: `wanted` if that is free, and otherwise the lowest that are.
    std::uint64_t reserve(std::size_t size, std::size_t alignment, std::uint64_t wanted = 0);
    void unreserve(std::uint64_t base);
    /// The base and size of the reservation around an address, or zeros.
    std::pair<std::uint64_t, std::size_t> reservation(std::uint64_t address) const;

    void add(Range range);
    /// Also gives up the addresses, unless the caller had supplied them.
    void remove(std::uint64_t base);
    Range* find(std::uint64_t address);
    bool is_vacant(std::uint64_t base, std::size_t size);

    std::map<std::uint64_t, Range> ranges;

private:
    bool claim(std::uint64_t base, std::size_t size);

    std::map<std::uint64_t, std::size_t> reservations_;
    std::uint64_t last_id_ = 0;
};

enum class Engine { copy, kernel };

/// Whether work in `context` may touch all of these bytes.
bool reaches(const Context* context, Engine engine, std::uint64_t address, std::size_t size);
/// Both ends must be reachable.
void move_bytes(std::uint64_t to, std::uint64_t from, std::size_t size);
/// Where the bytes from a reachable address to the end of its range really are.
std::span<std::byte> bytes_behind(std::uint64_t address);

} // namespace weft::gpu_double
