#include "uct/ib/rc/transport.h"

#include "uct/ib/rc/link.h"

namespace weft::uct::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto max_final_wait = 10s;

} // namespace

RcTransport::RcTransport(IbContext& context, const Host& host)
    : context_(context), wakeup_(host.wakeup),
      ticker_(context.service, [this] { return work_unattended(); }),
      keepalive_(context.service, [this] { keep_alive(); })
{
    if (wakeup_ != nullptr) {
        channels_.emplace();
    }
}

/// Arrivals are still taken, since the peer may be closing too, and waiting for room here.
RcTransport::~RcTransport()
{
    const Clock::time_point deadline = Clock::now() + max_final_wait;
    const auto must_wait = [&] {
        const Lock held(*this);
        return closing_ != 0 && (Clock::now() < deadline || !has_delivered());
    };
    while (must_wait()) {
        if (progress() == 0) {
            std::this_thread::sleep_for(100us);
        }
    }
    exit_delay_.reset();
    const Service::Lock held = service().lock();
    connections_.clear();
}

/// Two exiting sides would each wait for the other to receive, so the peer is told not to wait.
bool RcTransport::has_delivered()
{
    bool is_done = true;
    for (RcConnection& connection : connections_) {
        if (!connection.has_delivered()) {
            connection.send_closing();
            is_done = false;
        }
    }
    return is_done;
}

ExitDelay::Delivery RcTransport::check_delivery()
{
    const std::unique_lock held(mutex_, std::try_to_lock);
    if (!held) {
        return ExitDelay::Delivery::unknown;
    }
    reap_and_post();
    return has_delivered() ? ExitDelay::Delivery::done : ExitDelay::Delivery::unfinished;
}

std::unique_ptr<Link> RcTransport::make_link(Socket socket, const ConnParams& params,
                                             bool is_caller, bool is_local)
{
    if (options().keepalive != time_inf && !std::exchange(is_keeping_alive_, true)) {
        keepalive_.start(options().keepalive / 4);
    }
    const Lock held(*this);
    std::list<RcConnection> fresh;
    fresh.emplace_back(*this, std::move(socket),
                       *std::static_pointer_cast<const Paths>(params.paths), is_caller, is_local);
    auto link = std::make_unique<RcLink>(*this, fresh.front());
    connections_.splice(connections_.end(), fresh);
    return link;
}

void RcTransport::keep_alive()
{
    const Lock held(*this);
    reap_and_post();
    for (RcConnection& connection : connections_) {
        connection.messages().ping();
    }
    is_keeping_alive_ = !connections_.empty();
    if (is_keeping_alive_) {
        keepalive_.start(options().keepalive / 4);
    }
}

/// A new rail is armed here, since the worker may already be asleep.
Rail& RcTransport::rail(std::size_t adapter)
{
    if (!rails_[adapter]) {
        auto made = registry().with_room([&] {
            return std::make_unique<Rail>(*context_.adapters[adapter], registry(),
                                          wakeup_ != nullptr);
        });
        if (wakeup_ != nullptr) {
            channels_->add(made->channel()->fd, EPOLLIN, 0);
            made->arm();
        }
        rails_[adapter] = std::move(made);
    }
    return *rails_[adapter];
}

SharedRecvQueue& RcTransport::srq(std::size_t adapter)
{
    if (!srqs_[adapter]) {
        srqs_[adapter] =
            registry().with_room([&] { return std::make_unique<SharedRecvQueue>(rail(adapter)); });
        if (wakeup_ != nullptr) {
            ibv_req_notify_cq(srqs_[adapter]->completions(), 0);
        }
        polled_[polled_count_] = srqs_[adapter].get();
        ++polled_count_;
    }
    return *srqs_[adapter];
}

void RcTransport::count_closing(int change)
{
    closing_ += change;
    wants_ticker_ = wants_ticker_ || change > 0;
}

bool RcTransport::has_drained(RcConnection& connection)
{
    if (connection.failure() == UCS_OK) {
        return false;
    }
    if (!connection.drain_mark) {
        connection.drain_mark = connection.srq().drain_mark();
    }
    const bool has_passed = connection.srq().has_passed(*connection.drain_mark);
    if (!has_passed) {
        schedule_report(connection);
    }
    return has_passed;
}

/// Destroying a queue pair drops its completions, and with them the buffers that they name.
void RcTransport::destroy_ended()
{
    const Lock held(*this);
    has_endings_.store(false, std::memory_order_relaxed);
    connections_.remove_if([this](RcConnection& connection) {
        if (!connection.is_over()) {
            return false;
        }
        if (!has_drained(connection)) {
            note_ending();
            return false;
        }
        connection.srq().replenish();
        return true;
    });
}

unsigned RcTransport::progress()
{
    if (awaited_.load(std::memory_order_relaxed) != 0 ||
        has_unsent_.load(std::memory_order_relaxed) || clock_.has_ticked()) {
        const Lock held(*this); // A request that asked for no completion gets one if it fails.
        reap_and_post();
    }
    ++burst_;
    unsigned count = 0;
    for (std::size_t i = 0; i < polled_count_.load(std::memory_order_acquire); ++i) {
        count += polled_[i]->peek().empty() ? 0 : receive(*polled_[i]);
    }
    if (has_reports_.load(std::memory_order_relaxed)) {
        count += report();
    }
    if (count != 0 && has_unsent_.load(std::memory_order_relaxed)) {
        const Lock held(*this);
        reap_and_post();
    }
    if (has_endings_.load(std::memory_order_relaxed)) [[unlikely]] {
        destroy_ended();
    }
    return count;
}

