#pragma once

#include "ucs/base/bytes.h"
#include "ucs/config/setting.h"
#include "ucs/os/clock.h"

namespace weft::uct::tcp {

/// Notices when a link sends enough to be worth streams.
class TrafficMeter {
public:
    /// Streams that were asked for by number are opened for this little, and used for it.
    static constexpr std::size_t least_by_number = 64 * kib;

    /// `setting` is TcpDriver::streams.
    bool has_earned(std::size_t payload, std::uint64_t setting)
    {
        constexpr std::size_t least_bytes = 8 * mib;
        constexpr std::chrono::milliseconds within{100};
        if (setting != number_auto) {
            return setting != 0 && (bytes_ += payload) >= least_by_number;
        }
        since_ = bytes_ == 0 ? Clock::now() : since_;
        if ((bytes_ += payload) < least_bytes) {
            return false;
        }
        bytes_ = 0;
        return payload >= least_bytes || Clock::now() - since_ < within;
    }

private:
    std::size_t bytes_ = 0;
    Clock::time_point since_;
};

} // namespace weft::uct::tcp
