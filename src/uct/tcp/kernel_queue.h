// The bytes that the kernel has taken from a socket's writer, and has yet to get to the peer.
//
// They are not safe there. Once the socket is closed, the peer's next segment provokes a reset,
// which discards them. Those within the peer's receive window need only a few round trips, whatever
// its process does. The rest wait for that process to read, which may take any time.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace weft::uct::tcp {

/// How many more bytes the peer's window takes, or below 0 how many that are written lie beyond it.
/// A kernel that does not tell, as before Linux 5.4, seems to have an endless window.
std::int64_t window_left(int socket);

/// Whether the kernel is sure to take a write of `length` whole.
bool has_buffer_for(int socket, std::size_t length);

/// How many of the last bytes written have not been sent even once.
std::size_t unsent_in_kernel(int socket);

/// How many of the last bytes written the peer's host may lack. 0 once the peer has closed.
std::size_t undelivered_bytes(int socket, bool is_local);

/// Has the socket take bursts while this process is not reading, so that its peer need not wait.
void widen_window(int socket);

/// In bytes a second, as the kernel last measured it. 0 if it has not.
double delivery_rate(int socket);

/// How far one socket's bytes have left, which is when they lie within the peer's window.
class Departures {
public:
    /// For the writer, who has given the kernel `sent` bytes in all. True if more have left.
    bool follow(int socket, std::uint64_t sent);
    /// Any thread may ask.
    std::uint64_t position() const { return departed_; }

    /// As Link::has_delivered, until end_polling(). One thread at a time, beside the writer.
    bool has_delivered(int socket, bool is_local);
    void end_polling() { to_deliver_.reset(); }

private:
    std::atomic<std::uint64_t> sent_ = 0;
    std::atomic<std::uint64_t> departed_ = 0;
    std::int64_t window_end_ = 0; ///< As it was last seen.
    std::optional<std::uint64_t> to_deliver_;
};

} // namespace weft::uct::tcp
