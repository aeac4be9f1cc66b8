#include "ucp/session/ep_config.h"

#include "ucp/select/explain.h"
#include "ucs/os/log.h"

#include <algorithm>
#include <cstdio>

namespace weft::ucp {

EpConfig::EpConfig(const LaneInfo& lane, const Overrides& overrides, bool announces)
    : lane_(lane), costs_(Costs::typical_of(lane)), overrides_(overrides), announces_(announces)
{}

const Table& EpConfig::add_table(const PlanKey& key)
{
    const std::size_t index = index_of(key);
    tables_.resize(std::max(tables_.size(), index + 1));
    tables_[index] = std::make_unique<Table>(plan(key, lane_, costs_, overrides_));
    if (announces_) {
        print(key, stdout, "weft: ");
        std::fflush(stdout);
    }
    if (announces_ && key.operation == Operation::send) { // What its rendezvous would come to.
        table({Operation::receive, key.contiguous, key.local_memory != UCS_MEMORY_TYPE_HOST,
               lane_.can_put, key.local_memory, key.remote_memory});
    }
    return *tables_[index];
}

void EpConfig::remark(std::string_view subject, std::string_view reason)
{
    constexpr std::size_t max_remarks = 32;
    const auto is_same = [&](const std::string& known) {
        return known.starts_with(subject) && known.ends_with(reason);
    };
    if (remarks_.size() == max_remarks || std::any_of(remarks_.begin(), remarks_.end(), is_same)) {
        return;
    }
    const std::string& text =
        remarks_.emplace_back(std::string(subject) + ": " + std::string(reason));
    log::diag("%s", text.c_str());
    if (announces_) {
        std::printf("weft: %s\n", text.c_str());
        std::fflush(stdout);
    }
}

void EpConfig::print(const PlanKey& key, FILE* stream, const char* prefix) const
{
    for (const std::string& line : explain(key, lane_, plan(key, lane_, costs_, overrides_))) {
        std::fprintf(stream, "%s%s\n", prefix, line.c_str());
    }
}

} // namespace weft::ucp
