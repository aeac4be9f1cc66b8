#include "ucp/core/profile.h"

#include <algorithm>
#include <cstdio>

namespace weft::ucp {

Profile::Profile(const Lanes& lanes, const Overrides& overrides, bool announces)
    : lanes_(lanes), costs_(Costs::typical_of(lanes)), overrides_(overrides), announces_(announces)
{}

const Table& Profile::add_table(const PlanKey& key)
{
    const std::size_t index = index_of(key);
    tables_.resize(std::max(tables_.size(), index + 1));
    tables_[index] = std::make_unique<Table>(plan(key, lanes_, costs_, overrides_));
    if (announces_) {
        print(key, stdout, "weft: ");
        std::fflush(stdout);
    }
    if (announces_ && key.operation == Operation::send) { // What its rendezvous would come to.
        table({Operation::receive, key.contiguous, key.local_memory != UCS_MEMORY_TYPE_HOST,
               lanes_.can_put, key.local_memory, key.remote_memory});
    }
    return *tables_[index];
}

void Profile::announce_unshareable(const char* reason)
{
    if (announces_ && announced_.insert(reason).second) {
        std::printf("weft: peers cannot import some device memory: %s\n", reason);
        std::fflush(stdout);
    }
}

void Profile::print(const PlanKey& key, FILE* stream, const char* prefix) const
{
    for (const std::string& line : explain(key, lanes_, plan(key, lanes_, costs_, overrides_))) {
        std::fprintf(stream, "%s%s\n", prefix, line.c_str());
    }
}

} // namespace weft::ucp
