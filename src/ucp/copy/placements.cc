#include "ucp/copy/placements.h"

#include "ucp/copy/streamed.h"

namespace weft::ucp {

using uct::gpu::StagingContext;

Placements::~Placements()
{
    for (const Staged& staged : staged_) {
        StagingContext::release(staged.slice);
    }
}

uct::Placement Placements::reserve(Buffer& buffer, std::size_t most)
{
    MutableBytes room = buffer.run().first(std::min(buffer.run().size(), most));
    if (buffer.is_on_device()) {
        const auto slice = buffer.staging().reserve_landing(address_of(room.data()), room.size());
        if (!slice) {
            return {.bytes = {}, .is_short = true};
        }
        try {
            staged_.push_back({reserved_, *slice});
        } catch (const std::bad_alloc&) {
            StagingContext::release(*slice);
            throw;
        }
        room = slice->bytes;
    }
    ++reserved_;
    return {room};
}

void Placements::commit(Buffer* buffer)
{
    if (const std::uint64_t number = committed_++;
        !staged_.empty() && staged_.front().number == number) {
        if (buffer != nullptr) {
            buffer->landed_in(staged_.front().slice);
        }
        StagingContext::release(staged_.front().slice);
        staged_.pop_front();
    }
}

/// The buffer of a message that is being assembled may change, and so has no lasting place. Short
/// entries of an IOV cost less to copy than to keep track of.
uct::Placement Placements::place_data(Session& session, const uct::Bulk& bulk)
{
    constexpr std::size_t min_run = 2 * kib;
    SessionOp* op = receiver_of_bulk(session, bulk, bulk.at_hand());
    if (op == nullptr || op == session.assembly || op->request.result != UCS_OK ||
        op->request.buffer.is_generic() ||
        op->request.buffer.run().size() < std::min(min_run, bulk.at_hand())) {
        return {};
    }
    const uct::Placement placement = reserve(op->request.buffer, bulk.at_hand());
    op->placed += placement.bytes.size();
    return placement;
}

bool Placements::on_data_placed(Session& session, const uct::Bulk& bulk, std::size_t length)
{
    const auto header = load<DataHeader>(bulk.header.data());
    if (SessionOp* placed_for = session.find(header.receiver)) {
        placed_for->placed -= length;
    }
    SessionOp* op = receiver_of_bulk(session, bulk, length);
    commit(op != nullptr && op->request.result == UCS_OK ? &op->request.buffer : nullptr);
    if (op != nullptr) {
        count_received(*op, header.offset + bulk.offset, length);
    }
    return op != nullptr;
}

} // namespace weft::ucp
