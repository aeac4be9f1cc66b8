#include "tools/perf/payload.h"

#include "tools/perf/failure.h"
#include "ucs/base/text.h"

#include <algorithm>
#include <cstring>

namespace weft::perf {
namespace {

constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
constexpr std::uint64_t each_byte = 0x0101010101010101;

std::uint64_t scramble(std::uint64_t value)
{
    value *= golden;
    return value ^ value >> 29;
}

std::vector<Geometry::Piece> lay_out(const Params& params, Layout layout)
{
    if (layout != Layout::iov)
        return {{0, params.size()}};
    std::vector<Geometry::Piece> pieces;
    std::size_t offset = 0;
    for (const std::size_t length : params.pieces) {
        pieces.push_back({offset, length});
        offset += params.stride != 0 ? params.stride : length;
    }
    return pieces;
}

Geometry geometry_of(const Params& params, const BufferKind& kind)
{
    auto pieces = lay_out(params, kind.layout);
    const std::size_t extent =
        std::max<std::size_t>(pieces.back().offset + pieces.back().length, 1);
    const std::size_t pitch = round_up(extent, cache_line);
    return {kind, std::move(pieces), params.size(), params.slots(), pitch};
}

std::string difference(Bytes found, Bytes expected)
{
    if (found.size() != expected.size())
        return format("has %zu bytes instead of %zu", found.size(), expected.size());
    const auto [bad, good] = std::mismatch(found.begin(), found.end(), expected.begin());
    return format("has 0x%02x instead of 0x%02x at byte %td of %zu", static_cast<unsigned>(*bad),
                  static_cast<unsigned>(*good), bad - found.begin(), found.size());
}

} // namespace

Bytes Pattern::bytes(Seq seq, std::size_t length)
{
    // The two low bits of every byte count 1, 2, 3 with the iteration. The rest are a hash.
    const std::uint64_t low_bits = (1 + seq % 3) * each_byte;
    std::uint64_t counter = scramble(scramble(seq + 1) + source_);
    words_.resize((length + 7) / 8);
    // Pointers, since iterators make a debugging build's validation three times as slow.
    for (std::uint64_t *word = words_.data(), *end = word + words_.size(); word != end; ++word)
        *word = (scramble(counter++) & ~(3 * each_byte)) | low_bits;
    return std::as_bytes(std::span(words_)).first(length);
}

std::uint64_t Pattern::word(Seq seq, std::size_t length)
{
    std::uint64_t word = 0;
    std::memcpy(&word, bytes(seq, length).data(), length);
    return word;
}

void require_equal(const char* what, Seq seq, Bytes found, Bytes expected)
{
    if (found.size() == expected.size() &&
        (found.empty() || std::memcmp(found.data(), expected.data(), found.size()) == 0))
        return;
    fail("validation failed: " + std::string(what) + " " + std::to_string(seq) + " " +
         difference(found, expected));
}

Geometry Geometry::of_source(const Params& params)
{
    return geometry_of(params, params.send);
}

Geometry Geometry::of_target(const Params& params)
{
    // A remote address has no datatype.
    const Layout layout = params.test->one_sided() ? Layout::contig : params.recv.layout;
    return geometry_of(params, {params.recv.memory, layout});
}

void Buffer::attach(void* base)
{
    memory_ = Memory(base, geometry_.total(), geometry_.kind.memory);
    const std::vector<std::byte> zeros(std::min<std::size_t>(geometry_.total(), 1 << 20));
    for (std::size_t done = 0; done < geometry_.total(); done += zeros.size())
        memory_.write(done, Bytes(zeros).first(std::min(zeros.size(), geometry_.total() - done)));
    for (const auto& [offset, length] : geometry_.pieces)
        if (length != 0)
            last_ = offset + length - 1;
}

void Buffer::write(Seq seq, Bytes bytes, std::size_t position) const
{
    for (const auto& [offset, length] : geometry_.pieces) {
        const std::size_t skipped = std::min(position, length);
        const std::size_t count = std::min(length - skipped, bytes.size());
        memory_.write(geometry_.offset(seq) + offset + skipped, bytes.first(count));
        bytes = bytes.subspan(count);
        position -= skipped;
    }
}

Bytes Buffer::read(Seq seq)
{
    scratch_.resize(geometry_.size);
    MutableBytes rest(scratch_);
    for (const auto& [offset, length] : geometry_.pieces) {
        memory_.read(geometry_.offset(seq) + offset, rest.first(length));
        rest = rest.subspan(length);
    }
    return scratch_;
}

} // namespace weft::perf
