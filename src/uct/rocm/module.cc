// The entry point of the ROCm module, which is rocm_copy and rocm_ipc.
#include "ucs/base/text.h"
#include "uct/gpu/kit/shared_pins.h"
#include "uct/rocm/memory.h"
#include "uct/rocm/null_streams.h"
#include "uct/rocm/pointer.h"
#include "uct/rocm/queue.h"

#include <cstdio>

namespace weft::uct::rocm {
namespace {

using kit::guarded;
using kit::guarded_clean_up;

void pin(const GpuContext& context, MutableBytes pages)
{
    const DeviceScope scope(context);
    check(hip.hipHostRegister(pages.data(), pages.size(), hipHostRegisterPortable),
          format("pin %s of host memory for ROCm", size_text(pages.size()).c_str()));
}

void unpin(void* start)
{
    const RelaxedCaptureMode relaxed;
    warn_on_failure(hip.hipHostUnregister(start), "unpin host memory");
}

class RocmDevice final : public Device {
public:
    RocmDevice() { bind_runtime(); }

    Result describe(std::span<char> text) override
    {
        return guarded(
            [&] { std::snprintf(text.data(), text.size(), "%s", describe_gpus().c_str()); });
    }

    Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) override
    {
        return guarded([&] { allocation = rocm::classify(address, length); });
    }

    Result synchronize_memops(const Allocation& allocation, Exposure /*exposure*/) override
    {
        return guarded([&] { null_streams_.await(allocation.context); });
    }

    Result allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& /*options*/,
                    Allocation& allocation) override
    {
        return guarded([&] { allocation = rocm::allocate(type, length); });
    }

    void release(const Allocation& allocation) override
    {
        guarded_clean_up([&] { rocm::release(allocation); });
    }

    Result pin_host(const GpuContext& context, MutableBytes pages) override
    {
        return guarded([&] { pins_.add(pages, [&] { pin(context, pages); }); });
    }

    void unpin_host(const GpuContext& /*context*/, MutableBytes pages) override
    {
        guarded_clean_up([&] { pins_.remove(pages, unpin); });
    }

    Result export_memory(const Allocation& allocation, std::span<SharedPart> parts,
                         std::span<int> descriptors, std::size_t& count) override
    {
        return guarded([&] {
            parts[0] = rocm::export_memory(allocation);
            descriptors[0] = -1;
            count = 1;
        });
    }

    Result import_memory(const GpuContext& context, std::span<const SharedPart> parts,
                         std::span<const int> /*descriptors*/, Imported& imported) override
    {
        return guarded([&] { imported = rocm::import_memory(context, parts); });
    }

    void close_import(const GpuContext& context, const Imported& imported) override
    {
        guarded_clean_up([&] { rocm::close_import(context, imported); });
    }

    Result check_dmabuf_support() override
    {
        // Only where the call is missing does it matter whether there is a GPU, which takes a
        // start.
        return guarded([] {
            require_hip();
            if (hip.hsa.export_dmabuf == nullptr) {
                count_gpus();
                require_dmabuf_support();
            }
        });
    }

    Result export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                         bool /*is_vouched_for*/, int& descriptor, std::uint64_t& offset) override
    {
        return guarded(
            [&] { descriptor = rocm::export_dmabuf(allocation, address, length, offset); });
    }

    Result open_queue(const GpuContext& context, DeviceQueue*& queue) override
    {
        return guarded([&] { queue = rocm::open_queue(context); });
    }

private:
    kit::SharedPins pins_;
    NullStreams null_streams_;
};

} // namespace

// A label gives it the plain name, since Result is no type for C linkage.
Result open_device(const DeviceServices& services, Device*& device) asm("weft_open_device");

Result open_device(const DeviceServices& services, Device*& device)
{
    return kit::open_only<RocmDevice>(services, device);
}

static_assert(std::is_same_v<decltype(&open_device), DeviceEntry>);

} // namespace weft::uct::rocm