void RcTransport::reap_and_post()
{
    for (const std::unique_ptr<Rail>& rail : rails_) {
        if (rail) {
            rail->reap();
        }
    }
    unsent_.drain([this](SendQueue& queue) {
        queue.post();
        if (queue.held_count() != 0) {
            unsent_.include(queue);
        }
    });
    has_unsent_.store(!unsent_.empty(), std::memory_order_relaxed);
}

unsigned RcTransport::receive(SharedRecvQueue& srq)
{
    const std::span<const ibv_wc> arrivals = srq.peek();
    std::array<RcLink*, SharedRecvQueue::max_batch> links; // NOLINT: filled as it is used
    const auto route_all = [&] {
        for (std::size_t i = 0; i < arrivals.size(); ++i) {
            links[i] = route(srq, arrivals[i]);
        }
    };
    // An arrival may answer a send, whose completion must be reported first. The service thread may
    // be noting one just now, so the flag is read under the lock.
    bool has_reports = false;
    {
        const Lock held(*this);
        has_reports = has_reports_.load(std::memory_order_relaxed);
        if (!has_reports) {
            route_all();
        }
    }
    if (has_reports) {
        report();
        const Lock held(*this);
        route_all();
    }
    for (std::size_t i = 0; i < arrivals.size(); ++i) {
        if (links[i] != nullptr) {
            links[i]->deliver(arrivals[i].imm_data, SharedRecvQueue::data_of(arrivals[i]));
        }
    }
    srq.recycle();
    return arrivals.size();
}

/// The link that takes an arrival now. One that has not caught up gets a copy later.
RcLink* RcTransport::route(SharedRecvQueue& srq, const ibv_wc& arrival)
{
    const auto entry = srq.connections.find(arrival.qp_num);
    if (entry == srq.connections.end() || entry->second->is_closing()) {
        return nullptr;
    }
    RcConnection& connection = *entry->second;
    if (arrival.status != IBV_WC_SUCCESS) [[unlikely]] {
        connection.on_broken(connection.paths().front(), arrival.status);
    } else if (arrival.opcode != IBV_WC_RECV) [[unlikely]] { // Its length is not the buffer's.
        connection.fail(UCS_ERR_IO_ERROR, "the peer sent something that is no message");
    } else if (connection.is_started && connection.early.empty()) [[likely]] {
        return connection.link;
    } else {
        connection.keep_for_later(arrival.imm_data, SharedRecvQueue::data_of(arrival));
    }
    return nullptr;
}

unsigned RcTransport::report()
{
    List<RcConnection> present;
    unsigned count = 0;
    for (bool is_first = true;; is_first = false) {
        RcLink* link = nullptr;
        {
            const Lock held(*this);
            if (is_first) {
                to_report_.drain([&](RcConnection& connection) { present.push_back(connection); });
                has_reports_.store(false, std::memory_order_relaxed);
            }
            while (link == nullptr && !present.empty()) {
                const RcConnection& connection = *present.pop_front();
                link = connection.is_started ? connection.link : nullptr;
            }
        }
        if (link == nullptr) {
            return count;
        }
        count += link->report();
    }
}

void RcTransport::schedule_report(RcConnection& connection)
{
    to_report_.include(connection);
    has_reports_.store(true, std::memory_order_relaxed);
    if (std::exchange(is_armed_, false)) {
        wakeup_->signal();
    }
}

void RcTransport::add_unsent(SendQueue& queue)
{
    unsent_.include(queue);
    has_unsent_.store(true, std::memory_order_relaxed);
    start_ticker();
}

bool RcTransport::arm()
{
    ++burst_;
    const Lock held(*this);
    for (std::size_t i = 0; i < max_adapters; ++i) {
        if (rails_[i]) {
            rails_[i]->arm();
        }
        if (srqs_[i]) {
            ibv_req_notify_cq(srqs_[i]->completions(), 0);
        }
    }
    reap_and_post();
    const bool has_arrivals =
        std::ranges::any_of(srqs_, [](const auto& srq) { return srq && !srq->peek().empty(); });
    const bool is_idle = to_report_.empty() && !has_arrivals;
    is_armed_ = is_armed_ || is_idle;
    return is_idle;
}

/// When buffers run out, each queue is pinged: unsignalled requests hold theirs until a completion.
bool RcTransport::work_unattended()
{
    const Lock held(*this);
    ++ticks_;
    reap_and_post();
    unsent_.drain([this](SendQueue& queue) {
        unsent_.push_back(queue);
        if (!queue.is_ready()) {
            queue.connection().check_unconnected(queue);
        }
    });
    bool is_dry = false;
    for (const std::unique_ptr<Rail>& rail : rails_) {
        is_dry = (rail && rail->ran_dry()) || is_dry;
    }
    if (is_dry) {
        for (RcConnection& connection : connections_) {
            connection.messages().ping();
            if (std::exchange(connection.awaits_buffers, false)) {
                schedule_report(connection);
            }
        }
    }
    return is_dry || !unsent_.empty() || closing_ != 0;
}

} // namespace weft::uct::ib
