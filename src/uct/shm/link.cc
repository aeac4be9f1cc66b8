#include "uct/shm/link.h"

#include "ucs/os/log.h"
#include "uct/shm/transport.h"

namespace weft::uct::shm {
namespace {

/// A peer that has asked for help will probably ask again soon.
constexpr unsigned attention_for_help = 256;

/// Some time slices.
constexpr std::chrono::milliseconds patience_with_neighbour{30};

SharedCopy::Side side_of(const Mapping& segment, unsigned side)
{
    SharedState& state = *segment.as<SharedState>();
    return {state.copy_signals[side], state.gates[side], state.chunk_queues[side],
            state.bounce_buffers[side], state.thread_gates[side]};
}

} // namespace

ShmLink::ShmLink(ShmTransport& transport, Fd socket, Mapping segment, unsigned side,
                 const ShmParams& peer)
    : RingLink(segment.as<SharedState>()->rings, side, peer.sleeps != 0), transport_(transport),
      segment_(std::move(segment)), socket_(std::move(socket)),
      peer_(socket_.get(), transport.allows_copy() ? peer.probe : 0), imports_(peer.server, peer_),
      copy_(side_of(segment_, side), side_of(segment_, 1 - side), peer_, imports_,
            transport.environment().memory, transport.copy_threads(), socket_.get()),
      death_watch_(std::in_place, transport.environment().service, socket_.get(),
                   EPOLLRDHUP | EPOLLONESHOT, [this] {
                       copy_.note_peer_gone();
                       hung_up_ = true;
                       transport_.note_lost_peer();
                   })
{
    seeks_pool_ = peer_.can_read() && peer_.can_write();
    transport_.add_link(*this);
}

ShmLink::~ShmLink()
{
    close();
    transport_.dismiss(*this, started_);
    death_watch_.reset(); // It writes to the segment.
    incoming().reader_has_left.store(true, std::memory_order_release);
    if (pins_ != nullptr) {
        transport_.pool().remove_ring(*pins_, std::move(segment_), outgoing().reader_has_left,
                                      peer_.pid());
    }
}

std::vector<std::string> ShmLink::explain() const
{
    const auto& [pool, setting] = transport_.copy_threads();
    std::vector<std::string> lines{"not encrypted, since it never leaves this host's memory",
                                   "threads for long copies: " + pool->describe(setting)};
    if (const std::uint64_t chunks = copy_.chunks_by_threads()) {
        lines.push_back("copy threads have moved " + std::to_string(chunks) +
                        " chunks through the kernel");
    }
    return lines;
}

void ShmLink::start(Sink& sink)
{
    open_rings(sink);
    transport_.begin_polling(*this, socket_.get());
    started_ = true;
}

void ShmLink::close()
{
    if (is_closed()) {
        return;
    }
    close_rings();
    copy_.close();
    transport_.ignore_socket(socket_.get());
    shutdown(socket_.get(), SHUT_RDWR);
}

unsigned ShmLink::poll_rest()
{
    if (is_closed()) {
        return 0;
    }
    // The flag is read first, so that no message sent before the death can be missed.
    if (hung_up_ && !has_message()) {
        fail(UCS_ERR_CONNECTION_RESET);
        return 1;
    }
    attention = copy_.has_peer_posted() ? attention_for_help : attention;
    if (copy_.is_busy()) {
        transport_.postpone_ticker();
    }
    return copy_.progress();
}

bool ShmLink::has_work() const
{
    return has_ring_work() || (!is_closed() && (hung_up_ || copy_.is_busy()));
}

/// A worker of this process may well be progressed by this same thread.
bool ShmLink::is_peer_on(int cpu) const
{
    return cpu >= 0 && outgoing().readers_cpu.load(std::memory_order_relaxed) == cpu + 1 &&
           !outgoing().reader_sleeps.load(std::memory_order_relaxed) && is_peer_open() &&
           !peer_.is_own();
}

/// A peer that is stopped or blocked has no use for the core, which would go to some other program.
bool ShmLink::exchange_signs_of_life()
{
    std::atomic<std::uint32_t>& own = incoming().readers_turns;
    own.store(own.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    const std::uint64_t sign = outgoing().readers_turns.load(std::memory_order_relaxed) +
                               outgoing().consumed.load(std::memory_order_relaxed);
    const Clock::time_point now = Clock::now();
    last_sign_time_ = std::exchange(last_sign_, sign) != sign ? now : last_sign_time_;
    return now - last_sign_time_ < patience_with_neighbour;
}

void ShmLink::wake_peer()
{
    send_with_fd(socket_.get(), bytes_of(std::byte{}), -1);
}

/// The pool holds messages for other peers, so it is shown only to one that could read them anyway.
void ShmLink::seek_pool()
{
    if (pins_ == nullptr) {
        if (copy_.is_peer_trusted() && writer().has_slot_for(0)) {
            seeks_pool_ = offer_pool();
            writer().set_frugal(seeks_pool_);
        }
        return;
    }
    const PoolAnswer answer = outgoing().pool_answer.load(std::memory_order_acquire);
    seeks_pool_ = answer == PoolAnswer::none;
    if (answer == PoolAnswer::mapped) {
        writer().use_pool(transport_.pool(), *pins_);
    } else if (!seeks_pool_) {
        writer().set_frugal(false);
    }
}

bool ShmLink::offer_pool()
{
    try {
        pins_ = &transport_.pool().add_ring(outgoing().consumed);
    } catch (const std::exception& error) {
        log::diag("long messages take memory for each peer: %s", error.what());
        return false;
    }
    const bool is_sent =
        send_with_fd(socket_.get(), bytes_of(std::byte{}), transport_.pool().file().get()) > 0;
    if (is_sent) {
        ring_doorbell();
    }
    return is_sent;
}

/// The peer has sent its pool, perhaps behind some wake-ups.
void ShmLink::on_doorbell()
{
    constexpr int max_reads = 64;
    for (int reads = 0; reads < max_reads && peer_pool_.size() == 0 && take_wake_ups(); ++reads) {
    }
    transport_.pass_on_wake_up();
    incoming().pool_answer.store(peer_pool_.size() != 0 ? PoolAnswer::mapped : PoolAnswer::failed,
                                 std::memory_order_release);
}

bool ShmLink::take_wake_ups()
{
    std::array<std::byte, 64> wake_ups{};
    Fd pool;
    const ssize_t count = receive_with_fd(socket_.get(), wake_ups, pool);
    if (count == 0 || (count < 0 && !would_block())) {
        hung_up_ = true;
    }
    if (pool && peer_pool_.size() == 0) {
        try {
            Mapping mapped = Mapping::of_file(pool, 0, SendPool::size);
            mapped.confine_to_reading_here(); // A child may give up the rights that earned it.
            peer_pool_ = std::move(mapped);
            reader().use_pool(peer_pool_.bytes());
        } catch (const std::exception& error) {
            log::diag("a peer's long messages take memory of their own: %s", error.what());
        }
    }
    return count > 0;
}

void ShmLink::trim()
{
    trim_rings();
    copy_.trim();
}

void ShmLink::promote()
{
    if (started_) {
        transport_.promote(*this);
    }
}

MoverInfo ShmLink::ShmMover::describe() const
{
    const Process& peer = link_.peer_;
    return {"cma", peer.can_read(), peer.can_write(), false, true, peer.limit()};
}

Status ShmLink::ShmMover::post(Transfer& transfer, bool is_put, Hint hint)
{
    if (link_.is_closed()) {
        return UCS_ERR_NOT_CONNECTED;
    }
    transfer.is_put = is_put;
    const Status status = link_.copy_.post(transfer, hint);
    link_.promote();
    if (status == UCS_INPROGRESS && !transfer.is_peer_busy) {
        link_.transport_.start_ticker();
    }
    return status;
}

} // namespace weft::uct::shm
