#include "ucp/session/policy.h"

#include "ucp/session/worker_base.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

/// The plan knows, unless the cause is in one buffer or at the peer.
std::string cause_of_staging(EpConfig& config, const PlanKey& key)
{
    const Table table = plan(key, config.lane(), config.costs(), config.overrides());
    if ((is_staged(table.ranges.front().protocol) || is_staged(table.ranges.back().protocol)) &&
        !table.rejections.empty()) {
        return table.rejections.back().text(); // The adapter's, where there is one.
    }
    return !config.remarks().empty()
               ? config.remarks().back()
               : "the peer asked for it, or a direct copy failed; set UCX_LOG_LEVEL=diag on both "
                 "sides to see why";
}

} // namespace

void enforce_policy(Policy policy, const char* setting, Session& session,
                    const std::function<std::string()>& complain)
{
    const bool is_error = policy == Policy::error;
    std::string text;
    guarded([&] {
        text = format("%s (%s=%s)", complain().c_str(), setting, is_error ? "error" : "warn");
        if (log::first_mention(text)) {
            (is_error ? log::error : log::warn)("%s", text.c_str());
        }
    });
    if (is_error) {
        session.fail(UCS_ERR_UNSUPPORTED, text);
    }
}

void enforce_staging_policy(Session& session, const PlanKey& key)
{
    const Policy policy = session.worker.context().settings.on_staging;
    if (policy == Policy::allow ||
        (policy == Policy::warn && !session.config().is_first_staging(key))) {
        return;
    }
    enforce_policy(policy, "UCX_ON_STAGING", session, [&] {
        return format("a transfer between %s memory and the peer's %s memory over %s is staged "
                      "through the host: %s",
                      weft::name_of(key.local_memory), weft::name_of(key.remote_memory),
                      session.link_info().transport,
                      cause_of_staging(session.config(), key).c_str());
    });
}

} // namespace weft::ucp
