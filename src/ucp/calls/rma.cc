#include "ucp/calls/rma.h"

#include "ucp/core/worker.h"
#include "ucp/mem/memory_ops.h"
#include "ucp/proto/atomic_op.h"
#include "ucp/proto/flush.h"
#include "ucp/proto/rma_op.h"
#include "ucp/rma/lists.h"

namespace weft::ucp {
namespace {

bool is_mapped(const Target& target)
{
    return target.rkey != nullptr && RemoteKey::from(target.rkey).mapping.base != nullptr;
}

/// After is_mapped(): does an access at once, with no request, if plain loads and stores can.
template <class Access>
[[gnu::always_inline]] inline bool try_mapped(const Target& target, Protocol protocol,
                                              std::size_t length, std::uint32_t rights,
                                              const ucp_request_param_t& params, Access access)
{
    const Session& session = Endpoint::from(target.ep).session;
    const RemoteKey& key = RemoteKey::from(target.rkey);
    const bool is_done = key.is_open_at(session.stamp()) && !session.has_pending() &&
                         !has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
                         key.allows(target.address, length, rights) && key.may_be_current() &&
                         key.reach(target.address, (rights & uct::may_read) != 0, access);
    if (is_done) {
        session.traffic().count_outgoing(protocol, length);
    }
    return is_done;
}

template <Direction direction>
[[gnu::always_inline]] inline ucs_status_ptr_t
transfer(const Target& target, void* buffer, std::size_t count, const ucp_request_param_t& params,
         uct::Hint hint)
{
    constexpr bool is_put = direction == Direction::put;
    Endpoint& endpoint = Endpoint::from(target.ep);
    const Worker::Lock held(endpoint.worker());
    std::size_t length = 0;
    const auto access = [&](std::byte* place) {
        is_put ? store_in_order(place, bytes_at(buffer, length))
               : void(copy_bytes(static_cast<std::byte*>(buffer), {place, length}));
    };
    if (is_mapped(target) && is_plain(endpoint.worker().devices, buffer, count, params, length) &&
        !endpoint.worker().context().copy_threads.is_worth(length) &&
        try_mapped(target, is_put ? Protocol::put_mapped : Protocol::get_mapped, length,
                   right_for(direction), params, access)) {
        return nullptr;
    }
    return post(endpoint.worker(), params, [&](Request& request) {
        if (is_put && datatype_of(params) == UCP_DATATYPE_SGL) {
            return post_scatter_gather(request, endpoint, buffer, count, params);
        }
        open_buffer(request, buffer, count, params,
                    is_put ? Buffer::Use::read : Buffer::Use::write);
        if (request.buffer.length() == 0) {
            return request.finish(UCS_OK);
        }
        RemoteKey& key = RemoteKey::checked(target.rkey, target.address, request.buffer.length(),
                                            right_for(direction));
        RmaOp::post(request, endpoint, key, target.address, direction, hint);
    });
}

ucs_status_ptr_t transfer_list(ucp_ep_h ep, const weft_segment_t* segments, std::size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t& params,
                               Direction direction)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker());
    return post(endpoint.worker(), params, [&](Request& request) {
        require(segments != nullptr || count == 0, "the list of segments is null");
        post_list(request, endpoint, {segments, count}, rkey, direction, params);
    });
}

std::uint64_t read_operand(const void* from, std::size_t size)
{
    return size == 4 ? load<std::uint32_t>(from) : load<std::uint64_t>(from);
}

/// For a compare-and-swap, the operand is the comparand and the reply buffer has the new value.
AtomicOperation parse_atomic(ucp_atomic_op_t opcode, const void* operand, std::size_t count,
                             const void* result, const Target& target,
                             const ucp_request_param_t& params)
{
    const ucp_datatype_t type = datatype_of(params);
    AtomicOperation operation{0, 0, static_cast<std::uint32_t>(opcode),
                              type == ucp_dt_make_contig(4) ? 4U : 8U};
    require(type == ucp_dt_make_contig(operation.size) && count == 1 && operand != nullptr,
            "an atomic operation takes one operand, of the contiguous datatype of 4 or 8 bytes");
    require(
        is_valid(operation, target.address),
        "an atomic operation needs a known opcode, and an address that is a multiple of its size");
    require(result != nullptr || (opcode != UCP_ATOMIC_OP_SWAP && opcode != UCP_ATOMIC_OP_CSWAP),
            "a swap needs a reply buffer");
    operation.expected = read_operand(operand, operation.size);
    operation.operand =
        opcode == UCP_ATOMIC_OP_CSWAP ? read_operand(result, operation.size) : operation.expected;
    return operation;
}

