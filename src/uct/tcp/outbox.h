// What is to be written to one socket, in the clear or under TLS.
#pragma once

#include "uct/tcp/sealer.h"

namespace weft::uct::tcp {

/// It counts in two ways, which differ under TLS: the plain bytes that it was given, and the bytes
/// that the socket carries. Its owner locks around every call but sent() and queued().
class Outbox : NonMovable {
public:
    /// Below this, a copy costs less than another run in the kernel's list.
    static constexpr std::size_t min_referenced = 2 * kib;

    /// `tls` may be null.
    Outbox(BlockPool& pool, TlsSession* tls)
        : queue_(pool), sealer_(tls != nullptr ? std::make_unique<Sealer>(*tls, queue_) : nullptr)
    {}

    /// Stays valid across other calls until commit, or the next reserve.
    std::byte* reserve(std::size_t length)
    {
        is_filling_ = true;
        if (sealer_) [[unlikely]] {
            return sealer_->reserve(length);
        }
        queue_.make_room(length);
        return queue_.room();
    }

    [[gnu::always_inline]] void commit(std::size_t length)
    {
        is_filling_ = false;
        queued_ += length;
        if (sealer_) [[unlikely]] {
            return sealer_->commit(length);
        }
        queue_.append(length);
    }

    /// Straight after a commit it needs no memory, except under TLS, where it takes a copy.
    void refer_to(Bytes payload)
    {
        queued_ += payload.size();
        sealer_ ? sealer_->seal_payload(payload) : queue_.refer_to(payload);
    }

    WriteResult send(int socket)
    {
        if (sealer_) [[unlikely]] {
            sealer_->seal_gathered();
            if (sealer_->has_failed()) {
                return WriteResult::broken;
            }
        }
        return queue_.send(socket);
    }

    /// Takes a copy of what it still refers to within `region`.
    void detach_from(Bytes region) { queue_.detach_from(region); }

    void release_blocks()
    {
        if (is_filling_ || gathered_bytes() != 0) {
            return;
        }
        if (sealer_) {
            sealer_->release_block();
        }
        queue_.release_blocks();
    }

    void clear()
    {
        sealer_.reset();
        queue_.clear();
    }

    /// In plain bytes. Only the thread that adds to it may ask without the lock.
    std::uint64_t queued() const { return queued_; }
    /// In the socket's bytes.
    std::uint64_t sent() const { return queue_.sent(); }
    /// How many plain bytes the peer can read from so many of the socket's, which under TLS is
    /// whole records. The position must never go back.
    std::uint64_t readable_within(std::uint64_t socket_position)
    {
        return sealer_ ? sealer_->readable_within(socket_position) : socket_position;
    }

    std::size_t unsent_bytes() const { return queue_.queued() - sent() + gathered_bytes(); }
    std::size_t unsent_runs() const { return queue_.unsent_runs(); }

private:
    std::size_t gathered_bytes() const { return sealer_ ? sealer_->gathered_bytes() : 0; }

    WriteQueue queue_;
    std::unique_ptr<Sealer> sealer_;
    std::uint64_t queued_ = 0;
    bool is_filling_ = false;
};

} // namespace weft::uct::tcp
