#include "agent/worker.h"

#include <algorithm>
#include <cstdio>

namespace weft::agent::detail {
namespace {

ucp_worker_h create_worker(ucp_context_h context)
{
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &params, &worker), "make a worker");
    return worker;
}

std::string address_of(ucp_worker_h worker)
{
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS;
    check(ucp_worker_query(worker, &attributes), "get a worker's address");
    const auto release = [&](ucp_address_t* one) { ucp_worker_release_address(worker, one); };
    const std::unique_ptr<ucp_address_t, decltype(release)> owner(attributes.address, release);
    return {reinterpret_cast<const char*>(attributes.address), attributes.address_length};
}

} // namespace

/// What the starter of a passage holds.
class Worker::Ticket final : public Operation {
public:
    Ticket(Worker& worker, std::shared_ptr<Passage> passage)
        : worker_(worker), passage_(std::move(passage))
    {}

    void cancel() noexcept override
    {
        if (!passage_->is_canceled.exchange(true)) {
            worker_.defer([weak = std::weak_ptr(passage_)] {
                if (const auto passage = weak.lock(); passage && passage->waits_in != nullptr) {
                    passage->waits_in->withdraw(*passage);
                }
            });
        }
    }

private:
    Worker& worker_;
    std::shared_ptr<Passage> passage_;
};

Worker::Worker(Context context, unsigned index, const Identity& agent, const EventFd& wakeup,
               AbandonedWrites& abandoned)
    : agent_name_(agent.name), wakeup_(wakeup), context_(std::move(context))
{
    worker_.reset(create_worker(context_.get()));
    address_ = address_of(worker_.get());
    check(ucp_worker_get_efd(worker_.get(), &fd_), "get a worker's descriptor");
    shared_.emplace(Origin{agent.life, index}, agent.name, abandoned, worker_.get());
    handle(Message::nudge, [](auto /*header*/, auto /*body*/, Endpoint* /*from*/) {});
    for (const Message id : {Message::hello, Message::welcome, Message::receipt, Message::fenced}) {
        handle(id, [id](auto header, auto body, Endpoint* from) {
            if (from != nullptr && from->user != nullptr) {
                from->user->on_message(id, header, body);
            }
        });
    }
}

/// A message that cannot be handled ends its connection, so that the sender does not wait in vain.
ucs_status_t Worker::deliver(void* route, const void* header, std::size_t header_length, void* data,
                             std::size_t length, const ucp_am_recv_param_t* param)
{
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
        return UCS_ERR_UNSUPPORTED; // No agent sends these.
    }
    const auto& [worker, handler] = *static_cast<Route*>(route);
    std::shared_ptr<Endpoint> from;
    try {
        if ((param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) {
            from = worker.endpoints().adopt(param->reply_ep);
        }
        handler({static_cast<const char*>(header), header_length},
                {static_cast<const char*>(data), length}, from.get());
    } catch (const std::exception&) {
        if (from) {
            from->cut();
        }
    }
    return UCS_OK;
}

void Worker::wake_sleeper()
{
    if (is_armed_ && is_armed_.exchange(false)) {
        wakeup_.ring();
    }
}

void Worker::require_open() const
{
    if (!worker_) {
        throw Error(Errc::closed, "agent '" + agent_name_ + "' is closed");
    }
}

void Worker::with_lock(const std::function<void(ucp_worker_h)>& work)
{
    const std::lock_guard held(mutex_);
    require_open();
    work(worker_.get());
    wake_sleeper();
}

void Worker::defer(std::function<void()> errand)
{
    {
        const std::lock_guard held(errands_mutex_);
        errands_.push_back(std::move(errand));
        has_errands_ = true;
    }
    wake_sleeper();
}

void Worker::handle(Message id, Handler handler)
{
    with_lock([&](ucp_worker_h worker) {
        ucp_am_handler_param_t params{};
        params.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                            UCP_AM_HANDLER_PARAM_FIELD_ARG;
        params.id = static_cast<unsigned>(id);
        params.cb = deliver;
        params.arg = &routes_.emplace_back(Route{*this, std::move(handler)});
        check(ucp_worker_set_am_recv_handler(worker, &params), "set a message handler");
    });
}

Connection& Worker::connection_to(const std::shared_ptr<const Peer>& peer)
{
    require_open();
    if (peer->is_gone) {
        throw peer->departure();
    }
    return connections_.try_emplace(peer.get(), *shared_, peer).first->second;
}

std::shared_ptr<Operation> Worker::start(std::shared_ptr<const Plan> plan,
                                         std::optional<std::string> notification, Done done)
{
    const auto passage = std::make_shared<Passage>();
    passage->plan = std::move(plan);
    passage->notification = std::move(notification);
    passage->done = std::move(done);
    auto ticket = std::make_shared<Ticket>(*this, passage);
    const std::lock_guard held(mutex_);
    Connection& connection = connection_to(passage->plan->peer);
    connection.submit(passage);
    wake_sleeper();
    return ticket;
}

