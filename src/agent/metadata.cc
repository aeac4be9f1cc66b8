// The layout is a magic text, 64-bit words and counted texts, and a checksum of all that.
#include "agent/metadata.h"

#include <algorithm>
#include <cstring>

namespace weft::agent::detail {
namespace {

constexpr std::string_view magic = "weft-agent";
constexpr std::uint64_t version = 2;

/// UCP reads addresses and keys without being told their length, but never beyond these.
constexpr std::size_t max_address = 4096;
constexpr std::size_t max_key = 1024;

/// FNV-1a. It is there for accidents, such as bytes that were cut short or passed as text.
std::uint64_t checksum(std::string_view bytes)
{
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char byte : bytes) {
        hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
    }
    return hash;
}

void require_sound(bool is_sound)
{
    if (!is_sound) {
        throw Error(Errc::invalid_argument, "the metadata is damaged or cut short, or is not a "
                                            "Weft agent's; pass on its bytes unchanged");
    }
}

struct Writer {
    std::string bytes{magic};

    void word(std::uint64_t value) { bytes.append(reinterpret_cast<char*>(&value), sizeof value); }
    void text(std::string_view value)
    {
        word(value.size());
        bytes += value;
    }
};

struct Reader {
    std::string_view rest;

    std::string_view take(std::uint64_t length)
    {
        require_sound(length <= rest.size());
        return std::exchange(rest, rest.substr(length)).substr(0, length);
    }

    std::uint64_t word()
    {
        std::uint64_t value = 0;
        std::memcpy(&value, take(sizeof value).data(), sizeof value);
        return value;
    }

    std::string text() { return std::string(take(word())); }

    std::string padded_text(std::size_t size)
    {
        std::string value = text();
        value.resize(std::max(size, value.size()));
        return value;
    }
};

void write_region(Writer& out, const RegionRecord& record)
{
    const RegionInfo& info = record.info;
    for (const std::uint64_t value :
         {std::uint64_t{info.kind == Kind::vram}, info.address, info.length, info.device,
          std::uint64_t{info.read_only}, info.id}) {
        out.word(value);
    }
    out.text(info.label);
    out.text(record.key);
}

std::shared_ptr<RegionRecord> read_region(Reader& in, const std::string& owner)
{
    auto record = std::make_shared<RegionRecord>();
    RegionInfo& info = record->info;
    info.kind = in.word() != 0 ? Kind::vram : Kind::dram;
    info.address = in.word();
    info.length = in.word();
    require_sound(info.length <= UINT64_MAX - info.address);
    info.device = in.word();
    info.read_only = in.word() != 0;
    info.id = in.word();
    info.label = in.text();
    info.owner = owner;
    record->key = in.padded_text(max_key);
    return record;
}

/// What follows the version, once the whole has been checked.
Reader open_body(std::string_view bytes)
{
    require_sound(bytes.size() >= sizeof(std::uint64_t));
    const std::size_t end = bytes.size() - sizeof(std::uint64_t);
    Reader in{bytes.substr(0, end)};
    require_sound(Reader{bytes.substr(end)}.word() == checksum(in.rest) &&
                  in.take(magic.size()) == magic);
    if (const std::uint64_t theirs = in.word(); theirs != version) {
        throw Error(Errc::unsupported, "the metadata has version " + std::to_string(theirs) +
                                           " and this agent reads " + std::to_string(version) +
                                           "; run the same release of Weft on both sides");
    }
    return in;
}

} // namespace

std::string encode_metadata(const Peer& agent)
{
    Writer out;
    out.word(version);
    out.text(agent.name);
    out.word(agent.incarnation);
    out.word(agent.addresses.size());
    for (const std::string& address : agent.addresses) {
        out.text(address);
    }
    for (const auto& [id, record] : agent.regions.all()) {
        if (is_memory(record->info.kind)) {
            write_region(out, *record);
        }
    }
    out.word(checksum(out.bytes));
    return std::move(out.bytes);
}

std::shared_ptr<Peer> decode_metadata(std::string_view bytes)
{
    Reader in = open_body(bytes);
    auto peer = std::make_shared<Peer>();
    peer->name = in.text();
    peer->incarnation = in.word();
    const std::uint64_t workers = in.word();
    require_sound(workers != 0 && workers <= max_workers);
    while (peer->addresses.size() < workers) {
        peer->addresses.push_back(in.padded_text(max_address));
    }
    while (!in.rest.empty()) {
        peer->regions.add(read_region(in, peer->name));
    }
    return peer;
}

} // namespace weft::agent::detail
