// The importer's half of sharing device memory with one peer on another host: the fabric handles
// that the peer's FabricExports has given, by the owner's addresses.
//
// They serve only for reading. An import holds its memory, so a read of a part that its owner has
// just freed gives stale bytes and harms nobody.
#pragma once

#include "uct/gpu/copy_stream.h"

#include <map>

namespace weft::uct::gpu {

/// Only its worker's thread calls it. A segment's `remote` is the owner's address.
class FabricImports : NonMovable {
public:
    using Segments = std::span<const Segment>;

    explicit FabricImports(Releaser& releaser) : releaser_(releaser) {}

    // The owner's changes. False if no sound owner would have made that one.
    [[nodiscard]] bool add(std::uint64_t base, const SharedPart& shared);
    [[nodiscard]] bool drop(std::uint64_t base);

    /// It counts those changes.
    std::uint64_t version() const { return version_; }
    /// For segments that parts held at that version: whether the same ones still do.
    bool is_unchanged(Segments segments, std::uint64_t since) const;
    /// The first `most` ranges that no part holds. Close neighbours are joined.
    std::vector<AddressRange> missing_for(Segments segments, std::size_t most) const;

    bool is_open(Segments segments, const GpuContext& context) const;
    /// Imports the parts that the segments touch. Throws if it cannot, or if one is missing.
    void open(Segments segments, Device& device, const GpuContext& context);
    /// Adds the copies from parts that are open, and returns their mark. `allocation` is as for
    /// CopyStream::add.
    std::uint64_t read(Segments segments, const GpuContext& context, CopyStream& stream,
                       std::uint64_t allocation) const;

private:
    struct Opening {
        GpuContext context;
        std::shared_ptr<const void> mapping;
        std::shared_ptr<const Import> import;
    };

    struct Part {
        const Opening* opening_in(const GpuContext& context) const;

        std::uint64_t base;
        SharedPart shared;
        std::uint64_t added_at; ///< A version.
        std::vector<Opening> openings = {};
    };

    Releaser& releaser_;
    std::map<std::uint64_t, Part> parts_; ///< By their ends. None overlaps another.
    std::uint64_t version_ = 0;
};

} // namespace weft::uct::gpu
