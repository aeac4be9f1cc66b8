#include "doubles/gpu/address_space.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <vector>

namespace weft::gpu_double {
namespace {

constexpr std::string_view file_prefix = "gpu-double-";
constexpr std::uint64_t window_size = 16 * device_capacity;

/// Away from what the kernel hands out, and allowed by the sanitizers.
std::uint64_t first_address()
{
    return 0x5500'0000'0000 + vendor.index * window_size;
}

/// Memory that this process has freed while another held it.
struct Ghost {
    int descriptor;
    int device;
    std::size_t size;
};

struct Ledger {
    std::array<std::size_t, device_count> used{};
    std::vector<Ghost> ghosts;
};

std::string path_of(pid_t pid, int descriptor)
{
    return "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(descriptor);
}

/// Unlike dup(), this gives a description with a lock and a position of its own.
int reopen(pid_t pid, int descriptor)
{
    return open(path_of(pid, descriptor).c_str(), O_RDWR | O_CLOEXEC);
}

struct stat status_of(int descriptor)
{
    struct stat status {};
    fstat(descriptor, &status);
    return status;
}

/// The GPU whose memory a descriptor is, or -1.
int gpu_behind(int descriptor)
{
    std::error_code ignored;
    const std::string name = std::filesystem::read_symlink(path_of(getpid(), descriptor), ignored);
    const std::size_t found = name.find(file_prefix);
    return found == std::string::npos ? -1 : name[found + file_prefix.size()] - '0';
}

void lay_ghosts()
{
    std::erase_if(the<Ledger>().ghosts, [](const Ghost& ghost) {
        if (flock(ghost.descriptor, LOCK_EX | LOCK_NB) != 0)
            return false;
        close(ghost.descriptor);
        the<Ledger>().used[ghost.device] -= ghost.size;
        return true;
    });
}

bool may_use(const Context* context, Engine engine, const Range& range)
{
    if (range.context == context || (range.devices >> context->device & 1) != 0)
        return true;
    // A copy finds its way to other memory through the context that owns it, if there is one.
    if (range.context == nullptr || range.kind == Kind::pinned)
        return false;
    return engine == Engine::copy || (context->peers >> range.context->device & 1) != 0;
}

} // namespace

Physical::Physical(int device, std::size_t size, unsigned handle_types)
    : handle_types(handle_types), own_(true)
{
    require(size <= device_capacity - used_memory(device), vendor.out_of_memory);
    const std::string name = std::string(file_prefix) + std::to_string(gpu_of(device));
    const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
    require(descriptor >= 0 && ftruncate(descriptor, size) == 0, vendor.out_of_memory);
    adopt(descriptor, status_of(descriptor).st_ino);
    the<Ledger>().used[device] += size;
}

Physical::Physical(const Name& name)
{
    adopt(reopen(name.pid, name.descriptor), name.inode);
}

Physical::Physical(int descriptor)
    : Physical(Name{getpid(), descriptor, status_of(descriptor).st_ino})
{}

void Physical::adopt(int descriptor, std::uint64_t inode)
{
    require(descriptor >= 0, vendor.invalid_handle);
    const struct stat status = status_of(descriptor);
    gpu = gpu_behind(descriptor);
    device = device_of_gpu(gpu);
    void* view = MAP_FAILED;
    if (gpu >= 0 && status.st_ino == inode && flock(descriptor, LOCK_SH | LOCK_NB) == 0)
        view = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (view == MAP_FAILED)
        close(descriptor);
    require(view != MAP_FAILED, vendor.invalid_handle);
    descriptor_ = descriptor;
    bytes = {static_cast<std::byte*>(view), static_cast<std::size_t>(status.st_size)};
}

Physical::~Physical()
{
    if (own_)
        the<Ledger>().ghosts.push_back({reopen(getpid(), descriptor_), device, bytes.size()});
    munmap(bytes.data(), bytes.size());
    close(descriptor_);
    lay_ghosts();
}

Physical::Name Physical::name() const
{
    return {getpid(), descriptor_, status_of(descriptor_).st_ino};
}

int Physical::share() const
{
    const int descriptor = reopen(getpid(), descriptor_);
    require(descriptor >= 0 && flock(descriptor, LOCK_SH) == 0, vendor.out_of_memory);
    return descriptor;
}

std::size_t used_memory(int device)
{
    lay_ghosts();
    return the<Ledger>().used[device];
}

bool is_in_window(std::uint64_t address)
{
    return address - first_address() < window_size;
}

bool AddressSpace::claim(std::uint64_t base, std::size_t size)
{
    void* wanted = reinterpret_cast<void*>(base);
    void* given = mmap(wanted, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(given != MAP_FAILED, vendor.out_of_memory);
    if (given == wanted)
        reservations_[base] = size;
    else
        munmap(given, size);
    return given == wanted;
}

std::uint64_t AddressSpace::reserve(std::size_t size, std::size_t alignment, std::uint64_t wanted)
{
    // The page after each stays empty, so that running off its end reaches nothing.
    size = round_up(size, page);
    if (wanted != 0 && claim(wanted, size))
        return wanted;
    for (std::uint64_t base = first_address(); is_in_window(base);) {
        const auto next = reservations_.lower_bound(base);
        if (next != reservations_.end() && next->first <= base + size)
            base = round_up(next->first + next->second + page, alignment);
        else if (claim(base, size))
            return base;
        else
            base += granularity;
    }
    throw Refusal{vendor.out_of_memory};
}

void AddressSpace::unreserve(std::uint64_t base)
{
    munmap(reinterpret_cast<void*>(base), reservations_.at(base));
    reservations_.erase(base);
}

std::pair<std::uint64_t, std::size_t> AddressSpace::reservation(std::uint64_t address) const
{
    auto found = reservations_.upper_bound(address);
    if (found == reservations_.begin())
        return {};
    --found;
    if (address - found->first >= found->second)
        return {};
    return *found;
}

void AddressSpace::add(Range range)
{
    range.id = ++last_id_;
    ranges.emplace(range.base, std::move(range));
}

void AddressSpace::remove(std::uint64_t base)
{
    const Kind kind = ranges.at(base).kind;
    ranges.erase(base);
    if (kind != Kind::mapped && kind != Kind::pinned)
        unreserve(base);
}

Range* AddressSpace::find(std::uint64_t address)
{
    auto found = ranges.upper_bound(address);
    if (found == ranges.begin())
        return nullptr;
    --found;
    return address < found->second.end() ? &found->second : nullptr;
}

bool AddressSpace::is_vacant(std::uint64_t base, std::size_t size)
{
    return find(base) == nullptr && ranges.lower_bound(base) == ranges.lower_bound(base + size);
}

bool reaches(const Context* context, Engine engine, std::uint64_t address, std::size_t size)
{
    for (const std::uint64_t end = address + size; address < end;) {
        const Range* range = the<AddressSpace>().find(address);
        if (range == nullptr || !may_use(context, engine, *range) ||
            (end > range->end() && range->kind != Kind::mapped))
            return false;
        address = range->end();
    }
    return true;
}

std::span<std::byte> bytes_behind(std::uint64_t address)
{
    const Range& range = *the<AddressSpace>().find(address);
    auto* first =
        range.physical ? range.physical->bytes.data() : reinterpret_cast<std::byte*>(range.base);
    return std::span(first, range.size).subspan(address - range.base);
}

void move_bytes(std::uint64_t to, std::uint64_t from, std::size_t size)
{
    for (std::size_t done = 0; done < size;) {
        const auto target = bytes_behind(to + done);
        const auto source = bytes_behind(from + done);
        const std::size_t count = std::min({size - done, target.size(), source.size()});
        std::memmove(target.data(), source.data(), count);
        done += count;
    }
}

} // namespace weft::gpu_double
