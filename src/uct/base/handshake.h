// The three records that open every connection, over a Unix or a TCP socket:
//
//     Acceptor                          Dial
//        | ---------- Greeting ---------> |   version, who answers, a challenge
//        | <----------- Hello ----------- |   who calls and why, terms, proof, a challenge
//        | ---------- ConnReply ----------> |   terms, proof
//
// A proof is a hash of the record and of the other side's challenge, keyed by the secret. So the
// secret never crosses the wire, and a record cannot be replayed.
#pragma once

#include "uct/base/address.h"

namespace weft::uct {

struct Greeting {
    std::uint32_t magic;
    std::uint32_t version;
    std::uint64_t uid;
    std::uint64_t challenge;
};

/// Why a connection is made. It means nothing to this layer.
struct Intent {
    std::uint64_t uid; ///< Of the caller.
    std::uint64_t purpose;
    std::uint64_t ticket;
    std::uint64_t client_id;
};

/// The caller's packed address may follow, veiled, and is covered by the proof.
struct Hello {
    std::uint32_t magic;
    std::uint32_t address_length;
    Intent intent;
    std::array<std::uint64_t, 8> terms;
    std::uint64_t challenge;
    std::uint64_t proof;
};

enum class Answer : std::uint64_t {
    accepted,
    on_trial, ///< The transport's PathProbe takes over the socket, and another verdict follows.

    crossed,  ///< The two sides dialled each other at once, and the other call is to be used.
    rejected, ///< By the application.
    denied,   ///< The proof was wrong. This verdict cannot carry a valid one.
    later     ///< A passing shortage: dial again. It may come before the hello, unproved.
};

struct ConnReply {
    Answer answer;
    std::array<std::uint64_t, 8> terms;
    std::uint64_t proof;
};

template <class T>
std::uint64_t proof_of(T record, Bytes tail, std::uint64_t challenge, const Secret& secret)
{
    record.proof = challenge ^ keyed_hash(secret, tail);
    return keyed_hash(secret, bytes_of(record));
}

/// Hides a caller's address, which holds a secret of its own, from whoever lacks `secret`. Doing it
/// again with the hello's challenge restores the address.
ByteVector veiled(Bytes address, std::uint64_t challenge, const Secret& secret);

/// Collects a record that may arrive in pieces, and never reads past it into a link's first bytes.
class RecordReader {
public:
    /// Whether `length` bytes are now here. Throws if they never will be.
    bool has(const Fd& socket, std::size_t length);

    Bytes bytes() const { return bytes_; }
    Fd take_attached() { return std::move(attached_); }
    void clear() { bytes_.clear(); }

private:
    ByteVector bytes_;
    Fd attached_;
};

/// Records are small and the socket is fresh, so a short write is a failure, which this throws.
void send_record(int socket, Bytes record, int attached = -1);

/// A link with the addresses of the socket that it was agreed on, if that was an IP socket.
struct Connection {
    std::unique_ptr<Link> link;
    SocketAddress local;
    SocketAddress remote;
    std::vector<Setback> setbacks = {}; ///< Of the routes that were dialled in vain.

    static Connection over(const Fd& socket)
    {
        return {nullptr, SocketAddress::local_of(socket.get()),
                SocketAddress::peer_of(socket.get())};
    }
};

} // namespace weft::uct
