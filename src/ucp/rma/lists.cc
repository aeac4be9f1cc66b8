#include "ucp/rma/lists.h"

#include "ucp/proto/rma_op.h"

namespace weft::ucp {
namespace {

struct Entry {
    weft_segment_t segment;
    ucp_rkey_h rkey;
};

/// The entries of one operation.
struct Group {
    RemoteKey* key;
    Location location;
    std::size_t first;
    std::size_t bytes;
};

/// Checks a list, and copies it without its empty entries.
class Grouper {
public:
    Grouper(const Session& session, std::size_t count, const ucp_request_param_t& params)
        : devices_(session.worker.devices), params_(params),
          may_register_(!session.has_connected() || session.config().lane().has_adapter())
    {
        segments->reserve(count);
    }

    [[gnu::always_inline]] void add(const Entry& entry, uct::Rights right)
    {
        const auto [local, remote, length] = entry.segment;
        if (length == 0) {
            return;
        }
        RemoteKey& key = RemoteKey::checked(entry.rkey, remote, length, right);
        if (groups.empty() || groups.back().key != &key || !fits(groups.back(), local, length)) {
            open_group(key, local, length);
        }
        groups.back().bytes += length;
        segments->push_back({address_of(local), remote, length});
    }

    const std::shared_ptr<std::vector<uct::Segment>> segments =
        std::make_shared<std::vector<uct::Segment>>();
    std::vector<Group> groups;

private:
    /// An adapter is given one registration for a group, which spans all its device memory. So
    /// there a group stays within what the application has registered.
    [[gnu::always_inline]] bool fits(const Group& group, const void* local, std::size_t length)
    {
        if (is_host(group.location)) {
            return devices_.is_host(local, length, params_);
        }
        return holds(group.location, local, length) &&
               (!may_register_ || (is_in_memh(params_, address_of(local), length) &&
                                   is_in_memh(params_, (*segments)[group.first].local, 1)));
    }

    /// An allocation cannot be freed during the call, so its neighbours need no question to a
    /// driver.
    void open_group(RemoteKey& key, const void* local, std::size_t length)
    {
        const bool is_known = !groups.empty() && holds(groups.back().location, local, length);
        groups.push_back(
            {&key, is_known ? groups.back().location : devices_.locate(local, length, params_),
             segments->size(), 0});
    }

    Devices& devices_;
    const ucp_request_param_t& params_;
    bool may_register_;
};

template <class EntryAt>
void post_entries(Request& request, Peer& peer, std::size_t count, EntryAt entry_at,
                  Direction direction, const ucp_request_param_t& params)
{
    Grouper list(peer.session, count, params);
    for (std::size_t i = 0; i < count; ++i) {
        list.add(entry_at(i), right_for(direction));
    }
    if (refuse_if_immediate(request)) {
        return;
    }
    request.fan_out([&] {
        const std::span<const uct::Segment> all = *list.segments;
        for (auto group = list.groups.begin(); group != list.groups.end(); ++group) {
            const std::size_t end = group + 1 != list.groups.end() ? group[1].first : all.size();
            const auto segments = all.subspan(group->first, end - group->first);
            Buffer buffer;
            buffer.open_list(segments, group->bytes);
            buffer.set_location(request.worker.devices, group->location);
            Request& child = request.add_child();
            child.buffer = buffer;
            RmaOp::post(child, peer, *group->key, 0, direction, uct::Hint::more,
                        {list.segments, segments});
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

} // namespace

void post_list(Request& request, Peer& peer, std::span<const weft_segment_t> segments,
               ucp_rkey_h rkey, Direction direction, const ucp_request_param_t& params)
{
    const auto entry_at = [&](std::size_t i) { return Entry{segments[i], rkey}; };
    post_entries(request, peer, segments.size(), entry_at, direction, params);
}

void post_scatter_gather(Request& request, Peer& peer, const void* list, std::size_t count,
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
        return Entry{{local.buffers[i], remote.remote_addrs[i], local.lengths[i]}, remote.rkeys[i]};
    };
    post_entries(request, peer, count, entry_at, Direction::put, params);
}

} // namespace weft::ucp