void flush_all(Worker& worker, Request& request)
{
    for (Endpoint& endpoint : worker.endpoints) {
        if (endpoint.session.status() != UCS_OK) {
            const Status lost = std::exchange(endpoint.rma.failure, UCS_OK);
            request.result = request.result == UCS_OK ? lost : request.result;
        } else if (endpoint.may_need_flush()) {
            Request& child = request.add_child();
            child.flags |= request.flags & Request::immediate;
            Flush::post(child, endpoint);
        }
    }
}

} // namespace

ucs_status_ptr_t put(const Target& target, const void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint)
{
    return transfer<Direction::put>(target, const_cast<void*>(buffer), count, params, hint);
}

ucs_status_ptr_t get(const Target& target, void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint)
{
    return transfer<Direction::get>(target, buffer, count, params, hint);
}

ucs_status_ptr_t atomic(const Target& target, ucp_atomic_op_t opcode, const void* operand,
                        std::size_t count, const ucp_request_param_t& params, uct::Hint hint)
{
    return locked(target.ep, [&](Endpoint& endpoint) -> ucs_status_ptr_t {
        void* result = value_or(params, UCP_OP_ATTR_FIELD_REPLY_BUFFER, params.reply_buffer);
        for (const void* word : {operand, static_cast<const void*>(result)}) {
            if (word != nullptr && !endpoint.worker().devices.is_host(word, 1, params)) {
                refuse(UCS_ERR_UNSUPPORTED,
                       "an atomic operation's operand and reply must be in host memory");
            }
        }
        const AtomicOperation operation =
            parse_atomic(opcode, operand, count, result, target, params);
        const std::uint32_t rights = uct::may_write | (result != nullptr ? uct::may_read : 0U);
        if (is_mapped(target) &&
            try_mapped(target, Protocol::atomic_mapped, operation.size, rights, params,
                       [&](std::byte* place) { execute(operation, place, result); })) {
            return nullptr;
        }
        return post(endpoint.worker(), params, [&](Request& request) {
            request.buffer.open(
                {static_cast<std::byte*>(result), result != nullptr ? operation.size : 0});
            RemoteKey& key =
                RemoteKey::checked(target.rkey, target.address, operation.size, rights);
            if (key.is_on_device()) {
                refuse(UCS_ERR_UNSUPPORTED, "atomic operations work only on host memory");
            }
            endpoint.session.submit(
                request.become<AtomicOp>(endpoint, key, target.address, operation, hint));
        });
    });
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return put({ep, remote_addr, rkey}, buffer, count, *param, uct::Hint::more);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return get({ep, remote_addr, rkey}, buffer, count, *param, uct::Hint::more);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void* buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t* param)
{
    return atomic({ep, remote_addr, rkey}, opcode, buffer, count, *param, uct::Hint::more);
}

ucs_status_ptr_t weft_put_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return transfer_list(ep, segments, count, rkey, *param, Direction::put);
}

ucs_status_ptr_t weft_get_list(ucp_ep_h ep, const weft_segment_t* segments, size_t count,
                               ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return transfer_list(ep, segments, count, rkey, *param, Direction::get);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker());
    return post(endpoint.worker(), *param,
                [&](Request& request) { Flush::post(request, endpoint); });
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return post(self, *param,
                [&](Request& request) { request.fan_out([&] { flush_all(self, request); }); });
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    return locked(worker, [](Worker& self) {
        full_fence();
        for (; !self.unfenced.empty(); self.unfenced.pop_front()) {
            if (const Session& session = self.unfenced.front(); session.status() == UCS_OK) {
                Flush::post(make_internal(self), Peer::of(session), Flush::Kind::fence);
            }
        }
    });
}
