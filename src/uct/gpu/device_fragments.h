// Device memory that local peers can import, for transfers between two buffers that they cannot.
#pragma once

#include "uct/gpu/back_ends.h"

#include <list>
#include <map>

namespace weft::uct::gpu {

/// One worker's, in one GPU context. It allocates one fragment when it is first needed, and all the
/// others when that is not enough, since each allocation costs every peer an import.
class DeviceFragments : NonMovable {
    struct Area;

public:
    /// One peer's claim. Those that hold or want room divide all but one fragment equally, so a
    /// peer that has stalled cannot keep all room from the others.
    class Share : NonMovable {
    public:
        explicit Share(DeviceFragments& of_pool) : pool(of_pool) {}
        ~Share() { set_wanting(false); }

        bool holds_any() const { return held_ != 0; }
        void set_wanting(bool wants) { change(wants, held_); }

        DeviceFragments& pool;

    private:
        friend DeviceFragments;
        void change(bool wants, std::size_t held);

        bool wants_ = false;
        std::size_t held_ = 0;
    };

    /// Bytes that lie together, for as long as this lives. No copy may touch them afterwards.
    class Room : NonMovable {
    public:
        Room() = default;
        ~Room();

        std::uint64_t address() const { return address_; }
        const AllocationName& allocation() const;

    private:
        friend DeviceFragments;

        Share* share_ = nullptr;
        Area* area_ = nullptr;
        std::uint64_t address_ = 0;
    };

    static constexpr std::size_t alignment = 256;

    /// It allocates nothing. `any` is some memory in the context. `has_gates` is read at each
    /// allocation, as AllocOptions::has_gates.
    DeviceFragments(BackEnds& back_ends, const Location& any, const bool& has_gates);

    const GpuContext& context() const { return context_; }
    /// As Key::gpu.
    std::uint64_t gpu() const { return gpu_; }
    std::size_t fragment_size() const { return fragment_size_; }

    /// Allocates the first fragment if there is none. False if that has failed lately.
    bool open() { return !areas_.empty() || grow(); }
    /// Why the last allocation failed.
    const std::string& failure() const { return failure_; }
    /// Fills an empty room with up to a fragment's length. False if the share must wait.
    bool reserve(Share& share, std::size_t length, Room& room);

private:
    static constexpr std::size_t shared_fragments = 8;

    struct Area {
        std::unique_ptr<OwnedAllocation> memory;
        AllocationName name;
        std::uint64_t base;
        std::size_t length;
        std::map<std::uint64_t, std::size_t> taken = {}; ///< Lengths, by address.

        /// 0 if no gap is long enough.
        std::uint64_t take(std::size_t wanted);
    };

    bool grow();

    BackEnds& back_ends_;
    const bool& has_gates_;
    const Vendor& vendor_;
    const GpuContext context_;
    const std::uint64_t gpu_;
    const std::size_t fragment_size_;
    std::list<Area> areas_;
    std::unique_ptr<OwnedAllocation> unusable_; ///< It is kept, since freeing waits for kernels.
    std::size_t active_shares_ = 0;
    Clock::time_point next_attempt_;
    std::string failure_;
};

} // namespace weft::uct::gpu
