#include "uct/tcp/kernel_queue.h"

#include "ucs/os/socket.h"

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

namespace weft::uct::tcp {
namespace {

/// The kernel's tcp_info, of which the C library knows only the start.
struct SocketInfo {
    std::uint8_t state;
    std::array<std::byte, 15> unused0;
    std::uint32_t snd_mss;
    std::uint32_t rcv_mss;
    std::uint32_t unacked; ///< In segments.
    std::array<std::byte, 92> unused1;
    std::uint64_t bytes_acked;
    std::array<std::byte, 16> unused2;
    std::uint32_t notsent_bytes;
    std::array<std::byte, 12> unused3;
    std::uint64_t delivery_rate;
    std::array<std::byte, 32> unused4;
    std::uint64_t bytes_sent;
    std::uint64_t bytes_retrans;
    std::array<std::byte, 12> unused5;
    std::uint32_t snd_wnd;
};
static_assert(offsetof(SocketInfo, notsent_bytes) == 144 && offsetof(SocketInfo, snd_wnd) == 228);

/// Returns whether the kernel has filled in all of it.
bool read_info(int socket, SocketInfo& info)
{
    socklen_t length = sizeof info;
    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && length == sizeof info;
}

std::size_t queue_length(int socket, unsigned long request)
{
    int count = 0;
    return ioctl(socket, request, &count) == 0 && count > 0 ? static_cast<std::size_t>(count) : 0;
}

} // namespace

std::int64_t window_left(int socket)
{
    SocketInfo info{};
    if (!read_info(socket, info)) {
        return INT64_MAX / 2;
    }
    // The side that dialled counts its SYN as an acknowledged byte. A segment that this host's own
    // queue has dropped is counted twice as sent, so the segments in flight give a second bound.
    const std::int64_t in_flight = std::min(
        static_cast<std::int64_t>(info.bytes_sent - info.bytes_retrans - info.bytes_acked) + 1,
        std::int64_t{info.unacked} * info.snd_mss);
    return std::max<std::int64_t>(info.snd_wnd - in_flight, 0) - info.notsent_bytes;
}

bool has_buffer_for(int socket, std::size_t length)
{
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t size = sizeof memory;
    // The kernel begins another segment whenever its buffer is not full, and charges about double.
    return getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0 ||
           memory[SK_MEMINFO_WMEM_QUEUED] + 2 * length < memory[SK_MEMINFO_SNDBUF];
}

std::size_t unsent_in_kernel(int socket)
{
    return queue_length(socket, SIOCOUTQNSD);
}

/// Loopback drops a segment only when the receive buffer is full. Until so much has been sent that
/// it could be, there is no need to wait for an acknowledgement, which may be delayed.
std::size_t undelivered_bytes(int socket, bool is_local)
{
    constexpr std::uint64_t fits_any_buffer = 64 * kib;
    SocketInfo info{};
    read_info(socket, info);
    // A peer that has closed reads no more, and its container may go with it and answer nothing.
    if (info.state == TCP_CLOSE || info.state == TCP_CLOSE_WAIT || info.state == TCP_CLOSING ||
        info.state == TCP_LAST_ACK) {
        return 0;
    }
    return is_local && info.bytes_sent < fits_any_buffer ? unsent_in_kernel(socket)
                                                         : queue_length(socket, SIOCOUTQ);
}

/// The kernel enlarges the buffer to hold a low-water mark, and leaves it so. SO_RCVBUF would be
/// held to net.core.rmem_max, and would end the buffer's automatic tuning.
void widen_window(int socket)
{
    set_option(socket, SOL_SOCKET, SO_RCVLOWAT, 2 * mib);
    set_option(socket, SOL_SOCKET, SO_RCVLOWAT, 1);
}

double delivery_rate(int socket)
{
    SocketInfo info{};
    read_info(socket, info);
    return static_cast<double>(info.delivery_rate);
}

/// The kernel is asked only once for each windowful.
bool Departures::follow(int socket, std::uint64_t sent)
{
    sent_.store(sent, std::memory_order_release);
    const auto end = static_cast<std::int64_t>(sent);
    if (end > window_end_) {
        window_end_ = std::max(window_end_, end + window_left(socket));
    }
    const auto departed = static_cast<std::uint64_t>(std::min(end, window_end_));
    if (departed == departed_) {
        return false;
    }
    departed_.store(departed, std::memory_order_release);
    return true;
}

/// The kernel is asked last, so a write that is under way can only make the answer no.
bool Departures::has_delivered(int socket, bool is_local)
{
    to_deliver_ = to_deliver_.value_or(departed_);
    const std::uint64_t expendable = sent_ - *to_deliver_;
    return undelivered_bytes(socket, is_local) <= expendable;
}

} // namespace weft::uct::tcp
