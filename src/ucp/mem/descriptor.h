// How a peer can reach some memory: in an RTS, in an RTR, and in a packed key.
#pragma once

#include "uct/api/mover.h"

namespace weft::ucp {

/// On the wire it is a row of parts, each with a tag and a length. A part of all zeros is left out,
/// and a reader passes over one that it does not know, so that a later release can add others.
struct Descriptor {
    static constexpr std::size_t max_packed = 1024;

    /// Returns the place after it.
    std::byte* pack(std::byte* to) const;
    /// False if the bytes are malformed.
    [[nodiscard]] bool unpack(Bytes bytes);

    bool is_mappable() const { return key.file_offset != 0; }
    bool is_importable() const { return key.allocation.fd_server != 0; }
    bool is_registered() const { return key.adapters.adapters != 0; }

    uct::Key key{};            ///< Five parts: region, adapters' keys, allocation, GPU, fabric.
    std::uint64_t address = 0; ///< Of a rendezvous buffer, if the peer may copy it directly.
    uct::RegionName grant{};   ///< The peer's GPU may write only while this region is registered.
    uct::Key fragments{};      ///< The region of the sender's staging fragments.
};

/// A key as the application passes it to a peer.
ByteVector pack_key(const uct::Key& key);
/// Throws if the bytes are damaged.
uct::Key unpack_key(const void* bytes);

} // namespace weft::ucp
