#include "buffer.h"

#include <algorithm>
#include <random>

namespace weft::test {
namespace {

constexpr uint8_t guard_byte = 0xff;
/// A prime, so that no fragment size can shift a pattern onto itself.
constexpr size_t period = 262139;

/// One period of every pattern. Copying from a table keeps gigabytes cheap under a sanitizer.
ConstBytes noise()
{
    static const std::vector<uint8_t> table = [] {
        std::vector<uint8_t> bytes(period);
        std::minstd_rand random(period);
        for (uint8_t& byte : bytes)
            byte = static_cast<uint8_t>(1 + random() % (guard_byte - 1));
        return bytes;
    }();
    return table;
}

/// Up to `limit` bytes of a pattern, from `offset` on.
ConstBytes run_of(uint64_t seed, size_t offset, size_t limit)
{
    const size_t start = (seed % period * 7919 + offset) % period;
    return noise().subspan(start, std::min(limit, period - start));
}

testing::AssertionResult wrong_byte(ConstBytes bytes, size_t index, int expected)
{
    return testing::AssertionFailure() << "byte " << index << " of " << bytes.size() << " is "
                                       << int{bytes[index]} << ", not " << expected;
}

bool is_intact(ConstBytes guard)
{
    return std::all_of(guard.begin(), guard.end(), [](uint8_t byte) { return byte == guard_byte; });
}

} // namespace

void fill(Bytes bytes, uint64_t seed, size_t offset)
{
    for (size_t done = 0; done < bytes.size();) {
        const ConstBytes run = run_of(seed, offset + done, bytes.size() - done);
        memcpy(&bytes[done], run.data(), run.size());
        done += run.size();
    }
}

void blank(Bytes bytes)
{
    if (!bytes.empty())
        memset(bytes.data(), 0, bytes.size());
}

testing::AssertionResult holds(ConstBytes bytes, uint64_t seed, size_t offset)
{
    for (size_t done = 0; done < bytes.size();) {
        const ConstBytes run = run_of(seed, offset + done, bytes.size() - done);
        if (memcmp(&bytes[done], run.data(), run.size()) != 0) {
            const auto wrong = std::mismatch(run.begin(), run.end(), &bytes[done]).first;
            return wrong_byte(bytes, done + (wrong - run.begin()), *wrong);
        }
        done += run.size();
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult is_blank(ConstBytes bytes)
{
    if (bytes.empty() ||
        (bytes[0] == 0 && memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0))
        return testing::AssertionSuccess();
    const auto wrong = std::find_if(bytes.begin(), bytes.end(), [](uint8_t b) { return b != 0; });
    return wrong_byte(bytes, wrong - bytes.begin(), 0);
}

Buffer::Buffer(size_t size) : storage_(size + 2 * guard_size)
{
    memset(storage_.data(), guard_byte, guard_size);
    memset(data() + size, guard_byte, guard_size);
}

Buffer::Buffer(size_t size, uint64_t seed) : Buffer(size)
{
    fill(bytes(), seed);
}

Buffer::~Buffer()
{
    if (storage_.empty())
        return;
    EXPECT_TRUE(is_intact(ConstBytes(storage_).first(guard_size))) << "write before a buffer";
    EXPECT_TRUE(is_intact(ConstBytes(storage_).last(guard_size))) << "write after a buffer";
}

} // namespace weft::test
