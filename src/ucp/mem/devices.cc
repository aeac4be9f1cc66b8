#include "ucp/mem/devices.h"

namespace weft::ucp {
namespace {

void finish_copies(uct::gpu::CopyStream& stream, std::uint32_t earlier_failures)
{
    stream.wait_for();
    if (stream.failures() != earlier_failures) {
        throw Error(stream.last_failure(), "a copy between the host and a GPU has failed");
    }
}

} // namespace

Location Devices::locate(const void* data, std::size_t length, const ucp_request_param_t& params)
{
    const auto claimed = value_or(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE, params.memory_type,
                                  UCS_MEMORY_TYPE_UNKNOWN);
    const Memory* memory = memory_of(params);
    if (claimed == UCS_MEMORY_TYPE_HOST ||
        (memory != nullptr && memory->location.vendor == nullptr)) {
        return {};
    }
    if (claimed != UCS_MEMORY_TYPE_UNKNOWN) {
        back_ends_.require(claimed);
    }
    Location location = memory != nullptr && holds(memory->location, data, length)
                            ? memory->location
                            : locator_.locate(data, length);
    if (location.vendor != nullptr) {
        back_ends_.require(location.allocation.type);
        if (!is_in_stream_order) {
            synchronize_memops(location, uct::Exposure::transfer);
        }
    }
    return location;
}

Location Devices::locate_in(const uct::Key& region, Bytes span)
{
    const Location first = locate(span.data(), 1);
    if (ucp::is_host(first) || holds(first, span.data(), span.size())) {
        return first;
    }
    auto& [generation, whole] = regions_[region.name.index];
    if (generation != region.name.generation) {
        whole = locate(pointer_to(region.address), region.length);
        generation = region.name.generation;
    } else if (!is_in_stream_order) {
        synchronize_memops(whole, uct::Exposure::transfer);
    }
    return whole;
}

uct::gpu::DeviceFragments& Devices::fragments_for(const Location& location)
{
    for (uct::gpu::DeviceFragments& known : fragments_) {
        if (known.context() == location.allocation.context) {
            return known;
        }
    }
    return fragments_.emplace_back(back_ends_, location, has_gates_);
}

void Devices::write_now(const Location& location, void* to, Bytes from)
{
    uct::gpu::StagingContext& staging = staging_for(location);
    const std::uint32_t failures = staging.h2d.failures();
    for (std::size_t done = 0; done < from.size();) {
        const MutableBytes room = staging.reserve_upload(address_of(to) + done, from.size() - done);
        copy_bytes(room.data(), from.subspan(done, room.size()));
        staging.commit_upload(address_of(to) + done, room.size(), done != 0);
        done += room.size();
    }
    finish_copies(staging.h2d, failures);
}

/// It borrows the room for an upload, which unlike that for a download can always be had.
std::uint64_t Devices::read_word_now(const Location& location, const void* from)
{
    uct::gpu::StagingContext& staging = staging_for(location);
    const std::uint32_t failures = staging.d2h.failures();
    const MutableBytes room = staging.reserve_upload(0, sizeof(std::uint64_t));
    staging.d2h.add({address_of(room.data()), address_of(from), room.size()});
    finish_copies(staging.d2h, failures);
    return load<std::uint64_t>(room.data());
}

void Devices::prepare_stream(void* stream)
{
    back_ends_.require(UCS_MEMORY_TYPE_CUDA);
    Location location{&uct::gpu::vendor_of(UCS_MEMORY_TYPE_CUDA)};
    uct::Device& device = location.vendor->load();
    uct::gpu::check(device.prepare_stream(stream, location.allocation.context));
    staging_for(location).prepare_for_gates();
    has_gates_ = true;
    if (!tasks_) {
        tasks_ = std::make_unique<uct::gpu::StreamTasks>(device);
    }
}

void Devices::enqueue(void* stream, std::unique_ptr<StreamTask> task)
{
    require(tasks_ != nullptr, "weft_worker_prepare_stream must come before weft_enqueue_task");
    tasks_->enqueue(stream, std::move(task));
}

void Devices::stop_tasks()
{
    if (tasks_) {
        tasks_->stop();
    }
}

} // namespace weft::ucp
