// All that joins two workers: a queue pair for messages, others for one-sided access, and the
// socket over which they are agreed. That socket also tells, by closing, of the peer's end.
//
// One-sided access has queue pairs of its own, which each side opens for each rail when it first
// needs one. So it never waits behind messages that the peer is not reading, a refused access costs
// no message, and a close can end all access at once while its last messages are still leaving.
#pragma once

#include "uct/cm/handshake.h"
#include "uct/ib/rc/control.h"
#include "uct/ib/rc/send_queue.h"

namespace weft::uct::ib {

class RcLink;

/// The transport owns it, since it outlives its link. Use it under the transport's lock.
class RcConnection : public Hook<RcConnection>, NonMovable {
public:
    struct Arrival {
        std::uint32_t imm;
        ByteVector data;
    };

    /// Under the service's lock too.
    RcConnection(RcTransport& transport, Socket socket, Paths paths, bool is_caller, bool is_local);
    ~RcConnection();

    const Paths& paths() const { return paths_; }
    bool is_local() const { return is_local_; }
    SharedRecvQueue& srq() const { return srq_; }
    SendQueue& messages() { return messages_; }
    /// Throws if it cannot be opened.
    SendQueue& rma_queue(std::size_t rail);

    Status failure() const { return failure_; }
    bool is_closing() const { return is_closing_; }
    /// These two need no lock.
    bool is_peer_open() const { return is_peer_open_; }
    bool has_encrypted_handshake() const { return socket_.tls != nullptr; }
    bool probe_peer() const { return is_peer_open_ && !has_hung_up(socket_.get()); }
    /// Whether it can be destroyed, once the shared receive queue holds no more of its messages.
    bool is_over() const { return link == nullptr && !watch_; }

    /// As Link::has_delivered. A peer that is closing needs no more messages.
    bool has_delivered() { return !is_peer_open_ || messages_.has_delivered(); }
    /// Tells the peer, once, that nothing here will read its messages.
    void send_closing();

    /// Ends one-sided access now, and the rest once the peer has every message.
    void close();
    void fail(Status status, const char* reason = nullptr);
    /// For a queue that has held work for a while without being connected.
    void check_unconnected(const SendQueue& queue);
    /// Copies a message to `early`, for a link that has not started or not caught up.
    void keep_for_later(std::uint32_t imm, Bytes data);

    // What its queues call.
    void on_departure();
    void on_acknowledged();
    void on_broken(const Path& path, ibv_wc_status status);
    void finish_piece(Job& job, Status status);
    void repair(SendQueue& queue);

    // What its link reports, after RcTransport::schedule_report.
    RcLink* link = nullptr;
    bool is_started = false;
    bool awaits_departure = false;
    bool awaits_buffers = false;
    std::vector<Arrival> early; ///< They came before the link had started.
    List<Job> finished;
    std::optional<std::uint64_t> drain_mark; ///< Taken when the worker first saw the failure.

private:
    static constexpr std::uint32_t message_slot = max_rails;

    void on_readable();
    bool handle(const Control& record);
    void answer(const Control& proposal);
    void propose(SendQueue& queue, std::uint32_t slot);
    void send(const Control& record);
    void end_rma(Status status);

    RcTransport& transport_;
    const Paths paths_;
    const bool is_caller_;
    const bool is_local_;
    SharedRecvQueue& srq_;
    SendQueue messages_;
    std::array<std::unique_ptr<SendQueue>, max_rails> rma_queues_;
    std::array<std::optional<QueuePair>, max_rails> responders_;
    Status failure_ = UCS_OK;
    bool is_closing_ = false;
    bool has_sent_closing_ = false;
    bool has_lost_early_ = false;
    bool is_draining_ = false; ///< The transport waits for its last messages.
    std::atomic<bool> is_peer_open_ = true;

    Socket socket_;
    RecordReader reader_;
    std::optional<Service::Watch> watch_;
};

} // namespace weft::uct::ib
