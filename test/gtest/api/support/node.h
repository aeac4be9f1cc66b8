// Contexts, workers and endpoints.
#pragma once

#include "base.h"

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <thread>

namespace weft::test {

using Settings = std::map<std::string, std::string>;
using Config = std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)>;
using Context = std::shared_ptr<ucp_context>;

constexpr uint64_t data_features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                   UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
constexpr uint64_t wakeup_features = data_features | UCP_FEATURE_WAKEUP;

// Unless a test sets other limits, these sizes go eagerly, in fragments and by rendezvous.
constexpr size_t segment_size = 8 * kib;
constexpr size_t rendezvous_threshold = 64 * kib;
constexpr size_t small = 100;
constexpr size_t medium = 30'000;
constexpr size_t large = 300'000;
inline constexpr std::array sizes_of_each_protocol{small, medium, large};
inline constexpr std::array sizes_from_empty{size_t{0}, small, medium, large};

struct Options {
    Settings settings = {};
    uint64_t features = data_features;
    ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
    bool handle_errors = false;      ///< Endpoints ask for UCP_ERR_HANDLING_MODE_PEER.
    ucp_params_t context = {};       ///< Further fields, with their mask.
    ucp_worker_params_t worker = {}; ///< Likewise.
};

Config read_config(const Settings& settings = {}, const char* prefix = nullptr,
                   const char* file = nullptr);
/// Leaves `context` empty on failure. TCP is confined to the loopback device.
ucs_status_t try_context(const Transport& transport, const Options& options, Context& context);
Context make_context(const Transport& transport, const Options& options = {});

/// The calls of an endpoint's error handler.
struct Failures {
    /// Has `params` ask for error handling, with the reports coming here.
    void watch(ucp_ep_params_t& params);

    int count = 0;
    ucs_status_t status = UCS_OK;
};

ucp_ep_params_t endpoint_to(const std::string& address);

/// A worker, which waits on the thread that made it keep progressing.
class Node {
public:
    explicit Node(const Transport& transport, const Options& options = {});
    explicit Node(Context context, const Options& options = {});
    Node(const Node&) = delete;
    ~Node();

    ucp_context_h context() const { return context_.get(); }
    ucp_worker_h worker() const { return worker_.get(); }
    ucp_context_attr_t context_attr(uint64_t fields) const;
    ucp_worker_attr_t worker_attr(uint64_t fields) const;
    std::string address() const;

    ucp_ep_h connect(const ucp_ep_params_t& params) const;
    ucp_ep_h connect(const std::string& address, Failures* failures = nullptr) const;

private:
    Context context_;
    std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
};

/// Two workers with an established endpoint each way. On `self` both are one, in loopback.
class Pair {
    std::optional<Node> second_;

public:
    explicit Pair(const Transport& transport, const Options& options = {});
    ~Pair();

    Node a;
    Node& b;
    ucp_ep_h ab = nullptr;
    ucp_ep_h ba = nullptr;
    Failures ab_failures;
    Failures ba_failures;
};

/// While this lives, the calling thread makes no call on the node's worker.
class Pause {
public:
    explicit Pause(const Node& node);
    Pause(const Pause&) = delete;
    ~Pause();

private:
    ucp_worker_h worker_;
};

/// Progresses a pair's second worker from another thread, so that the first may block.
class BackgroundPeer {
public:
    explicit BackgroundPeer(Pair& pair);

private:
    std::optional<Pause> pause_;
    std::jthread thread_;
};

/// Runs `body(index)` on `count` threads, whose waits progress `nodes`.
void run_threads(unsigned count, const std::vector<const Node*>& nodes,
                 const std::function<void(unsigned)>& body);

/// Sleeps on the node's event descriptor until `condition` holds. A lost event ends the test.
void sleep_until(const Node& node, const Condition& condition, Caller caller = Caller());
bool is_readable(int fd, std::chrono::milliseconds patience = {});

} // namespace weft::test
