// A payload as a run of messages on the link: for eager messages, and for the rendezvous, puts and
// gets that no copy engine can do. Device memory passes through pinned fragments at each end.
#pragma once

#include "ucp/copy/shared_fragments.h"
#include "ucp/copy/staging.h"
#include "ucp/session/posting.h"

namespace weft::ucp {

/// Sends the buffer of the operation that it lies in, from its position onwards. Where a function
/// returns false there is no room or nothing is staged yet, and the session will be resumed.
class DataSender : NonMovable {
public:
    explicit DataSender(SessionOp& op) : op_(op) {}
    ~DataSender();

    /// Sends the next piece, of up to `most` bytes, after `header`.
    [[nodiscard]] bool send_piece(Message message, Bytes header, std::size_t most = SIZE_MAX);
    /// Sends all the rest as `data`. `start` is the header for the buffer's first byte.
    [[nodiscard]] bool send_data(const DataHeader& start);
    /// After that: as SessionOp::await_departure, and for the peer to release any fragments.
    void await_departure();

    /// For a payload that goes within another message: whether pack() can be called now.
    [[nodiscard]] bool is_ready();
    /// False if a generic datatype stopped short.
    [[nodiscard]] bool pack(MutableBytes room);

    /// As SessionOp::prefetch.
    bool prefetch();

    SharedFragments* shared_fragments = nullptr; ///< Set if the receiver takes references.

private:
    StagedSlices& staged() { return staged_.get(op_.session.worker.blocks, op_); }
    bool send_packed_piece(Message message, Bytes header, std::size_t room_size);

    SessionOp& op_;
    Pooled<StagedSlices> staged_; ///< Only for a buffer on a device.
};

// The receiving side. An operation takes `info.length` bytes, and drops them if its result is bad.

/// The operation that a piece is for, with its buffer moved to the piece's offset. Null unless
/// there is one that lacks such a piece.
SessionOp* receiver_of(Session& session, const DataHeader& header, std::size_t length);
/// The same for the piece at a bulk message's offset.
SessionOp* receiver_of_bulk(Session& session, const uct::Bulk& bulk, std::size_t length);
void unpack_unless_failed(Request& request, Bytes bytes);
/// The last bytes finish the operation.
void count_received(SessionOp& op, std::size_t offset, std::size_t length);

bool on_data(Session& session, const DataHeader& header, Bytes payload);

/// Where one lane's bulk message lands, as uct::Sink describes.
class BulkLanding {
public:
    MutableBytes place_data(Session& session, const uct::Bulk& bulk);
    bool on_data_landed(Session& session, const uct::Bulk& bulk, std::size_t length);

    /// For bytes that have no place of their own.
    MutableBytes scratch_for(Session& session, const uct::Bulk& bulk);
    void end_message() { scratch_.reset(); }

private:
    BlockPool::Block scratch_;
    bool is_in_place_ = false;
};

} // namespace weft::ucp
