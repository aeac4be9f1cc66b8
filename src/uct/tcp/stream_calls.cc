#include "uct/tcp/stream_calls.h"

#include "ucs/os/log.h"
#include "uct/tcp/transport.h"

#include <algorithm>

namespace weft::uct::tcp {
namespace {

void note_failure(const std::exception& error)
{
    log::diag("a TCP link does without one of its streams: %s", error.what());
}

} // namespace

StreamCalls::StreamCalls(TcpLink& link, std::uint64_t ticket, unsigned count, OnOpen on_open)
    : link_(link), ticket_(ticket), count_(count), on_open_(std::move(on_open))
{
    link.transport().stream_calls().push_back(*this);
}

void StreamCalls::dial(unsigned count)
{
    unlink();
    TcpDriver& driver = link_.transport().driver();
    const Address& peer = *link_.peer_address();
    try {
        const bool nearby = peer.identity().place == network_place();
        std::vector<Destination> usual = driver.devices().routes_to(peer.part(component), nearby);
        const SocketAddress reached = SocketAddress::peer_of(link_.socket());
        std::ranges::stable_partition(
            usual, [&](const Destination& way) { return way.socket.has_ip_of(reached); });
        const std::vector<Destination> cards = driver.devices().one_for_each_card(usual);
        for (unsigned i = 0; i < std::min(count, count_); ++i) {
            Dial::Call call{{},
                            peer.identity().uid,
                            peer.identity().secret,
                            {0, Intent::for_stream, ticket_, i},
                            {},
                            Clock::duration::max(),
                            link_.is_encrypted()};
            if (cards.size() > 1) {
                call.routes.emplace_back(nullptr, cards[i % cards.size()]);
            }
            for (const Destination& way : usual) {
                call.routes.emplace_back(nullptr, way);
            }
            dials_[i] = std::make_unique<Dial>(
                driver.service(), std::move(call), [this, i](Dial::Outcome outcome) {
                    outcome.error ? note_failure(*outcome.error)
                                  : open(i, std::move(outcome.connection.stream));
                });
        }
    } catch (const std::exception& error) {
        note_failure(error);
    }
}

void StreamCalls::answer(ConnRequest request)
{
    const std::uint64_t index = request.intent().client_id;
    if (index >= count_ || opened_[index] || (link_.is_encrypted() && !request.is_encrypted())) {
        return request.refuse(Answer::rejected);
    }
    open(static_cast<unsigned>(index), request.accept_stream());
}

void StreamCalls::open(unsigned index, Socket socket)
{
    try {
        if (socket) {
            opened_[index] = true;
            on_open_(index, std::move(socket));
        }
    } catch (const std::exception& error) {
        note_failure(error);
    }
}

} // namespace weft::uct::tcp
