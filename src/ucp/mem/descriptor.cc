#include "ucp/mem/descriptor.h"

#include "uct/cm/address.h"

namespace weft::ucp {
namespace {

struct PartHeader {
    std::uint32_t tag;
    std::uint32_t length; ///< A part may grow at its end.
};

/// By tag.
template <class SomeDescriptor>
auto parts_of(SomeDescriptor& descriptor)
{
    using Byte = std::conditional_t<std::is_const_v<SomeDescriptor>, const std::byte, std::byte>;
    const auto part = [](auto& record, std::size_t length = 0) {
        return std::span(reinterpret_cast<Byte*>(&record), length != 0 ? length : sizeof record);
    };
    constexpr std::size_t region = offsetof(uct::Key, allocation);
    return std::array{part(descriptor.key, region),    part(descriptor.key.adapters),
                      part(descriptor.key.allocation), part(descriptor.address),
                      part(descriptor.grant),          part(descriptor.fragments, region),
                      part(descriptor.key.gpu),        part(descriptor.key.fabric)};
}

constexpr std::uint32_t key_magic = 0x59454b57; // "WKEY"

/// A descriptor follows, and then a checksum of both. The API gives a packed key no length, so the
/// header's own must be known to be sound before anything more is read.
struct KeyHeader {
    std::uint32_t magic;
    std::uint32_t version;
    std::uint32_t length;
    std::uint32_t inverted_length;
};

void require_sound(bool condition)
{
    if (!condition) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "the packed key is damaged or cut short, or is not Weft's");
    }
}

} // namespace

std::byte* Descriptor::pack(std::byte* to) const
{
    static_assert(sizeof key.adapters % 8 == 0, "each part is read in whole words");
    std::uint32_t tag = 0;
#pragma GCC unroll 8
    for (const Bytes part : parts_of(*this)) {
        std::uint64_t any = 0;
#pragma GCC unroll 8
        for (std::size_t at = 0; at < part.size(); at += sizeof any) {
            any |= load<std::uint64_t>(&part[at]);
        }
        if (any != 0) {
            const PartHeader header{tag, static_cast<std::uint32_t>(part.size())};
            to = copy_bytes(store(to, header), part);
        }
        ++tag;
    }
    return to;
}

bool Descriptor::unpack(Bytes bytes)
{
    const auto parts = parts_of(*this);
    for (PartHeader header{}; !bytes.empty(); bytes = bytes.subspan(header.length)) {
        if (!take(bytes, header) || header.length > bytes.size()) {
            return false;
        }
        const MutableBytes part = header.tag < parts.size() ? parts[header.tag] : MutableBytes();
        if (header.length < part.size()) {
            return false;
        }
        copy_bytes(part.data(), bytes.first(part.size()));
    }
    return true;
}

ByteVector pack_key(const uct::Key& key)
{
    std::array<std::byte, Descriptor::max_packed> room;
    const Bytes parts(room.data(), Descriptor{key}.pack(room.data()));
    const auto length = static_cast<std::uint32_t>(parts.size());
    ByteVector packed;
    append(packed, bytes_of(KeyHeader{key_magic, uct::wire_version, length, ~length}));
    append(packed, parts);
    append(packed, bytes_of(checksum(packed)));
    return packed;
}

uct::Key unpack_key(const void* bytes)
{
    require_sound(bytes != nullptr && load<std::uint32_t>(bytes) == key_magic);
    const auto header = load<KeyHeader>(bytes);
    uct::require_wire_version(header.version);
    require_sound(header.length == ~header.inverted_length &&
                  header.length <= Descriptor::max_packed);
    const Bytes packed = bytes_at(bytes, sizeof header + header.length);
    Descriptor descriptor;
    require_sound(load<std::uint64_t>(packed.data() + packed.size()) == checksum(packed) &&
                  descriptor.unpack(packed.subspan(sizeof header)) &&
                  descriptor.key.memory_type < UCS_MEMORY_TYPE_LAST);
    return descriptor.key;
}

} // namespace weft::ucp
