// One worker's way to tell device memory from the host's, and to move it.
#pragma once

#include "ucp/mem/context.h"
#include "ucp/mem/memory.h"
#include "uct/gpu/device_fragments.h"
#include "uct/gpu/stager.h"
#include "uct/gpu/stream_tasks.h"

namespace weft::ucp {

/// Which allocation some memory is in. All zeros for the host's.
using Location = uct::gpu::Location;

inline bool is_host(const Location& location)
{
    return location.vendor == nullptr;
}

/// Whether the allocation holds the whole range.
inline bool holds(const Location& location, const void* data, std::size_t length)
{
    const std::uint64_t offset = address_of(data) - location.allocation.base;
    return offset < location.allocation.length && length <= location.allocation.length - offset;
}

inline const Memory* memory_of(const ucp_request_param_t& params)
{
    return static_cast<const Memory*>(value_or(params, UCP_OP_ATTR_FIELD_MEMH, params.memh));
}

/// Whether the parameters name a memory handle that holds the whole range.
inline bool is_in_memh(const ucp_request_param_t& params, std::uint64_t address, std::size_t length)
{
    return memory_of(params) != nullptr && memory_of(params)->region->key().covers(address, length);
}

using uct::gpu::Referrers;
using uct::gpu::StreamTask;

class Devices {
public:
    /// `on_work` is called when progress() has something new to do.
    Devices(Context& context, std::function<void()> on_work, Referrers links)
        : back_ends_(context.gpus),
          stager_(context.service, context.gpus.fragment_size(),
                  {*context.memory, context.gpus.releaser, std::move(on_work), std::move(links)})
    {}

    /// False if locate() must decide. It believes the caller and the memory handle.
    /// With `at_a_glance` it calls nothing, and so knows less.
    template <bool at_a_glance = false>
    [[gnu::always_inline]] bool is_known_host(const void* data, std::size_t length,
                                              const ucp_request_param_t& params) noexcept
    {
        if (has(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE) &&
            params.memory_type != UCS_MEMORY_TYPE_UNKNOWN) {
            return params.memory_type == UCS_MEMORY_TYPE_HOST;
        }
        if (const Memory* memory = memory_of(params)) {
            return memory->location.vendor == nullptr;
        }
        return at_a_glance ? locator_.is_always_host(data, length)
                           : locator_.is_known_host(data, length);
    }

    [[gnu::always_inline]] bool is_host(const void* data, std::size_t length,
                                        const ucp_request_param_t& params)
    {
        return is_known_host(data, length, params) || ucp::is_host(locate(data, length, params));
    }

    /// Throws if it is device memory that this context cannot use. It returns when the
    /// application's "synchronous" copies and fills of that memory have finished.
    Location locate(const void* data, std::size_t length, const ucp_request_param_t& params = {});
    /// The same for a span of a pinned region. A region's many mappings are looked at only once.
    Location locate_in(const uct::Key& region, Bytes span);

    uct::gpu::StagingContext& staging_for(const Location& location)
    {
        return stager_.context_for(location);
    }

    uct::gpu::DeviceFragments& fragments_for(const Location& location);

    // These two wait for the device, and throw its failure.
    void write_now(const Location& location, void* to, Bytes from);
    std::uint64_t read_word_now(const Location& location, const void* from);

    /// As weft_worker_prepare_stream.
    void prepare_stream(void* stream);
    /// As weft_enqueue_task.
    void enqueue(void* stream, std::unique_ptr<StreamTask> task);
    // The two steps in which a worker that is being destroyed gives up its tasks.
    void stop_tasks();
    void end_tasks() { tasks_.reset(); }
    /// Set while operations begin whose stream has waited for all that they depend on.
    bool is_in_stream_order = false;

    unsigned progress() { return stager_.progress(); }
    bool is_busy() { return stager_.is_busy(); }
    /// False if there is work to progress first.
    bool arm(int eventfd) { return stager_.arm(eventfd); }
    /// Waits for what has been sent to a device, and returns a failure that is not yet reported.
    Status synchronize_uploads() { return stager_.synchronize_uploads(); }
    /// Waits for every copy of this worker's, or of every worker in the process.
    void synchronize() { stager_.synchronize(); }
    static void synchronize_process() { uct::gpu::Stager::synchronize_process(); }

private:
    uct::gpu::Locator locator_;
    uct::gpu::BackEnds& back_ends_;
    bool has_gates_ = false; ///< A stream has been prepared, and so may be waiting for this worker.
    /// For locate_in(), by the region's index: its generation, and where all of it is.
    std::map<std::uint64_t, std::pair<std::uint64_t, Location>> regions_;
    std::list<uct::gpu::DeviceFragments> fragments_; ///< They outlive the copies.
    uct::gpu::Stager stager_;
    std::unique_ptr<uct::gpu::StreamTasks> tasks_; ///< Once a stream has been prepared.
};

} // namespace weft::ucp
