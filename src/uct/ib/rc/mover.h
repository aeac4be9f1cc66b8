// RDMA writes, reads and atomics over an RcConnection.
#pragma once

#include "uct/ib/rc/connection.h"

namespace weft::uct::ib {

/// Decides which operations wait to share one posting with those that follow.
class Burst {
public:
    /// The first `prompt` since the last progress call go at once.
    bool should_hold(std::uint64_t burst, Hint hint, unsigned prompt)
    {
        length_ = std::exchange(burst_, burst) == burst ? length_ + 1 : 0;
        return hint == Hint::part || (hint == Hint::more && length_ >= prompt);
    }

private:
    std::uint64_t burst_ = 0;
    std::uint64_t length_ = 0;
};

/// Host memory that is short, or cannot be registered, is copied through the rail's buffers.
class RcMover final : public Mover {
public:
    RcMover(RcTransport& transport, RcConnection& connection);

    MoverInfo describe() const override;
    RemoteMapping import_key(const Key& key) override;
    MemRegRef register_local(const Extent& extent, std::uint32_t rights) override;
    Status put(Transfer& transfer, Hint hint) override { return move(transfer, true, hint); }
    Status get(Transfer& transfer, Hint hint) override { return move(transfer, false, hint); }
    Status atomic(Transfer& transfer, const Atomic& operation, Hint hint) override;

    /// Under the transport's lock: takes over the connection's finished jobs,
    void collect();
    /// and without it, completes them or forgets them.
    unsigned report();
    void close();

private:
    using RailList = std::array<std::uint8_t, max_rails>;

    Job& open_job(Transfer& transfer);
    void close_job(Job& job);
    MemRegRef mem_reg_for(const Segment& segment, ibv_wr_opcode opcode);
    Status move(Transfer& transfer, bool is_put, Hint hint);
    template <class Split>
    Status submit(Job& job, Hint hint, Split split);
    std::size_t usable_rails(const AdapterKeys& keys, const MemReg* mem_reg, RailList& rails) const;
    void split(Job& job, Segment segment, const MemReg* mem_reg, ibv_wr_opcode opcode);
    void confirm_spare_rails(Job& job);
    void hold(std::size_t rail, const Work::Request& request);

    RcTransport& transport_;
    RcConnection& connection_;
    std::uint32_t adapters_ = 0; ///< A bit for each that the connection uses.
    Burst burst_;
    std::size_t turn_ = 0;
    std::array<SendQueue*, max_rails> touched_{};
    std::array<std::optional<std::uint64_t>, max_rails> last_reached_; ///< By the job being split.
    AdapterRegistry::Exposure last_exposure_;
    std::deque<Job> jobs_;
    List<Job> free_;
    List<Job> finished_;
    bool is_closed_ = false;
};

} // namespace weft::uct::ib
