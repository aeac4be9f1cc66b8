#include "ucp/mem/packed_key.h"

#include "uct/cm/address.h"

namespace weft::ucp {
namespace {

constexpr std::uint32_t key_magic = 0x59454b57; // "WKEY"

struct PackedKey {
    std::uint32_t magic;
    std::uint32_t version;
    uct::Key key;
    std::uint64_t checksum;

    std::uint64_t expected_checksum() const
    {
        return weft::checksum(bytes_of(*this).first(offsetof(PackedKey, checksum)));
    }
};

void require_sound(bool condition)
{
    if (!condition) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "the packed key is damaged or cut short, or is not Weft's");
    }
}

} // namespace

uct::Key unpack_key(const void* bytes)
{
    require_sound(bytes != nullptr && load<std::uint32_t>(bytes) == key_magic);
    const auto packed = load<PackedKey>(bytes);
    uct::require_wire_version(packed.version);
    require_sound(packed.checksum == packed.expected_checksum() &&
                  packed.key.memory_type < UCS_MEMORY_TYPE_LAST);
    return packed.key;
}

ByteVector pack_key(const uct::Key& key)
{
    PackedKey packed{key_magic, uct::wire_version, key, 0};
    packed.checksum = packed.expected_checksum();
    return {bytes_of(packed).begin(), bytes_of(packed).end()};
}

} // namespace weft::ucp
