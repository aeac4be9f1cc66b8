#include "uct/tcp/data_socket.h"

#include "uct/tcp/kernel_queue.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace weft::uct::tcp {
namespace {

bool leads_to_this_host(int socket)
{
    const SocketAddress own = SocketAddress::local_of(socket);
    return own.is_loopback() || own.has_ip_of(SocketAddress::peer_of(socket));
}

} // namespace

DataSocket::DataSocket(TcpDriver& driver, Socket connected)
    : Socket(std::move(connected)), is_local_(leads_to_this_host(get()))
{
    set_option(get(), IPPROTO_TCP, TCP_NODELAY, 1);
    widen_window(get());
    if (is_local_) {
        // Within one host there is no congestion, and an algorithm that paces only adds timers.
        constexpr std::string_view plain = "reno";
        setsockopt(get(), IPPROTO_TCP, TCP_CONGESTION, plain.data(), plain.size());
    } else {
        monitor_.emplace(driver.keepalive(), get());
    }
    if (tls) {
        tls->read_ahead();
    }
}

void DataSocket::retire(TcpDriver& driver, std::size_t expendable)
{
    const bool is_hopeless = has_timed_out();
    monitor_.reset();
    driver.retire(std::move(static_cast<Fd&>(*this)), is_local_, is_hopeless, expendable);
}

} // namespace weft::uct::tcp
