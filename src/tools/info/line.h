// How two ucx_info processes talk: two children of this one, or --serve and --peer.
#pragma once

#include "ucs/os/socket.h"

#include <functional>

namespace weft::info {

/// Carries whole texts. A wait throws if the other end closes, fails or stays silent.
class Line {
public:
    explicit Line(Fd socket) : socket_(std::move(socket)) {}

    void send(std::string_view text) const;
    /// `meanwhile` is called about every millisecond.
    std::string receive(const std::function<void()>& meanwhile = {}) const;
    /// Sends an empty text, unless the other end has already left.
    void part() const { write_if_possible(false, ""); }
    /// Runs `body`. If that throws, the other end's receive() does so too, with the same words.
    void sharing_failure(const std::function<void()>& body) const;

private:
    void write(bool is_failure, std::string_view text) const;
    void write_if_possible(bool is_failure, std::string_view text) const;
    void read(MutableBytes room, const std::function<void()>& meanwhile) const;

    Fd socket_;
};

/// Text from elsewhere, with nothing in it that could drive a terminal.
std::string printable(std::string text);

struct Place {
    std::string host;
    std::uint16_t port;

    /// From HOST, HOST:PORT or :PORT. An IPv6 address is in brackets.
    static Place parse(std::string_view text);
};

/// Prints where it listens, and waits for one caller.
Line answer_at(const Place& place);
Line call(const Place& place);

} // namespace weft::info
