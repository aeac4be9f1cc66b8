// Turns what is sent to a socket into TLS records.
#pragma once

#include "ucs/os/tls.h"
#include "uct/tcp/write_queue.h"

namespace weft::uct::tcp {

/// Payloads are sealed as they are added. Short copies gather until they fill a record or are sent.
/// Its calls are those of Outbox.
class Sealer {
public:
    Sealer(TlsSession& tls, WriteQueue& records) : tls_(tls), records_(records) {}

    std::byte* reserve(std::size_t length);
    void commit(std::size_t length) { gathered_ = {gathered_.data(), gathered_.size() + length}; }
    void seal_payload(Bytes payload);

    /// It needs no memory, and may run between a reserve and its commit.
    void seal_gathered();
    std::size_t gathered_bytes() const { return gathered_.size(); }
    bool has_failed() const { return has_failed_; }
    /// While nothing is gathered or reserved.
    void release_block() { block_.reset(); }

    std::uint64_t readable_within(std::uint64_t socket_position);

private:
    /// Where some bytes that were sealed together end.
    struct End {
        std::uint64_t in_socket;
        std::uint64_t in_plain;
    };

    void make_room(std::size_t plain_length);
    void seal(Bytes plain);

    TlsSession& tls_;
    WriteQueue& records_;
    BlockPool::Block block_;
    MutableBytes gathered_; ///< In that block. More may be committed after it.
    std::vector<End> ends_;
    std::uint64_t sealed_ = 0;
    std::uint64_t readable_ = 0;
    bool has_failed_ = false;
};

} // namespace weft::uct::tcp
