#include "uct/tcp/stream_receiver.h"

#include "uct/tcp/transport.h"

namespace weft::uct::tcp {
namespace {

constexpr std::chrono::milliseconds clean_up_period{100};
constexpr std::chrono::seconds patience_with_calls{2};

} // namespace

StreamReceiver::StreamReceiver(TcpLink& link, Sink& sink)
    : link_(link),
      reader_(link.transport().driver(), [&link] { link.transport().note_stream_news(); }),
      arrivals(sink, reader_, link.transport().read_pool()),
      timer_(link.transport().driver().service(), [this] { tend(); })
{}

/// New streams wait until the old ones have ended and left nothing out, so that a gap in the
/// sequence is never taken for bytes that are still to come.
unsigned StreamReceiver::count_for(const Ask& ask)
{
    TcpDriver& driver = link_.transport().driver();
    const bool may_open = (ask.can_dial != 0 || link_.peer_address()) && !reader_.close_ended() &&
                          !arrivals.awaits_payload() && reader_.is_whole() &&
                          driver.offer_stream_threads() >= min_streams && quota_.take();
    return may_open ? std::min(ask.count, driver.start_stream_threads()) : 0;
}

/// The side that dialled the link is known to reach the other, so it dials if it can.
void StreamReceiver::on_ask(const Ask& ask)
{
    TcpDriver& driver = link_.transport().driver();
    const bool dials = link_.peer_address() && (link_.is_caller() || ask.can_dial == 0);
    {
        const Service::Lock held = driver.service().lock();
        const unsigned count = count_for(ask);
        grant_ = {ask.ticket, static_cast<std::uint16_t>(count),
                  static_cast<std::uint16_t>(std::min(count, driver.offer_stream_threads())),
                  dials ? 0U : 1U};
        calls_.reset();
        granted_at_ = Clock::now();
        timer_.start(clean_up_period);
        calls_.emplace(link_, ask.ticket, count, [this](unsigned index, Socket socket) {
            reader_.add(index, std::move(socket));
        });
        if (dials) {
            calls_->dial(count);
        }
    }
    link_.send_control(Control::grant, bytes_of(grant_));
}

unsigned StreamReceiver::progress()
{
    if (arrivals.awaits_payload()) {
        Grant now = grant_;
        now.limit = static_cast<std::uint16_t>(
            std::min<unsigned>(now.count, link_.transport().driver().offer_stream_threads()));
        if (now.limit != grant_.limit && link_.send_control(Control::grant, bytes_of(now))) {
            grant_ = now;
        }
    }
    return arrivals.deliver();
}

/// What has landed is delivered first, and a thread tells of each change.
Status StreamReceiver::failure() const
{
    if (arrivals.failure() != UCS_OK || reader_.failure() != UCS_OK) {
        return arrivals.failure() != UCS_OK ? arrivals.failure() : reader_.failure();
    }
    return arrivals.awaits_payload() ? reader_.why_lost(arrivals.awaited()) : UCS_OK;
}

std::optional<Landed> StreamReceiver::take_landed()
{
    const std::uint64_t delivered = arrivals.delivered();
    return std::exchange(told_landed_, delivered) != delivered ? std::optional(Landed{delivered})
                                                               : std::nullopt;
}

void StreamReceiver::close()
{
    arrivals.close();
    {
        const Service::Lock held = link_.transport().driver().service().lock();
        timer_.stop();
        calls_.reset();
        quota_.give_back();
    }
    reader_.close();
}

void StreamReceiver::tend()
{
    if (reader_.close_ended() || Clock::now() - granted_at_ < patience_with_calls) {
        return timer_.start(clean_up_period);
    }
    calls_.reset();
    quota_.give_back();
}

} // namespace weft::uct::tcp
