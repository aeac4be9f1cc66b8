#include "agent/worker.h"

#include <algorithm>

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

ucs_status_t deliver(void* handler, const void* header, std::size_t header_length, void* data,
                     std::size_t length, const ucp_am_recv_param_t* param)
{
    if ((param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
        return UCS_ERR_UNSUPPORTED; // No agent sends these.
    }
    const bool can_reply = (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0;
    try {
        (*static_cast<Worker::Handler*>(handler))({static_cast<const char*>(header), header_length},
                                                  {static_cast<const char*>(data), length},
                                                  can_reply ? param->reply_ep : nullptr);
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): it must not reach UCP
    }
    return UCS_OK;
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
        passage_->is_canceled = true;
        worker_.ask_for_sweep();
    }

private:
    Worker& worker_;
    std::shared_ptr<Passage> passage_;
};

Worker::Worker(Context context, unsigned index, std::string agent_name, const Bell& bell)
    : index_(index), agent_name_(std::move(agent_name)), bell_(bell), context_(std::move(context))
{
    worker_.reset(create_worker(context_.get()));
    address_ = address_of(worker_.get());
    check(ucp_worker_get_efd(worker_.get(), &fd_), "get a worker's descriptor");
    handle(Message::nudge, [](std::string_view, std::string_view, ucp_ep_h) {});
}

void Worker::wake_sleeper()
{
    if (is_armed_ && is_armed_.exchange(false)) {
        bell_.ring();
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
        params.arg = &handlers_.emplace_back(std::move(handler));
        check(ucp_worker_set_am_recv_handler(worker, &params), "set a message handler");
    });
}

void Worker::after_progress(std::function<void()> tidy)
{
    with_lock([&](ucp_worker_h /*worker*/) { tidy_ = std::move(tidy); });
}

Connection& Worker::connection_to(const std::shared_ptr<const Peer>& peer)
{
    require_open();
    if (peer->is_gone) {
        throw peer->departure();
    }
    return connections_.try_emplace(peer.get(), worker_.get(), index_, peer, agent_name_)
        .first->second;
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

void Worker::notify(const std::shared_ptr<const Peer>& peer, std::string message)
{
    with_lock([&](ucp_worker_h /*worker*/) { connection_to(peer).notify(std::move(message)); });
}

std::string Worker::explain(const std::shared_ptr<const Peer>& peer, Op op, Kind local, Kind remote)
{
    std::string text;
    with_lock([&](ucp_worker_h /*worker*/) {
        const weft_question_t question{op == Op::write ? WEFT_OP_PUT : WEFT_OP_GET,
                                       type_of(context_, local), type_of(context_, remote), 0};
        text = explanation_of(connection_to(peer).endpoint(), question);
    });
    return text;
}

void Worker::cut(const Peer& peer)
{
    const std::lock_guard held(mutex_);
    connections_.erase(&peer);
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
    if (has_worked && tidy_) {
        tidy_();
    }
    has_worked = advance_connections() || has_worked;
    return run_errands() || has_worked;
}

bool Worker::advance_connections()
{
    const bool sweeps = needs_sweep_ && needs_sweep_.exchange(false);
    bool has_worked = sweeps;
    for (auto next = connections_.begin(); next != connections_.end();) {
        Connection& connection = next->second;
        if (sweeps) {
            connection.sweep();
        }
        has_worked = (!connection.is_idle() && connection.advance()) || has_worked;
        has_worked = has_worked || connection.is_broken();
        next = connection.is_broken() ? connections_.erase(next) : std::next(next);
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
    const auto has_work = [](const auto& entry) { return entry.second.has_work(); };
    return worker_ && !has_errands_ && !needs_sweep_ &&
           std::none_of(connections_.begin(), connections_.end(), has_work) &&
           ucp_worker_arm(worker_.get()) == UCS_OK;
}

void Worker::close(Clock::time_point deadline)
{
    const std::lock_guard held(mutex_);
    const auto progress_until = [&](const auto& is_over) {
        while (!is_over() && Clock::now() < deadline) {
            if (!progress_locked() && ucp_worker_arm(worker_.get()) == UCS_OK) {
                wait_readable({&fd_, 1}, deadline - Clock::now());
            }
        }
    };
    progress_until([&] {
        return std::all_of(connections_.begin(), connections_.end(),
                           [](const auto& entry) { return entry.second.is_idle(); });
    });
    std::vector<ucs_status_ptr_t> closings;
    closings.reserve(connections_.size());
    for (auto& [peer, connection] : connections_) {
        closings.push_back(connection.is_idle() ? connection.close() : nullptr);
    }
    connections_.clear();
    for (ucs_status_ptr_t request : closings) {
        if (UCS_PTR_IS_PTR(request)) {
            progress_until([&] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
            ucp_request_free(request);
        }
    }
    worker_.reset();
    context_.reset();
}

} // namespace weft::agent::detail
