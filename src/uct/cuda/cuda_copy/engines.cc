#include "uct/cuda/cuda_copy/engines.h"

#include "uct/cuda/base/pointer.h"

namespace weft::uct::cuda {
namespace {

constexpr std::size_t max_inlined_length = 24 * kib;

bool is_on_host(std::uint64_t address)
{
    return extent_at(address).is_host();
}

/// The driver gives a rectangle to a copy engine, unless it has only one row.
void start_two_rows(std::uint64_t to, std::uint64_t from, std::size_t width, CUstream stream)
{
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.srcDevice = from;
    rows.dstDevice = to;
    rows.WidthInBytes = rows.srcPitch = rows.dstPitch = width;
    rows.Height = 2;
    check(driver.cuMemcpy2DAsync_v2(&rows, stream), "start a CUDA copy");
}

/// An odd length takes a second rectangle, which repeats one byte. It needs two bytes at least.
void start_as_rows(const Copy& copy, CUstream stream)
{
    start_two_rows(copy.to, copy.from, copy.length / 2, stream);
    if (copy.length % 2 != 0) {
        start_two_rows(copy.to + copy.length - 2, copy.from + copy.length - 2, 1, stream);
    }
}

} // namespace

bool touches_host(const Copy& copy)
{
    return is_on_host(copy.from) || is_on_host(copy.to);
}

bool deserves_bounce(const Copy& copy)
{
    if (copy.length < 2 || copy.length > max_bounce_length) {
        return false;
    }
    const Extent from = extent_at(copy.from);
    const Extent to = extent_at(copy.to);
    return !from.is_host() && !to.is_host() && from.ordinal == to.ordinal;
}

void start_copy(const Copy& copy, CUstream stream)
{
    if (copy.length >= 2 && copy.length <= max_inlined_length && is_on_host(copy.from)) {
        start_as_rows(copy, stream);
    } else if (copy.length != 0) {
        check(driver.cuMemcpyAsync(copy.to, copy.from, copy.length, stream), "start a CUDA copy");
    }
}

} // namespace weft::uct::cuda
