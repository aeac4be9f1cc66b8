// TLS 1.3 with a pre-shared key, from OpenSSL 3, which is loaded when it is first needed.
#pragma once

#include "ucs/base/error.h"
#include "ucs/base/non_movable.h"
#include "ucs/os/hash.h"

#include <sys/uio.h>

#include <memory>

namespace weft {

/// One end of a connection. It uses a socket that never blocks, and does not own it.
/// One thread at a time may call it.
class TlsSession : NonMovable {
public:
    static constexpr std::size_t max_record = 16 * kib;
    /// RFC 8446 allows AES-GCM about 2^24.5 records under one key.
    static constexpr std::uint64_t records_per_key = std::uint64_t{1} << 23;

    /// The library's version. It throws UCS_ERR_UNSUPPORTED, with the reason, if there is none.
    static std::string require_library();
    static std::unique_ptr<TlsSession> start(int socket, const Secret& key, bool is_caller,
                                             std::uint64_t key_life = records_per_key);

    /// Whether this byte can be the first that a caller sends.
    static bool begins_handshake(std::byte first) { return first == std::byte{22}; }

    /// The most that seal() adds to so many bytes.
    static constexpr std::size_t overhead(std::size_t length)
    {
        constexpr std::size_t for_each_record = 22;
        constexpr std::size_t for_a_new_key = 64;
        return (length / max_record + 1) * for_each_record + for_a_new_key;
    }

    virtual ~TlsSession() = default;

    /// Goes as far as what has arrived allows. True once it is complete. Throws if it fails.
    virtual bool shake_hands() = 0;

    /// Writes the records for `plain` to `room`, and returns their length, or 0 after a failure.
    virtual std::size_t seal(Bytes plain, std::byte* room) noexcept = 0;

    /// As readv. It fails with EBADMSG for bytes that the peer did not send in that order.
    virtual ssize_t receive(std::span<const iovec> runs) noexcept = 0;
    /// Until this call, receive() takes nothing from the socket beyond the record that it needs.
    virtual void read_ahead() = 0;
    /// Its buffers, of about 130 KiB, are otherwise freed whenever they are empty.
    virtual void keep_buffers() = 0;
    /// Whether receive() has bytes that the socket no longer shows.
    virtual bool has_pending() const = 0;
};

} // namespace weft
