// Makes the connections for one direction's streams.
#pragma once

#include "uct/cm/acceptor.h"
#include "uct/cm/dial.h"
#include "uct/tcp/stream_wire.h"

#include <bitset>

namespace weft::uct::tcp {

class TcpLink;

/// The side that has the other's address dials that worker's own port. Use it under the service's
/// lock.
class StreamCalls : public Hook<StreamCalls>, NonMovable {
public:
    /// It may throw, which loses only that stream.
    using OnOpen = std::function<void(unsigned index, Socket socket)>;

    /// It answers calls that quote `ticket`, until it dials itself.
    StreamCalls(TcpLink& link, std::uint64_t ticket, unsigned count, OnOpen on_open);
    ~StreamCalls() { unlink(); }

    std::uint64_t ticket() const { return ticket_; }
    /// The streams take turns on the network cards that reach the peer.
    void dial(unsigned count);
    void answer(ConnRequest request);

private:
    void open(unsigned index, Socket socket);

    TcpLink& link_;
    std::uint64_t ticket_;
    unsigned count_;
    OnOpen on_open_;
    std::bitset<max_streams> opened_;
    std::array<std::unique_ptr<Dial>, max_streams> dials_;
};

} // namespace weft::uct::tcp
