// The selection tables that all sessions with the same kind of lane share.
#pragma once

#include "ucp/select/plan.h"
#include "ucp/select/send_tuner.h"

#include <memory>
#include <string>
#include <utility>

namespace weft::ucp {

class EpConfig {
public:
    /// With `announces`, each table is printed when it is first needed.
    EpConfig(const LaneInfo& lane, const Overrides& overrides, bool announces);

    const LaneInfo& lane() const { return lane_; }
    const Costs& costs() const { return costs_; }
    const Overrides& overrides() const { return overrides_; }
    bool has_forced_threshold() const { return overrides_.rendezvous_threshold.has_value(); }
    std::size_t segment() const { return segment_size(costs_, overrides_); }

    const Table& table(const PlanKey& key)
    {
        const std::size_t index = index_of(key);
        return index < tables_.size() && tables_[index] ? *tables_[index] : add_table(key);
    }

    /// Whether a tagged message that the table calls eager/multi may go by rendezvous instead.
    bool is_tuned() const
    {
        return lane_.in_memory && lane_.can_get && !lane_.maps_all && !has_forced_threshold() &&
               !overrides_.rendezvous_scheme;
    }
    SendTuner& tuner() { return tuner_ ? *tuner_ : *(tuner_ = std::make_unique<SendTuner>()); }
    std::vector<SendTuner::Finding> findings() const
    {
        return tuner_ ? tuner_->findings() : std::vector<SendTuner::Finding>();
    }

    /// Records why some buffer missed a faster path, and says so once.
    void remark(std::string_view subject, std::string_view reason);
    const std::vector<std::string>& remarks() const { return remarks_; }
    /// True once for each pair of memory types.
    bool is_first_staging(const PlanKey& key)
    {
        return !std::exchange(has_staged_[key.local_memory][key.remote_memory], true);
    }

    /// Prints the table without keeping it, each line after `prefix`.
    void print(const PlanKey& key, FILE* stream, const char* prefix) const;

private:
    /// Host memory has the lowest indices.
    static std::size_t index_of(const PlanKey& key)
    {
        constexpr std::size_t operations = 5;
        constexpr std::size_t peer_copies =
            5; // The last stands for `by_fabric`, which goes with none.
        const std::size_t memories =
            (key.local_memory * UCS_MEMORY_TYPE_LAST + key.remote_memory) * peer_copies +
            (key.by_fabric ? peer_copies - 1 : static_cast<std::size_t>(key.peer_copy));
        return (memories * operations + static_cast<std::size_t>(key.operation)) * 16 +
               (key.is_registered ? 0 : 8) + (key.contiguous ? 0 : 4) +
               (key.remote_is_shared ? 2 : 0) + (key.peer_can_put ? 1 : 0);
    }

    const Table& add_table(const PlanKey& key);

    LaneInfo lane_;
    Costs costs_;
    Overrides overrides_;
    bool announces_;
    std::unique_ptr<SendTuner> tuner_;
    std::vector<std::string> remarks_;
    std::array<std::array<bool, UCS_MEMORY_TYPE_LAST>, UCS_MEMORY_TYPE_LAST> has_staged_{};
    std::vector<std::unique_ptr<const Table>> tables_;
};

} // namespace weft::ucp
