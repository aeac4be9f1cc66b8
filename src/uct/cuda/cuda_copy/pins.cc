#include "uct/cuda/cuda_copy/pins.h"

#include "ucs/base/text.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/gpu/kit/shared_pins.h"

namespace weft::uct::cuda {
namespace {

/// The pin serves every context, for as long as `context` lives.
void pin(const GpuContext& context, MutableBytes pages)
{
    const ContextScope scope(context);
    check(driver.cuMemHostRegister_v2(pages.data(), pages.size(),
                                      CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
          format("pin %s of host memory for CUDA", size_text(pages.size()).c_str()));
}

void unpin(const GpuContext& context, MutableBytes pages)
{
    if (is_alive(context)) {
        const ContextScope scope(context);
        warn_on_failure(driver.cuMemHostUnregister(pages.data()), "unpin host memory");
    }
}

/// What the application has pinned is left for it to unpin.
bool pin_unless_pinned(const GpuContext& context, MutableBytes pages)
{
    const Extent extent = extent_at(address_of(pages.data()));
    if (extent.kind == Kind::pinned && extent.covers(address_of(pages.data()), pages.size())) {
        return false;
    }
    pin(context, pages);
    return true;
}

using Pins = kit::SharedPins<pin_unless_pinned, unpin, is_alive>;

} // namespace

PinnedPages::PinnedPages(const GpuContext& context, std::size_t length)
    : context_(context), pages_(Mapping::of_zeros(length))
{
    pin(context_, pages_.bytes());
}

PinnedPages::~PinnedPages()
{
    guarded_clean_up([&] { unpin(context_, pages_.bytes()); });
}

void pin_host(const GpuContext& context, MutableBytes pages)
{
    kit::singleton<Pins>().add(context, pages);
}

void unpin_host(const GpuContext& context, MutableBytes pages)
{
    kit::singleton<Pins>().remove(context, pages);
}

} // namespace weft::uct::cuda
