#include "uct/tcp/keepalive.h"

#include "ucs/config/setting.h"
#include "ucs/os/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

namespace weft::uct::tcp {
namespace {

using namespace std::chrono_literals;

/// The kernel probes at most once a second, and two probes must go unanswered.
constexpr Clock::duration min_interval = 3s;
constexpr int checks_per_interval = 16;
constexpr int tcp_rto_max_ms = 44; // TCP_RTO_MAX_MS, from Linux 6.15.

/// Has the kernel ask for a sign of life four times in each interval.
void arrange_probes(int socket, Clock::duration interval)
{
    const auto seconds = static_cast<int>(std::clamp<long>(interval / 4s, 1, 32767));
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 8); // So that the kernel does not give up first.
    // Otherwise the probes of a full window back off until they are two minutes apart.
    set_option(socket, IPPROTO_TCP, tcp_rto_max_ms, std::min(seconds, 120) * 1000);
}

} // namespace

Keepalive::Monitor::Monitor(Keepalive& keepalive, int socket)
    : keepalive_(keepalive), socket_(socket)
{
    if (keepalive.interval_ == time_inf) {
        return;
    }
    arrange_probes(socket, keepalive.interval_);
    const Service::Lock held = keepalive.service_.lock();
    if (keepalive.monitors_.empty()) {
        keepalive.timer_.start(keepalive.interval_ / checks_per_interval);
    }
    keepalive.monitors_.push_back(*this);
}

Keepalive::Monitor::~Monitor()
{
    const Service::Lock held = keepalive_.service_.lock();
    unlink();
}

/// An acknowledgement must be missing at two checks in a row, since at one it may be in flight.
void Keepalive::Monitor::check()
{
    tcp_info info{};
    socklen_t length = sizeof info;
    getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &length);
    const std::chrono::milliseconds silence{
        std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv)};
    const bool is_owed = info.tcpi_probes >= 2 ||
                         (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < silence.count());
    if (std::exchange(was_owed_an_answer_, is_owed) && is_owed &&
        silence >= keepalive_.interval_ / 4 * 3 && !has_timed_out_.exchange(true)) {
        shutdown(socket_, SHUT_RDWR);
    }
}

Keepalive::Keepalive(Service& service, Clock::duration interval)
    : service_(service), interval_(std::max(interval, min_interval)),
      timer_(service, [this] { check_all(); })
{}

void Keepalive::check_all()
{
    for (Monitor& monitor : monitors_) {
        monitor.check();
    }
    if (!monitors_.empty()) {
        timer_.start(interval_ / checks_per_interval);
    }
}

} // namespace weft::uct::tcp
