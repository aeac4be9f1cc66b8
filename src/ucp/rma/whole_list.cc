#include "ucp/rma/whole_list.h"

#include "ucp/core/posting.h"
#include "ucp/mem/remote_key.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// The least range that holds some others. One that wraps around makes it hold everything.
struct Hull {
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;

    void add(std::uint64_t address, std::uint64_t length)
    {
        const bool wraps = address + length < address;
        start = std::min(start, wraps ? 0 : address);
        end = std::max(end, wraps ? UINT64_MAX : address + length);
    }

    std::uint64_t length() const { return end - start; }
};

struct Survey {
    Hull local;
    Hull remote;
    std::uint64_t bytes = 0;
    bool has_empty = false;
};

Survey survey_of(std::span<const weft_segment_t> segments)
{
    Survey survey;
    for (const auto& [local, remote, length] : segments) {
        survey.local.add(address_of(local), length);
        survey.remote.add(remote, length);
        survey.bytes += length;
        survey.has_empty = survey.has_empty || length == 0;
    }
    return survey;
}

/// What the internal request that moves the list owns.
struct WholeList {
    Request& caller;
    bool is_put;
    std::uint64_t bytes;
    std::vector<uct::Segment> segments = {}; ///< For a mover.
    std::vector<uct::Copy> copies = {};      ///< For a GPU.
    std::shared_ptr<const uct::gpu::Import> import = {};

    static void finish(void* /*request*/, Status status, void* self)
    {
        const std::unique_ptr<WholeList> list(static_cast<WholeList*>(self));
        list->caller.finish(status);
    }
};

void copy_on_device(Request& request, const WholeList& list)
{
    Buffer& buffer = request.buffer;
    uct::gpu::CopyStream& lane = buffer.station().d2d;
    request.worker.counters.of_ipc(buffer.memory_type())
        .count_outgoing(request.protocol, list.bytes, list.copies.size());
    request.endpoint->access.has_touched_devices = true;
    request.hold_key(*request.tie.key);
    buffer.use(lane);
    buffer.await(lane.add(list.copies, {list.import, request.accessing.region, list.is_put}));
    request.finish(buffer.mark() != 0 ? UCS_OK : UCS_ERR_INVALID_ADDR);
}

void hand_to_mover(Request& request, const WholeList& list)
{
    request.endpoint->traffic->count_outgoing(request.protocol, list.bytes, list.segments.size());
    request.tie.segments = list.segments;
    move_segments(request);
}

bool start(Request& request)
{
    const auto& list = *static_cast<const WholeList*>(request.user_data);
    request.protocol = list.is_put ? Protocol::put_zcopy : Protocol::get_zcopy;
    if (!request.tie.key->may_be_current()) {
        request.finish(UCS_ERR_INVALID_ADDR);
    } else if (list.import) {
        request.endpoint->count_move(request);
        copy_on_device(request, list);
    } else {
        hand_to_mover(request, list);
    }
    return true;
}

bool list_for_mover(WholeList& list, std::span<const weft_segment_t> segments,
                    const Endpoint& endpoint, const RemoteKey& key)
{
    const LaneInfo& lanes = endpoint.profile->lanes();
    if (key.memory_type() != UCS_MEMORY_TYPE_HOST || key.window.generation == nullptr ||
        key.window.base != nullptr || !lanes.in_memory ||
        !(list.is_put ? lanes.can_put : lanes.can_get)) {
        return false;
    }
    list.segments.resize(segments.size());
    std::transform(segments.begin(), segments.end(), list.segments.begin(), [](const auto& one) {
        return uct::Segment{address_of(one.local), one.remote, one.length};
    });
    return true;
}

/// The key has been imported if an earlier access went from device to device.
bool list_for_device(WholeList& list, std::span<const weft_segment_t> segments, const Hull& remote,
                     const Buffer& buffer, RemoteKey& key)
{
    const uct::GpuContext& place = buffer.station().gpu_context();
    if (buffer.memory_type() != key.memory_type() || !key.is_imported_into(place)) {
        return false;
    }
    list.import = key.import();
    const std::uint64_t start = list.import->translate(remote.start, remote.length());
    list.copies.resize(segments.size());
    std::transform(segments.begin(), segments.end(), list.copies.begin(),
                   [shift = start - remote.start, is_put = list.is_put](const auto& one) {
                       const std::uint64_t ours = address_of(one.local);
                       const std::uint64_t theirs = one.remote + shift;
                       return uct::Copy{is_put ? theirs : ours, is_put ? ours : theirs, one.length};
                   });
    return start != 0;
}

/// Whether all the local entries are known to be host memory, or lie in one device allocation.
bool open_hull(Buffer& buffer, Devices& devices, const weft_segment_t& first, const Hull& hull,
               const ucp_request_param_t& params)
{
    const uct::gpu::Location location = devices.locate(first.local, first.length, params);
    const bool is_claimed = value_or(params, UCP_OP_ATTR_FIELD_MEMH, params.memh) != nullptr ||
                            value_or(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE, params.memory_type,
                                     UCS_MEMORY_TYPE_UNKNOWN) == UCS_MEMORY_TYPE_HOST;
    if (location.vendor != nullptr ? !holds(location, pointer_to(hull.start), hull.length())
                                   : !is_claimed || hull.start == 0) {
        return false;
    }
    buffer.open({pointer_to(hull.start), hull.length()});
    buffer.put_on(devices, location);
    return true;
}

} // namespace

bool try_whole_list(Request& request, std::span<const weft_segment_t> segments, ucp_ep_h ep,
                    ucp_rkey_h rkey, uct::Rights right, const ucp_request_param_t& params)
{
    const Endpoint& endpoint = Endpoint::from(ep);
    if (segments.size() < 2 || rkey == nullptr || request.has(Request::immediate) ||
        endpoint.status != UCS_OK || !endpoint.link_info.local) {
        return false;
    }
    RemoteKey& key = RemoteKey::from(rkey);
    const Survey survey = survey_of(segments);
    Buffer buffer;
    if (key.opened_by != &endpoint || survey.has_empty ||
        !key.allows(survey.remote.start, survey.remote.length(), right) ||
        !open_hull(buffer, request.worker.devices, segments.front(), survey.local, params)) {
        return false;
    }
    auto list =
        std::make_unique<WholeList>(WholeList{request, right == uct::may_write, survey.bytes});
    if (buffer.is_on_device() ? !list_for_device(*list, segments, survey.remote, buffer, key)
                              : !list_for_mover(*list, segments, endpoint, key)) {
        return false;
    }
    Request& mover = make_internal(request.worker, WholeList::finish);
    mover.user_data = list.release();
    mover.buffer = buffer;
    submit_access(mover, {ep, survey.remote.start, rkey}, key, start, uct::Hint::more);
    request.worker.wake_sleeper();
    return true;
}

} // namespace weft::ucp
