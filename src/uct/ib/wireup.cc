// The part of the transport that makes and ends connections.
#include "uct/ib/link.h"
#include "uct/ib/transport.h"

namespace weft::uct::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto max_final_wait = 10s;

} // namespace

RcTransport::RcTransport(RcDriver& driver, const Host& host)
    : driver_(driver), wakeup_(host.wakeup),
      ticker_(driver.service, [this] { return work_unattended(); }),
      keepalive_(driver.service, [this] { keep_alive(); })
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

std::vector<Path> RcTransport::take_distrusted()
{
    const Lock held(*this);
    return std::exchange(distrusted_, {});
}

/// The atlas needs the service's lock, which the caller cannot take.
void RcTransport::distrust(const Path& path)
{
    try {
        distrusted_.push_back(path);
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the next failure tells again
    }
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
            return std::make_unique<Rail>(*driver_.adapters[adapter], registry(),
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

} // namespace weft::uct::ib
