#include "ucp/core/slow_paths.h"

#include "ucp/core/explanation.h"
#include "ucp/core/worker.h"
#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

std::string complaint_of_tcp(const Endpoint& endpoint)
{
    const PassedOver best = passed_over(endpoint).front();
    return format("a peer on this host is connected over TCP and not %s: %s",
                  best.transport.c_str(), RejectReason{best.cause, best.remedy}.text().c_str());
}

/// The plan knows, unless the cause is in one buffer or at the peer.
std::string cause_of_staging(Profile& profile, const PlanKey& key)
{
    const Table table = plan(key, profile.lanes(), profile.costs(), profile.overrides());
    if (is_staged(table.ranges.back().protocol) && !table.rejections.empty()) {
        return table.rejections.back().text(); // The adapter's, where there is one.
    }
    return !profile.remarks().empty()
               ? profile.remarks().back()
               : "the peer asked for it, or a direct copy failed; set UCX_LOG_LEVEL=diag on both "
                 "sides to see why";
}

std::string complaint_of_staging(const Endpoint& endpoint, const PlanKey& key)
{
    return format("a transfer between %s memory and the peer's %s memory over %s is staged through "
                  "the host: %s",
                  weft::name_of(key.local_memory), weft::name_of(key.remote_memory),
                  endpoint.link_info.transport, cause_of_staging(*endpoint.profile, key).c_str());
}

/// A job may have thousands of endpoints with one cause, which is logged once.
template <class Complain>
void enforce(Policy policy, const char* setting, Endpoint& endpoint, Complain complain)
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
        endpoint.fail(UCS_ERR_UNSUPPORTED, text);
    }
}

} // namespace

void police_link(Endpoint& endpoint) noexcept
{
    const Policy policy = endpoint.worker.context().settings.on_local_tcp;
    const uct::LinkInfo& link = endpoint.link_info;
    if (policy != Policy::allow && link.local && std::string_view(link.transport) == "tcp") {
        enforce(policy, "UCX_ON_LOCAL_TCP", endpoint, [&] { return complaint_of_tcp(endpoint); });
    }
}

void police_staging(Endpoint& endpoint, const PlanKey& key) noexcept
{
    const Policy policy = endpoint.worker.context().settings.on_staging;
    if (policy == Policy::error ||
        (policy == Policy::warn && endpoint.profile->is_first_staging(key))) {
        enforce(policy, "UCX_ON_STAGING", endpoint,
                [&] { return complaint_of_staging(endpoint, key); });
    }
}

} // namespace weft::ucp
