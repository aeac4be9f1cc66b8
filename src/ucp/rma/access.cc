#include "ucp/rma/access.h"

#include "ucp/core/slow_paths.h"
#include "ucp/mem/lease.h"
#include "ucp/mem/remote_key.h"
#include "ucp/proto/data.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/reply.h"
#include "ucp/proto/staging.h"
#include "ucp/rma/batch.h"
#include "ucp/rma/lists.h"
#include "ucp/rma/memory_ops.h"

namespace weft::ucp {
namespace {

/// Does an access at once, with no request, if plain loads and stores can.
template <class Access>
[[gnu::always_inline]] inline bool try_mapped(const Target& target, std::size_t length,
                                              std::uint32_t rights,
                                              const ucp_request_param_t& params, Access access)
{
    if (target.rkey == nullptr) {
        return false;
    }
    const Endpoint& endpoint = Endpoint::from(target.ep);
    const RemoteKey& key = RemoteKey::from(target.rkey);
    const bool is_clear = key.window.base != nullptr && key.opened_by == &endpoint &&
                          endpoint.status == UCS_OK && endpoint.pending.empty() &&
                          !has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return is_clear && key.allows(target.address, length, rights) && key.may_be_current() &&
           key.reach(target.address, (rights & uct::may_read) != 0, access);
}

void put_mapped(Request& request, std::byte* to)
{
    Buffer& buffer = request.buffer;
    if (buffer.is_contiguous()) {
        store_in_order(to, buffer.run());
    } else if (!buffer.pack({to, buffer.length()})) {
        request.verdict = UCS_ERR_IO_ERROR;
    }
}

void do_mapped(Request& request)
{
    const auto access = [&](std::byte* place) {
        if (request.protocol == Protocol::put_mapped) {
            put_mapped(request, place);
        } else if (request.protocol == Protocol::get_mapped) {
            request.verdict = request.buffer.unpack({place, request.buffer.length()});
        } else {
            execute(request.accessing.operation, place, request.buffer.run().data());
        }
    };
    const bool reads = request.protocol != Protocol::put_mapped && request.buffer.length() != 0;
    request.finish(request.tie.key->reach(request.accessing.address, reads, access)
                       ? request.verdict
                       : UCS_ERR_INVALID_ADDR);
}

Status give_to_mover(Request& request)
{
    uct::Mover& mover = *request.endpoint->mover;
    if (request.protocol == Protocol::atomic_adapter) {
        const AtomicOperation& operation = request.accessing.operation;
        const bool swaps = operation.opcode == UCP_ATOMIC_OP_CSWAP;
        return mover.atomic(request.tie, {swaps, operation.expected, operation.operand},
                            hint_of(request));
    }
    return request.protocol == Protocol::put_zcopy ? mover.put(request.tie, hint_of(request))
                                                   : mover.get(request.tie, hint_of(request));
}

void start_move(Request& request)
{
    Request::Tie& tie = request.tie;
    tie.segment = {address_of(request.buffer.run().data()), request.accessing.address,
                   request.buffer.length()};
    tie.segments = {&tie.segment, 1};
    move_segments(request);
}

/// An adapter completes a write only after a round trip, which a short one need not wait for.
bool can_write_behind(const Request& request)
{
    constexpr std::size_t max_length = 2 * kib;
    constexpr std::size_t max_unconfirmed = 1024;
    const Buffer& buffer = request.buffer;
    const bool is_short_write =
        request.protocol == Protocol::put_zcopy
            ? buffer.length() <= max_length && !buffer.is_on_device()
            : request.protocol == Protocol::atomic_adapter && buffer.length() == 0;
    return is_short_write && request.tie.key->window.is_registered &&
           request.endpoint->access.moves < max_unconfirmed;
}

/// A copy of the request goes on in its place. The next flush reports a failure.
void write_behind(Request& request)
{
    Request& copy = make_internal(request.worker);
    copy.flags |= Request::one_sided | (request.flags & Request::prompt);
    copy.protocol = request.protocol;
    copy.accessing = request.accessing;
    request.endpoint->attach(copy);
    request.endpoint->access.needs_flush = true;
    copy.tie.key = request.tie.key;
    if (const Bytes payload = request.buffer.run(); !payload.empty()) {
        copy.tie.parcel = &Parcel::create(request.worker, payload.size());
        copy_bytes(copy.tie.parcel->data, payload);
        copy.buffer.open({copy.tie.parcel->data, payload.size()});
    }
    start_move(copy);
    request.finish(UCS_OK);
}

bool send_put(Request& request)
{
    const Buffer& buffer = request.buffer;
    while (buffer.left() != 0) {
        const PutHeader header{
            request.accessing.region, request.accessing.address + buffer.position(),
            buffer.position() == 0 ? 1U : 0U, is_staged(request.protocol) ? 1U : 0U};
        if (!send_piece(request, Message::put, bytes_of(header))) {
            return false;
        }
        request.endpoint->access.has_unconfirmed_writes = true;
    }
    await_departure(request);
    return true;
}

/// For a get or a fetch, whose answer lands in the request's buffer.
std::uint64_t expect_answer(Request& request)
{
    request.info.length = request.buffer.length();
    if (!request.has(Request::reading)) {
        request.set(Request::reading);
        ++request.endpoint->access.reads;
    }
    return request.endpoint->expect(request, Request::data | Request::finished);
}

bool send_get(Request& request)
{
    const GetRequest message{expect_answer(request), request.accessing.region,
                             request.accessing.address, request.buffer.length(),
                             is_staged(request.protocol) ? 1U : 0U};
    return try_send(*request.endpoint, Message::get, bytes_of(message), hint_of(request));
}

bool send_atomic(Request& request)
{
    const bool fetches = request.buffer.length() != 0;
    const AtomicRequest message{fetches ? expect_answer(request) : 0, request.accessing.region,
                                request.accessing.address, request.accessing.operation};
    if (!try_send(*request.endpoint, Message::atomic, bytes_of(message), hint_of(request))) {
        return false;
    }
    if (!fetches) {
        request.endpoint->access.has_unconfirmed_writes = true;
        await_departure(request);
    }
    return true;
}

/// What differs between the three operations.
struct Kind {
    Operation operation;
    Protocol mapped;
    Protocol zcopy;
    Protocol by_link;
    Protocol staged;
    Step send;
};

constexpr Kind put_kind{Operation::put,     Protocol::put_mapped, Protocol::put_zcopy,
                        Protocol::put_link, Protocol::put_staged, send_put};
constexpr Kind get_kind{Operation::get,     Protocol::get_mapped, Protocol::get_zcopy,
                        Protocol::get_link, Protocol::get_staged, send_get};
constexpr Kind atomic_kind{Operation::atomic,     Protocol::atomic_mapped, Protocol::atomic_adapter,
                           Protocol::atomic_link, Protocol::none,          send_atomic};

/// Programs count on their atomics keeping their order, so one never passes what the target has
/// yet to do.
bool suits_adapter(const Request& request)
{
    const AtomicOperation& operation = request.accessing.operation;
    const Endpoint::Access& access = request.endpoint->access;
    return request.tie.key->window.takes_atomics && operation.size == sizeof(std::uint64_t) &&
           (operation.opcode == UCP_ATOMIC_OP_ADD || operation.opcode == UCP_ATOMIC_OP_CSWAP) &&
           !access.has_unconfirmed_writes && access.reads == 0;
}

Protocol choose(const Kind& kind, Request& request, std::size_t length)
{
    RemoteKey& key = *request.tie.key;
    const Buffer& buffer = request.buffer;
    Profile& profile = *request.endpoint->profile;
    PlanKey plan_key{kind.operation,
                     buffer.is_contiguous(),
                     key.window.base != nullptr || key.key.allocation.fd_server != 0,
                     false,
                     buffer.memory_type(),
                     key.memory_type()};
    if (profile.lanes().adapter_types != 0) {
        plan_key.is_registered =
            kind.operation == Operation::atomic ? suits_adapter(request) : key.window.is_registered;
    }
    Table::Range planned = profile.table(plan_key).range_of(length);
    if (!buffer.is_on_device() && key.memory_type() == UCS_MEMORY_TYPE_HOST) {
        return key.window.is_reachable() ? planned.protocol : kind.by_link;
    }
    request.endpoint->access.has_touched_devices = true;
    if (planned.engine == Engine::gpu_ipc && !key.import_into(buffer.station().gpu_context())) {
        plan_key.remote_is_shared = false;
        planned = profile.table(plan_key).range_of(length);
    }
    request.tie.is_across = planned.engine == Engine::gpu_ipc;
    const bool needs_lease = planned.engine != Engine::gpu_ipc && buffer.is_on_device();
    const std::uint32_t rights = kind.operation == Operation::get ? uct::may_write_locally : 0U;
    if (planned.protocol == kind.zcopy && (!needs_lease || lease_buffer(request, length, rights))) {
        return kind.zcopy;
    }
    police_staging(*request.endpoint, plan_key);
    return kind.staged;
}

void move_across(Request& request, bool is_put)
{
    const Buffer& buffer = request.buffer;
    request.endpoint->count_move(request);
    RemoteKey& key = *request.tie.key;
    request.hold_key(key);
    const bool fits = copy_across(request, {key.import(), key.key.name, is_put},
                                  request.accessing.address, buffer.length());
    request.finish(fits ? UCS_OK : UCS_ERR_INVALID_ADDR);
}

/// Only what is copied into one message can be done within the call, apart from mapped memory.
bool would_wait(const Kind& kind, const Request& request)
{
    const std::size_t length = request.buffer.length();
    const bool is_brief_write = kind.operation == Operation::put
                                    ? length <= request.endpoint->profile->segment()
                                    : length == 0;
    return request.protocol != kind.mapped && (request.protocol != kind.by_link || !is_brief_write);
}

template <const Kind& kind>
bool start(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    if (endpoint.is_connecting()) {
        return false;
    }
    request.tie.key->open(endpoint);
    const bool is_atomic = kind.operation == Operation::atomic;
    const std::size_t length =
        is_atomic ? request.accessing.operation.size : request.buffer.length();
    request.protocol = choose(kind, request, length);
    if (!request.tie.key->may_be_current()) {
        request.finish(UCS_ERR_INVALID_ADDR);
        return true;
    }
    if (request.protocol == Protocol::atomic_link && request.tie.key->window.takes_atomics &&
        endpoint.access.moves != 0) {
        return false; // Nor does it pass one that the adapter has.
    }
    const bool writes_behind = can_write_behind(request);
    if (!writes_behind && would_wait(kind, request) && refuse_if_immediate(request)) {
        return true;
    }
    const bool is_across = request.tie.is_across;
    (is_across ? request.worker.counters.of_ipc(request.buffer.memory_type()) : *endpoint.traffic)
        .count_outgoing(request.protocol, length);
    if (is_across) {
        move_across(request, kind.operation == Operation::put);
    } else if (writes_behind) {
        write_behind(request);
    } else if (request.protocol == kind.zcopy) {
        start_move(request);
    } else if (request.protocol == kind.mapped) {
        do_mapped(request);
    } else {
        request.tie.step = kind.send;
        return kind.send(request);
    }
    return true;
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

} // namespace

void move_segments(Request& request)
{
    Request::Tie& tie = request.tie;
    tie.region = request.accessing.region;
    tie.keys = &tie.key->key.adapters;
    tie.done = [](uct::Completion& completion, Status status) {
        Request::of(completion).finish(status);
    };
    request.endpoint->count_move(request);
    if (const Status status = give_to_mover(request); status != UCS_INPROGRESS) {
        request.finish(status);
    }
}

void submit_access(Request& request, const Target& target, RemoteKey& key, Step step,
                   uct::Hint hint)
{
    Endpoint& endpoint = Endpoint::from(target.ep);
    request.accessing.region = key.key.name;
    request.accessing.address = target.address;
    request.set(Request::one_sided);
    if (hint == uct::Hint::now) {
        request.set(Request::prompt);
    }
    endpoint.attach(request);
    request.tie.key = &key;
    if (!endpoint.pending.empty() || endpoint.is_connecting() || key.window.takes_atomics) {
        request.hold_key(key);
    }
    endpoint.worker.unfenced.include(endpoint);
    endpoint.submit(endpoint.pending, request, step);
}

RemoteKey& checked_key(const Target& target, std::size_t length, std::uint32_t rights)
{
    require(target.rkey != nullptr, "a one-sided operation needs a remote key");
    RemoteKey& key = RemoteKey::from(target.rkey);
    key.check(target.address, length, rights);
    return key;
}

void submit_transfer(Request& request, const Target& target, uct::Rights right, uct::Hint hint)
{
    if (request.buffer.length() == 0) {
        return request.finish(UCS_OK);
    }
    RemoteKey& key = checked_key(target, request.buffer.length(), right);
    Endpoint& endpoint = Endpoint::from(target.ep);
    if (request.buffer.is_on_device() && hint != uct::Hint::now &&
        try_batch(request, endpoint, key, target.address, right == uct::may_write)) {
        return;
    }
    const Profile* profile = endpoint.profile;
    if (request.buffer.is_on_device() && right == uct::may_write && profile != nullptr &&
        key.key.adapters.adapters == 0 &&
        (key.key.allocation.fd_server == 0 || profile->lanes().ipc_types == 0)) {
        request.set(Request::stageable);
    }
    submit_access(request, target, key, right == uct::may_write ? start<put_kind> : start<get_kind>,
                  hint);
}

ucs_status_ptr_t put(const Target& target, const void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint)
{
    Endpoint& endpoint = Endpoint::from(target.ep);
    const Worker::Lock held(endpoint.worker);
    std::size_t length = 0;
    if (is_plain(endpoint.worker.devices, buffer, count, params, length) &&
        try_mapped(target, length, uct::may_write, params,
                   [=](std::byte* place) { store_in_order(place, bytes_at(buffer, length)); })) {
        endpoint.traffic->count_outgoing(Protocol::put_mapped, length);
        return nullptr;
    }
    return post(endpoint.worker, params, [&](Request& request) {
        if (datatype_of(params) == UCP_DATATYPE_SGL) {
            return put_scatter_gather(request, target.ep, buffer, count, params);
        }
        open_buffer(request, buffer, count, params, Buffer::Use::read);
        submit_transfer(request, target, uct::may_write, hint);
    });
}

ucs_status_ptr_t get(const Target& target, void* buffer, std::size_t count,
                     const ucp_request_param_t& params, uct::Hint hint)
{
    Endpoint& endpoint = Endpoint::from(target.ep);
    const Worker::Lock held(endpoint.worker);
    std::size_t length = 0;
    if (is_plain(endpoint.worker.devices, buffer, count, params, length) &&
        try_mapped(target, length, uct::may_read, params, [=](const std::byte* place) {
            copy_bytes(static_cast<std::byte*>(buffer), {place, length});
        })) {
        endpoint.traffic->count_outgoing(Protocol::get_mapped, length);
        return nullptr;
    }
    return post(endpoint.worker, params, [&](Request& request) {
        open_buffer(request, buffer, count, params, Buffer::Use::write);
        submit_transfer(request, target, uct::may_read, hint);
    });
}

ucs_status_ptr_t atomic(const Target& target, ucp_atomic_op_t opcode, const void* operand,
                        std::size_t count, const ucp_request_param_t& params, uct::Hint hint)
{
    Endpoint& endpoint = Endpoint::from(target.ep);
    const Worker::Lock held(endpoint.worker);
    return guarded([&]() -> ucs_status_ptr_t {
        void* result = value_or(params, UCP_OP_ATTR_FIELD_REPLY_BUFFER, params.reply_buffer);
        Devices& devices = endpoint.worker.devices;
        if (!devices.is_host(operand, params) || !devices.is_host(result, params)) {
            refuse(UCS_ERR_UNSUPPORTED,
                   "an atomic operation's operand and reply must be in host memory");
        }
        const AtomicOperation operation =
            parse_atomic(opcode, operand, count, result, target, params);
        const std::uint32_t rights = uct::may_write | (result != nullptr ? uct::may_read : 0U);
        if (try_mapped(target, operation.size, rights, params,
                       [&](std::byte* place) { execute(operation, place, result); })) {
            endpoint.traffic->count_outgoing(Protocol::atomic_mapped, operation.size);
            return nullptr;
        }
        return post(endpoint.worker, params, [&](Request& request) {
            request.buffer.open(
                {static_cast<std::byte*>(result), result != nullptr ? operation.size : 0});
            request.accessing.operation = operation;
            RemoteKey& key = checked_key(target, operation.size, rights);
            if (key.memory_type() != UCS_MEMORY_TYPE_HOST) {
                refuse(UCS_ERR_UNSUPPORTED, "atomic operations work only on host memory");
            }
            submit_access(request, target, key, start<atomic_kind>, hint);
        });
    });
}

} // namespace weft::ucp

using namespace weft;

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return ucp::put({ep, remote_addr, rkey}, buffer, count, *param, uct::Hint::more);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void* buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t* param)
{
    return ucp::get({ep, remote_addr, rkey}, buffer, count, *param, uct::Hint::more);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void* buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t* param)
{
    return ucp::atomic({ep, remote_addr, rkey}, opcode, buffer, count, *param, uct::Hint::more);
}
