// What the fault tests stand on: peers in processes of their own, listeners, and measurements.
#pragma once

#include "../api/support/am.h"
#include "../api/support/process.h"

#include <weft/ext.h>

#include <netinet/in.h>

#include <deque>

namespace weft::test {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A new transport joins the suites here, and in all_transports and remote_transports.
inline const auto between_processes = usual_or_rdma<Transport>({shm, shm_without_cma, tcp}, {rc});
inline constexpr std::array between_hosts{tcp};
inline constexpr Transport whatever_is_best{"best", "sm,tcp", "shm"};

/// For a test that provokes errors by the hundred. It lasts as long as the process.
inline const Options quiet{.settings = {{"LOG_LEVEL", "fatal"}}};

/// A worker with an endpoint to the one that is made at the other end of the channel.
struct Side {
    Side(const Transport& transport, const Channel& channel, const Options& options = {});

    /// Waits for the error handler, checks that it runs only once, and returns its status.
    ucs_status_t await_failure(Caller caller = Caller()) const;

    Failures failures;
    Node node;
    std::string peer_address;
    ucp_ep_h ep = nullptr;
};

using Role = std::function<void(Side&, const Channel&)>;

/// A child process that makes a Side and plays a role on it.
class Peer : public Child {
public:
    Peer(const Transport& transport, const Role& role, const Options& options = {});
};

/// A role: progresses until it is told to end.
void serve(Side& side, const Channel& channel);
/// Waits for a message without progressing, as a process that is computing does.
void compute_until_told(const Channel& channel);
/// Progresses until the other side has got here too.
void meet(const Channel& channel);

/// SIGKILL, without reaping it.
void make_zombie(const Child& child);
/// SIGSTOP, and SIGCONT.
void stop(const Child& child);
void resume(const Child& child);
/// Like Child::succeeds, but it sleeps, and may take longer than the usual deadline.
testing::AssertionResult finishes(Child& child);
/// For what changes the whole process.
void in_own_process(const std::function<void()>& body);

enum class Ending { exit, clean_up, forced_close, close_and_die, die };
inline constexpr std::array orderly_endings{Ending::exit, Ending::clean_up, Ending::forced_close,
                                            Ending::close_and_die};
const char* name_of(Ending ending);
/// Ends a child, or returns for its destructors to clean up. To die is to call _exit.
void end_sender(Ending ending, ucp_ep_h ep);

/// Each side sends, puts, gets and adds to the other, by every protocol, and checks every byte.
void exercise(Side& side, const Channel& channel);
/// Each as "protocol over transport;".
std::string protocols_used(const Node& node);
testing::AssertionResult used_only(const Node& node, const Transport& transport);

/// A listener on loopback that keeps its connection requests.
class Server {
public:
    explicit Server(const Node& node, uint16_t port = 0);
    Server(const Server&) = delete;
    ~Server();

    ucp_listener_h handle() const { return listener_; }
    uint16_t port() const;
    size_t waiting() const { return requests_.size(); }
    ucp_ep_h accept(Failures& failures, Caller caller = Caller());

private:
    const Node& node_;
    std::deque<ucp_conn_request_h> requests_;
    ucp_listener_h listener_ = nullptr;
};

sockaddr_in loopback(uint16_t port);
ucp_ep_params_t client_of(const sockaddr_in& server, Failures& failures);
ucp_ep_h dial(const Node& node, uint16_t port, Failures& failures);

std::vector<int> list_descriptors();
/// Those that are open now and are not in `before`.
std::vector<int> descriptors_since(const std::vector<int>& before);
size_t heap_in_use();
/// The most that was ever resident. Under a sanitizer, which inflates that, the heap in use now.
size_t peak_memory();
/// Passes where there is no LeakSanitizer.
testing::AssertionResult sanitizer_finds_no_leak();
bool has_sanitizer();
/// Whether UCX_TCP_ENCRYPT has the whole suite run under TLS.
bool is_encrypted_run();

/// Prints a figure for the reader. The promises about time are measured, and not asserted.
void note(const std::string& what, double value, const char* unit);
void note_time(const std::string& what, Clock::time_point since);

} // namespace weft::test
