#include "ucs/os/tls.h"

#include "ucs/os/fork.h"
#include "ucs/os/openssl.h"
#include "ucs/os/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cerrno>

namespace weft {
namespace {

constexpr std::string_view key_name = "weft";

/// Short enough to come from the heap, and not from a mapping of its own.
constexpr std::size_t read_ahead_size = 96 * kib;

/// A handshake takes OpenSSL's own locks, which a forked child must not find held.
constinit ProcessMutex library_mutex;

/// What all sessions share. It is never destroyed, since sends may outlast main().
struct Library : OpenSsl {
    Library();

    BIO_METHOD* socket_method = nullptr;
    SSL_CTX* context = nullptr;
};

/// Under library_mutex.
const Library& load_library()
{
    static constinit const Library* library = nullptr;
    return *(library = library != nullptr ? library : new Library);
}

template <class T>
T* or_throw(T* made)
{
    if (made == nullptr) {
        throw Error(UCS_ERR_NO_MEMORY, "cannot encrypt: OpenSSL failed to start",
                    "check its configuration, and that there is memory left");
    }
    return made;
}

class OpenSslSession final : public TlsSession {
public:
    OpenSslSession(const Library& library, int socket, const Secret& key, bool is_caller,
                   std::uint64_t key_life)
        : library_(library), socket_(socket), key_(key), key_life_(key_life),
          ssl_(or_throw(library.SSL_new(library.context)), library.SSL_free)
    {
        BIO* bio = or_throw(library.BIO_new(library.socket_method));
        library.BIO_set_data(bio, this);
        library.SSL_set_bio(ssl_.get(), bio, bio);
        (is_caller ? library.SSL_set_connect_state : library.SSL_set_accept_state)(ssl_.get());
        if (is_caller) { // No certificate is trusted, so only the key will do.
            library.SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
        }
    }

    bool shake_hands() override;
    std::size_t seal(Bytes plain, std::byte* room) noexcept override;
    ssize_t receive(std::span<const iovec> runs) noexcept override;
    void read_ahead() override { reads_ahead_ = true; }
    void keep_buffers() override
    {
        keeps_buffers_ = true;
        library_.SSL_ctrl(ssl_.get(), SSL_CTRL_CLEAR_MODE, SSL_MODE_RELEASE_BUFFERS, nullptr);
    }
    bool has_pending() const override
    {
        return !ahead_.empty() || (has_failed_ && !has_reported_) ||
               (!has_failed_ && library_.SSL_pending(ssl_.get()) > 0);
    }

    // What OpenSSL calls.
    static int on_read(BIO* bio, char* to, int length) { return of(bio).read(bio, to, length); }
    static int on_write(BIO* bio, const char* from, int length)
    {
        return of(bio).write(bytes_at(from, static_cast<std::size_t>(length)));
    }
    static unsigned give_key(SSL* ssl, unsigned char* to, unsigned room)
    {
        const Secret& key = of(shared->SSL_get_rbio(ssl)).key_;
        std::memcpy(to, key.data(), std::min<std::size_t>(room, sizeof key));
        return room >= sizeof key ? sizeof key : 0;
    }

    static constinit inline const OpenSsl* shared = nullptr;

private:
    static OpenSslSession& of(BIO* bio)
    {
        return *static_cast<OpenSslSession*>(shared->BIO_get_data(bio));
    }

    int read(BIO* bio, char* to, int length);
    ssize_t read_through_buffer(MutableBytes to);
    int write(Bytes bytes);
    ssize_t report_failure();

    const Library& library_;
    int socket_;
    Secret key_;
    std::uint64_t key_life_;
    std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
    bool is_established_ = false;
    bool has_failed_ = false; ///< In reading.
    bool has_reported_ = false;

    ByteVector flight_; ///< Of the handshake.
    MutableBytes room_; ///< During seal().
    std::uint64_t records_ = 0;

