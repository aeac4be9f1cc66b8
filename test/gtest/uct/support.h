// What the transport tests share: recording sinks, connected pairs and peer processes.
#pragma once

#include "../rdma.h"
#include "../ucs/waiting.h"
#include "uct/bare.h"

#include <optional>

namespace weft::test {

constexpr std::uint32_t all_rights = uct::may_read | uct::may_write;

/// Non-zero bytes that depend on their position and on `seed`.
ByteVector pattern(std::size_t length, std::size_t seed);

/// The error that `action` throws, or one with UCS_OK if it throws none.
Error error_of(const std::function<void()>& action);
bool mentions(const Error& error, std::string_view text);

/// The pages that exist of the first link's segment, whichever side touched them.
std::size_t resident_segment_bytes();

/// Sets an environment variable while it lives.
class ScopedVariable : NonMovable {
public:
    ScopedVariable(const char* name, const char* value);
    ~ScopedVariable();

private:
    const char* name_;
    std::optional<std::string> before_;
};

/// A transport, as the shared suites open it. TCP stays on loopback.
struct Kind {
    std::string_view name;
    const char* transport;
    const char* families = "inet";
    unsigned threads = 0; ///< Streams or copy threads. 0 leaves that to the environment.
    bool encrypts = false;

    std::unique_ptr<uct::Bare> open(bool sleeps = false) const;
    bool has_streams() const { return name.ends_with("_streams"); }
    bool is_self() const { return name == "self"; }
    bool is_rdma() const { return name == "rc"; }
};

std::ostream& operator<<(std::ostream& out, const Kind& kind);

constexpr Kind self_kind{"self", "self"};
constexpr Kind shm_kind{"shm", "shm"};
constexpr Kind shm_without_copy_kind{"posix", "posix"};
constexpr Kind rc_kind{"rc", "rc"};
constexpr Kind tcp4_kind{"tcp4", "tcp"};
constexpr Kind tcp6_kind{"tcp6", "tcp", "inet6"};
constexpr Kind shm_threads_kind{"shm_threads", "shm", "inet", 3};
constexpr Kind tcp_streams_kind{"tcp_streams", "tcp", "inet", 3};
constexpr Kind tcp_tls_kind{"tcp_tls", "tcp", "inet", 1, true};
constexpr Kind tcp_tls_streams_kind{"tcp_tls_streams", "tcp", "inet", 3, true};

/// Waits until a fresh link sends at once.
void await_readiness(uct::Link& link);

struct Message {
    uct::MessageId id;
    ByteVector data;

    bool operator==(const Message&) const = default;
};

/// Keeps what arrives. A bulk message is kept as its header followed by its payload.
class Recorder : public uct::Sink {
public:
    virtual ~Recorder() = default;

    std::vector<Message> messages;
    unsigned writables = 0;
    unsigned landings = 0;
    std::vector<Status> errors;
    std::size_t max_piece = SIZE_MAX;
    Message unfinished{};
    std::function<void()> after_call; ///< Runs at the end of each call but on_landed.

private:
    void on_message(uct::MessageId id, Bytes data) noexcept override;
    MutableBytes on_bulk(const uct::Bulk& bulk) noexcept override;
    void on_landed(const uct::Bulk& bulk, std::size_t length) noexcept override;
    void on_writable() noexcept override;
    void on_error(Status status) noexcept override;
    void called() const;
};

/// One end of a link.
struct End : Recorder {
    std::unique_ptr<uct::Link> link;

    void start() { link->start(*this); }
    /// UCS_ERR_NO_RESOURCE if there is no room.
    Status send(const Message& message, uct::Hint hint = uct::Hint::now);
};

/// Sends payloads, which it then forgets, until streams carry those of `from`.
void open_streams(End& from, End& to, const std::function<void()>& progress);

/// A transfer, or a plain completion, that keeps its result.
struct Operation : uct::Transfer, NonMovable {
    explicit Operation(std::vector<uct::Segment> parts = {}, uct::RegionName name = {});

    /// Takes what the call that started it returned.
    void started(Status result);

    std::vector<uct::Segment> list;
    Status status = UCS_INPROGRESS;
    unsigned endings = 0;
    std::function<void()> after_end;
};

/// Two workers in this process, or for "self" one worker in both roles.
class Workers {
public:
    explicit Workers(const Kind& kind, bool sleeps = false);

    uct::Bare& near() const { return *near_; }
    uct::Bare& far() const { return *far_; }

    /// The links are not started.
    void join(End& near_end, End& far_end) const;
    unsigned progress() const;
    [[nodiscard]] bool progress_until(const std::function<bool()>& condition) const;
    /// Gives whatever should not happen the chance to.
    void settle() const;

private:
    std::shared_ptr<uct::Bare> near_;
    std::shared_ptr<uct::Bare> far_;
};

/// Carries byte strings between a test and its child process. It throws on a deadline or hang-up.
class Channel {
public:
    explicit Channel(Fd socket = {}) : socket_(std::move(socket)) {}

    void send(Bytes bytes) const;
    ByteVector receive() const;
    bool has_input() const;

private:
    Socket socket_;
};

/// A forked process, killed at the latest with this object. Make it before any thread starts.
class Child : NonMovable {
public:
    explicit Child(const std::function<void(const Channel&)>& body);
    ~Child() { kill(); }

    const Channel& channel() const { return channel_; }
    void kill();
    /// Its wait status, or -1 if it outlives the deadline.
    int wait();

private:
    Channel channel_;
    pid_t pid_ = 0;
};

} // namespace weft::test
