// The entry point of the Level Zero module, which is ze_copy.
#include "uct/ze/memory.h"
#include "uct/ze/queue.h"

#include <cstdio>

namespace weft::uct::ze {
namespace {

using kit::guarded;
using kit::guarded_clean_up;

constexpr Result no_ipc{UCS_ERR_UNSUPPORTED, "Weft has no IPC transport for Level Zero"};

class ZeDevice final : public Device {
public:
    ZeDevice() { bind_loader(); }

    Result describe(std::span<char> text) override
    {
        return guarded(
            [&] { std::snprintf(text.data(), text.size(), "%s", describe_gpus().c_str()); });
    }

    Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) override
    {
        return guarded([&] { allocation = ze::classify(address, length); });
    }

    Result allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options,
                    Allocation& allocation) override
    {
        return guarded([&] { allocation = own_.allocate(type, length, options); });
    }

    void release(const Allocation& allocation) override
    {
        guarded_clean_up([&] { own_.release(allocation); });
    }

    Result pin_host(const GpuContext& context, MutableBytes pages) override
    {
        return guarded([&] { Gpu::at(context).platform.pin(pages); });
    }

    void unpin_host(const GpuContext& context, MutableBytes pages) override
    {
        guarded_clean_up([&] { Gpu::at(context).platform.unpin(pages); });
    }

    Result export_memory(const Allocation&, std::span<SharedPart>, std::span<int>,
                         std::size_t&) override
    {
        return no_ipc;
    }

    Result import_memory(const GpuContext&, std::span<const SharedPart>, std::span<const int>,
                         Imported&) override
    {
        return no_ipc;
    }

    void close_import(const GpuContext&, const Imported&) override {}

    Result check_dmabuf_support() override { return guarded(require_dmabuf_support); }

    Result export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                         bool is_vouched_for, int& descriptor, std::uint64_t& offset) override
    {
        return guarded([&] {
            kit::require_within(vendor, allocation, address, length);
            descriptor = own_.export_dmabuf(allocation, is_vouched_for).release();
            offset = address - allocation.base;
        });
    }

    Result open_queue(const GpuContext& context, DeviceQueue*& queue) override
    {
        return guarded([&] { queue = ze::open_queue(Gpu::at(context)); });
    }

private:
    OwnMemory own_;
};

} // namespace

// A label gives it the plain name, since Result is no type for C linkage.
Result open_device(const DeviceServices& services, Device*& device) asm("weft_open_device");

Result open_device(const DeviceServices& services, Device*& device)
{
    return kit::open_only<ZeDevice>(services, device);
}

static_assert(std::is_same_v<decltype(&open_device), DeviceEntry>);

} // namespace weft::uct::ze
