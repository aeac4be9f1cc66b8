// The three records that open every connection, over a Unix or a TCP socket:
//
//     Acceptor                          Dial
//        | ---------- Greeting ---------> |   version, who answers, a challenge
//        | <----------- Hello ----------- |   Intent, ConnParams, a challenge, a proof
//        | --------- ConnReply ---------> |   the answer, features, ConnParams, a proof
//
// A proof is a hash of the record, of the bytes that follow it and of the other side's challenge,
// keyed by the secret. So the secret never crosses the wire, and a record cannot be replayed.
//
// If either side encrypts, the caller answers the greeting with a TLS handshake whose pre-shared
// key is the secret, and all the rest goes within that. Each side holds to its own setting, so
// altering the greeting can only make the call fail.
//
// A later release adds to this within the same wire version. A feature is used only if both sides
// name its bit. Data that it needs goes in an extension, which follows the hello or the reply, and
// which this release covers by the proof but never reads.
#pragma once

#include "uct/cm/address.h"

namespace weft::uct {

constexpr std::size_t max_extension = 4096;

struct Greeting {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t encrypts;
    std::uint64_t uid;
    std::uint64_t challenge;
};

/// Why a connection is made. It means nothing to this layer, but for one purpose.
struct Intent {
    /// One more socket for a link that exists. The ticket names that, and `client_id` the socket.
    static constexpr std::uint64_t for_stream = UINT64_MAX;

    std::uint64_t uid; ///< Of the caller.
    std::uint64_t purpose;
    std::uint64_t ticket;
    std::uint64_t client_id;
    std::uint64_t session = 0;  ///< Random and never 0. All links of one session have the same.
    std::uint64_t epoch = 0;    ///< 0 for a new session; higher when it connects again.
    std::uint64_t features = 0; ///< A bit for each that the caller has.
};

/// Then come the caller's packed address, masked, and the extension. Either may be empty.
struct Hello {
    std::uint32_t magic;
    std::uint16_t address_length;
    std::uint16_t extension_length;
    Intent intent;
    std::array<std::uint64_t, 8> params;
    std::uint64_t challenge;
    std::uint64_t proof;
};

/// A caller takes an answer that it does not know for a rejection.
enum class Answer : std::uint32_t {
    accepted,
    probing, ///< The transport's PathProbe takes over the socket, and another reply follows.

    crossed,  ///< The two sides dialled each other at once, and the other call is to be used.
    rejected, ///< By the application.
    denied,   ///< The proof was wrong. This reply cannot carry a valid one.
    later     ///< A passing shortage: dial again. It may come before the hello, unproved.
};

/// Then comes the extension.
struct ConnReply {
    Answer answer;
    std::uint32_t extension_length = 0;
    std::uint64_t features = 0; ///< A bit for each that the answering side has.
    std::array<std::uint64_t, 8> params{};
    std::uint64_t proof = 0;
};

template <class T>
std::uint64_t proof_of(T record, Bytes tail, std::uint64_t challenge, const Secret& secret)
{
    record.proof = challenge ^ keyed_hash(secret, tail);
    return keyed_hash(secret, bytes_of(record));
}

/// Hides a caller's address, which holds a secret of its own, from whoever lacks `secret`. Doing it
/// again with the hello's challenge restores the address.
ByteVector masked(Bytes address, std::uint64_t challenge, const Secret& secret);

/// Collects a record that may arrive in pieces, and never reads past it into a link's first bytes.
class RecordReader {
public:
    /// Whether `length` bytes are now here. Throws if they never will be.
    bool has(const Socket& socket, std::size_t length);

    /// The next record, once all of it is here.
    template <Record T>
    std::optional<T> take(const Socket& socket)
    {
        return has(socket, sizeof(T)) ? std::optional(load<T>(std::exchange(bytes_, {}).data()))
                                      : std::nullopt;
    }

    Bytes bytes() const { return bytes_; }
    Fd take_attached() { return std::move(attached_); }
    void clear() { bytes_.clear(); }

private:
    ByteVector bytes_;
    Fd attached_;
};

/// Records are small and the socket is fresh, so a short write is a failure, which this throws.
void send_record(const Socket& socket, Bytes record);

/// A link with the addresses of the socket that it was agreed on, if that was an IP socket.
struct Connection {
    std::unique_ptr<Link> link;
    SocketAddress local;
    SocketAddress remote;
    std::uint64_t session = 0;     ///< As in the caller's Intent.
    std::uint64_t epoch = 0;       ///< Likewise.
    std::uint64_t features = 0;    ///< Those that both sides named.
    RouteErrors route_errors = {}; ///< Of the routes that were dialled in vain.
    Socket stream = {};            ///< In place of the link, for Intent::for_stream.

    static Connection over(const Fd& socket, const Intent& intent,
                           std::uint64_t answerers_features = 0)
    {
        return {nullptr,
                SocketAddress::local_of(socket.get()),
                SocketAddress::peer_of(socket.get()),
                intent.session,
                intent.epoch,
                intent.features & answerers_features};
    }
};

} // namespace weft::uct
