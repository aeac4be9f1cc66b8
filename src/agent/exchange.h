// How agents become peers, and which agent has the right to a name.
//
// A Call is the client-server endpoint over which connect() and listen() exchange metadata. It
// stays open afterwards, so that its end tells the listener that the caller may have gone.
#pragma once

#include "agent/directory.h"
#include "agent/engine.h"

#include <set>

namespace weft::agent::detail {

class Exchange : NonMovable {
public:
    Exchange(Engine& engine, Directory& directory, const Context& context, Duration linger);

    /// Waits up to `linger` for an answer from a peer that has the same name.
    std::shared_ptr<const Peer> add_peer(std::string_view metadata);
    std::uint16_t listen(const std::string& host, std::uint16_t port, Admission admission);
    bool is_listening();
    std::string connect(const std::string& host, std::uint16_t port, Duration timeout,
                        Admission admission);
    /// Ends the calls to and from a peer.
    void close_calls(const Peer& peer);
    /// Gives up the ports, and fails the calls that are under way.
    void close();

private:
    class Call;
    using CallPointer = std::shared_ptr<Call>;

    struct Secret {
        std::optional<std::string> text; ///< None stands for UCX_LISTENER_SECRET.
        std::string source;              ///< For messages.

        void apply_to(ucp_worker_h worker) const;
    };

    Secret secret_for(Admission admission) const;
    CallPointer call(ucs_sock_addr_t address, const Secret& secret, const std::string& place,
                     Clock::time_point deadline);
    std::string take_answer(const CallPointer& call);

    // Under the worker's lock.
    CallPointer open_call(const ucp_ep_params_t& params, const std::string& place);
    void accept(ucp_conn_request_h request);
    void admit(const CallPointer& call);
    void admit_delayed();
    bool has_call_from(const Peer& peer) const;
    void on_probed(const CallPointer& call, const Peer& holder, bool is_alive);
    void on_end(const CallPointer& call);
    void forget(const Peer& peer);

    Engine& engine_;
    Directory& directory_;
    Worker& worker_;
    const bool has_configured_secret_;
    const Duration linger_;

    // The worker's lock guards these.
    bool is_closed_ = false;
    std::vector<std::unique_ptr<ucp_listener, void (*)(ucp_listener_h)>> listeners_;
    std::set<CallPointer> calls_;
    std::set<CallPointer> delayed_; ///< Incoming calls whose name a silent peer holds.
    std::map<const Peer*, std::set<CallPointer>> by_peer_;
    /// Callers whose hosts have fallen silent. They stay peers while they are being dialled, but
    /// have no claim to their names, since a restart on another host must not wait that long.
    std::set<const Peer*> out_of_reach_;
};

} // namespace weft::agent::detail
