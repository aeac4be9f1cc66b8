#include "ucp/rma/lists.h"

#include "ucp/core/posting.h"
#include "ucp/rma/access.h"
#include "ucp/rma/whole_list.h"

namespace weft::ucp {
namespace {

struct Entry {
    MutableBytes local;
    Target target;
};

/// Neighbours usually lie in one allocation, which cannot be freed during the call.
class ListLocator {
public:
    ListLocator(Devices& devices, const ucp_request_param_t& params)
        : devices_(devices), params_(params)
    {}

    const uct::gpu::Location& locate(Bytes bytes)
    {
        if (!holds(last_, bytes.data(), bytes.size())) {
            last_ = devices_.locate(bytes.data(), bytes.size(), params_);
        }
        return last_;
    }

private:
    Devices& devices_;
    const ucp_request_param_t& params_;
    uct::gpu::Location last_;
};

template <class EntryAt>
void transfer_all(Request& request, std::size_t count, EntryAt entry_at, uct::Rights right,
                  const ucp_request_param_t& params)
{
    Devices& devices = request.worker.devices;
    ListLocator locator(devices, params);
    for (std::size_t i = 0; i < count; ++i) {
        if (const Entry entry = entry_at(i); !entry.local.empty()) {
            checked_key(entry.target, entry.local.size(), right);
            locator.locate(entry.local);
        }
    }
    if (refuse_if_immediate(request)) {
        return;
    }
    request.fan_out([&] {
        for (std::size_t i = 0; i < count; ++i) {
            const Entry entry = entry_at(i);
            Buffer buffer;
            buffer.open(entry.local);
            buffer.put_on(devices, locator.locate(entry.local));
            Request& child = request.add_child();
            child.buffer = buffer;
            submit_transfer(child, entry.target, right, uct::Hint::more);
        }
    });
    request.worker.wake_sleeper();
}

void check_fields(const ucp_dt_local_sgl_t& local, const ucp_dt_remote_sgl_t& remote,
                  std::size_t count)
{
    if (has(local, UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES)) {
        refuse(UCS_ERR_UNSUPPORTED, "Weft does not offer strided entries in a scatter-gather list");
    }
    require(has(local, UCP_DT_LOCAL_SGL_FIELD_BUFFERS) &&
                has(local, UCP_DT_LOCAL_SGL_FIELD_LENGTHS) &&
                has(remote, UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS) &&
                has(remote, UCP_DT_REMOTE_SGL_FIELD_RKEYS),
            "scatter-gather lists need buffers and lengths, and remote addresses and keys");
    require(!has(remote, UCP_DT_REMOTE_SGL_FIELD_LENGTHS) ||
                std::equal(local.lengths, local.lengths + count, remote.lengths),
            "the local and remote scatter-gather lists have entries of different lengths");
}

ucs_status_ptr_t transfer_segments(ucp_ep_h ep, const weft_segment_t* segments, std::size_t count,
                                   ucp_rkey_h rkey, const ucp_request_param_t& params,
                                   uct::Rights right)
{
    Worker& worker = Endpoint::from(ep).worker;
    const Worker::Lock held(worker);
    return post(worker, params, [&](Request& request) {
        require(segments != nullptr || count == 0, "the list of segments is null");
        if (try_whole_list(request, {segments, count}, ep, rkey, right, params)) {
            return;
        }
        const auto entry_at = [&](std::size_t i) {
            const weft_segment_t& one = segments[i];
            return Entry{{static_cast<std::byte*>(one.local), one.length}, {ep, one.remote, rkey}};
        };
        transfer_all(request, count, entry_at, right, params);
    });
}

} // namespace

void put_scatter_gather(Request& request, ucp_ep_h ep, const void* list, std::size_t count,
                        const ucp_request_param_t& params)
{
    require(
        list != nullptr && value_or(params, UCP_OP_ATTR_FIELD_REMOTE, params.remote) != nullptr &&
            value_or(params, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE, params.remote_datatype) ==
                UCP_DATATYPE_SGL &&
            value_or(params, UCP_OP_ATTR_FIELD_REMOTE_COUNT, params.remote_count, count) == count,
        "a scatter-gather put needs a remote scatter-gather list with as many entries");
    const auto& local = *static_cast<const ucp_dt_local_sgl_t*>(list);
    const auto& remote = *static_cast<const ucp_dt_remote_sgl_t*>(params.remote);
    check_fields(local, remote, count);
    const auto entry_at = [&](std::size_t i) {
        return Entry{{static_cast<std::byte*>(local.buffers[i]), local.lengths[i]},
                     {ep, remote.remote_addrs[i], remote.rkeys[i]}};
    };
    transfer_all(request, count, entry_at, uct::may_write, params);
}

} // namespace weft::ucp

using namespace weft;

ucs_status_ptr_t weft_put_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return ucp::transfer_segments(ep, segments, count, rkey, *param, uct::may_write);
}

ucs_status_ptr_t weft_get_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return ucp::transfer_segments(ep, segments, count, rkey, *param, uct::may_read);
}
