#include "ucp/copy/streamed.h"

#include <algorithm>

namespace weft::ucp {
namespace {

/// A multiple of any element that a generic datatype is likely to unpack whole.
constexpr std::size_t scratch_size = 64 * kib;

} // namespace

DataSender::~DataSender()
{
    if (shared_fragments != nullptr) {
        shared_fragments->forget(op_);
    }
}

bool DataSender::prefetch()
{
    return op_.request.buffer.is_on_device() && staged().top_up(false);
}

bool DataSender::is_ready()
{
    return !op_.request.buffer.is_on_device() || staged().next() != nullptr;
}

bool DataSender::pack(MutableBytes room)
{
    if (!op_.request.buffer.is_on_device() || room.empty()) {
        return op_.request.buffer.pack(room);
    }
    copy_bytes(room.data(), staged().front().bytes);
    staged().consume(room.size(), false);
    return true;
}

bool DataSender::send_packed_piece(Message message, Bytes header, std::size_t room_size)
{
    uct::Link& link = op_.session.link();
    std::byte* room = link.reserve(header.size() + room_size);
    if (room == nullptr) {
        return false;
    }
    const std::size_t length = op_.request.buffer.pack_some({copy_bytes(room, header), room_size});
    if (length == 0) {
        op_.session.fail(UCS_ERR_IO_ERROR, "a generic datatype packed less than its packed size");
        return false;
    }
    static_cast<void>(link.commit(id_of(message), header.size() + length, op_.hint));
    return true;
}

bool DataSender::send_piece(Message message, Bytes header, std::size_t most)
{
    const Session& session = op_.session;
    Buffer& buffer = op_.request.buffer;
    const bool is_staged = buffer.is_on_device();
    const uct::gpu::Slice* slice = is_staged ? staged().next() : nullptr;
    if (is_staged && slice == nullptr) {
        return false;
    }
    const Bytes run = is_staged ? slice->bytes : buffer.run();
    const std::size_t packed_size = std::min({buffer.left(), most, session.config().segment()});
    if (!is_staged && (run.size() < packed_size || op_.request.has(Request::immediate))) {
        return send_packed_piece(message, header, packed_size);
    }
    const Bytes piece = run.first(std::min({run.size(), most, session.link_info().max_bulk}));
    if (session.link().send_bulk(id_of(message), header, piece, op_.hint) == UCS_ERR_NO_RESOURCE) {
        return false;
    }
    if (is_staged) {
        staged().consume(piece.size(), !session.link_info().in_memory);
    } else {
        buffer.skip(piece.size());
    }
    return true;
}

bool DataSender::send_data(const DataHeader& start)
{
    using Outcome = SharedFragments::Outcome;
    for (const Buffer& buffer = op_.request.buffer; buffer.left() != 0;) {
        const DataHeader header{start.receiver, start.offset + buffer.position()};
        Outcome outcome = Outcome::not_possible;
        if (shared_fragments != nullptr) {
            const uct::gpu::Slice* slice = staged().next();
            outcome = slice != nullptr ? shared_fragments->try_send(op_, header, *slice)
                                       : Outcome::must_wait;
            if (outcome == Outcome::sent) {
                staged().consume(slice->bytes.size(), false);
                continue;
            }
        }
        if (outcome == Outcome::must_wait || !send_piece(Message::data, bytes_of(header))) {
            return false;
        }
    }
    return true;
}

void DataSender::await_departure()
{
    if (shared_fragments == nullptr || !shared_fragments->is_referenced_for(op_)) {
        op_.await_departure();
    }
}

SessionOp* receiver_of(Session& session, const DataHeader& header, std::size_t length)
{
    SessionOp* op = session.find(header.receiver);
    if (op == nullptr || !op->takes_data()) {
        return nullptr;
    }
    const std::size_t total = op->request.info.length;
    if (length > op->unannounced() || header.offset > total - length) {
        return nullptr;
    }
    if (op->request.result != UCS_OK) {
        return op;
    }
    op->request.buffer.seek(header.offset);
    return op->ranges.lacks(header.offset, header.offset + length) ? op : nullptr;
}

SessionOp* receiver_of_bulk(Session& session, const uct::Bulk& bulk, std::size_t length)
{
    Bytes bytes = bulk.header;
    DataHeader header{};
    return take(bytes, header) &&
                   !__builtin_add_overflow(header.offset, bulk.offset, &header.offset)
               ? receiver_of(session, header, length)
               : nullptr;
}

void unpack_unless_failed(Request& request, Bytes bytes)
{
    if (request.result == UCS_OK) {
        request.result = request.buffer.unpack(bytes);
    }
}

void count_received(SessionOp& op, std::size_t offset, std::size_t length)
{
    if (op.request.result == UCS_OK && length != 0) {
        op.ranges.add(offset, offset + length);
    }
    op.received += length;
    if (op.received == op.request.info.length) {
        op.request.finish(op.request.result);
    }
}

bool on_data(Session& session, const DataHeader& header, Bytes payload)
{
    SessionOp* op = receiver_of(session, header, payload.size());
    if (op != nullptr) {
        unpack_unless_failed(op->request, payload);
        count_received(*op, header.offset, payload.size());
    }
    return op != nullptr;
}

MutableBytes BulkLanding::scratch_for(Session& session, const uct::Bulk& bulk)
{
    if (!scratch_) {
        scratch_ = session.worker.blocks.get(scratch_size);
    }
    const std::size_t at = bulk.offset % scratch_size;
    return {scratch_.get() + at, std::min(scratch_size - at, bulk.length - bulk.offset)};
}

MutableBytes BulkLanding::place_data(Session& session, const uct::Bulk& bulk)
{
    SessionOp* op = receiver_of_bulk(session, bulk, bulk.at_hand());
    is_in_place_ =
        op != nullptr && op->request.result == UCS_OK && !op->request.buffer.is_generic();
    return is_in_place_ ? op->request.buffer.landing(bulk.at_hand()) : scratch_for(session, bulk);
}

bool BulkLanding::on_data_landed(Session& session, const uct::Bulk& bulk, std::size_t length)
{
    SessionOp* op = receiver_of_bulk(session, bulk, bulk.at_hand());
    if (op == nullptr || length == 0) {
        return op != nullptr;
    }
    Buffer& buffer = op->request.buffer;
    const std::size_t offset = buffer.position();
    const std::size_t earlier = bulk.offset % scratch_size;
    if (is_in_place_) {
        buffer.landed(length);
    } else if (earlier + length == scratch_size || bulk.offset + length == bulk.length) {
        buffer.seek(offset - (op->request.result == UCS_OK ? earlier : 0));
        unpack_unless_failed(op->request, {scratch_.get(), earlier + length});
    }
    count_received(*op, offset, length);
    return true;
}

} // namespace weft::ucp
