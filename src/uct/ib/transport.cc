#include "uct/ib/transport.h"

#include "uct/ib/link.h"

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
    circuits_.clear();
}

/// Two sides that no longer receive would wait for each other, so the peer is told not to.
bool RcTransport::has_delivered()
{
    bool is_done = true;
    for (RcConnection& circuit : circuits_) {
        if (!circuit.has_delivered()) {
            circuit.say_closing();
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

std::unique_ptr<Link> RcTransport::make_link(Fd socket, const ConnParams& params, bool is_caller,
                                             bool is_local)
{
    if (options().keepalive != time_inf && !std::exchange(is_keeping_alive_, true)) {
        keepalive_.start(options().keepalive / 4);
    }
    const Lock held(*this);
    std::list<RcConnection> fresh;
    fresh.emplace_back(*this, std::move(socket),
                       *std::static_pointer_cast<const Paths>(params.paths), is_caller, is_local);
    auto link = std::make_unique<RcLink>(*this, fresh.front());
    circuits_.splice(circuits_.end(), fresh);
    return link;
}

void RcTransport::keep_alive()
{
    const Lock held(*this);
    reap_and_post();
    for (RcConnection& circuit : circuits_) {
        circuit.messages().ping();
    }
    is_keeping_alive_ = !circuits_.empty();
    if (is_keeping_alive_) {
        keepalive_.start(options().keepalive / 4);
    }
}

/// A worker that is asleep has not armed what is new.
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

SharedRecvQueue& RcTransport::inlet(std::size_t adapter)
{
    if (!inlets_[adapter]) {
        inlets_[adapter] =
            registry().with_room([&] { return std::make_unique<SharedRecvQueue>(rail(adapter)); });
        if (wakeup_ != nullptr) {
            ibv_req_notify_cq(inlets_[adapter]->completions(), 0);
        }
        polled_[polled_count_] = inlets_[adapter].get();
        ++polled_count_;
    }
    return *inlets_[adapter];
}

void RcTransport::count_closing(int change)
{
    closing_ += change;
    wants_ticker_ = wants_ticker_ || change > 0;
}

bool RcTransport::has_drained(RcConnection& circuit)
{
    if (circuit.failure() == UCS_OK) {
        return false;
    }
    if (!circuit.horizon) {
        circuit.horizon = circuit.inlet().horizon();
    }
    const bool has_passed = circuit.inlet().has_passed(*circuit.horizon);
    if (!has_passed) {
        announce(circuit);
    }
    return has_passed;
}

/// Destroying a queue pair drops its completions, and with them the buffers that they name.
void RcTransport::destroy_ended_circuits()
{
    const Lock held(*this);
    has_endings_.store(false, std::memory_order_relaxed);
    circuits_.remove_if([this](RcConnection& circuit) {
        if (!circuit.is_over()) {
            return false;
        }
        if (!has_drained(circuit)) {
            note_ending();
            return false;
        }
        circuit.inlet().make_up_for_loss();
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
    if (has_news_.load(std::memory_order_relaxed)) {
        count += report();
    }
    if (count != 0 && has_unsent_.load(std::memory_order_relaxed)) {
        const Lock held(*this);
        reap_and_post();
    }
    if (has_endings_.load(std::memory_order_relaxed)) [[unlikely]] {
        destroy_ended_circuits();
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

unsigned RcTransport::receive(SharedRecvQueue& inlet)
{
    const std::span<const ibv_wc> arrivals = inlet.peek();
    std::array<RcLink*, SharedRecvQueue::max_batch> links; // NOLINT: filled as it is used
    const auto route_all = [&] {
        for (std::size_t i = 0; i < arrivals.size(); ++i) {
            links[i] = route(inlet, arrivals[i]);
        }
    };
    // They may answer what has left, so news goes first. Only under the lock is all of it in.
    bool has_news = false;
    {
        const Lock held(*this);
        has_news = has_news_.load(std::memory_order_relaxed);
        if (!has_news) {
            route_all();
        }
    }
    if (has_news) {
        report();
        const Lock held(*this);
        route_all();
    }
    for (std::size_t i = 0; i < arrivals.size(); ++i) {
        if (links[i] != nullptr) {
            links[i]->deliver(arrivals[i].imm_data, SharedRecvQueue::data_of(arrivals[i]));
        }
    }
    inlet.recycle();
    return arrivals.size();
}

/// The link that takes an arrival now. One that has not caught up gets a copy later.
RcLink* RcTransport::route(SharedRecvQueue& inlet, const ibv_wc& arrival)
{
    const auto entry = inlet.circuits.find(arrival.qp_num);
    if (entry == inlet.circuits.end() || entry->second->is_closing()) {
        return nullptr;
    }
    RcConnection& circuit = *entry->second;
    if (arrival.status != IBV_WC_SUCCESS) [[unlikely]] {
        circuit.on_broken(circuit.paths().front(), arrival.status);
    } else if (arrival.opcode != IBV_WC_RECV) [[unlikely]] { // Its length is not the buffer's.
        circuit.fail(UCS_ERR_IO_ERROR, "the peer sent something that is no message");
    } else if (circuit.is_started && circuit.early.empty()) [[likely]] {
        return circuit.link;
    } else {
        circuit.keep_for_later(arrival.imm_data, SharedRecvQueue::data_of(arrival));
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
                news_.drain([&](RcConnection& circuit) { present.push_back(circuit); });
                has_news_.store(false, std::memory_order_relaxed);
            }
            while (link == nullptr && !present.empty()) {
                const RcConnection& circuit = *present.pop_front();
                link = circuit.is_started ? circuit.link : nullptr;
            }
        }
        if (link == nullptr) {
            return count;
        }
        count += link->report();
    }
}

void RcTransport::announce(RcConnection& circuit)
{
    news_.include(circuit);
    has_news_.store(true, std::memory_order_relaxed);
    if (std::exchange(is_armed_, false)) {
        wakeup_->ring();
    }
}

void RcTransport::add_unsent(SendQueue& queue)
{
    unsent_.include(queue);
    has_unsent_.store(true, std::memory_order_relaxed);
    watch_over();
}

bool RcTransport::arm()
{
    ++burst_;
    const Lock held(*this);
    for (std::size_t i = 0; i < max_adapters; ++i) {
        if (rails_[i]) {
            rails_[i]->arm();
        }
        if (inlets_[i]) {
            ibv_req_notify_cq(inlets_[i]->completions(), 0);
        }
    }
    reap_and_post();
    const bool has_arrivals = std::ranges::any_of(
        inlets_, [](const auto& inlet) { return inlet && !inlet->peek().empty(); });
    const bool is_idle = news_.empty() && !has_arrivals;
    is_armed_ = is_armed_ || is_idle;
    return is_idle;
}

/// Buffers may linger in queues whose last requests asked for no completion.
bool RcTransport::work_unattended()
{
    const Lock held(*this);
    ++ticks_;
    reap_and_post();
    unsent_.drain([this](SendQueue& queue) {
        unsent_.push_back(queue);
        if (!queue.is_ready()) {
            queue.circuit().check_on(queue);
        }
    });
    bool is_dry = false;
    for (const std::unique_ptr<Rail>& rail : rails_) {
        is_dry = (rail && rail->ran_dry()) || is_dry;
    }
    if (is_dry) {
        for (RcConnection& circuit : circuits_) {
            circuit.messages().ping();
            if (std::exchange(circuit.awaits_buffers, false)) {
                announce(circuit);
            }
        }
    }
    return is_dry || !unsent_.empty() || closing_ != 0;
}

} // namespace weft::uct::ib
