#include "uct/gpu/kit/module.h"

#include "ucs/base/text.h"
#include "ucs/os/fd.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>

namespace weft::uct::kit {
namespace {

/// For a call that the vendor may have left out.
template <class Function, class... Arguments>
Result call_if_present(Function function, const Arguments&... arguments) noexcept
{
    return function != nullptr ? guarded([&] { function(arguments...); }) : Result{};
}

void require_ipc()
{
    if (backend.export_memory == nullptr) {
        throw Error(UCS_ERR_UNSUPPORTED, format("Weft has no IPC transport for %s", backend.name));
    }
}

void require_stream_order()
{
    if (backend.make_gate == nullptr) {
        throw Error(UCS_ERR_UNSUPPORTED, format("Weft has no stream order for %s", backend.name));
    }
}

class BackendDevice final : public Device {
public:
    explicit BackendDevice(const DeviceServices& given)
    {
        if (given.version != DeviceServices::current_version) {
            throw Error(UCS_ERR_UNSUPPORTED, "a GPU module is from another release than libucp",
                        "install Weft again");
        }
        services = given;
        backend.load_driver();
    }

    Result describe(std::span<char> text) override
    {
        return guarded([&] {
            std::string lines;
            for (int ordinal = 0, count = backend.count_gpus(); ordinal < count; ++ordinal) {
                lines += format("GPU %d: %s\n", ordinal, backend.describe_gpu(ordinal).c_str());
            }
            std::snprintf(text.data(), text.size(), "%s", lines.c_str());
        });
    }

    Result classify(std::uint64_t address, std::size_t length, Allocation& allocation) override
    {
        return guarded([&] { allocation = backend.classify(address, length); });
    }

    Result identify_gpu(const GpuContext& context, std::uint64_t& gpu) override
    {
        return guarded([&] {
            const std::string bus =
                backend.bus_address != nullptr ? backend.bus_address(context) : "";
            gpu = 0;
            for (const char letter : bus) {
                gpu = gpu * 131 + static_cast<unsigned char>(letter);
            }
            gpu |= std::uint64_t{1} << 63;
        });
    }

    Result synchronize_memops(const Allocation& allocation, Exposure exposure) override
    {
        return call_if_present(backend.synchronize_memops, allocation, exposure);
    }

    void prepare(const GpuContext* context) override
    {
        warn_on_failure(call_if_present(backend.prepare, context));
    }

    /// It fails only in a context that has faulted or gone, where no kernel runs.
    void await_idle(const GpuContext& context) override
    {
        static_cast<void>(call_if_present(backend.await_idle, context));
    }

    Result check_access(const GpuContext& context, Accessor accessor, Bytes range) override
    {
        return call_if_present(backend.check_access, context, accessor, range);
    }

    Result allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options,
                    Allocation& allocation) override
    {
        return guarded([&] {
            if (type >= UCS_MEMORY_TYPE_LAST || (backend.types >> type & 1) == 0) {
                throw Error(UCS_ERR_UNSUPPORTED,
                            format("%s has no memory of type %d", backend.name, type));
            }
            if (length == 0 || length > std::size_t{1} << 56) {
                throw Error(length == 0 ? UCS_ERR_INVALID_PARAM : UCS_ERR_NO_MEMORY,
                            format("cannot allocate %zu bytes of %s memory", length, backend.name));
            }
            allocation = backend.allocate(type, length, options);
        });
    }

    void release(const Allocation& allocation) override
    {
        guarded_clean_up([&] { backend.release(allocation); });
    }

    Result pin_host(const GpuContext& context, MutableBytes pages) override
    {
        return guarded([&] { backend.pin_host(context, pages); });
    }

    void unpin_host(const GpuContext& context, MutableBytes pages) override
    {
        guarded_clean_up([&] { backend.unpin_host(context, pages); });
    }

    Result export_memory(const Allocation& allocation, SharedPart& part, int& descriptor) override
    {
        descriptor = -1;
        const Result result = guarded([&] {
            require_ipc();
            if (allocation.unshareable != nullptr) {
                throw Error(UCS_ERR_UNSUPPORTED, format("cannot export %s memory: %s", backend.name,
                                                        allocation.unshareable));
            }
            part = backend.export_memory(allocation, descriptor);
        });
        if (result.status != UCS_OK) {
            const Fd closed(std::exchange(descriptor, -1));
        }
        return result;
    }

    Result import_memory(const GpuContext& context, const SharedPart& part, int descriptor,
                         Imported& imported) override
    {
        return guarded([&] {
            require_ipc();
            imported = backend.import_memory(context, part, descriptor);
        });
    }

    Result join_imports(const GpuContext& context, std::span<const Bytes> imports,
                        Imported& joined) override
    {
        return guarded([&] {
            if (backend.join_imports == nullptr) {
                throw Error(UCS_ERR_UNSUPPORTED,
                            format("%s cannot map several imports as one", backend.name));
            }
            joined = backend.join_imports(context, imports);
        });
    }

    void close_import(const GpuContext& context, const Imported& imported) override
    {
        warn_on_failure(call_if_present(backend.close_import, context, imported));
    }

    Result check_dmabuf_support() override { return call_if_present(backend.check_dmabuf_support); }

    Result export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                         bool is_vouched_for, int& descriptor, std::uint64_t& offset) override
    {
        return guarded([&] {
            require_within(allocation, address, length);
            const DmaBuf made =
                backend.export_dmabuf(allocation, {pointer_to(address), length}, is_vouched_for);
            descriptor = made.descriptor;
            offset = made.offset;
            fcntl(descriptor, F_SETFD,
                  FD_CLOEXEC); // A child that inherited it would hold the memory.
        });
    }

    Result open_queue(const GpuContext& context, DeviceQueue*& queue) override
    {
        return guarded([&] { queue = backend.open_queue(context); });
    }

    Result prepare_stream(void* stream, GpuContext& context) override
    {
        return guarded([&] {
            require_stream_order();
            context = backend.prepare_stream(stream);
        });
    }

    Result make_gate(void* stream, StreamGate*& gate) override
    {
        return guarded([&] {
            require_stream_order();
            gate = backend.make_gate(stream);
        });
    }
};

} // namespace

// The asm label gives it an unmangled name, since a function with C linkage cannot return Result.
Result open_device(const DeviceServices& given, Device*& device) asm("weft_open_device");

Result open_device(const DeviceServices& given, Device*& device)
{
    return guarded([&] { device = &singleton<BackendDevice>(given); });
}

static_assert(std::is_same_v<decltype(&open_device), DeviceEntry>);

} // namespace weft::uct::kit
