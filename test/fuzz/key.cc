// A packed key, and the check that a target makes of the access which a peer asks for.
#include "fuzz.h"

#include "ucp/mem/descriptor.h"
#include "uct/base/memory_domain.h"

namespace weft::fuzz {
namespace {

void ask_for_access(const uct::Key& key, Bytes& input)
{
    static uct::MemoryDomain domain;
    static std::array<std::byte, 256> memory;
    static const auto region = domain.expose(memory.data(), memory.size(), uct::may_read);
    const uct::RegionName name = draw_flag(input) ? region->key().name : key.name;
    const std::uint64_t address = address_of(memory.data()) + key.address;
    const bool is_inside =
        key.address <= memory.size() && key.length <= memory.size() - key.address;
    expect((domain.pin(name, address, key.length, key.rights).status() == UCS_OK) ==
               (name == region->key().name && is_inside && (key.rights & ~uct::may_read) == 0),
           "exactly the accesses within a region and its rights are allowed");
}

} // namespace

void fuzz(Bytes input)
{
    const auto key = draw<uct::Key>(input);
    ask_for_access(key, input);
    const ByteVector good = ucp::pack_key(key);
    ByteVector packed = good;
    for (std::byte& byte : packed) {
        byte ^= draw<std::byte>(input);
    }
    uct::Key unpacked{};
    const bool is_taken = accepts([&] { unpacked = ucp::unpack_key(packed.data()); });
    expect(is_taken == (packed == good && key.memory_type < UCS_MEMORY_TYPE_LAST),
           "exactly the sound keys are taken");
    expect(!is_taken || ucp::pack_key(unpacked) == good, "a key survives packing");
}

} // namespace weft::fuzz
