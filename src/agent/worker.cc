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

/// The Operation through which a TransferRun is canceled.
class Worker::RunHandle final : public Operation {
public:
    RunHandle(Worker& worker, std::shared_ptr<TransferRun> run)
        : worker_(worker), run_(std::move(run))
    {}

    void cancel() noexcept override
    {
        if (!run_->is_canceled.exchange(true)) {
            worker_.defer([weak = std::weak_ptr(run_)] {
                if (const auto run = weak.lock(); run && run->waits_in != nullptr) {
                    run->waits_in->withdraw(*run);
                }
            });
        }
    }

private:
    Worker& worker_;
    std::shared_ptr<TransferRun> run_;
};

Worker::Worker(Context context, unsigned index, const Identity& agent, const EventFd& wakeup,
               AbandonedWrites& abandoned)
    : index_(index), agent_name_(agent.name), wakeup_(wakeup), context_(std::move(context))
{
    worker_.reset(create_worker(context_.get()), [kept = context_](ucp_worker_h worker) mutable {
        ucp_worker_destroy(worker);
        kept.reset(); // The deleter lasts as long as any weak pointer.
    });
    for_enqueuing_ = worker_;
    address_ = address_of(worker_.get());
    check(ucp_worker_get_efd(worker_.get(), &fd_), "get a worker's descriptor");
    shared_.emplace(Origin{agent.incarnation, index}, agent.name, abandoned, worker_.get());
    handle(Message::wake_up, [](auto /*header*/, auto /*body*/, Endpoint* /*from*/) {});
    for (const Message id :
         {Message::metadata_request, Message::metadata_reply, Message::receipt, Message::fenced}) {
        handle(id, [id](auto header, auto body, Endpoint* from) {
            if (from != nullptr && from->user != nullptr) {
                from->user->on_message(id, header, body);
            }
        });
    }
}

/// A message that cannot be handled ends its connection, so that the sender does not wait in vain.
ucs_status_t Worker::deliver(void* entry, const void* header, std::size_t header_length, void* data,
                             std::size_t length, const ucp_am_recv_param_t* param)
{
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
        return UCS_ERR_UNSUPPORTED; // No agent sends these.
    }
    const auto& [worker, handler] = *static_cast<HandlerEntry*>(entry);
    std::shared_ptr<Endpoint> from;
    try {
        if ((param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) {
            from = worker.endpoints().adopt(param->reply_ep);
        }
        handler({static_cast<const char*>(header), header_length},
                {static_cast<const char*>(data), length}, from.get());
    } catch (const std::exception&) {
        if (from) {
            from->force_close();
        }
    }
    return UCS_OK;
}

void Worker::wake_sleeper()
{
    if (is_armed_ && is_armed_.exchange(false)) {
        wakeup_.signal();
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

void Worker::defer(std::function<void()> task)
{
    {
        const std::lock_guard held(deferred_mutex_);
        deferred_.push_back(std::move(task));
        has_deferred_ = true;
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
        params.arg = &handlers_.emplace_back(HandlerEntry{*this, std::move(handler)});
        check(ucp_worker_set_am_recv_handler(worker, &params), "set a message handler");
    });
}

Connection& Worker::connection_to(const std::shared_ptr<const Peer>& peer)
{
    require_open();
    if (peer->is_gone) {
        throw peer->gone_error();
    }
    return connections_.try_emplace(peer.get(), *shared_, peer).first->second;
}

std::shared_ptr<Operation> Worker::start(std::shared_ptr<const Plan> plan,
                                         std::optional<std::string> notification, Done done)
{
    const auto run = std::make_shared<TransferRun>();
    run->plan = std::move(plan);
    run->notification = std::move(notification);
    run->done = std::move(done);
    auto operation = std::make_shared<RunHandle>(*this, run);
    const std::lock_guard held(mutex_);
    Connection& connection = connection_to(run->plan->peer);
    connection.submit(run);
    wake_sleeper();
    return operation;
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

void Worker::watch_while(const std::shared_ptr<const Peer>& peer, const Connection::Watch& on_loss)
{
    with_lock([&](ucp_worker_h /*worker*/) { connection_to(peer).watch_while(on_loss); });
}

ucs_status_t Worker::prepare_stream(void* stream)
{
    const std::lock_guard held(mutex_);
    require_open();
    return weft_worker_prepare_stream(worker_.get(), stream);
}

ucs_status_t Worker::enqueue(const weft_task_t& task, void* stream, int& is_captured)
{
    const std::shared_ptr<ucp_worker> worker = for_enqueuing_.lock();
    return worker ? weft_enqueue_task(worker.get(), &task, stream, &is_captured) : UCS_ERR_CANCELED;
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

void Worker::reset_connection(const Peer& peer)
{
    const std::lock_guard held(mutex_);
    if (const auto found = connections_.find(&peer); found != connections_.end()) {
        found->second.reset();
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
        wake_sleeper(); // A sleeper armed the worker before this work, and must arm it anew.
    }
    return has_worked;
}

bool Worker::progress_locked()
{
    bool has_worked = ucp_worker_progress(worker_.get()) != 0;
    endpoints().close_failed();
    has_worked = advance_connections() || has_worked;
    return run_deferred() || has_worked;
}

/// Only active connections are visited, so that idle peers cost a transfer nothing.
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

bool Worker::run_deferred()
{
    if (!has_deferred_) {
        return false;
    }
    std::unique_lock held(deferred_mutex_);
    const auto due = std::exchange(deferred_, {});
    has_deferred_ = false;
    held.unlock();
    for (const auto& task : due) {
        task();
    }
    return true;
}

bool Worker::arm()
{
    const std::lock_guard held(mutex_);
    is_armed_ = true;
    const auto has_work = [](const Connection* connection) { return connection->has_work(); };
    return worker_ && !has_deferred_ && !needs_sweep_ &&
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
    context_.reset();
    std::shared_ptr<void> remains = std::move(worker_);
    run_deferred(); // A thread may wait for the end of a probe.
    return remains;
}

} // namespace weft::agent::detail
