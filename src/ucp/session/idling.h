// What a worker does while its progress calls find nothing: it gives its core to a peer that is
// waiting for it, and its spare memory back to the system.
#pragma once

#include "ucs/containers/block_pool.h"
#include "ucs/os/clock.h"
#include "uct/api/transport.h"

namespace weft::ucp {

class Idling {
public:
    void note_work() { empty_calls_ = 0; }
    /// For each call that has found nothing.
    bool is_look_due() { return (++empty_calls_ & look_mask_) == 0; }
    void look(std::span<uct::Transport* const> transports, BlockPool& blocks);

    /// Whether a peer has lately had to take turns with this worker on one core.
    bool shares_core() const { return shared_for_ != 0; }

private:
    static constexpr unsigned calls_per_look = 64;

    unsigned empty_calls_ = 0;
    unsigned look_mask_ = calls_per_look - 1;
    unsigned shared_for_ = 0; ///< So many more looks that find no peer there.
    CoarseClock clock_;
    Clock::time_point next_trim_;
};

} // namespace weft::ucp