    bool reads_ahead_ = false;
    bool keeps_buffers_ = false;
    bool may_read_socket_ = true;
    bool is_starved_ = false;  ///< The last read found nothing yet.
    int read_error_ = EBADMSG; ///< Unless the socket has failed. 0 at its end.
    std::unique_ptr<std::byte[]> buffer_;
    Bytes ahead_;
};

Library::Library()
{
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    OpenSslSession::shared = this;
    socket_method = or_throw(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weft"));
    BIO_meth_set_read(socket_method, OpenSslSession::on_read);
    BIO_meth_set_write(socket_method, OpenSslSession::on_write);
    BIO_meth_set_ctrl(socket_method, [](BIO*, int command, long, void*) -> long {
        return command == BIO_CTRL_FLUSH ? 1 : 0;
    });

    context = or_throw(SSL_CTX_new(TLS_method()));
    if (SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, nullptr) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
        throw Error(UCS_ERR_UNSUPPORTED, "cannot encrypt: OpenSSL has no TLS 1.3 with AES-GCM");
    }
    SSL_CTX_ctrl(context, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS, nullptr);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_psk_server_callback(
        context, [](SSL* ssl, const char* /*name*/, unsigned char* key, unsigned room) {
            return OpenSslSession::give_key(ssl, key, room);
        });
    SSL_CTX_set_psk_client_callback(context,
                                    [](SSL* ssl, const char* /*hint*/, char* name,
                                       unsigned name_room, unsigned char* key, unsigned room) {
                                        name[key_name.copy(name, name_room - 1)] = '\0';
                                        return OpenSslSession::give_key(ssl, key, room);
                                    });
}

int OpenSslSession::read(BIO* bio, char* to, int length)
{
    const MutableBytes room(reinterpret_cast<std::byte*>(to), static_cast<std::size_t>(length));
    const ssize_t got =
        reads_ahead_ ? read_through_buffer(room) : recv(socket_, to, room.size(), MSG_DONTWAIT);
    is_starved_ = got < 0 && would_block();
    if (got <= 0 && !is_starved_) {
        read_error_ = got == 0 ? 0 : errno;
    }
    (is_starved_ ? library_.BIO_set_flags
                 : library_.BIO_clear_flags)(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
    return static_cast<int>(got);
}

ssize_t OpenSslSession::read_through_buffer(MutableBytes to)
{
    if (ahead_.empty()) {
        if (may_read_socket_ && !buffer_) {
            buffer_.reset(new (std::nothrow) std::byte[read_ahead_size]);
        }
        errno = may_read_socket_ ? ENOMEM : EAGAIN;
        const ssize_t got = may_read_socket_ && buffer_
                                ? recv(socket_, buffer_.get(), read_ahead_size, MSG_DONTWAIT)
                                : -1;
        if (got <= 0) {
            return got;
        }
        ahead_ = {buffer_.get(), static_cast<std::size_t>(got)};
    }
    const Bytes taken = ahead_.first(std::min(to.size(), ahead_.size()));
    copy_bytes(to.data(), taken);
    ahead_ = ahead_.subspan(taken.size());
    return static_cast<ssize_t>(taken.size());
}

/// After the handshake, all that is written outside seal() is the alert before a failure. It is
/// dropped, since the owner may be in the middle of sending a record.
int OpenSslSession::write(Bytes bytes)
{
    if (room_.data() != nullptr) {
        if (bytes.size() > room_.size()) {
            return -1;
        }
        copy_bytes(room_.data(), bytes);
        room_ = room_.subspan(bytes.size());
    } else if (!is_established_) {
        try {
            append(flight_, bytes);
        } catch (const std::bad_alloc&) {
            return -1;
        }
    }
    return static_cast<int>(bytes.size());
}

bool OpenSslSession::shake_hands()
{
    if (is_established_) {
        return true;
    }
    const std::lock_guard held(library_mutex);
    library_.ERR_clear_error();
    is_starved_ = false;
    is_established_ = library_.SSL_do_handshake(ssl_.get()) == 1;
    const char* reason = library_.ERR_reason_error_string(library_.ERR_get_error());
    library_.ERR_clear_error();
    // A flight is short and the socket is fresh. If it is not taken, the next read tells why.
    if (const ByteVector flight = std::exchange(flight_, {}); !flight.empty()) {
        send(socket_, flight.data(), flight.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    if (is_established_ ? library_.SSL_session_reused(ssl_.get()) == 1 : is_starved_) {
        return is_established_;
    }
    is_established_ = false;
    if (read_error_ != EBADMSG) {
        throw Error(UCS_ERR_CONNECTION_RESET,
                    "the other side closed the connection during the TLS handshake");
    }
    throw Error(UCS_ERR_REJECTED,
                format("the two sides do not hold the same secret, or the TLS handshake was "
                       "altered (%s)",
                       reason != nullptr ? reason : "it did not use the key"));
}

std::size_t OpenSslSession::seal(Bytes plain, std::byte* room) noexcept
{
    records_ += plain.size() / max_record + 1;
    if (records_ >= key_life_ &&
        library_.SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
        records_ = 0;
    }
    room_ = {room, plain.size() + overhead(plain.size())};
    std::size_t taken = 0;
    const bool is_sealed =
        library_.SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &taken) == 1;
    const std::byte* end = std::exchange(room_, {}).data();
    if (!is_sealed) {
        library_.ERR_clear_error();
    }
    return is_sealed ? static_cast<std::size_t>(end - room) : 0;
}

/// The socket is read only until there is something to return, so that has_pending() ends.
ssize_t OpenSslSession::receive(std::span<const iovec> runs) noexcept
{
    std::size_t total = 0;
    is_starved_ = false;
    for (const iovec& run : runs) {
        for (std::size_t at = 0; at != run.iov_len && !is_starved_ && !has_failed_;) {
            may_read_socket_ = total == 0;
            std::size_t got = 0;
            if (library_.SSL_read_ex(ssl_.get(), static_cast<std::byte*>(run.iov_base) + at,
                                     run.iov_len - at, &got) != 1) {
                has_failed_ = !is_starved_;
            }
            at += got;
            total += got;
        }
    }
    if (ahead_.empty() && !keeps_buffers_) {
        buffer_.reset();
    }
    if (has_failed_) {
        library_.ERR_clear_error(); // The application's own calls would find it there.
    }
    return total != 0 ? static_cast<ssize_t>(total) : report_failure();
}

ssize_t OpenSslSession::report_failure()
{
    has_reported_ = has_failed_;
    errno = has_failed_ ? read_error_ : EAGAIN;
    return errno != 0 ? -1 : 0;
}

} // namespace

std::string TlsSession::require_library()
{
    const std::lock_guard held(library_mutex);
    return load_library().OpenSSL_version(OPENSSL_VERSION);
}

std::unique_ptr<TlsSession> TlsSession::start(int socket, const Secret& key, bool is_caller,
                                              std::uint64_t key_life)
{
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); // A record follows the caller's last flight.
    const std::lock_guard held(library_mutex);
    return std::make_unique<OpenSslSession>(load_library(), socket, key, is_caller, key_life);
}

} // namespace weft
