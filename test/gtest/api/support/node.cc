#include "node.h"

#include "request.h"

#include <poll.h>

namespace weft::test {
namespace {

Settings settings_for(const Transport& transport, const Options& options)
{
    Settings settings = options.settings;
    settings.emplace("TLS", transport.tls);
    settings.emplace("SEG_SIZE", std::to_string(segment_size));
    settings.emplace("RNDV_THRESH", std::to_string(rendezvous_threshold));
    settings.emplace("NET_DEVICES",
                     std::string_view(transport.tls).starts_with("rc") ? "^lo" : "lo");
    if (on_openucx()) {
        settings.emplace("WARN_INVALID_CONFIG", "n");
        if (options.handle_errors)
            settings.insert({{"MM_ERROR_HANDLING", "y"}, {"KEEPALIVE_INTERVAL", "20ms"}});
    }
    return settings;
}

bool is_closed(ucp_ep_h& ep)
{
    if (ep == nullptr)
        return true;
    const Request request = close_endpoint(ep);
    return eventually([&] { return request.done(); });
}

} // namespace

Config read_config(const Settings& settings, const char* prefix, const char* file)
{
    ucp_config_t* raw = nullptr;
    must(ucp_config_read(prefix, file, &raw));
    Config config(raw, ucp_config_release);
    for (const auto& [name, value] : settings)
        if (ucp_config_modify(raw, name.c_str(), value.c_str()) != UCS_OK)
            give_up("cannot set " + name);
    return config;
}

ucs_status_t try_context(const Transport& transport, const Options& options, Context& context)
{
    ucp_params_t params = options.context;
    params.field_mask |= UCP_PARAM_FIELD_FEATURES;
    params.features = options.features;
    ucp_context_h raw = nullptr;
    const ucs_status_t status =
        ucp_init(&params, read_config(settings_for(transport, options)).get(), &raw);
    if (status == UCS_OK)
        context.reset(raw, ucp_cleanup);
    return status;
}

Context make_context(const Transport& transport, const Options& options)
{
    Context context;
    must(try_context(transport, options, context));
    return context;
}

void Failures::watch(ucp_ep_params_t& params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = this;
    params.err_handler.cb = [](void* arg, ucp_ep_h, ucs_status_t reported) {
        auto& failures = *static_cast<Failures*>(arg);
        ++failures.count;
        failures.status = reported;
    };
}

ucp_ep_params_t endpoint_to(const std::string& address)
{
    auto params = uninitialised<ucp_ep_params_t>();
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    return params;
}

Node::Node(const Transport& transport, const Options& options)
    : Node(make_context(transport, options), options)
{}

Node::Node(Context context, const Options& options) : context_(std::move(context))
{
    ucp_worker_params_t params = options.worker;
    params.field_mask |= UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = options.thread_mode;
    ucp_worker_h raw = nullptr;
    must(ucp_worker_create(context_.get(), &params, &raw));
    worker_.reset(raw);
    driven_workers().push_back(raw);
}

Node::~Node()
{
    std::erase(driven_workers(), worker());
}

ucp_context_attr_t Node::context_attr(uint64_t fields) const
{
    auto attr = uninitialised<ucp_context_attr_t>();
    attr.field_mask = fields;
    must(ucp_context_query(context(), &attr));
    return attr;
}

ucp_worker_attr_t Node::worker_attr(uint64_t fields) const
{
    auto attr = uninitialised<ucp_worker_attr_t>();
    attr.field_mask = fields;
    must(ucp_worker_query(worker(), &attr));
    return attr;
}

std::string Node::address() const
{
    const ucp_worker_attr_t attr = worker_attr(UCP_WORKER_ATTR_FIELD_ADDRESS);
    std::string copy(reinterpret_cast<const char*>(attr.address), attr.address_length);
    ucp_worker_release_address(worker(), attr.address);
    return copy;
}

ucp_ep_h Node::connect(const ucp_ep_params_t& params) const
{
    ucp_ep_h ep = nullptr;
    must(ucp_ep_create(worker(), &params, &ep));
    return ep;
}

ucp_ep_h Node::connect(const std::string& address, Failures* failures) const
{
    ucp_ep_params_t params = endpoint_to(address);
    if (failures != nullptr)
        failures->watch(params);
    return connect(params);
}

Pair::Pair(const Transport& transport, const Options& options)
    : a(transport, options), b(transport == self ? a : second_.emplace(transport, options)),
      ab(a.connect(b.address(), options.handle_errors ? &ab_failures : nullptr)),
      ba(&a == &b ? ab : b.connect(a.address(), options.handle_errors ? &ba_failures : nullptr))
{
    must(flush(ab).wait());
    must(flush(ba).wait());
}

Pair::~Pair()
{
    // A failed test may have left operations on buffers that are gone, so nothing may progress.
    if (testing::Test::HasFailure() || std::uncaught_exceptions() > 0)
        return;
    EXPECT_TRUE(is_closed(ab));
    EXPECT_TRUE(&a == &b || is_closed(ba));
}

Pause::Pause(const Node& node) : worker_(node.worker())
{
    std::erase(driven_workers(), worker_);
}

Pause::~Pause()
{
    driven_workers().push_back(worker_);
}

BackgroundPeer::BackgroundPeer(Pair& pair)
{
    if (&pair.a == &pair.b)
        return;
    pause_.emplace(pair.b);
    thread_ = std::jthread([worker = pair.b.worker()](const std::stop_token& stop) {
        while (!stop.stop_requested())
            if (ucp_worker_progress(worker) == 0)
                std::this_thread::yield();
    });
}

void run_threads(unsigned count, const std::vector<const Node*>& nodes,
                 const std::function<void(unsigned)>& body)
{
    const auto run = [&](unsigned index) {
        for (const Node* node : nodes)
            driven_workers().push_back(node->worker());
        EXPECT_NO_THROW(body(index)) << "on thread " << index;
    };
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (unsigned index = 0; index < count; ++index)
        threads.emplace_back(run, index);
}

bool is_readable(int fd, std::chrono::milliseconds patience)
{
    pollfd entry{fd, POLLIN, 0};
    return must_syscall(poll(&entry, 1, static_cast<int>(patience.count()))) == 1;
}

void sleep_until(const Node& node, const Condition& condition, Caller caller)
{
    int fd = -1;
    must(ucp_worker_get_efd(node.worker(), &fd), caller);
    const auto limit = std::chrono::steady_clock::now() + deadline;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > limit)
            give_up("still waiting at the deadline", caller);
        if (ucp_worker_progress(node.worker()) != 0 || condition())
            continue;
        const ucs_status_t status = ucp_worker_arm(node.worker());
        if (status == UCS_ERR_BUSY)
            continue;
        must(status, caller);
        if (!is_readable(fd, deadline))
            give_up("the event descriptor never woke", caller);
    }
}

} // namespace weft::test
