#include "uct/cuda/cuda_copy/pins.h"

#include "ucs/base/text.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"

#include <algorithm>

namespace weft::uct::cuda {
namespace {

bool is_pinned(MutableBytes pages)
{
    const Extent extent = extent_at(address_of(pages.data()));
    return extent.kind == Kind::pinned && extent.covers(address_of(pages.data()), pages.size());
}

/// For every context, for as long as `context` lives.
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

} // namespace

PinnedPages::PinnedPages(const GpuContext& context, std::size_t length)
    : context_(context), pages_(Mapping::of_zeros(length))
{
    pin(context_, {pages_.data(), pages_.size()});
}

PinnedPages::~PinnedPages()
{
    guarded_clean_up([&] { unpin(context_, {pages_.data(), pages_.size()}); });
}

void HostPins::add(const GpuContext& context, MutableBytes pages)
{
    const std::lock_guard lock(mutex_);
    if (const auto shared = find(pages); shared != pins_.end()) {
        if (shared->users.empty()) {
            throw Error(UCS_ERR_BUSY, "cannot pin host memory: it is being unpinned");
        }
        revive(*shared, context);
        shared->users.push_back(context);
    } else if (!is_pinned(pages)) { // What the application has pinned stays its own affair.
        Pin fresh{pages, context, {context}};
        pins_.reserve(pins_.size() + 1);
        pin(context, pages);
        pins_.push_back(std::move(fresh));
    }
}

/// Unpinning waits for kernels, which may wait for another thread's add(), so it holds no lock.
void HostPins::remove(const GpuContext& context, MutableBytes pages)
{
    std::unique_lock held(mutex_);
    const auto shared = find(pages);
    if (shared == pins_.end() || shared->users.empty()) {
        return;
    }
    std::vector<GpuContext>& users = shared->users;
    if (const auto user = std::find(users.begin(), users.end(), context); user != users.end()) {
        users.erase(user);
    }
    if (users.empty()) {
        const Pin last{shared->pages, shared->owner, {}};
        held.unlock();
        guarded_clean_up([&] { unpin(last.owner, last.pages); });
        held.lock();
        pins_.erase(find(last.pages));
    } else if (const auto heir = std::find_if(users.begin(), users.end(), is_alive);
               heir != users.end()) {
        revive(*shared, *heir);
    }
}

std::vector<HostPins::Pin>::iterator HostPins::find(MutableBytes pages)
{
    return std::find_if(pins_.begin(), pins_.end(), [&](const Pin& known) {
        const Extent extent{.base = address_of(known.pages.data()), .length = known.pages.size()};
        return extent.covers(address_of(pages.data()), pages.size());
    });
}

void HostPins::revive(Pin& shared, const GpuContext& heir)
{
    if (!is_alive(shared.owner)) {
        pin(heir, shared.pages);
        shared.owner = heir;
    }
}

} // namespace weft::uct::cuda
