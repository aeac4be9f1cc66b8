// One connection over shared memory: a segment that both sides map, and a Unix socket that carries
// wake-ups, each side's SendPool and, by closing, the news of a death.
#pragma once

#include "uct/api/transport.h"
#include "uct/base/ring_link.h"
#include "uct/shm/shared_copy.h"

namespace weft::uct::shm {

class ShmTransport;

struct SharedState {
    std::array<CopySignals, 2> copy_signals;
    std::array<Gate, 2> gates;
    RingPair rings;
    std::array<ChunkQueue, 2> chunk_queues;
    alignas(4 * kib) std::array<BounceBuffer, 2> bounce_buffers;
    std::array<ThreadGates, 2> thread_gates;
};

/// The words of the handshake's ConnParams.
struct ShmParams {
    FileServer server;
    std::uint64_t probe; ///< 0 if this side does not allow the cross-process copy.
    std::uint64_t sleeps;
};

class ShmLink final : public RingLink, public Hook<ShmLink> {
public:
    ShmLink(ShmTransport& transport, Fd socket, Mapping segment, unsigned side,
            const ShmParams& peer);
    ~ShmLink() override;

    LinkInfo describe() const override { return {"shm", "memory", max_bulk, true, true}; }
    std::vector<std::string> explain() const override;
    void start(Sink& sink) override;
    void close() override;
    bool is_peer_open() const override { return !copy_.is_peer_closed() && !hung_up_; }
    bool probe_peer() const override { return is_peer_open() && !has_hung_up(socket_.get()); }
    Mover* mover() override { return &mover_; }

    unsigned poll()
    {
        const unsigned count = poll_rings();
        const bool has_more = copy_.needs_progress() || hung_up_.load(std::memory_order_relaxed);
        return has_more ? count + poll_rest() : count;
    }

    /// Whether it waits for something that only polling will show.
    bool is_expecting() const
    {
        return !is_closed() && (is_blocked() || copy_.needs_progress() || hung_up_);
    }

    void tell_cpu(int cpu) { incoming().readers_cpu.store(cpu + 1, std::memory_order_relaxed); }
    /// Whether the peer last waited there, and has not gone to sleep since.
    bool is_peer_on(int cpu) const;
    /// For a peer on this core: gives it one, and says whether it has given one of late.
    bool exchange_signs_of_life();

    using RingLink::arm_rings;
    bool has_work() const;
    /// False if there was none.
    bool take_wake_ups();
    void trim();

    SharedCopy& copy() { return copy_; }

    std::size_t position = 0; ///< In the transport's polling order.
    bool was_busy = true;     ///< Since the transport last looked.
    unsigned attention = 0;   ///< For how many more polls it is polled in full.
    std::mutex removal_mutex; ///< Keeps it in the transport's list, whose lock comes after this.

private:
    class ShmMover final : public Mover {
    public:
        explicit ShmMover(ShmLink& link) : link_(link) {}

        MoverInfo describe() const override;
        RemoteMapping import_key(const Key& key) override { return link_.imports_.open(key); }
        Status put(Transfer& transfer, Hint hint) override { return post(transfer, true, hint); }
        Status get(Transfer& transfer, Hint hint) override { return post(transfer, false, hint); }

    private:
        Status post(Transfer& transfer, bool is_put, Hint hint);

        ShmLink& link_;
    };

    unsigned poll_rest();
    void wake_peer() override;
    void on_blocked() override { promote(); }
    void promote();
    void seek_pool() override;
    bool offer_pool();
    void on_doorbell() override;

    std::atomic<bool> hung_up_ = false;
    bool started_ = false;
    std::uint64_t last_sign_ = UINT64_MAX;
    Clock::time_point last_sign_time_;
    ShmTransport& transport_;
    Mapping segment_;
    Mapping peer_pool_;
    SendPool::Pins* pins_ = nullptr; ///< Once this side's pool has been offered.
    Fd socket_;
    Process peer_;
    Imports imports_;
    SharedCopy copy_;
    ShmMover mover_{*this};
    std::optional<Service::Watch> death_watch_;
};

} // namespace weft::uct::shm
