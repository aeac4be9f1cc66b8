#include "uct/tcp/stream_sender.h"

#include "ucs/base/text.h"
#include "uct/tcp/transport.h"

namespace weft::uct::tcp {
namespace {

using namespace std::chrono_literals;

/// Less is sent before a thread has woken.
constexpr std::size_t least_burst = 512 * kib;

constexpr auto tending_period = 20ms;
constexpr auto tending_period_when_stuck = 250ms;
constexpr auto rest_time = 2s;
/// Where streams do not get through, the rest before the next try doubles so many times.
constexpr unsigned max_doublings = 5;

} // namespace

StreamSender::StreamSender(TcpLink& link)
    : writer(
          link.transport().driver(), [&link] { link.transport().note_stream_news(); },
          [this] { timer_.start({}); }),
      link_(link), timer_(link.transport().driver().service(), [this] { tend(); })
{}

void StreamSender::open()
{
    TcpDriver& driver = link_.transport().driver();
    const Ask ask{random_word(), driver.start_stream_threads(), link_.peer_address() ? 1U : 0U};
    {
        const Service::Lock held = driver.service().lock();
        if (!quota_.take()) {
            return;
        }
        is_open_ = awaits_grant_ = true;
        granted_ = 0;
        last_use_ = Clock::now();
        timer_.start(tending_period);
        calls_.emplace(link_, ask.ticket, ask.count,
                       [this](unsigned index, Socket socket) { add(index, std::move(socket)); });
    }
    link_.send_control(Control::ask, bytes_of(ask));
}

std::string StreamSender::describe() const
{
    const Service::Lock held = link_.transport().driver().service().lock();
    if (awaits_grant_ || granted_ < min_streams) {
        return awaits_grant_
                   ? "the peer has been asked for streams"
                   : "the peer has no threads for streams, or too many peers that use them";
    }
    const unsigned ready = writer.ready_streams();
    return ready != 0
               ? format("%u streams are open, of which the peer allows %u at once", ready, granted_)
               : "no stream has got through; UCX_LOG_LEVEL=diag on both sides says why";
}

void StreamSender::on_grant(const Grant& grant)
{
    const Service::Lock held = link_.transport().driver().service().lock();
    if (!calls_ || calls_->ticket() != grant.ticket) {
        return;
    }
    granted_ = grant.limit;
    if (!std::exchange(awaits_grant_, false)) {
        return;
    }
    last_use_ = Clock::now();
    if (grant.count == 0) { // It asks again only after a rest.
        quota_.give_back();
    } else if (grant.sender_dials != 0 && link_.peer_address()) {
        calls_->dial(grant.count);
    }
}

void StreamSender::add(unsigned index, Socket socket)
{
    auto stream =
        std::make_unique<StripeWriter::Stream>(link_.transport().driver(), std::move(socket));
    const auto held = link_.transport().lock();
    writer.add(index, stream);
}

void StreamSender::close()
{
    {
        const Service::Lock held = link_.transport().driver().service().lock();
        calls_.reset();
        quota_.give_back();
        is_open_ = false;
    }
    auto held = link_.transport().lock();
    std::optional<StripeWriter::Streams> streams = writer.take_streams(false);
    held.unlock();
    writer.close(std::move(*streams)); // NOLINT(bugprone-unchecked-optional-access)
    timer_.stop();
}

/// A program that sent a long burst last time will probably do so again.
bool StreamSender::wants(std::size_t payload, std::uint64_t burst)
{
    if (std::exchange(burst_, burst) != burst) {
        last_burst_bytes_ = std::exchange(burst_bytes_, 0);
    }
    TcpDriver& driver = link_.transport().driver();
    if (burst_bytes_ == 0 || payload >= least_burst) {
        writer.set_limit(std::min(granted_, driver.offer_stream_threads()));
    }
    burst_bytes_ += payload;
    const std::size_t least =
        driver.streams() == number_auto ? least_burst : TrafficMeter::least_by_number;
    return writer.is_usable() && (burst_bytes_ >= least || last_burst_bytes_ >= 2 * least ||
                                  writer.departed() != writer.queued());
}

bool StreamSender::try_add(Bytes payload, std::uint64_t frame)
{
    try {
        waiting_.push_back({frame, writer.queued() + payload.size()});
    } catch (const std::bad_alloc&) {
        return false;
    }
    const bool is_added = writer.try_add(payload);
    if (!is_added) {
        waiting_.pop_back();
    }
    return is_added;
}

std::uint64_t StreamSender::first_waiting_frame()
{
    for (const std::uint64_t departed = writer.departed();
         !waiting_.empty() && waiting_.front().end <= departed;) {
        waiting_.pop_front();
    }
    return waiting_.empty() ? UINT64_MAX : waiting_.front().frame;
}

void StreamSender::tend()
{
    if (!is_open_ || is_lost_) {
        return;
    }
    const Clock::time_point now = Clock::now();
    const std::uint64_t moves = writer.queued() + writer.departed();
    last_use_ = std::exchange(seen_moves_, moves) != moves ? now : last_use_;
    const bool is_broken = writer.is_broken();
    const bool is_in_vain = granted_ != 0 && writer.ready_streams() == 0;
    const bool has_rested = now - last_use_ >= rest_time * (is_in_vain ? 1 << vain_tries_ : 1);
    if (now - last_use_ >= rest_time && is_in_vain) {
        calls_.reset();
        quota_.give_back();
    }
    if ((is_broken || has_rested) && try_to_rest(is_broken)) {
        vain_tries_ = is_in_vain ? std::min(vain_tries_ + 1, max_doublings) : 0;
        return;
    }
    const auto held = link_.transport().lock();
    writer.follow_later();
    timer_.start(now - last_use_ < rest_time ? tending_period : tending_period_when_stuck);
}

/// One broken stream ends them all, which shows the peer whether it lacks anything. The link goes
/// on unless something had yet to leave.
bool StreamSender::try_to_rest(bool is_broken)
{
    auto held = link_.transport().lock();
    if (!is_broken && !writer.is_delivered_now()) {
        return false;
    }
    if (is_broken) {
        writer.follow_up_to(writer.queued());
    }
    std::optional<StripeWriter::Streams> streams = writer.take_streams(!is_broken);
    if (!streams) {
        return false;
    }
    is_lost_ = writer.departed() != writer.queued();
    if (is_lost_) {
        link_.end_sending();
    }
    held.unlock();
    writer.close(std::move(*streams));
    calls_.reset();
    quota_.give_back();
    is_open_ = is_lost_;
    return true;
}

} // namespace weft::uct::tcp
