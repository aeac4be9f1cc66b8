// The part of the transport that makes and ends connections.
#include "ucs/os/log.h"
#include "uct/ib/link.h"
#include "uct/ib/transport.h"

#include <algorithm>

namespace weft::uct::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto max_final_wait = 10s;

/// Then come the IP addresses, and the socket's port.
struct AddressHeader {
    std::uint16_t tunnel_port; ///< Or 0.
    std::uint8_t has_socket;
    std::uint8_t kinds; ///< A bit for each kind of PortAddress that it has.
};

std::uint8_t kinds_in(const Directory& directory)
{
    unsigned kinds = 0;
    for (const PortAddress& address : directory) {
        kinds |= address.kind != PortAddress::none ? 1U << address.kind : 0;
    }
    return static_cast<std::uint8_t>(kinds);
}

/// A failure is passed over where there is another way.
template <class Open>
auto attempt(bool is_wanted, bool is_needed, Open open) -> decltype(open())
{
    try {
        return is_wanted ? open() : decltype(open()){};
    } catch (const Error& error) {
        if (is_needed) {
            throw;
        }
        log::diag("%s", error.what());
        return {};
    }
}

} // namespace

RcTransport::RcTransport(RcDriver& driver, const Host& host)
    : driver_(driver), bell_(host.bell),
      ticker_(driver.service, [this] { return work_unattended(); }),
      keepalive_(driver.service, [this] { keep_alive(); })
{
    const std::vector<Binding> bindings = driver.interfaces.bindings(0);
    listeners_ = attempt(options().allows_sockets, !driver.tunnels,
                         [&] { return listen_on_each(bindings); });
    entrance_ = attempt(driver.tunnels != nullptr, listeners_.empty(),
                        [&] { return driver.tunnels->listen(bindings); });
    if (bell_ != nullptr) {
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

ByteVector RcTransport::address() const
{
    ByteVector packed;
    append(packed, bytes_of(AddressHeader{entrance_ ? entrance_->port() : std::uint16_t{0},
                                          static_cast<std::uint8_t>(listeners_.empty() ? 0 : 1),
                                          kinds_in(driver_.atlas.directory)}));
    append(packed,
           driver_.interfaces.pack(
               listeners_.empty() ? 0 : SocketAddress::local_of(listeners_.front().get()).port()));
    return packed;
}

std::vector<Destination> RcTransport::reaches(Bytes address, bool nearby) const
{
    AddressHeader header{};
    if (!take(address, header) || (header.kinds & kinds_in(driver_.atlas.directory)) == 0) {
        throw Error(UCS_ERR_UNREACHABLE, "the peer's RDMA ports are on another kind of fabric");
    }
    if (header.has_socket != 0 && options().allows_sockets) {
        return driver_.interfaces.routes_to(address, nearby);
    }
    if (header.tunnel_port == 0 || !driver_.tunnels) {
        throw Error(UCS_ERR_UNREACHABLE, "the two sides' UCX_RC_WIREUP have nothing in common");
    }
    return {};
}

std::vector<Destination> RcTransport::reaches_by_tunnel(Bytes address, bool nearby) const
{
    AddressHeader header{};
    std::vector<Destination> routes;
    if (take(address, header) && header.tunnel_port != 0 && driver_.tunnels) {
        for (Destination& route : driver_.interfaces.routes_to(address, nearby)) {
            if (!route.socket.is_loopback()) {
                route.socket = route.socket.with_port(header.tunnel_port);
                routes.push_back(std::move(route));
            }
        }
    }
    return routes;
}

std::unique_ptr<PathProbe> RcTransport::try_out(const Fd& socket, bool is_caller,
                                                const PathProbe::Done& done)
{
    {
        const Lock held(*this);
        for (const Path& path : std::exchange(distrusted_, {})) {
            driver_.atlas.distrust(path);
        }
    }
    return start_trial(driver_.atlas, socket, is_caller, done);
}

/// The atlas needs the service's lock, which the caller cannot take.
void RcTransport::distrust(const Path& path)
{
    try {
        distrusted_.push_back(path);
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the next failure tells again
    }
}

ConnParams RcTransport::offer() const
{
    return {{place_}, {}, {}};
}

std::unique_ptr<Link> RcTransport::connect(Fd socket, const ConnParams& reply)
{
    return make_link(std::move(socket), reply, true);
}

std::unique_ptr<Link> RcTransport::answer(Fd socket, const ConnParams& offer, ConnParams& reply)
{
    reply = this->offer();
    return make_link(std::move(socket), offer, false);
}

std::unique_ptr<Link> RcTransport::make_link(Fd socket, const ConnParams& terms, bool is_caller)
{
    const bool is_local = terms.words.front() == place_;
    if (options().keepalive != time_inf && !std::exchange(is_keeping_alive_, true)) {
        keepalive_.start(options().keepalive / 4);
    }
    const Lock held(*this);
    std::list<RcConnection> fresh;
    fresh.emplace_back(*this, std::move(socket),
                       *std::static_pointer_cast<const Paths>(terms.paths), is_caller, is_local);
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
            return std::make_unique<Rail>(*driver_.adapters[adapter], registry(), bell_ != nullptr);
        });
        if (bell_ != nullptr) {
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
        if (bell_ != nullptr) {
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
