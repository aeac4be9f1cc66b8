#include "ucp/proto/data.h"

#include "ucp/proto/staging.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// A multiple of any element that a generic datatype is likely to unpack whole.
constexpr std::size_t staging_size = 64 * kib;

Request* receiver_of_bulk(Endpoint& endpoint, const uct::Bulk& bulk)
{
    Bytes header = bulk.header;
    DataHeader data{};
    return take(header, data) ? receiver_of(endpoint, data.receiver, bulk.length - bulk.offset)
                              : nullptr;
}

bool send_packed_piece(Request& request, Message message, Bytes header, std::size_t room_size)
{
    Endpoint& endpoint = *request.endpoint;
    std::byte* room = endpoint.link->reserve(header.size() + room_size);
    if (room == nullptr) {
        return false;
    }
    const std::size_t length = request.buffer.pack_some({copy_bytes(room, header), room_size});
    if (length == 0) {
        endpoint.fail(UCS_ERR_IO_ERROR, "a generic datatype packed less than its packed size");
        return false;
    }
    static_cast<void>(
        endpoint.link->commit(id_of(message), header.size() + length, hint_of(request)));
    return true;
}

} // namespace

bool send_piece(Request& request, Message message, Bytes header)
{
    Endpoint& endpoint = *request.endpoint;
    Buffer& buffer = request.buffer;
    const std::size_t packed_size = std::min(buffer.left(), endpoint.profile->segment());
    const Bytes run = buffer.is_on_device() ? staged_bytes(request) : buffer.run();
    if (buffer.is_on_device() && run.empty()) {
        return false;
    }
    if (const Lending lending = request.tie.lends ? lend_staged(request) : Lending::not_possible;
        lending != Lending::not_possible) {
        return lending == Lending::done;
    }
    if (!buffer.is_on_device() && (run.size() < packed_size || request.has(Request::immediate))) {
        return send_packed_piece(request, message, header, packed_size);
    }
    const Bytes piece = run.first(std::min(run.size(), endpoint.link_info.max_bulk));
    if (endpoint.link->send_bulk(id_of(message), header, piece, hint_of(request)) ==
        UCS_ERR_NO_RESOURCE) {
        return false;
    }
    if (buffer.is_on_device()) {
        consume_staged(request, piece.size(), !endpoint.link_info.in_memory);
    } else {
        buffer.skip(piece.size());
    }
    return true;
}

bool send_data(Request& request)
{
    while (request.buffer.left() != 0) {
        if (!send_piece(request, Message::data, bytes_of(DataHeader{request.tie.peer_id}))) {
            return false;
        }
    }
    if (request.tie.loans == 0) {
        await_departure(request);
    }
    return true;
}

/// An immediate request has begun only because it would leave at once.
void await_departure(Request& request)
{
    request.tie.done = [](uct::Completion& completion, Status /*status*/) {
        Request& owner = Request::of(completion);
        owner.finish(owner.verdict);
    };
    if (request.has(Request::immediate) || request.endpoint->link->flush(request.tie) == UCS_OK) {
        request.finish(request.verdict);
    }
}

Request* receiver_of(Endpoint& endpoint, std::uint64_t id, std::size_t length)
{
    Request* request = id == 0 ? endpoint.inflow.assembly : endpoint.find(id, Request::data);
    return request != nullptr && length <= request->info.length - request->tie.received ? request
                                                                                        : nullptr;
}

void unpack_unless_failed(Request& request, Bytes bytes)
{
    if (request.verdict == UCS_OK) {
        request.verdict = request.buffer.unpack(bytes);
    }
}

void count_received(Request& request, std::size_t length)
{
    request.tie.received += length;
    if (request.tie.received == request.info.length) {
        request.finish(request.verdict);
    }
}

bool on_data(Endpoint& endpoint, const DataHeader& header, Bytes payload)
{
    Request* request = receiver_of(endpoint, header.receiver, payload.size());
    if (request != nullptr) {
        unpack_unless_failed(*request, payload);
        count_received(*request, payload.size());
    }
    return request != nullptr;
}

MutableBytes staging_for(Endpoint& endpoint, const uct::Bulk& bulk)
{
    if (!endpoint.inflow.staging) {
        endpoint.inflow.staging = endpoint.worker.blocks.get(staging_size);
    }
    const std::size_t at = bulk.offset % staging_size;
    return {endpoint.inflow.staging.get() + at,
            std::min(staging_size - at, bulk.length - bulk.offset)};
}

MutableBytes place_data(Endpoint& endpoint, const uct::Bulk& bulk)
{
    Request* request = receiver_of_bulk(endpoint, bulk);
    endpoint.inflow.lands_in_place =
        request != nullptr && request->verdict == UCS_OK && !request->buffer.is_generic();
    if (!endpoint.inflow.lands_in_place) {
        return staging_for(endpoint, bulk);
    }
    return request->buffer.landing(bulk.length - bulk.offset);
}

bool on_data_landed(Endpoint& endpoint, const uct::Bulk& bulk, std::size_t length)
{
    Request* request = receiver_of_bulk(endpoint, bulk);
    if (request == nullptr || length == 0) {
        return request != nullptr;
    }
    const std::size_t staged = bulk.offset % staging_size + length;
    if (endpoint.inflow.lands_in_place) {
        request->buffer.landed(length);
    } else if (staged == staging_size || bulk.offset + length == bulk.length) {
        unpack_unless_failed(*request, {endpoint.inflow.staging.get(), staged});
    }
    count_received(*request, length);
    return true;
}

} // namespace weft::ucp
