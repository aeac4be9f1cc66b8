// One connection over TCP. link_streams.cc has what concerns its streams.
#pragma once

#include "ucs/os/events.h"
#include "uct/tcp/data_socket.h"
#include "uct/tcp/inbox.h"
#include "uct/tcp/kernel_queue.h"
#include "uct/tcp/outbox.h"
#include "uct/tcp/stream_wire.h"
#include "uct/tcp/traffic_meter.h"

#include <mutex>
#include <optional>

namespace weft::uct::tcp {

class StreamCalls;
class StreamReceiver;
class StreamSender;
class TcpTransport;

/// The kinds of list that a link can be in.
struct Open;      ///< It has a socket. Guarded by the transport's lock, like the next three.
struct Unsent;    ///< Something may not have left, or its sink may not have heard that it has.
struct Parked;    ///< Nothing has moved for a while.
struct Streaming; ///< It has had streams, either way.
struct Served;    ///< Its streams are about to be looked at.
struct Waiting;   ///< Its sink waits for room or for a completion.
struct Busy;      ///< It is read without asking epoll.

/// A message has left once the kernel has it and it lies within the peer's receive window, and so
/// do all striped payloads up to its own.
///
/// A failed write is not reported. The peer's last messages may still be readable, and the reader
/// meets the same failure after them.
class TcpLink final : public Link,
                      public Hook<Open>,
                      public Hook<Unsent>,
                      public Hook<Parked>,
                      public Hook<Waiting>,
                      public Hook<Busy>,
                      public Hook<Streaming>,
                      public Hook<Served>,
                      Inbox::Owner {
public:
    TcpLink(TcpTransport& transport, Socket socket, bool is_caller);
    ~TcpLink() override;

    LinkInfo describe() const override;
    std::vector<std::string> explain() const override;
    void introduce(const std::shared_ptr<const Address>& peer) override { peer_address_ = peer; }
    void start(Sink& sink) override;
    std::byte* reserve(std::size_t length) noexcept override;
    Status commit(MessageId id, std::size_t length, Hint hint) noexcept override;
    Status send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint) override;
    void fence() override { is_fenced_ = true; }
    Status flush(Completion& completion) override;
    bool takes_at_once(std::size_t length) override;
    bool has_delivered() override;
    void close() override;
    bool is_peer_open() const override;

    bool is_open() const { return static_cast<bool>(socket_); }
    int socket() const { return socket_.get(); }
    bool is_parked() const { return is_parked_; }
    /// Whether it read anything, the end of the stream included.
    bool read();
    /// Tells the sink what it waits for, and returns how many calls that took.
    unsigned report();
    bool has_report() const;
    /// Has the transport call report() while the sink waits for something that may happen.
    void expect_report();

    // For its streams.
    TcpTransport& transport() const { return transport_; }
    const std::shared_ptr<const Address>& peer_address() const { return peer_address_; }
    bool is_caller() const { return is_caller_; }
    bool is_encrypted() const { return socket_.tls != nullptr; }
    /// False if there is no room.
    bool send_control(Control id, Bytes record);
    /// Delivers what they have brought, and returns how many calls that took.
    unsigned serve_streams();

    // These need the transport's lock.
    /// Shows the peer the end of the link, whose last messages can still be read here.
    void end_sending();
    bool is_striping(Bytes region) const;
    void detach_streams_from(Bytes region);
    /// These two return whether any bytes moved.
    bool write();
    bool follow_window();
    /// Whether writing has been in vain for so long that it should be parked.
    bool is_stuck();
    void set_parked(bool is_parked);
    bool has_delivered_locked();
    void detach_from(Bytes region);
    void release_blocks() { outbox_.release_blocks(); }
    bool is_stalled() const { return stalled_; }
    bool has_unsent() const { return !broken_ && left_ != outbox_.queued(); }
    void wake_when_writable(bool wanted) { wake_for(EPOLLOUT, wanted); }

    std::uint64_t last_read = 0;   ///< The transport's burst.
    Clock::duration retry_pause{}; ///< These two are the Parking's.
    Clock::time_point retry_time;

private:
    enum class Limit { kept, waived }; ///< That on what is unsent.

    void on_read() override;
    bool on_control(MessageId id, Bytes data) override;

    std::byte* reserve_locked(std::size_t length, Limit limit = Limit::kept);
    void note_blocked();
    bool has_left(std::uint64_t position) const;
    void fail(Status status);
    void wake_for(std::uint32_t event, bool wanted);
    void mark_broken();
    bool should_hold(Hint hint);
    Status release(std::unique_lock<std::mutex>& held, Hint hint);

    bool wants_striping(std::size_t payload);
    std::optional<Status> try_striping(MessageId id, Bytes header, Bytes payload, Hint hint);
    void queue_control(std::byte* room, Control id, Bytes record, Bytes rest = {});
    void follow_streams_up_to(std::uint64_t position);
    void tell_landed();
    void on_ask(const Ask& ask);

    TcpTransport& transport_;
    DataSocket socket_;
    bool is_caller_;
    const char* device_;
    Sink* sink_ = nullptr;
    Inbox inbox_;
    std::byte* reserved_ = nullptr;
    List<Completion> completions_; ///< Each is marked with the stream position that it waits for.
    bool blocked_ = false;
    std::uint64_t sent_when_blocked_ = 0;
    std::uint64_t last_burst_ = 0;

    std::shared_ptr<const Address> peer_address_;
    TrafficMeter meter_;
    std::unique_ptr<StreamSender> sender_; ///< It is set under the transport's lock.
    std::unique_ptr<StreamReceiver> receiver_;
    bool is_fenced_ = false;
    bool awaits_streams_ = false; ///< For room.
    bool is_paused_ = false;      ///< It is not read until its streams have caught up.
    Status end_ = UCS_OK;         ///< What a read has found, while they do.

    // Guarded by the transport's lock.
    Outbox outbox_;
    Departures departures_;
    /// The plain bytes that the peer can read of what has departed. The worker needs no lock.
    std::atomic<std::uint64_t> left_ = 0;
    std::uint64_t first_control_ = 0; ///< Where the oldest of `controls_waiting_` ends.
    unsigned controls_waiting_ = 0;
    std::size_t unannounced_ = 0; ///< Striped bytes whose frames have not been written.
    std::optional<Clock::time_point> stuck_since_;
    std::atomic<bool> is_parked_ = false;
    bool stalled_ = false; ///< The kernel's buffer was full at the last write.
    bool broken_ = false;
    std::uint32_t events_ = EPOLLIN;
};

} // namespace weft::uct::tcp