/// An agent without a progress thread may do nothing but notify, and has to read its receipts.
void Worker::notify(const std::shared_ptr<const Peer>& peer, std::string message)
{
    with_lock([&](ucp_worker_h /*worker*/) {
        if (connection_to(peer).awaits_receipts()) {
            progress_locked();
        }
        connection_to(peer).notify(std::move(message));
    });
}

void Worker::probe(const std::shared_ptr<const Peer>& peer, std::function<void(bool)> report)
{
    const auto later = [this, report = std::move(report)](bool is_alive) {
        defer([report, is_alive] { report(is_alive); });
    };
    with_lock([&](ucp_worker_h /*worker*/) {
        try {
            connection_to(peer).probe(later);
        } catch (const Error&) {
            later(false);
        }
    });
}

void Worker::watch(const std::shared_ptr<const Peer>& peer, std::function<void()> on_loss)
{
    const auto later = [this, on_loss = std::move(on_loss)] { defer(on_loss); };
    with_lock([&](ucp_worker_h /*worker*/) {
        try {
            connection_to(peer).watch(later);
        } catch (const Error&) {
            later();
        }
    });
}

std::optional<std::string> Worker::explain(const std::shared_ptr<const Peer>& peer, Op op,
                                           Kind local, Kind remote)
{
    std::optional<std::string> text;
    with_lock([&](ucp_worker_h /*worker*/) {
        const weft_question_t question{op == Op::write ? WEFT_OP_PUT : WEFT_OP_GET,
                                       type_of(context_, local), type_of(context_, remote), 0};
        if (ucp_ep_h endpoint = connection_to(peer).connected_endpoint()) {
            text = explanation_of(endpoint, question);
        }
    });
    return text;
}

void Worker::cut(const Peer& peer)
{
    const std::lock_guard held(mutex_);
    if (const auto found = connections_.find(&peer); found != connections_.end()) {
        found->second.cut();
    }
    wake_sleeper();
}

void Worker::ask_for_sweep()
{
    needs_sweep_ = true;
    wake_sleeper();
}

bool Worker::progress()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    const bool has_worked = held && worker_ && progress_locked();
    if (has_worked) {
        wake_sleeper(); // What it armed for has changed.
    }
    return has_worked;
}

bool Worker::progress_locked()
{
    bool has_worked = ucp_worker_progress(worker_.get()) != 0;
    endpoints().cut_ended();
    has_worked = advance_connections() || has_worked;
    return run_errands() || has_worked;
}

/// Only the active ones are visited, so that idle peers cost a transfer nothing.
bool Worker::advance_connections()
{
    bool has_worked = needs_sweep_ && needs_sweep_.exchange(false);
    if (has_worked) {
        for (auto& [peer, connection] : connections_) {
            connection.sweep();
        }
    }
    std::vector<Connection*>& active = shared_->active;
    for (std::size_t i = 0; i < active.size();) {
        Connection& connection = *active[i];
        has_worked = connection.advance() || has_worked;
        if (connection.stays_active()) {
            ++i;
            continue;
        }
        active[i] = active.back();
        active.pop_back();
        if (connection.is_over()) {
            connections_.erase(&connection.peer());
        }
    }
    return has_worked;
}

bool Worker::run_errands()
{
    if (!has_errands_) {
        return false;
    }
    std::unique_lock held(errands_mutex_);
    const auto due = std::exchange(errands_, {});
    has_errands_ = false;
    held.unlock();
    for (const auto& errand : due) {
        errand();
    }
    return true;
}

bool Worker::arm()
{
    const std::lock_guard held(mutex_);
    is_armed_ = true;
    const auto has_work = [](const Connection* connection) { return connection->has_work(); };
    return worker_ && !has_errands_ && !needs_sweep_ &&
           std::none_of(shared_->active.begin(), shared_->active.end(), has_work) &&
           ucp_worker_arm(worker_.get()) == UCS_OK;
}

void Worker::retry_notifications()
{
    with_lock([&](ucp_worker_h /*worker*/) {
        for (auto& [peer, connection] : connections_) {
            connection.retry_notifications();
        }
    });
}

bool Worker::has_unconfirmed()
{
    const std::lock_guard held(mutex_);
    return endpoints().has_unsent() ||
           std::any_of(connections_.begin(), connections_.end(),
                       [](const auto& entry) { return entry.second.unconfirmed() != 0; });
}

/// Closing cannot throw, so only the standard error is left to tell of a loss.
std::shared_ptr<void> Worker::close()
{
    const std::lock_guard held(mutex_);
    for (const auto& [peer, connection] : connections_) {
        if (connection.unconfirmed() != 0) {
            std::fprintf(stderr,
                         "weft: agent '%s' closes, and agent '%s' has not confirmed %zu of its "
                         "notifications within linger; they may be lost\n",
                         agent_name_.c_str(), peer->name.c_str(), connection.unconfirmed());
        }
    }
    connections_.clear();
    shared_.reset();
    std::shared_ptr<void> remains(
        worker_.release(),
        [context = std::move(context_)](ucp_worker_h worker) { ucp_worker_destroy(worker); });
    run_errands(); // A thread may wait for the end of a probe.
    return remains;
}

} // namespace weft::agent::detail
