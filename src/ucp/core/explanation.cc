#include "ucp/core/explanation.h"

#include "ucp/core/worker.h"
#include "ucs/base/text.h"
#include "uct/base/settings.h"

#include <algorithm>
#include <cinttypes>

namespace weft::ucp {
namespace {

constexpr RejectReason peer_lacks_it{
    "the peer does not use it",
    "allow it in the peer's UCX_TLS, and run 'ucx_info --doctor' where the peer runs"};
constexpr RejectReason peer_chose{"the peer made the connection, and did not or could not use it",
                                  "ask for the explanation at the peer"};
constexpr RejectReason no_verbs{"this build has no RDMA transport",
                                "install libibverbs-dev and librdmacm-dev, and build Weft again"};

std::string_view usual_remedy(std::string_view transport)
{
    return transport == "shm" ? "run both on one host, and give containers one network namespace "
                                "or one UCX_SHM_SOCKET_DIR"
                              : "give both hosts an active RDMA port on one fabric; 'ucx_info "
                                "--doctor' checks each";
}

PassedOver passed(std::string_view transport, const RejectReason& reason)
{
    return {std::string(transport), std::string(reason.cause), std::string(reason.remedy)};
}

/// What the peer's address rules out comes first, and then what was dialled in vain.
PassedOver why_not(const uct::Catalog::Entry& entry, const Endpoint& endpoint)
{
    const char* name = entry.component->name;
    if (entry.is_left_out) {
        return passed(name, uct::Catalog::left_out);
    }
    if (entry.absence) {
        return passed(name, entry.absence->reason() == uct::settings::rules_out_rdma
                                ? uct::settings::rules_out_rdma
                                : RejectReason{entry.absence->what(),
                                               "'ucx_info --doctor' says what this machine lacks"});
    }
    const auto& address = endpoint.origin.address;
    const uct::RouteErrors& dialled = endpoint.origin.route_errors;
    if (address && !address->offers(*entry.component)) {
        return passed(name, peer_lacks_it);
    }
    try {
        if (address) {
            address->routes_via(endpoint.worker().identity,
                                *endpoint.worker().wireup.manager.find_transport(name));
        }
    } catch (const Error& error) {
        return passed(name, error.reason().or_remedy(usual_remedy(name)));
    }
    const auto failure = dialled.find(entry.component);
    return passed(name, failure == dialled.end()
                            ? peer_chose
                            : failure->second.reason().or_remedy(usual_remedy(name)));
}

/// Waits for the connection, and throws unless the question can be answered.
void prepare(Endpoint& endpoint, const weft_question_t* question)
{
    constexpr unsigned known_flags = WEFT_QUESTION_SCATTERED | WEFT_QUESTION_ALLOCATED;
    require(question != nullptr && static_cast<unsigned>(question->operation) <= WEFT_OP_ATOMIC &&
                std::max<unsigned>(question->local_memory, question->remote_memory) <
                    UCS_MEMORY_TYPE_LAST &&
                (question->flags & ~known_flags) == 0,
            "a weft_question_t needs a known operation, two known memory types and known flags");
    if (question->local_memory != UCS_MEMORY_TYPE_HOST) {
        endpoint.worker().context().require_device(question->local_memory);
    }
    endpoint.worker().wireup.await(endpoint);
    if (!endpoint.session.has_connected()) {
        refuse(UCS_ERR_NOT_CONNECTED, "cannot explain an endpoint that has not connected");
    }
}

/// Only managed memory is known not to be shareable. The two processes are taken to share a GPU.
PeerCopy peer_copy_for(const weft_question_t& question)
{
    if (device_type_of(question.remote_memory) == question.remote_memory) {
        return PeerCopy::none;
    }
    return device_type_of(question.local_memory) == question.local_memory ? PeerCopy::direct
                                                                          : PeerCopy::on_one_gpu;
}

/// Buffers are taken to be ordinary ones, which can be registered and, on a device, exported.
PlanKey key_of(const weft_question_t& question, const LaneInfo& lane)
{
    static_assert(WEFT_OP_RECEIVE == static_cast<int>(Operation::receive) &&
                  WEFT_OP_ATOMIC == static_cast<int>(Operation::atomic));
    const bool has_device = question.local_memory != UCS_MEMORY_TYPE_HOST ||
                            question.remote_memory != UCS_MEMORY_TYPE_HOST;
    return {static_cast<Operation>(question.operation),
            (question.flags & WEFT_QUESTION_SCATTERED) == 0,
            has_device || (question.flags & WEFT_QUESTION_ALLOCATED) != 0,
            has_device || lane.can_put,
            question.local_memory,
            question.remote_memory,
            true,
            peer_copy_for(question)};
}

/// Whether an adapter takes atomics is in the target's key, which a question does not have.
/// So this side's adapter stands in for the target's.
Table table_for(const Endpoint& endpoint, PlanKey key)
{
    const EpConfig& config = endpoint.session.config();
    key.is_registered = key.operation != Operation::atomic || config.lane().adapter_atomics;
    const bool is_outgoing = key.operation == Operation::send || key.operation == Operation::put;
    const ucs_memory_type_t source = is_outgoing ? key.local_memory : key.remote_memory;
    key.by_fabric = endpoint.engines.fabric.is_proved() && source == device_type_of(source);
    return plan_whole(key, config.lane(), config.costs(), config.overrides());
}

Lines explain_transfer(const Endpoint& endpoint, const weft_question_t& question)
{
    const EpConfig& config = endpoint.session.config();
    const PlanKey key = key_of(question, config.lane());
    const Table table = table_for(endpoint, key);
    Lines lines = explain_link(endpoint);
    std::ranges::move(explain_whole(key, config.lane(), table), std::back_inserter(lines));
    if (config.lane().fabric_reaches(key.local_memory) &&
        config.lane().fabric_reaches(key.remote_memory)) {
        lines.push_back("NVLink between the hosts: " + endpoint.engines.fabric.finding());
    }
    if (config.is_tuned() && key.contiguous &&
        std::ranges::count(table.ranges, Protocol::eager_multi, &Table::Range::protocol) != 0) {
        std::ranges::move(explain_tuning(config.findings()), std::back_inserter(lines));
    }
    for (const std::string& remark : config.remarks()) {
        lines.push_back("seen so far: " + remark);
    }
    return lines;
}

} // namespace

std::vector<PassedOver> passed_over(const Endpoint& endpoint)
{
    const std::string_view chosen = endpoint.session.link_info().transport;
    std::vector<PassedOver> better;
    bool is_rc_built = false;
    for (const uct::Catalog::Entry& entry : endpoint.worker().context().catalog.entries()) {
        const std::string_view name = entry.component->name;
        if (name == chosen) {
            break;
        }
        is_rc_built = is_rc_built || name == "rc";
        if (name != "self" || endpoint.origin.peer == endpoint.worker().identity.uid) {
            better.push_back(why_not(entry, endpoint));
        }
    }
    if (chosen == "tcp" && !is_rc_built) {
        better.push_back(passed("rc", no_verbs));
    }
    return better;
}

Lines explain_link(const Endpoint& endpoint)
{
    const uct::LinkInfo& link = endpoint.session.link_info();
    Lines lines{format("transport %s on %s, to a peer on %s host", link.transport, link.device,
                       link.local ? "this" : "another")};
    for (const auto& [transport, cause, remedy] : passed_over(endpoint)) {
        add_rejection(lines, transport, {cause, remedy});
    }
    if (!endpoint.worker().is_inherited()) { // Its locks may have been held at the fork.
        for (const std::string& line : endpoint.session.link().explain()) {
            lines.push_back("  " + line);
        }
    }
    if (const std::uint64_t chunks = endpoint.engines.mapped.chunks_by_threads()) {
        lines.push_back(
            format("  copy threads have moved %" PRIu64 " chunks of mapped memory", chunks));
    }
    if (const auto [done, taken_back] = endpoint.engines.gpu_ipc.handovers.counts();
        done + taken_back != 0) {
        lines.push_back(format("  while kernels had all the SMs here, the peer did %" PRIu64
                               " copies, and %" PRIu64 " were taken back from it",
                               done, taken_back));
    }
    return lines;
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t weft_ep_explain(ucp_ep_h ep, const weft_question_t* question, FILE* stream)
{
    return locked(ep, [&](Endpoint& endpoint) {
        require(stream != nullptr, "weft_ep_explain needs a stream to print to");
        prepare(endpoint, question);
        if (std::fputs((join(explain_transfer(endpoint, *question), "\n") + "\n").c_str(), stream) <
            0) {
            throw_errno("write an explanation");
        }
    });
}

ucs_status_t weft_ep_path(ucp_ep_h ep, const weft_question_t* question, size_t size,
                          weft_path_t* path)
{
    return locked(ep, [&](Endpoint& endpoint) {
        require(path != nullptr, "weft_ep_path needs a place for its result");
        prepare(endpoint, question);
        const Table table =
            table_for(endpoint, key_of(*question, endpoint.session.config().lane()));
        const Table::Range& range = table.range_of(size);
        *path = {is_on_devices(range.engine) ? ipc_name_of(question->local_memory)
                                             : endpoint.session.link_info().transport,
                 name_of(range.protocol)};
    });
}
