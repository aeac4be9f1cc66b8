// One end of a reliable connection.
#pragma once

#include "uct/ib/common/adapter.h"

namespace weft::uct::ib {

/// What the other end must be told. The first packet's number is random, so that stray packets of
/// an earlier connection with the same numbers are not taken.
struct QpAddress {
    std::uint32_t number;
    std::uint32_t psn;
};

class QueuePair {
public:
    /// Sends and writes of up to this much may travel inside their work request.
    static constexpr std::uint32_t max_inline = 128;

    struct Shape {
        ibv_cq* sends;
        std::uint32_t depth;
        ibv_cq* receives = nullptr; ///< These two are for a pair that receives messages.
        ibv_srq* buffers = nullptr;
    };

    QueuePair(const Adapter& adapter, const Path& path, const Shape& shape);

    ibv_qp* get() const { return qp_.get(); }
    QpAddress address() const { return {qp_->qp_num, psn_}; }
    std::uint32_t inline_limit() const { return inline_limit_; }

    /// It receives from now on, and may send once the other end has been connected too.
    void connect(QpAddress peer);
    /// Asks for no data, only for the other end's acknowledgement. False if it cannot be posted.
    bool post_empty_write();
    /// Ends all traffic. What was posted is flushed.
    void move_to_error();
    /// When it returns, the adapter touches no memory for it. Nothing else may follow.
    void destroy() { qp_.reset(); }

private:
    void move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask);

    const Adapter* adapter_;
    Path path_;
    Owned<ibv_qp> qp_;
    std::uint32_t psn_;
    std::uint32_t inline_limit_ = 0;
};

} // namespace weft::uct::ib
