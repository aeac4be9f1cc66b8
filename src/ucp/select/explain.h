// Selection as a user sees it: from one end of a transfer to the other, and in words.
#pragma once

#include "ucp/select/plan.h"
#include "ucp/select/send_tuner.h"

#include <string>

namespace weft::ucp {

using Lines = std::vector<std::string>;

/// As plan(), but a send or a receive is the whole message, with its rendezvous narrowed to what
/// the receiver would choose. The peer's lane and overrides are taken to be like this side's.
Table plan_whole(const PlanKey& key, const LaneInfo& lane, const Costs& costs,
                 const Overrides& overrides);

/// A title, a line for each range, and two for each rejection.
Lines explain(const PlanKey& key, const LaneInfo& lane, const Table& table);

/// The same for a table from plan_whole(), saying what each protocol does.
Lines explain_whole(const PlanKey& key, const LaneInfo& lane, const Table& table);

/// "  not PATH: CAUSE", and the remedy beneath.
void add_rejection(Lines& lines, std::string_view path, const RejectReason& reason);

/// How a SendTuner may depart from a table, and what it has settled on.
Lines explain_tuning(std::span<const SendTuner::Finding> findings);

} // namespace weft::ucp
