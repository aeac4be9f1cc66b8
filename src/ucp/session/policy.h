// UCX_ON_STAGING and UCX_ON_LOCAL_TCP. Only code that is already on a slow path calls these.
// Either may fail the session.
#pragma once

#include "ucp/base/settings.h"
#include "ucp/session/session.h"

namespace weft::ucp {

/// Logs the complaint once, since a job may have thousands of sessions with one cause.
void enforce_policy(Policy policy, const char* setting, Session& session,
                    const std::function<std::string()>& complain);

/// For an operation that is about to be staged. `key` is as much as this side knows of it.
void enforce_staging_policy(Session& session, const PlanKey& key);

} // namespace weft::ucp
