#include "uct/tcp/driver.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "uct/base/settings.h"
#include "uct/tcp/kernel_queue.h"
#include "uct/tcp/stream_calls.h"
#include "uct/tcp/transport.h"

#include <netinet/in.h>

namespace weft::uct::tcp {
namespace {

using namespace std::chrono_literals;

constexpr auto closing_period = 2ms;

TcpDriver::PortRange parse_ports(std::string_view text)
{
    const std::size_t dash = text.find('-');
    const auto first = parse_integer<std::uint16_t>(trim(text.substr(0, dash)));
    const auto last = dash == std::string_view::npos
                          ? first
                          : parse_integer<std::uint16_t>(trim(text.substr(dash + 1)));
    if (!first || !last || *first > *last) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "expected a port from 0 to 65535, or a range FIRST-LAST");
    }
    return {*first, *last};
}

std::vector<int> parse_families(std::string_view text)
{
    std::vector<int> families;
    for (const std::string_view name : split(text, ',')) {
        if (!equals_ignoring_case(name, "inet") && !equals_ignoring_case(name, "inet6")) {
            throw Error(UCS_ERR_INVALID_PARAM, "expected a list of inet and inet6");
        }
        families.push_back(equals_ignoring_case(name, "inet") ? AF_INET : AF_INET6);
    }
    return families;
}

constexpr StringSetting families_setting{
    "TCP_AF_PRIO", "inet,inet6", "The address families to use, best first: inet, inet6 or both.",
    [](std::string_view text) { parse_families(text); }};
constexpr StringSetting ports_setting{
    "TCP_PORT_RANGE", "0", "The port or range of ports on which workers listen. 0 takes any.",
    [](std::string_view text) { parse_ports(text); }};

constexpr NumberSetting streams_setting{
    "TCP_STREAMS",
    "auto",
    "Over how many connections, each with a thread at both ends, a peer's long payloads are "
    "spread. The side with fewer decides. auto takes up to 8, as far as the process's cores are "
    "idle. With 1 a peer has only its one socket.",
    1,
    max_streams,
    Allow::automatic};

constexpr std::array<const Setting*, 3> setting_list{&families_setting, &ports_setting,
                                                     &streams_setting};
constexpr SettingTable setting_table{"TCP", setting_list};

class TcpConnector final : public Connector {
public:
    TcpConnector(TcpTransport& transport, const IpDevices& devices, std::vector<Fd> listeners)
        : transport_(transport), devices_(devices), listeners_(std::move(listeners))
    {}

    std::vector<int> listeners() const override { return descriptors_of(listeners_); }

    ByteVector address() const override
    {
        return devices_.pack(SocketAddress::local_of(listeners_.front().get()).port());
    }

    std::vector<Destination> reaches(Bytes address, bool nearby) const override
    {
        return devices_.routes_to(address, nearby);
    }

    bool encrypts() const override { return transport_.driver().encrypts(); }

    std::unique_ptr<Link> connect(Socket socket, const ConnParams& /*reply*/) override
    {
        return std::make_unique<TcpLink>(transport_, std::move(socket), true);
    }

    std::unique_ptr<Link> answer(Socket socket, const ConnParams& /*offer*/,
                                 ConnParams& /*reply*/) override
    {
        return std::make_unique<TcpLink>(transport_, std::move(socket), false);
    }

    void add_stream(ConnRequest& request) override
    {
        for (StreamCalls& calls : transport_.stream_calls()) {
            if (calls.ticket() == request.intent().ticket) {
                return calls.answer(std::move(request));
            }
        }
        request.refuse(Answer::rejected);
    }

private:
    TcpTransport& transport_;
    const IpDevices& devices_;
    std::vector<Fd> listeners_;
};

} // namespace

extern constinit const Component component{"tcp", 3, &setting_table, open_driver<TcpDriver>};

TcpDriver::TcpDriver(const Environment& environment)
    : service_(environment.service), memory_(environment.memory),
      encrypts_(settings::encrypts(environment.config)),
      streams_(environment.config.get(streams_setting) >= min_streams
                   ? environment.config.get(streams_setting)
                   : 0),
      devices_(environment.config.get(settings::net_devices),
               parse_families(environment.config.get(families_setting))),
      ports_(parse_ports(environment.config.get(ports_setting))),
      keepalive_(service_, settings::keepalive_of(environment.config)), timer_(service_, [this] {
          if (close_finished()) {
              timer_.start(closing_period);
          }
      })
{
    resources_ = devices_.resources();
}

TcpDriver::~TcpDriver()
{
    while (close_finished()) {
        std::this_thread::sleep_for(closing_period);
    }
}

OpenTransport TcpDriver::open(const Host& host)
{
    auto transport = std::make_unique<TcpTransport>(*this, host);
    auto connector = std::make_unique<TcpConnector>(*transport, devices_, open_listeners());
    return {.transport = std::move(transport), .connector = std::move(connector)};
}

std::vector<Fd> TcpDriver::open_listeners() const
{
    for (unsigned port = ports_.first;; ++port) {
        try {
            return listen_on_each(devices_.bindings(static_cast<std::uint16_t>(port)));
        } catch (const Error& error) {
            if (error.status() != UCS_ERR_BUSY) {
                throw;
            }
            if (port == ports_.last) {
                throw Error(UCS_ERR_BUSY, error.what(), "widen UCX_TCP_PORT_RANGE");
            }
        }
    }
}

void TcpDriver::retire(Fd socket, bool local, bool is_hopeless, std::size_t expendable)
{
    if (is_hopeless) { // The kernel would otherwise go on trying to deliver what it holds.
        const linger at_once{1, 0};
        setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
        return;
    }
    const bool is_done = undelivered_bytes(socket.get(), local) <= expendable;
    shutdown(socket.get(), SHUT_WR); // The kernel counts this as one more byte.
    if (is_done) {
        return;
    }
    const Service::Lock held = service_.lock();
    try {
        Closing& closing = closing_.emplace_back();
        closing.socket = std::move(socket);
        closing.local = local;
        closing.expendable = expendable + 1;
        if (!local) {
            closing.monitor.emplace(keepalive_, closing.socket.get());
        }
        timer_.start(closing_period);
    } catch (const std::bad_alloc&) {
        log::warn("out of memory; the last bytes sent to a TCP peer may be lost");
    }
}

bool TcpDriver::close_finished()
{
    const Service::Lock held = service_.lock();
    closing_.remove_if([](const Closing& one) {
        // The peer may itself be unable to go on until it can write.
        recv(one.socket.get(), nullptr, max_bulk, MSG_DONTWAIT | MSG_TRUNC);
        return (one.monitor && one.monitor->has_timed_out()) ||
               undelivered_bytes(one.socket.get(), one.local) <= one.expendable;
    });
    return !closing_.empty();
}

/// For a process that is exiting. The service thread goes on closing the sockets meanwhile.
ExitDelay::Delivery TcpDriver::check_delivery()
{
    const Service::Lock held = service_.try_lock();
    return !held              ? ExitDelay::Delivery::unknown
           : closing_.empty() ? ExitDelay::Delivery::done
                              : ExitDelay::Delivery::unfinished;
}

} // namespace weft::uct::tcp
